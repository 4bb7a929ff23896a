"""The commands and programs that the manual shows, run as they stand, or with a smaller model."""

import csv
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import tensorflow as tf
import yaml
from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

import keras_bert_zoo as zoo
from keras_bert_zoo.backend import startup
from keras_bert_zoo.commands.quickstart import SAMPLE
from tests import real_data, toy
from tests.fresh_session import ask_export
from tests.manual import blocks
from tests.samples import PAIRS, assert_same, model_for, write_rows
from tests.server import servers

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.thorough
SHOWN_URL = "http://localhost:8501"
NEW_TEXTS = ["good food", "bad food", "good people"]


def command_lines(code, replacements=()):
    for shown, smaller in dict(replacements).items():
        code = code.replace(shown, str(smaller))
    return [shlex.split(line, comments=True) for line in code.replace("\\\n", " ").splitlines()]


def run_programs(page):
    names = {}
    exec("\n".join(code for _, code in blocks(page, "python")), names)
    return names


def curl(url, words):
    """The first prediction for a page's curl line, from the server at `url`."""
    printed = subprocess.check_output([word.replace(SHOWN_URL, url) for word in [*words, "-s"]])
    return json.loads(printed)["predictions"][0]


def metrics_of(run):
    return json.loads(Path("runs", run, "metrics.json").read_text())


def rows_in(file):
    return list(map(json.loads, Path(file).read_text().splitlines()))


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def follow(command, nano):
    """Runs the commands of a page's first blocks, with the smallest model in place of its own."""
    smaller = dict.fromkeys(
        ["bert-base-uncased", "bert-base-cased", "all-MiniLM-L6-v2"], nano.model
    )
    smaller |= {"=base ": "=1-16-2 ", "=100000": "=3"}

    def run(page, count=None):
        code = "".join(code for _, code in blocks(page, "sh")[:count])
        return [command(*words[1:]).out for words in command_lines(code, smaller)]

    return run


@pytest.fixture
def reviews(follow):
    """The files of the fine-tuning page, and the run that it makes of them."""
    rows = "".join(f"good {n},5,5\nbad {n},1,1\n" for n in range(30))
    for file in ("reviews.csv", "test.csv"):
        Path(file).write_text("text,stars,label\n" + rows)
    Path("new.csv").write_text("\n".join(["text", *NEW_TEXTS]))
    return follow("fine-tuning", 1)


def test_the_keras_page():
    names = run_programs("keras")
    assert names["scores"]["examples"] == 4
    calls = [("serving_default", {"text": names["texts"]})]
    (reply,) = ask_export(Path("saved_models/spam/1").resolve(), calls)
    assert reply["label"] == names["labels"]


def test_the_readme(command):
    shutil.copy(SAMPLE / "train.csv", "reviews.csv")
    smaller = {"bert-base-uncased": "bert-tiny"}
    *making, serving = command_lines(blocks("README", "sh")[-1][1], smaller)
    for words in making:
        command(*words[1:])
    texts = [row["text"] for row in csv.DictReader(Path("reviews.csv").read_text().splitlines())]
    with servers.command(*serving[2:]) as server:
        served = [row["probabilities"] for row in zoo.Predictor(server.url)(texts)]
    assert_same(served, zoo.load("runs/reviews").predict(texts), 1e-4)

    exec(blocks("README", "python")[-1][1].replace("bert-base-uncased", "bert-tiny"), names := {})
    probabilities = names["model"].predict(["See you at noon", "Win a prize now"])
    assert probabilities.argmax(1).tolist() == [0, 1]


