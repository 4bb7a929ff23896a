import csv
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow import parquet

import keras_bert_zoo as zoo
from keras_bert_zoo.errors import RefusedRows
from keras_bert_zoo.prediction import redaction
from keras_bert_zoo.prediction.predictor import Predictor
from tests import toy
from tests.samples import model_for

NAME = re.compile(r"[A-Z][a-z]*( [A-Z][a-z]*)?")


def tagger(limit, refuses):
    """Finds capitalized names. Past its limit it cuts a text, as a model does, or refuses it."""

    def predict(x):
        if refuses and max(map(len, x["text"])) > limit:
            raise RefusedRows("too long")
        return [
            {
                "entities": [
                    {"text": m[0], "type": "PER", "start": m.start(), "end": m.end(), "score": 1}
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
    assert [(entity["start"], entity["end"]) for entity in rows[0]["entities"]] == [
        m.span() for m in NAME.finditer(texts[0])
    ]


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        ("Nora Lind rang. Lind's son, NORA, nora lind", "Nora Lind", "# rang. #'s son, #, #"),
        ("Ask Jan van Berg, @jan_van_berg, in a van", "Jan van Berg", "Ask #, @#, in a van"),
        ("May said it may be Mayfair, May", "May", "# said it may be Mayfair, #"),
        ("Zoë, or Zoe\u0308", "Zoë", "#, or #"),
        ("王芳来了。我见了王芳和王子", "王芳", "#来了。我见了#和王子"),
        ("Ana at ana@example.org", "Ana", "# at [EMAIL]"),
    ],
)
def test_a_name_that_is_found_once_goes_everywhere(text, name, expected):
    entity = {"type": "PER", "start": text.index(name), "end": text.index(name) + len(name)}
    row = redaction.redacted(text, [entity | {"text": name, "score": 0.5}])
    assert row["redacted"] == expected.replace("#", "[PER]")
    assert len(row["entities"]) == row["redacted"].count("[")


@pytest.fixture(scope="module")
def model(nano, tmp_path_factory):
    """A real tagger whose blocks do nothing, and that finds each word outside the toy's own."""
    tagger = model_for("token-classification", nano.model)
    for name, variable in tagger.named_weights.items():
        variable.assign(np.full(variable.shape, name.endswith("gamma")))
    table, kernel = tagger.named_weights["encoder/embeddings/tokens"], tagger.head.logits.kernel
    is_name = np.isin(toy.VOCABULARY.tokens, [*toy.LETTERS, "[UNK]"]) & ~np.isin(
        toy.VOCABULARY.tokens, "."
    )
    pattern = np.resize([1.0, -1.0], table.shape[1])
    table.assign(np.outer(np.where(is_name, 1, -1), pattern))
    kernel.assign(np.outer(pattern, [-1, 1, 0]))
    tagger.save_pretrained(folder := tmp_path_factory.mktemp("tagger"))
    return folder


@pytest.fixture
def redact(command, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    predictor = Predictor(model, redact=True)
    monkeypatch.setattr(Predictor, "load", lambda *_: predictor)  # once, for many examples
    return lambda **flags: command("predict", "--redact", model=model, **flags)


@pytest.mark.eager
def test_only_the_columns_that_are_asked_for_are_written(redact, monkeypatch):
    monkeypatch.setattr("keras_bert_zoo.readers.cells.MAX_WINDOWED_CHARACTERS", 10)
    Path("in.csv").write_text("id,name,text\n7,Nora,we go in Oslo\n")
    entity = {"text": None, "type": "LOC", "start": 9, "end": 13, "score": pytest.approx(1)}
    row = {"entities": [entity], "redacted": "we go in [LOC]", "truncated": False}
    assert json.loads(redact(input_file="in.csv").out) == row
    assert json.loads(redact(input_file="in.csv", keep_columns="id").out) == {"id": "7"} | row
    kept = {"text": "we go in Oslo", "entities": [entity | {"text": "Oslo"}]}
    assert json.loads(redact(input_file="in.csv", keep_columns="text").out) == row | kept


def test_only_a_token_classifier_redacts(saved):
    with pytest.raises(zoo.InputError, match="is for token-class"):
        zoo.Predictor(saved(), redact=True)


SECRET = st.from_regex(r"Qx[a-zé]{3}(😍)?", fullmatch=True)
TEXT = st.lists(st.sampled_from(toy.WORDS) | SECRET, min_size=1, max_size=4).map(" ".join)
# What becomes of a text that is pasted into a file, where `{}` is the rest of it.
DAMAGES = ["{}", "{}", "we, {}", "we\n{}", "{}\udcff", '{}"']


@pytest.mark.eager
@settings(max_examples=120, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    texts=st.lists(st.tuples(TEXT, st.sampled_from(DAMAGES)), min_size=1, max_size=4),
    layout=st.sampled_from(
        [
            ("in.csv", "id,text\n0,we\n", "{n},{text}\n"),
            ("in.csv", "text,id\nwe,0\n", "{text},{n}\n"),
            ("in.csv", "text,id,\nwe,0,\n", "{text},{n},\n"),
            ("in.csv", "id,text,day\n0,we,1\n", "{n},{text},1\n"),
            ("in.jsonl", '{"id": 0, "text": "we"}\n', '{{"id": {n}, "text": "{text}"}}\n'),
        ]
    ),
    kept=st.sampled_from([{}, {"keep_columns": "id"}]),
    output=st.sampled_from(["out.jsonl", "out.csv", "out.parquet"]),
)
def test_no_word_of_an_entity_or_a_bad_row_is_written_or_said(redact, texts, layout, kept, output):
    name, start, row = layout
    rows = (row.format(n=n, text=damage.format(text)) for n, (text, damage) in enumerate(texts, 1))
    Path(name).write_bytes((start + "".join(rows)).encode(errors="surrogateescape"))
    flags = {"input_file": name, "output_file": output, "encoding": "utf-8", "max_error_share": 1}
    said = redact(**flags, **kept).err
    if output.endswith(".parquet"):
        written = parquet.read_table(output).to_pylist()
    else:
        parse = csv.DictReader if output.endswith(".csv") else lambda lines: map(json.loads, lines)
        written = list(parse(io.StringIO(Path(output).read_text())))
    assert "Qx" not in str(written) + said
    assert len(written) == 1 + len(texts) + sum("\n" in damage for _, damage in texts)


@pytest.mark.eager
def test_no_message_about_a_file_quotes_it(redact):
    Path("bare.csv").write_text("Qxana is there,7\nwe go,8\n")
    refusal = redact(input_file="bare.csv", status=1).err
    assert 'no column "text"' in refusal and "Qx" not in refusal
    Path("old.csv").write_bytes(("text\n" + "Qxémi a été très déçu du café\n" * 9).encode("cp1252"))
    assert "Qx" not in "".join(redact(input_file="old.csv"))
