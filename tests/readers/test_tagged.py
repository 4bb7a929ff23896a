"""The many ways in which people store tagged words and spans."""

import json

import pytest

from keras_bert_zoo.errors import InputError
from keras_bert_zoo.readers import examples, questions
from keras_bert_zoo.readers.tagged import read_tagged

SENTENCES = [(["Port", "Said", "#"], ["B-LOC", "I-LOC", "O"]), (["Go"], ["O"])]
NESTED = "#\tsite\t[1]\n1\tPort\tB-LOC\tO\n2\tSaid\tI-LOC\tB-PER\n3\t#\tO\tO\n\n1\tGo\tO\tO\n"
LAYOUTS = {
    "numbered.txt": "# text = Port Said\n1 Port B-LOC\n2 Said E-LOC\n3 # O\n\n1 Go O\n",
    "suffixes.txt": "Port LOC-B\nSaid LOC-I\n# O\n\nGo O\n",
    "chunks.txt": "Port N B-NP B-LOC\nSaid N I-NP I-LOC\n# X O O\n\nGo V B-VP O\n",
    "remarks.conll": "# id=5\nPort _ B-LOC\nSaid _ I-LOC\n# _ O\n\n# id 6\tlang=en\nGo _ O",
    "not-last.iob2": "1\tPort\tB-LOC\t-\n2\tSaid\tI-LOC\t-\n3\t#\tO\t-\n\n1\tGo\tO\t-\n",
    "header.tsv": "Token\tNER\tPOS\nPort\tB-LOC\tN\nSaid\tI-LOC\tN\n#\tO\tX\n\t\t\nGo\tO\tV\n",
    "first-only.csv": "Sentence #,Word,POS,Tag\n1,Port,N,B-LOC\n,Said,N,I-LOC\n,#,X,O\n2,Go,V,O\n",
    "each.tsv": "sent_id\tword\ttag\n0\tPort\tB-LOC\n0\tSaid\tI-LOC\n0\t#\tO\n1\tGo\tO\n",
    "blank-rows.csv": "word;tag\nPort;B-LOC\nSaid;I-LOC\n#;O\n;\nGo;O\n",
    "pandas.csv": "tokens,tags\n" + "".join(f'"{w}","{t}"\n' for w, t in SENTENCES),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_gives_the_same_sentences(read, name):
    assert [(e.x["tokens"], e.y) for e in read(read_tagged, name, LAYOUTS[name])] == SENTENCES
    unlabelled = read(read_tagged, name, LAYOUTS[name], labelled=False)
    assert [e.x["tokens"] for e in unlabelled] == [words for words, _ in SENTENCES]


def test_of_two_columns_of_tags_one_must_be_chosen(read):
    with pytest.raises(InputError, match=r"3 \(LOC\) and 4 \(PER\) hold tags.*--label_column=3"):
        read(read_tagged, "a.tsv", NESTED)
    for how in ("chosen", "remembered"):
        found = read(read_tagged, "a.tsv", NESTED, **{how: {"text": "2", "label": "3"}})
        assert [(e.x["tokens"], e.y) for e in found] == SENTENCES
    with pytest.raises(
        InputError, match=r'no column "5"\. Give --label_column a number from 1 to 4'
    ):
        read(read_tagged, "a.tsv", NESTED, chosen={"label": "5"})


def test_conllu_gives_forms_and_parts_of_speech_without_ranges_or_empty_nodes(read):
    rows = [
        ("1-2", "zum", "_"),
        (1, "zu", "ADP"),
        (2, "dem", "DET"),
        (2.1, "x", "X"),
        (3, "1 000", "NUM"),
    ]
    lines = "".join(f"{n}\t{form}\t_\t{pos}\t_\t_\t0\t_\t_\t_\n" for n, form, pos in rows)
    found = read(
        read_tagged, "a.conllu", f"# newdoc\n# sent_id 1\n{lines}\n{lines}\n# newdoc\n{lines}"
    )
    assert {(*e.x["tokens"], *e.y) for e in found} == {("zu", "dem", "1 000", "ADP", "DET", "NUM")}
    assert [e.x["after"] for e in found] == ["zu dem 1 000", "", ""]


@pytest.mark.parametrize(
    "texts",
    [
        ["Ana flew to Oslo.", "Ships sail on time."],
        ["Call the UN", "Join the EU"],
        ["One line of it", "", "and another, longer one"],
        ["明日は東京に行きます", "", "大阪で友達に会いました"],
        ["Oslo", "Lima"],
    ],
)
def test_lines_of_text_are_not_taken_for_conll(read, texts):
    found = read(read_tagged, "texts.txt", "\n".join(texts) + "\n", labelled=False)
    assert [example.x for example in found] == [{"text": text} for text in texts]


TEXT, SPAN = "Sail to Lima", {"start": 8, "end": 12}
STUDIO = SPAN | {"text": "Lima", "labels": ["LOC"]}
TOOLS = {
    "doccano": {"text": TEXT, "label": [[8, 12, "LOC"]]},
    "doccano, with relations": {
        "text": TEXT,
        "entities": [{"id": 3, "label": "LOC", "start_offset": 8, "end_offset": 12}],
    },
    "Label Studio": {"data": {"text": TEXT}, "annotations": [{"result": [{"value": STUDIO}]}]},
    "Label Studio, short": {"text": TEXT, "label": [STUDIO]},
    "Prodigy": {
        "text": TEXT,
        "tokens": [{"text": "Sail", "start": 0, "end": 4}],
        "spans": [SPAN | {"label": "LOC"}],
        "answer": "accept",
    },
    "spaCy's pairs": [TEXT, {"entities": [[8, 12, "LOC"]]}],
    "spaCy's to_json": {"text": TEXT, "ents": [SPAN | {"label": "LOC"}], "tokens": [SPAN]},
}


@pytest.mark.parametrize("tool", TOOLS)
def test_each_tools_export_gives_the_same_entity_as_lines_or_as_an_array(read, tool):
    for name, content in {"a.jsonl": [TOOLS[tool]], "b.json": json.dumps([TOOLS[tool]])}.items():
        (found,) = read(read_tagged, name, content)
        assert (found.x, found.y) == ({"text": TEXT}, [SPAN | {"type": "LOC"}])


def test_spans_are_checked_against_their_own_text_and_mended_where_that_is_sure(read, caplog):
    lima = {"type": "LOC", "text": "Lima"}
    rows = [
        {"text": "🚢🚢 Lima 🚢", "entities": [lima | {"start": 5, "end": 9}]},
        {"text": "To Lima now", "entities": [lima | {"start": 4, "end": 8}]},
        {"text": "Lima Port Co", "entities": [[0, 4, "LOC"], [0, 9, "ORG"], [10, 12, "X"]]},
        {"text": "Lima", "entities": [[0, 4, "LOC"], [0, 4, "LOC"]]},
    ]
    found = examples.usable(read(read_tagged, "a.jsonl", rows), "a", training=True)
    assert [[e.x["text"][s["start"] : s["end"]] for s in e.y] for e in found] == [
        ["Lima"],
        ["Lima Port", "Co"],
        ["Lima"],
    ]
    notices = {"UTF-16": 1, "not at its offsets": 2, "the longest is kept": 3}
    for record, (notice, line) in zip(
        sorted(caplog.messages, key=lambda m: m[-3]), notices.items(), strict=True
    ):
        assert notice in record and record.endswith(f"a.jsonl:{line}).")


def test_an_answers_offset_in_utf16_units_is_mended_too(read):
    row = {"question": "?", "context": "🚢 Lima", "answers": [{"text": "Lima", "answer_start": 3}]}
    (found,) = read(questions.read_questions, "a.jsonl", [row])
    assert (found.y["answer_start"], found.flaw) == ([2], None) and "UTF-16" in found.notes[0]


def test_a_text_past_the_limit_of_a_task_that_reads_all_of_it_is_refused(read):
    with pytest.raises(InputError, match=r"a\.txt:2: a text of 4,000,002 characters"):
        read(read_tagged, "a.txt", "Go on now\n" + "ab " * 1_333_334, labelled=False)


@pytest.mark.parametrize(
    "predicted",
    [NESTED.replace("I-LOC", "O"), "Port B-LOC B-LOC\nSaid I-LOC O\n# O O\n\nGo O O\n"],
    ids=["the same layout", "conlleval's"],
)
def test_predictions_are_read_from_their_own_column(command, tmp_path, predicted):
    (tmp_path / "gold.tsv").write_text(NESTED)
    (tmp_path / "given.tsv").write_text(predicted)
    files = {"eval_file": tmp_path / "gold.tsv", "predictions_file": tmp_path / "given.tsv"}
    printed = command("evaluate", task="token-classification", label_column=3, **files)
    assert json.loads(printed.out)["accuracy"] == 0.75