def test_the_tutorial_prints_what_it_shows(command):
    shutil.copytree(SAMPLE, ".", dirs_exist_ok=True)
    printed = ""
    _, *steps, (_, serving), (_, asking_server) = blocks("tutorial", "sh|text")
    for language, code in steps:
        if language == "text":
            for line in code.splitlines():  # whose scores depend on the processor
                assert re.search(re.sub(r"0\\\.\d+", r"[\\d.]+", re.escape(line)), printed), line
            continue
        (words,) = command_lines(code)
        if words[0] == "echo":
            asking = [sys.executable, "-m", "keras_bert_zoo", *words[4:]]
            printed = subprocess.check_output(asking, input=words[1], text=True)
        else:
            printed = "".join(command(*words[1:]))
    shown = json.loads(blocks("tutorial", "json")[0][1])
    assert_same(json.loads(printed), shown, 0.05)
    with servers.command(*command_lines(serving)[0][2:]) as server:
        served = curl(server.url, *command_lines(asking_server))
    assert_same(served | {"text": shown["text"]}, shown, 0.05)
    assert metrics_of("support")["accuracy"] >= 0.9
    assert Path("mistakes.csv").read_text().split()[0] == blocks("tutorial", "csv")[1][1].split()[0]


def test_the_classifiers_pages(reviews, follow):
    assert json.loads(reviews[1])["accuracy"] == 1
    assert [row["label"] for row in rows_in("labels.jsonl")] == ["5", "1", "5"]

    Path("later.csv").write_text("text,stars\n" + "".join(f"fine {n},3\n" for n in range(20)))
    follow("classifiers")
    assert zoo.load("runs/later").labels == [1, 5, 3]
    assert zoo.load("renamed").labels == ["bad", "good"]

    follow("long-texts")
    assert zoo.load("runs/long").settings.long_text == "windows"

    _, explained = follow("trust")
    assert Path("suspects.csv").read_text().startswith("\ufefffile,line,text,label,suggested_label")
    first = json.loads(explained.splitlines()[0])
    assert max(first["words"], key=lambda word: word["weight"])["text"] == "good"

    _, scores, predicted = follow("quantization")
    assert json.loads(scores)["accuracy"] == 1
    assert [json.loads(line)["label"] for line in predicted.splitlines()] == ["5", "1", "5"]


def test_the_distillation_page(follow):
    start = zoo.Pretrainer.from_architecture(
        "4-16-2", zoo.Tokenizer(toy.VOCABULARY)
    ).to_checkpoint()
    rows = [(f"{mood} {n}", mood) for n in range(60) for mood in ("good", "bad")]
    teacher = zoo.TextClassifier.from_checkpoint(start, labels=["bad", "good"])
    teacher.fit(*zip(*rows, strict=True), epochs=2, verbose=0)
    teacher.save_pretrained("runs/reviews")
    zoo.TextEmbedder.from_checkpoint(start, pooling="mean").save_pretrained("runs/embedder")
    for number, name in enumerate(("reviews.csv", "new.csv", "test.csv")):
        write_rows(Path(name), rows[40 * number : 40 * number + 40])
    pd.DataFrame(PAIRS).to_csv("pairs.csv", index=False)
    follow("distillation")
    for run in ("fastest", "small", "cut"):
        assert metrics_of(run)["accuracy"] == 1
    assert Path("runs/fastest/sweep.png").exists()
    assert zoo.load("runs/small-embedder").encoder.config.num_layers == 3


def test_the_litert_page(reviews, follow):
    follow("litert")
    assert run_programs("litert")["predicted"] == ["5", "1"]


