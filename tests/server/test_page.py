"""The page, in headless Chromium."""

import json
import re
import subprocess

import numpy as np
import pytest
from playwright.sync_api import expect

import keras_bert_zoo as zoo
from tests.samples import SAMPLES, TEXTS, model_for
from tests.server import servers
from tests.toy import WORDS

pytestmark = pytest.mark.thorough
CLASSIFIER = "text-classification (text-classification)"
MARKUP = "<img src=x onerror=alert(1)> it's <b>$(bold)</b>"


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
    expect(page.get_by_role("status")).to_contain_text("Answered in")


def bars(page):
    return page.locator(".bars li > span:first-child").all_text_contents()


def verdict(page):
    return page.locator("#result > .verdict:first-child").text_content()


def curl_reply(page):
    command = page.locator("#curl").text_content()
    return json.loads(
        subprocess.check_output("sh", input=command.encode(), stderr=subprocess.DEVNULL)
    )


@pytest.mark.parametrize("task", SAMPLES)
def test_each_task_is_answered_and_its_curl_line_works(page, every_task, task):
    texts = [f"{MARKUP} [MASK]\n{'long' * 40}"] * (
        2 if task in ("question-answering", "multiple-choice") else 1
    )
    ask(page, every_task, f"{task} ({task})", *texts)
    assert re.match("The .* |No label", verdict(page))
    assert (reply := curl_reply(page)) and "error" not in reply


def test_a_very_long_text_is_said_to_be_cut_and_leaves_a_short_page_and_a_command_that_runs(
    page, every_task
):
    ask(page, every_task, CLASSIFIER, "Good.")
    assert not page.locator(".caution").count()
    ask(page, every_task, CLASSIFIER, f"{MARKUP} $HOME `id` \\ " * 3000)
    expect(page.locator(".verdict + .caution")).to_contain_text("it was cut")
    assert page.evaluate("document.documentElement.scrollHeight") < 1500
    assert [label["label"] for label in curl_reply(page)[0]] == bars(page)


def test_the_answer_stands_above_a_long_context_in_which_its_mark_is_in_view(page, every_task):
    ask(page, every_task, "question-answering (question-answering)", "Who?", " ".join(TEXTS * 40))
    assert page.locator("mark").evaluate("mark => mark.firstChild.data")[:50] in verdict(page)
    expect(page.locator(".verdict")).to_be_in_viewport()
    expect(page.locator("mark")).to_be_in_viewport()


def test_what_was_typed_is_kept_and_an_emptied_text_has_no_answer(page, every_task):
    ask(page, every_task, CLASSIFIER, "My own text")
    for entry in ("regression (reranker)", CLASSIFIER):
        page.get_by_label("Model").select_option(label=entry)
    expect(page.get_by_role("textbox")).to_have_value("My own text")
    page.get_by_role("textbox").press("Control+Enter")
    expect(page.locator(".verdict")).to_be_visible()
    page.get_by_role("textbox").fill("")
    expect(page.locator("#result")).to_be_empty()
    expect(page.locator("#curl")).to_be_hidden()


def test_each_entry_answers_its_own_sample_and_a_reranker_is_first_offered_as_one(page, every_task):
    page.goto(every_task)
    expect(page.get_by_label("Model")).to_be_focused()
    entries = page.locator("option").all_text_contents()
    assert next(e for e in entries if e.startswith("regression")) == "regression (reranker)"
    assert {"embedding (search)", "regression (regression of a pair)"} < {*entries}
    for entry in entries:
        page.get_by_label("Model").select_option(label=entry)
        page.get_by_role("button", name="Ask").click()
        assert re.match("The .* |No label", verdict(page))


def test_the_page_follows_a_server_that_stops_and_comes_back_otherwise(page, exports, tmp_path):
    folders, port = {"m": exports("text-classification")[1]}, servers.free_port()
    notice, key = page.get_by_role("alert"), page.get_by_label("key")
    (tmp_path / "key").write_text("sesame")

    def give_key(text):
        key.fill(text)
        key.press("Enter")

    with servers.in_process(folders, False, port) as server:
        page.goto(server.url)
        expect(notice).to_contain_text("still loading")
        server.models["m"].refresh()
        expect(notice).to_be_hidden()
        page.get_by_role("textbox").fill("My own text")
    page.get_by_role("button", name="Ask").click()
    expect(notice).to_contain_text("The server is not answering")

    with servers.in_process(folders, False, port, api_key_file=tmp_path / "key"):
        expect(key).to_be_focused()
        give_key("“sesame”")
        expect(notice).to_contain_text("Remove any quotes")
    give_key("sesame")
    expect(notice).to_contain_text("The server is not answering")
    expect(key).to_be_visible()

    with servers.in_process({"other": folders["m"]}, True, port, api_key_file=tmp_path / "key"):
        expect(page.locator("option").first).to_have_text("other (text-classification)")
        expect(notice).to_be_hidden()
        expect(page.get_by_role("textbox")).to_have_value("My own text")
        page.get_by_role("button", name="Ask").click()
        assert verdict(page).startswith("The label is")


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
            expect(page.locator("#notice")).to_have_text(told)
        page.get_by_role("textbox").press("Control+Enter")
        expect(page.locator(".bars li")).to_have_count(2)
        assert {*bars(page)} == {MARKUP, "plain"} and "sesame" not in page.locator(
            "#curl"
        ).text_content()


def test_words_are_shaded_by_their_weights_and_only_an_off_topic_text_is_called_so(
    page, nano, tmp_path
):
    model = model_for("text-classification", nano.model, labels=WORDS[:5])
    usual = [f"{label} {word}" for word in WORDS for label in model.labels]
    model.fit(usual, model.labels * len(WORDS), epochs=1)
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
        texts = [text, usual[0], "q7 x9 z3"]
        are_off = [other["off_topic"] > 0.95 for other in zoo.Predictor(version)(texts)]
        for other, is_off in zip(texts[1:], are_off[1:], strict=True):
            ask(page, server.url, "m (text-classification)", other)
            assert ("off topic" in verdict(page)) == is_off == (not bars(page))
        assert {*are_off[1:]} == {False, True}
        assert server.metric("off_topic_rows_total", model="m") == sum(are_off)
    weights = np.abs([word["weight"] for word in row["words"]])
    np.testing.assert_allclose(shares, weights / weights.max(), atol=0.05)


def test_an_index_is_searched_and_its_passages_stay_text(page, exports, tmp_path):
    (tmp_path / "<b>.md").write_text(f"{MARKUP} {'long' * 40}\n# Trains\nThey leave at ten.")
    zoo.build_index(tmp_path, tmp_path / "notes", model=exports("embedding")[1])
    with servers.command(f"--index={tmp_path / 'notes'}") as server:
        ask(page, server.url, "notes (search the index)", "# Trains\nThey leave at ten.")
        shown = page.locator(".hits p").all_text_contents()
        assert shown == [hit["text"] for hit in curl_reply(page)["hits"]]
    assert shown[0].startswith("# Trains") and MARKUP in shown[1] and "<b>.md" in verdict(page)
