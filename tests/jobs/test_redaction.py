import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_bert_zoo as zoo
from keras_bert_zoo.errors import RefusedRows
from keras_bert_zoo.serving import redaction

NAME = re.compile(r"[A-Z][a-z]*( [A-Z][a-z]*)?")


def tagger(limit, refuses):
    """Finds capitalized names. Past its limit it cuts a text, as a model does, or refuses it."""

    def predict(x):
        if refuses and max(map(len, x["text"])) > limit:
            raise RefusedRows("too long")
        return [
            {
                "entities": [
                    {"text": m[0], "type": "PER", "start": m.start(), "end": m.end()}
                    for m in NAME.finditer(text[:limit])
                ],
                "truncated": len(text) > limit,
            }
            for text in x["text"]
        ]

    return predict


@given(
    st.lists(st.sampled_from(["met", "Ana Lima,", "Bo,", "東京", "🙂"]), min_size=1, max_size=40),
    st.integers(1, 60),
    st.integers(100, 400),
    st.booleans(),
)
def test_a_text_past_the_models_limit_is_redacted_to_its_end(words, copies, limit, refuses):
    texts = [" ".join(words * copies), "Bo"]
    rows = redaction.redacting(tagger(limit, refuses), {"text": texts})
    assert [row["redacted"] for row in rows] == [NAME.sub("[PER]", text) for text in texts]
    assert [entity["text"] for entity in rows[0]["entities"]] == [
        m[0] for m in NAME.finditer(texts[0])
    ]


@pytest.mark.eager
def test_without_its_column_nothing_of_the_text_is_left(command, saved, tmp_path, monkeypatch):
    monkeypatch.setattr("keras_bert_zoo.readers.cells.MAX_WINDOWED_CHARACTERS", 10)
    model, text = saved("token-classification"), "we go there . good people in far food"
    (tmp_path / "in.csv").write_text(f"id,text\n7,{text}\n")
    (entities,), expected = zoo.load(model).predict([text]), text
    for entity in reversed(entities):
        expected = expected[: entity["start"]] + "[LOC]" + expected[entity["end"] :]
    flags = {"model": model, "input_file": tmp_path / "in.csv"}
    row = json.loads(command("predict", "--redact", **flags).out)
    assert entities and row["redacted"] == expected and row["entities"][0]["text"]

    row = json.loads(command("predict", "--redact", **flags, keep_columns="id").out)
    assert row["redacted"] == expected and "text" not in row
    assert {entity["text"] for entity in row["entities"]} == {None}
    assert (
        "is for token-class"
        in command("predict", "--redact", **flags | {"model": saved()}, status=1).err
    )
