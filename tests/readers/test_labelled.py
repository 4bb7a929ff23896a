"""The many ways in which people store a text's labels."""

import json

import pytest

import keras_bert_zoo as zoo
from keras_bert_zoo.errors import InputError
from keras_bert_zoo.readers import choices, examples, sentences
from keras_bert_zoo.specs import labels
from keras_bert_zoo.specs.data import ColumnMapping

TEXTS, TOPICS = ["slow and dear", "fine", "dear"], [["speed", "price"], [], ["price"]]
ROWS = list(zip(TEXTS, TOPICS, strict=True))


def studio_task(text, picked):
    result = [{"from_name": "topic", "type": "choices", "value": {"choices": picked}}]
    cancelled = {"was_cancelled": True, "result": []}
    return {"id": 7, "data": {"text": text}, "annotations": [cancelled, {"result": result}]}


SEVERAL = {
    "doccano.jsonl": [{"id": 1, "text": t, "label": y} for t, y in ROWS],
    "prodigy.jsonl": [{"text": t, "accept": y, "answer": "accept"} for t, y in ROWS],
    "studio.json": json.dumps([studio_task(*row) for row in ROWS], indent=1),
    "studio-min.json": json.dumps([{"text": t, "label": {"choices": y}} for t, y in ROWS]),
    "spacy.jsonl": [[t, {"cats": {n: float(n in y) for n in TOPICS[0]}}] for t, y in ROWS],
    "pandas.csv": "text,labels\n" + "".join(f'{t},"{y}"\n' for t, y in ROWS),
}


@pytest.mark.parametrize("name", SEVERAL)
def test_each_tools_export_gives_the_same_labels(read, name):
    found = read(sentences.read_multi_labelled, name, SEVERAL[name])
    assert [(e.x["text"], e.y) for e in found] == ROWS


def test_a_column_for_each_label_gives_them_in_order_even_one_that_no_row_has(read):
    content = "text;speed;price;taste\nslow and dear;1;TRUE;0\nfine;0;;0.0\ndear;no;x;0\n"
    chosen = {"label": "speed,price,taste"}
    found = read(sentences.read_multi_labelled, "a.csv", content, chosen=chosen)
    assert [example.y for example in found] == TOPICS
    assert zoo.MultiLabelClassifier.settings_for(found)["labels"] == ["speed", "price", "taste"]
    with pytest.raises(InputError, match=r'a\.csv:3: "taste" holds "2", where 0 or 1'):
        read(sentences.read_multi_labelled, "a.csv", content.replace("0.0", "2"), chosen=chosen)
    found = read(sentences.read_multi_labelled, "b.csv", "text,label\na,0\nb,1\n")
    with pytest.raises(InputError, match="--label_column=a,b,c"):
        zoo.MultiLabelClassifier.settings_for(found)


def test_lists_of_indicators_give_labels_by_position_and_lists_of_numbers_stay(read):
    def lists(*rows):
        rows = [{"text": "a", "labels": row} for row in rows]
        found = read(sentences.read_multi_labelled, "a.jsonl", rows)
        return [e.y for e in found], zoo.MultiLabelClassifier.settings_for(found)["labels"]

    assert lists([0, 1.0, 0, 0], [True, 0, 1, 0]) == ([["1"], ["0", "2"]], [0, 1, 2, 3])
    assert lists([0, 1], [1], []) == ([["0", "1"], ["1"], []], [0, 1])
    with pytest.raises(InputError, match=r"a\.jsonl:2: expected 3 zeros and ones"):
        lists([0, 1, 0], [1, 0])


def test_fasttexts_labels_are_no_part_of_the_text(read):
    content = "__label__speed __label__price slow and dear\n\ndear __label__price\n"
    found = read(sentences.read_multi_labelled, "a.train", content)
    assert [(e.x["text"], e.y) for e in found] == [ROWS[0], ROWS[2]]


def test_a_folder_for_each_class(tmp_path, caplog):
    files = {"good/1.txt": "Süß\r\n", "bad/old/2.txt": "No", "bad/.DS_Store": "\0", "notes": "x"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, "utf-16")
    found = examples.stream(sentences.read_labelled, str(tmp_path), ColumnMapping(), True)
    assert [(e.x["text"], e.y) for e in found] == [("No", "bad"), ("Süß", "good")]
    assert "no class's folder: notes" in caplog.text


def test_rows_that_are_missing_or_turned_down_are_reported(read, caplog):
    rows = [
        {"text": "a", "label": ["up"], "answer": "accept"},
        {"text": "b", "label": "up", "answer": "reject"},
        {"text": "c", "label": float("nan")},
        {"text": float("nan"), "label": "up"},
        {"data": {"text": "e"}, "annotations": []},
    ]
    found = read(sentences.read_labelled, "a.jsonl", rows)
    assert [(e.x["text"], e.y) for e in examples.usable(found, "a", True)] == [("a", "up")]
    for flaw in ("the answer reject", "no label", "no text", "no labels yet"):
        assert f"1 with {flaw} (" in caplog.text
    assert len(read(sentences.read_labelled, "a.jsonl", rows, labelled=False)) == 5


def test_joined_labels_stay_one_class_with_a_hint(caplog):
    assert labels.labels_in(["a", "b", "c, d"]) == ["a", "b", "c, d"] and not caplog.text
    assert labels.labels_in(["a", "b", "a|b"]) == ["a", "a|b", "b"]
    assert "multi-label-classification --label_separator='|'" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([{"text": "a", "label": ["x\ud83d"]}], r"a:1: the label 'x\\ud83d' holds half"),
        ("text,label\na,['x' 'y']\n", 'a:2: "label" is not valid JSON'),
    ],
)
def test_a_label_that_cannot_be_read_is_named_by_its_line(read, content, message):
    with pytest.raises(InputError, match=message):
        read(sentences.read_multi_labelled, "a", content)


def test_a_label_that_is_an_index_and_another_choices_text_is_not_guessed(read):
    def answers(column, *others):
        content = "\n".join([f"context,choice1,choice2,choice3,{column}", "4-3,3,2,1,1", *others])
        return [e.y for e in read(choices.read_choices, "a.csv", content)]

    with pytest.raises(InputError, match=r'a\.csv:2: .* index it is "2" .* text it is "1". To ch'):
        answers("label")
    assert answers("label_index") == [1] and answers("label_text") == [2]
    assert answers("label", "2+5,6,7,8,7") == [2, 1] and answers("label", "?,a,b,c,0") == [1, 0]
