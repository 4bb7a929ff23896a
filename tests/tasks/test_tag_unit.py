"""Entities that begin or end inside a word, and tags of other schemes than the model's."""

import json

import pytest

import keras_bert_zoo as zoo
from keras_bert_zoo.backend import arrays

pytestmark = pytest.mark.integration

NAMES, PLACES = ["ケン", "ミカ", "ナオミ"], ["ナラ", "マニラ"]
ROWS = [
    {
        "text": f"{name}は{place}にいます",
        "entities": [[0, len(name), "PER"], [len(name) + 1, len(name + place) + 1, "LOC"]],
    }
    for name in NAMES
    for place in PLACES
]
TEXTS, SPANS = ([row[key] for row in ROWS] for key in ("text", "entities"))
LABELS = ["O", "B-LOC", "I-LOC", "B-PER", "I-PER"]


@pytest.mark.slow
def test_entities_inside_words_are_learnt_scored_predicted_and_served(command, micro, tmp_path):
    file, run = tmp_path / "a.jsonl", tmp_path / "run"
    file.write_text("".join(json.dumps(row) + "\n" for row in ROWS * 40))
    flags = {"task": "token-classification", "model": micro(), "output_dir": run}
    flags |= {"train_file": file, "eval_file": file, "num_train_epochs": 1}
    as_words = command("finetune", "--dry_run", **flags, tag_unit="word").err
    assert "480 of 480 training spans begin or end inside a word, and cannot" in as_words
    printed = command("finetune", **flags, learning_rate=1e-2, train_batch_size=4)
    assert "so pieces are tagged" in printed.err and json.loads(printed.out)["f1"] == 1
    command("export", model=run, export_dir=tmp_path / "export")
    (tmp_path / "texts.txt").write_text("ミカはマニラにいます\n\n")
    for model in (run, tmp_path / "export"):
        lines = command("predict", model=model, input_file=tmp_path / "texts.txt").out.splitlines()
        found = [[(e["text"], e["type"]) for e in json.loads(line)["entities"]] for line in lines]
        assert found == [[("ミカ", "PER"), ("マニラ", "LOC")], []]


@pytest.mark.eager
def test_the_bytes_of_one_character_are_tagged_once(micro):
    model = zoo.TokenClassifier.from_pretrained(micro("roberta"), labels=LABELS, tag_unit="piece")
    targets = model.preprocess(["a語鯨b"], [[[1, 2, "PER"], [2, 3, "LOC"]]])[1].numpy()[0]
    assert len(targets) > 6 and [LABELS[t] for t in targets if t >= 0] == [
        "O",
        "B-PER",
        "B-LOC",
        "O",
    ]


@pytest.mark.eager
def test_words_stay_the_unit_while_few_spans_cut_them_and_word_lists_have_no_other(micro, caplog):
    model = zoo.TokenClassifier.from_pretrained(micro(), labels=LABELS)
    whole = [[[0, 4, "LOC"]]] * 200
    model.adapt(arrays.ExampleColumns({"text": [*["Oslo"] * 200, TEXTS[0]]}, [*whole, SPANS[0]]))
    assert model.settings.tag_unit == "auto" and "2 of 202 training spans" in caplog.text
    model.configure(tag_unit="piece")
    with pytest.raises(zoo.InputError, match="needs texts with spans"):
        model.fit({"tokens": [["Oslo"]]}, [["B-LOC"]])


@pytest.mark.eager
def test_a_model_with_suffix_tags_takes_tags_and_spans_in_its_own_scheme(micro):
    labels = ["O", "LOC-B", "LOC-M", "LOC-E", "LOC-S"]
    model = zoo.TokenClassifier.from_pretrained(micro(), labels=labels)
    words = ["a", "b", "c", "d", "e"]
    by_tags = model.preprocess({"tokens": [words]}, [["B-LOC", "I-LOC", "I-LOC", "O", "B-LOC"]])
    by_spans = model.preprocess([" ".join(words)], [[[8, 9, "LOC"], [0, 5, "LOC"]]])
    for _, targets in (by_tags, by_spans):
        assert targets.numpy().tolist() == [[-1, 1, 2, 3, 0, 4, -1]]


@pytest.mark.eager
def test_each_word_of_a_part_of_speech_tagger_is_an_entity_of_its_own(micro):
    model = zoo.TokenClassifier.from_pretrained(micro(), labels=["ADJ", "NOUN"])
    model.head.logits.bias.assign([50, 0])
    assert [e["text"] for e in model.predict(["big old barn"])[0]] == ["big", "old", "barn"]