def test_the_endpoint_and_production_pages(reviews, follow, command):
    printed = command("export", model="runs/reviews").out
    (serving,), (asking,) = (command_lines(code) for _, code in blocks("endpoint", "sh"))
    with servers.command(*serving[2:]) as server:
        exec(blocks("endpoint", "python")[0][1].replace(SHOWN_URL, server.url), names := {})
        assert_same(curl(server.url, asking), names["rows"][0], 1e-5)
    assert [row["label"] for row in names["rows"]] == ["5", "1"]

    compared, exported = follow("production")
    assert json.loads(compared)["scores"] == [1, 1] and "reviews/2" in exported

    deployment, service = yaml.safe_load_all(blocks("production", "yaml")[0][1])
    pod = deployment["spec"]["template"]
    (container,), (port,) = pod["spec"]["containers"], service["spec"]["ports"]
    assert service["spec"]["selector"] == pod["metadata"]["labels"] and " --init " in printed
    assert container["ports"] == [{"containerPort": port["targetPort"]}]
    variables = {entry["name"]: entry["value"] for entry in container["env"]}
    assert variables.items() >= startup.SERVER_ENVIRONMENT.items()
    files = [argument for argument in container["args"] if argument.endswith(".config")]
    assert len(files) == 2 and {container["image"], *files} <= set(printed.split())
    metrics_path = pod["metadata"]["annotations"]["prometheus.io/path"]
    assert f'"{metrics_path}"' in Path("saved_models/reviews/monitoring.config").read_text()
    pinned, written = (
        text_format.Parse(text, ModelServerConfig()).model_config_list.config[0]
        for text in (
            blocks("production", "protobuf")[0][1],
            Path("saved_models/reviews/models.config").read_text(),
        )
    )
    written.model_version_policy.specific.versions.append(1)
    assert pinned == written


def test_the_batch_page(reviews, follow):
    Path("day").mkdir()
    for name in "ab":
        pd.DataFrame({"id": [name + t for t in "123"], "text": NEW_TEXTS}).to_parquet(
            f"day/{name}.parquet"
        )
    follow("batch")
    scored = run_programs("batch")["scored"]
    assert scored.label.tolist() == ["5", "1", "5"] * 2 and scored.id[3] == "b1"
    for path in ("scored.parquet", "scored-on-beam"):
        pd.testing.assert_frame_equal(pd.read_parquet(path), scored, atol=1e-5)
    assert sorted(next(Path().glob("labels-*")).read_text().split()) == ["1,5", "2,1"]


def test_the_redaction_page(follow, exports, nano):
    model = model_for("token-classification", nano.model)
    model.head.logits.bias.assign([50, 0, 0])  # so that it finds no entity of its own
    model.save_pretrained("dslim/bert-base-NER")
    Path("tickets.csv").write_text("id,text\n7,Write to ana@example.org today.\n")
    follow("redaction", 1)
    (written,) = pd.read_csv("redacted.csv").to_dict("records")
    assert list(written) == ["id", "entities", "redacted", "truncated"]
    assert (
        written["redacted"]
        == run_programs("redaction")["row"]["redacted"]
        == "Write to [EMAIL] today."
    )
    with servers.in_process({"ner": exports("token-classification")[1]}) as server:
        (words,) = command_lines(blocks("redaction", "sh")[1][1], {SHOWN_URL: server.url})
        (served,) = json.loads(subprocess.check_output([*words, "-s"]))["results"]
    assert "[" in served["redacted"] and "example" not in str(served)


def test_the_zero_shot_page(follow):
    tickets = ["I was charged twice for my bill.", "The courier never delivered my parcel."]
    Path("tickets.csv").write_text(
        "\n".join(["text", *(f"{n}. {t}" for n in range(10) for t in tickets)])
    )
    predicted, *_ = follow("zero-shot")
    assert [json.loads(line)["label"] for line in predicted.splitlines()] == [
        "billing",
        "delivery",
    ] * 10
    assert metrics_of("router")["teacher"]["accuracy"] == 1
    served = [row["probabilities"] for row in zoo.Predictor("saved_models/router")(tickets)]
    assert_same(served, run_programs("zero-shot")["model"].predict(tickets), 1e-4)


def test_the_few_shot_page(follow):
    Path("few.csv").write_text(
        "text,label\n" + "".join(f"good {n},a\nbad {n},b\n" for n in range(8))
    )
    follow("few-shot")
    assert zoo.load("runs/few").predict(NEW_TEXTS).argmax(1).tolist() == [0, 1, 0]
    assert zoo.load("runs/none").labels == ["billing", "delivery", "refund"]
    assert run_programs("few-shot")["model"].predict(["Where is my parcel?"]).argmax() == 1


