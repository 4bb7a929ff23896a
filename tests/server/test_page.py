"""The page, in headless Chromium."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import keras_bert_zoo as zoo
from tests.samples import SAMPLES, TEXTS, model_for
from tests.server import servers

pytestmark = [
    pytest.mark.thorough,
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH"),
]
MARKUP = "<img src=x onerror=alert(1)> it's <b>$(bold)</b>"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    """At a phone's width. It must raise no error, and ask only this machine."""
    page, faults = browser.new_page(viewport={"width": 360, "height": 720}), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda asked: "//127.0.0.1:" in asked.url or faults.append(asked.url))
    yield page
    assert not faults and not page.locator("main img, main b").count()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.close()


def ask(page, url, entry, *texts):
    """After the choice in the menu, by keyboard alone."""
    page.goto(url)
    page.get_by_label("Model").select_option(label=entry)
    expect(page.get_by_label("Model")).to_be_focused()
    for text in texts:
        page.keyboard.press("Tab")
        page.keyboard.press("Control+A")
        page.keyboard.insert_text(text)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("Answered in", timeout=60_000)


def bars(page):
    return page.locator(".bars li > span:first-child").all_text_contents()


@pytest.mark.parametrize("task", SAMPLES)
def test_each_task_is_answered_and_its_curl_line_works(page, every_task, task):
    texts = [f"{MARKUP} [MASK]\n{'long' * 40}"] * (
        2 if task in ("question-answering", "multiple-choice", "embedding") else 1
    )
    ask(page, every_task, f"{task} ({task})", *texts)
    assert page.locator("#result").locator(".bars li, mark").count()
    line = page.locator("#curl").text_content()
    reply = json.loads(subprocess.check_output(["sh", "-c", line], stderr=subprocess.DEVNULL))
    assert reply and "error" not in reply


def test_entities_and_answers_are_marked_where_they_stand(page, every_task, exports):
    def marks():
        return page.locator("mark").evaluate_all("marks => marks.map(m => m.firstChild.data)")

    text = f"🙂🙂 {TEXTS[2]} {MARKUP}"  # where code points and UTF-16 count differently
    ask(page, every_task, "token-classification (token-classification)", text)
    (entities,) = exports("token-classification")[0].predict([text])
    assert marks() == [entity["text"] for entity in entities] != []

    ask(page, every_task, "question-answering (question-answering)", "Who?", text)
    (answer,) = exports("question-answering")[0].predict({"question": ["Who?"], "context": [text]})
    assert marks() == [answer["answer"]]


def test_passages_come_in_their_order(page, every_task, exports):
    passages = [*TEXTS, MARKUP]
    ask(page, every_task, "regression (reranker)", "Food", "\n\n".join(passages))
    scores = exports("regression")[0].predict({"query": ["Food"] * 6, "passage": passages})
    assert bars(page) == [passages[index] for index in (-scores).argsort()]


def test_behind_a_key_a_label_with_markup_stays_text(page, nano, tmp_path):
    model = model_for("text-classification", nano.model, labels=[MARKUP, "plain"])
    (tmp_path / "key").write_text("sesame")
    folders = {"m": zoo.export(model, tmp_path / "m").parent}
    with servers.in_process(folders, api_key_file=tmp_path / "key") as server:
        page.goto(server.url)
        for key in ("wrong", "sesame"):
            page.get_by_label("key").fill(key)
            page.keyboard.press("Enter")
            told = "That is not the key." if key == "wrong" else ""
            expect(page.get_by_role("status")).to_have_text(told)
        page.get_by_role("textbox").press("Control+Enter")
        expect(page.locator(".bars li")).to_have_count(2)
        assert {*bars(page)} == {MARKUP, "plain"} and "sesame" not in page.locator(
            "#curl"
        ).text_content()


def test_words_are_shaded_by_their_weights_beside_off_topic(page, nano, tmp_path):
    model = model_for("text-classification", nano.model, labels=list("abcde"))
    model.fit(TEXTS, model.labels, epochs=1)
    version, text = zoo.export(model, tmp_path / "m", precision="int8"), f"🙂 {MARKUP} good food"
    (row,) = zoo.Predictor(version, explain=True)([text])
    with servers.in_process({"m": version.parent}) as server:
        page.goto(server.url)
        page.get_by_label("Explain").check()
        page.get_by_role("textbox").fill(text)
        page.get_by_role("textbox").press("Control+Enter")
        expect(page.locator(".word")).to_have_text([word["text"] for word in row["words"]])
    shares = page.locator(".word").evaluate_all(
        "all => all.map(w => +w.style.getPropertyValue('--share'))"
    )
    weights = np.abs([word["weight"] for word in row["words"]])
    np.testing.assert_allclose(shares, weights / weights.max(), atol=0.05)
    expect(page.locator("#result")).to_contain_text(f"Off topic: {row['off_topic']:.2f}")
