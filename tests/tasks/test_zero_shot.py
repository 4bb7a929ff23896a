"""Labels that need no training, from an NLI model."""

import json
import tracemalloc

import keras
import numpy as np
import pytest
import requests
from huggingface_hub import InferenceClient

import keras_bert_zoo as zoo
from tests import reference, toy
from tests.samples import TEXTS, assert_same, write_rows
from tests.server import servers

pytestmark = pytest.mark.integration

LABELS, NLI_LABELS = ["food", "far", "bad people"], ["contradiction", "entailment", "neutral"]
TEMPLATE = "we go {} ."


@pytest.fixture(scope="module")
def nli(nano, tmp_path_factory):
    """As from elsewhere, with none of our settings."""
    keras.utils.set_random_seed(2)
    folder = tmp_path_factory.mktemp("nli")
    zoo.TextClassifier.from_pretrained(
        nano.model, labels=NLI_LABELS, initializer_range=1.0
    ).save_pretrained(folder)
    config = json.loads((folder / "config.json").read_text())
    del config["keras_bert_zoo"]
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.eager
@pytest.mark.parametrize(
    "name", ["micro", pytest.param("cross-encoder/nli-deberta-v3-xsmall", marks=pytest.mark.slow)]
)
def test_the_scores_are_those_of_transformers_pipeline(nli, name):
    source, texts = nli if name == "micro" else name, [*TEXTS, "good food " * 400]
    questions = [
        {"candidate_labels": LABELS},
        {"candidate_labels": LABELS, "multi_label": True, "hypothesis_template": TEMPLATE},
        {"candidate_labels": LABELS[:1]},
    ]
    replies = reference.ask("zero_shot", model=source, texts=texts, questions=questions)
    for question, expected in zip(questions, replies, strict=True):
        options = {name.removeprefix("candidate_"): value for name, value in question.items()}
        scores = zoo.load(source, **options).predict(texts)
        print(f"{name}: {np.abs(scores - expected).max():.1e}")
        assert np.abs(scores - expected).max() < 1e-4 < np.ptp(expected, axis=0).max()


@pytest.mark.eager
@pytest.mark.parametrize("multi_label", [False, True])
def test_it_is_stored_with_its_labels_and_stays_an_nli_model(nli, tmp_path, multi_label):
    model = zoo.load(
        nli, labels=LABELS, hypothesis_template=TEMPLATE, multi_label=multi_label, top_k=2
    )
    model.save_pretrained(tmp_path / "folder")
    model.save(tmp_path / "model.keras")
    for name in ("folder", "model.keras"):
        assert_same(zoo.Predictor(tmp_path / name)(TEXTS), zoo.Predictor(model)(TEXTS))
    assert zoo.load(tmp_path / "folder", "text-classification").labels == NLI_LABELS
    with pytest.raises(zoo.InputError, match="is not trained"):
        model.fit(TEXTS, LABELS[:1] * 5)


@pytest.mark.eager
def test_the_commands_answer_as_for_a_classifier(command, nli, nano, tmp_path):
    expected = zoo.Predictor(nli, labels=LABELS)(TEXTS)
    file = write_rows(
        tmp_path / "in.csv", [(t, row["label"]) for t, row in zip(TEXTS, expected, strict=True)]
    )
    flags = {"model": nli, "task": "zero-shot-classification", "labels": ",".join(LABELS)}
    rows = list(map(json.loads, command("predict", **flags, input_file=file).out.splitlines()))
    assert_same([{name: row[name] for name in expected[0]} for row in rows], expected)
    assert json.loads(command("evaluate", **flags, eval_file=file).out)["accuracy"] == 1
    printed = command("predict", "--multi_label", **flags, input_file=file).out
    assert "label_count" in json.loads(printed.splitlines()[0])

    for changes, message in [
        ({"task": None, "labels": None}, "judges pairs"),
        ({"labels": None}, "needs labels"),
        ({"model": nano.model}, "needs an NLI model"),
        ({"task": "text-classification"}, "was not trained for the labels"),
        ({"hypothesis_template": "About it."}, "with {} in it"),
        ({"max_seq_length": 8}, "no room for the text"),
    ]:
        given = {name: value for name, value in (flags | changes).items() if value}
        assert message in command("predict", **given, input_file=file, status=1).err
    for ask in (zoo.load(nli).predict, zoo.Predictor(nli)):
        with pytest.raises(zoo.InputError, match="judges pairs"):
            ask(TEXTS)


def test_names_and_unlabelled_texts_give_a_student(command, nli, nano, tmp_path):
    texts = toy.text(20).replace("\n", " ").split(".")[:-1]
    (tmp_path / "texts.txt").write_text("\n".join(texts))
    flags = {"model": nano.model, "labels": ",".join(LABELS), "hypothesis_template": TEMPLATE}
    flags |= {"unlabelled_file": tmp_path / "texts.txt", "output_dir": tmp_path / "run"}
    printed = command("finetune", teacher=nli, **flags, num_train_epochs=2)
    metrics = json.loads(printed.out)
    assert metrics["labelled_by_teacher"] and "the student's agreement" in printed.err
    assert metrics["teacher"]["accuracy"] == 1

    student, teacher = (
        zoo.load(tmp_path / "run"),
        zoo.load(nli, labels=LABELS, hypothesis_template=TEMPLATE),
    )
    assert type(student) is zoo.TextClassifier and student.labels == LABELS
    taught = teacher.predict(texts)
    assert np.abs(student.predict(texts) - taught).mean() < np.abs(1 / 3 - taught).mean()


@pytest.mark.thorough
def test_the_export_has_a_classifiers_signature_and_the_server_takes_labels(command, nli, tmp_path):
    command("export", model=nli, labels=",".join(LABELS), export_dir=tmp_path / "fixed")
    command("export", model=nli, export_dir=tmp_path / "plain")
    assert_same(zoo.Predictor(tmp_path / "fixed")(TEXTS), zoo.Predictor(nli, labels=LABELS)(TEXTS))
    with servers.in_process({name: tmp_path / name for name in ("fixed", "plain")}) as server:
        for name in server.models:
            client = InferenceClient(url := f"{server.url}/models/{name}", token="unused")
            for how in ({}, {"multi_label": True, "hypothesis_template": TEMPLATE}):
                (expected,) = zoo.load(nli, labels=["a", "b"], **how).predict(TEXTS[:1])
                reply = client.zero_shot_classification(TEXTS[0], ["a", "b"], **how)
                assert_same([e.score for e in sorted(reply, key=lambda e: e.label)], expected)
        assert "judges pairs" in requests.post(url, json={"inputs": "One text."}).text

        def asked(text, labels, template="It is {}."):
            parameters = {"candidate_labels": labels, "hypothesis_template": template}
            return requests.post(url, json={"inputs": text, "parameters": parameters})

        assert all(label["truncated"] for label in asked("Good. " * 999, ["a", "b"]).json())
        assert "no room for the text" in asked("Good.", ["a"], "It is " * 999 + "{}.").text
        tracemalloc.start()
        refused = asked("Good.", list(map(str, range(4096))), "a" * 99_000 + "{}")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert "4,000,000 characters" in refused.text and peak < 10**7
        assert server.metric("predictions_total", model="plain", label="a") is None