def test_the_named_entities_page(follow):
    sentences = "".join(f"we O\ngo O\nthere B-LOC\n{n} O\n\n" for n in range(40))
    for file in ("train.conll", "test.conll", "tags.conll"):
        Path(file).write_text(sentences)
    Path("texts.txt").write_text("we go there\n")
    assert json.loads(follow("named-entities")[-1])["f1"] == 1
    ((entity,),) = (row["entities"] for row in rows_in("entities.jsonl"))
    assert [entity[key] for key in ("text", "type", "start", "end")] == ["there", "LOC", 6, 11]


def test_the_question_answering_page(follow):
    answers = [{"text": "there", "answer_start": 6}]
    questions = [{"id": str(n), "question": f"{n} go", "answers": answers} for n in range(40)]
    squad = {"data": [{"paragraphs": [{"context": "we go there", "qas": questions}]}]}
    for file in ("train.json", "dev.json"):
        Path(file).write_text(json.dumps(squad))
    Path("questions.csv").write_text("question,context\n1 go,we go there\n")
    *_, by_model, by_file = follow("question-answering")
    assert json.loads(by_file)["f1"] == json.loads(by_model)["f1"] == 1
    assert [row["answer"] for row in rows_in("answers.jsonl")] == ["there"]


def test_the_pretraining_pages_commands(follow, nano):
    Path("corpus").write_text(nano.corpus.read_text())
    follow("pretraining", 3)
    shown = {*re.findall(r"--output_dir=runs/(\w+)", str(blocks("pretraining", "sh")[:3]))}
    assert shown and all(metrics_of(run)["masked_lm_perplexity"] > 1 for run in shown)


@pytest.mark.parametrize("page", ["pretraining", "distributed", "classifiers", "distillation"])
def test_a_pages_programs_leave_a_model_that_predicts(command, nano, page):
    command("prepare", input_file=nano.corpus, tokenizer=nano.model, output_dir="records")
    assert len(run_programs(page)["model"].predict(["A [MASK] day"])) == 1


def test_the_hub_tutorials_model_is_served():
    names = run_programs("moving")
    assert names["logits"].shape == (1, 2)
    trained = names["classifier"].predict(tf.constant(NEW_TEXTS), verbose=0)
    assert_same(
        [row["output"] for row in zoo.Predictor("saved_models/imdb")(NEW_TEXTS)], trained, 1e-4
    )


def test_the_search_page_leads_from_a_folder_to_a_served_answer_and_a_vector_database(command):
    Path("handbook").mkdir()
    Path("handbook/leave.md").write_text("# Leave\n\nStaff get thirty days of vacation a year.\n")
    Path("handbook/travel.txt").write_text("Book trains three days ahead.\n")
    *steps, (serving,), (asking,) = (command_lines(code) for _, code in blocks("search", "sh"))
    _, found, reranked = (json.loads(command(*words[1:]).out) for (words,) in steps)
    assert_same(found, json.loads(blocks("search", "json")[0][1]), 0.01)
    with servers.command(*serving[2:]) as server:
        words = [word.replace(SHOWN_URL, server.url) for word in [*asking, "-s"]]
        assert_same(json.loads(subprocess.check_output(words))["hits"], reranked["hits"], 1e-4)
    for hits in (reranked["hits"], run_programs("search")["hits"]):
        assert [hit["source"] for hit in hits] == ["leave.md", "travel.txt"]


def test_the_search_training_page(command):
    rows = {row["context"]: row["question"] for row in real_data.squad("dev-v1.1")}
    shortest = [(text[:120], rows[text]) for text in sorted(rows, key=len)[:20]]
    with open("faq.csv", "w", newline="") as file:
        csv.writer(file).writerows([("answer", "question"), *shortest])
    code = "".join(code for _, code in blocks("search-training", "sh"))
    *_, found, _ = (json.loads(command(*words[1:]).out) for words in command_lines(code))
    assert len(found["hits"]) == 10 and found["hits"][0]["source"].startswith("faq.csv:")
    for metrics in map(metrics_of, ("embedder", "reranker", "taught")):
        assert metrics["ndcg_at_10"] >= metrics["before"]["ndcg_at_10"] > 0.3
