"""Data sets as they are published: named numbers, placeholders, pairs, and layouts of others."""

import io
import json

import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_bert_zoo as zoo
from keras_bert_zoo.errors import InputError
from keras_bert_zoo.readers import choices, label_cells, pairs, questions, sentences, tagged
from keras_bert_zoo.specs.data import DataOptions
from keras_bert_zoo.specs.tasks import TASKS

TOPICS = ["weather", "alarm", "music"]
TAGS = ["O", "B-ORG", "I-ORG"]


def classes(names):
    return {"_type": "ClassLabel", "names": names}


def parquet(columns, **features):
    noted = {"huggingface": json.dumps({"info": {"features": features}})}
    stream = io.BytesIO()
    pyarrow.parquet.write_table(pa.table(columns).replace_schema_metadata(noted), stream)
    return stream.getvalue()


NUMBERED = parquet({"text": list("abcd"), "label": [2, 0, -1, 1]}, label=classes(TOPICS))


def answers(found):
    return [example.flaw or example.y for example in found]


def test_a_parquet_files_numbers_get_their_names_in_the_files_order(read):
    found = read(sentences.read_labelled, "a.parquet", NUMBERED)
    assert answers(found) == ["music", "weather", "no label", "alarm"]
    assert zoo.TextClassifier.settings_for(found[:2])["labels"] == TOPICS
    assert found[0].row.cells["label"] == 2  # which is what predict writes back


@pytest.mark.parametrize(
    ("known", "first"),
    [(("ALARM", "MUSIC", "WEATHER"), "music"), ((0, 1, 2), "2"), (("LABEL_0", "LABEL_1"), "2")],
)
def test_a_model_whose_labels_have_no_names_gets_the_numbers(read, known, first):
    assert read(sentences.read_labelled, "a", NUMBERED, known_labels=known)[0].y == first


def test_numbers_stay_where_a_task_needs_them(read):
    assert answers(read(sentences.read_scored, "a", NUMBERED)) == [2, 0, "no label", 1]
    columns = {"context": ["a", "b"], "choices": [["x", "y"]] * 2, "label": [1, -1]}
    content = parquet(columns, label=classes(["choice1", "choice2"]))
    assert answers(read(choices.read_choices, "a", content)) == [1, "no label"]


@pytest.mark.parametrize(
    "listed",
    [lambda own: {"_type": "Sequence", "feature": own}, lambda own: [own]],
    ids=["a sequence", "a list"],
)
def test_names_are_found_within_lists_and_spans(read, listed):
    content = parquet(
        {"text": ["a", "b"], "labels": [[0, 1], [1, 0]]}, labels=listed(classes(TOPICS))
    )
    assert read(sentences.read_multi_labelled, "a", content)[0].y == ["weather", "alarm"]
    columns = {"tokens": [["Acme", "Ltd", "won"]], "ner_tags": [[1, 2, 0]]}
    content = parquet(columns, ner_tags=listed(classes(TAGS)))
    assert read(tagged.read_tagged, "a", content)[0].y == ["B-ORG", "I-ORG", "O"]
    columns = {"text": ["Acme won"], "entities": [[{"start": 0, "end": 4, "label": 1}]]}
    content = parquet(columns, entities=listed({"label": classes(["LOC", "ORG"])}))
    assert read(tagged.read_tagged, "a", content)[0].y[0]["type"] == "ORG"


def test_a_number_that_has_no_name_is_refused(read):
    content = parquet({"text": ["a"], "label": [3]}, label=classes(TOPICS))
    with pytest.raises(InputError, match=r"a: row 1: the label 3 has no name\. Those from 0 to 2"):
        read(sentences.read_labelled, "a", content)


def test_numbered_tags_take_their_names_from_the_labels_flag_and_not_from_a_model(read):
    rows, known = [{"tokens": ["Acme", "won"], "ner_tags": [1, 0]}], {"known_labels": tuple(TAGS)}
    (found,) = read(tagged.read_tagged, "a.jsonl", rows, are_labels_given=True, **known)
    assert found.y == ["B-ORG", "O"]
    with pytest.raises(InputError, match=r"the tags are numbers.*--labels"):
        read(tagged.read_tagged, "a.jsonl", rows, **known)


def table(labels):
    return "text,label\n" + "".join(f"row {n},{label}\n" for n, label in enumerate(labels))


@pytest.mark.parametrize(
    ("labels", "missing"),
    [
        ("0 1 2 -1", "-1"),
        ("0.0 1.0 2.0 -1.0", "-1.0"),
        ("yes no - -1", "- -1"),
        ("yes no #N/A NULL \\N #VALUE!", "#N/A NULL \\N #VALUE!"),
        ("-1 1", ""),
        ("-1 0 1 -", "-"),
        ("-1 0 +1", ""),
        ("-2 -1 0 1 2", ""),
        ("- + 0", ""),
        ("-1", ""),
        ("NA None nan N/A", ""),
    ],
)
def test_a_placeholder_is_no_label_unless_it_has_an_opposite(read, labels, missing):
    found = read(sentences.read_labelled, "a.csv", table(labels.split()))
    expected = ["no label" if own in missing.split() else own for own in labels.split()]
    assert answers(found) == expected


def test_a_placeholder_that_the_model_knows_is_a_label_and_one_that_it_lacks_is_not(read):
    content = table(["NULL", -1, 0, 1, 2])
    found = read(sentences.read_labelled, "a.csv", content, known_labels=("NULL", "-1", "0"))
    assert answers(found)[:2] == ["NULL", "-1"]
    found = read(sentences.read_labelled, "a.csv", table([-1]), known_labels=("yes", "no"))
    assert answers(found) == ["no label"]


JOINED = {
    sentences.read_labelled: ("text,label\n", "a,x\n"),
    sentences.read_scored: ("text,score\n", "a,1.5\n"),
    sentences.read_multi_labelled: ("text,labels\n", "a,x\n"),
    pairs.read: ("query,passage\n", "a,b\n"),
    choices.read_choices: ("context,choice1,choice2,label\n", "a,b,c,0\n"),
    questions.read_questions: ("question,context,answers\n", "a,b,[]\n"),
    tagged.read_tagged: ("sentence_id,word,tag\n", "0,Acme,B-ORG\n"),
}


@pytest.mark.parametrize("reader", JOINED, ids=lambda reader: reader.__name__)
def test_the_header_of_a_joined_file_is_never_learnt_from(read, reader):
    header, row = JOINED[reader]
    (alone,) = read(reader, "a.csv", header + row)
    found = read(reader, "a.csv", f"{header}{row}\ufeff{header.upper()}{row}")
    assert [(e.x, e.y) for e in found if not e.flaw] == [(alone.x, alone.y)] * 2


def test_a_repeated_header_is_found_beside_a_later_column_and_numbers_are_no_header(read):
    found = read(sentences.read_labelled, "a.csv", "n,text,label\n1,a,x\n2,text,label\n")
    assert answers(found) == ["x", "the header again"]
    found = read(
        sentences.read_multi_labelled, "a.csv", "text,0,1\na,0,1\n", chosen={"label": "0,1"}
    )
    assert answers(found) == [["1"]]


@pytest.mark.parametrize(
    ("labels", "known", "is_refused"),
    [
        ([1, 2], TOPICS, True),
        ([1, 2, 3], TOPICS, True),
        ([1, 2, 0], TOPICS, False),
        ([1, "alarm"], TOPICS, False),
        ([1, 2], [1, 2, 3], False),
        ([1, 2], ["LABEL_0", "LABEL_1", "LABEL_2"], False),
    ],
)
def test_numbers_that_may_count_from_one_are_refused(read, labels, known, is_refused):
    found = read(sentences.read_labelled, "a.csv", table(labels))
    if is_refused:
        with pytest.raises(InputError, match=r'a\.csv: .* 1 may mean "weather" or "alarm"'):
            label_cells.check_numbering(found, known, "a.csv")
    else:
        assert label_cells.check_numbering(found, known, "a.csv") is None


@pytest.mark.parametrize(
    "header", ["text_a,text_b", "Sentence1,Sentence2", "premise,hypothesis", "question,sentence"]
)
@pytest.mark.parametrize("reader", [sentences.read_labelled, sentences.read_scored])
def test_the_first_text_of_a_pair_has_its_partner(read, header, reader):
    content, first = f"{header},label\na,b,1\n", header.split(",")[0]
    for labelled in (True, False):
        assert read(reader, "a.csv", content, labelled)[0].x == {"text": "a", "text_pair": "b"}
    assert read(reader, "a.csv", content, chosen={"text": first})[0].x == {"text": "a"}
    (found,) = read(reader, "a.csv", content, chosen={"text": first}, needs_pair=True)
    assert found.x == {"text": "a", "text_pair": "b"}


def test_text_in_unnamed_columns_is_counted_unless_it_would_shift_a_label(read, caplog):
    content = "label,text,,\nok,Soon,,\nspam,Win, now,\nspam,Act, or, lose\n"
    assert answers(read(sentences.read_labelled, "a.csv", content)) == ["ok", "spam", "spam"]
    (message,) = caplog.messages
    assert "unnamed columns, which is not read: 2, the first at" in message and "csv:3" in message
    with pytest.raises(InputError, match=r"a\.csv:3: more cells than the 2 named"):
        read(sentences.read_labelled, "a.csv", "text,label,\nSoon,ok,\nWin, now,spam\n")


SPAN = {"start": 0, "end": 4, "label": "ORG"}


@pytest.mark.parametrize(
    "row", [{"ents": [SPAN], "spans": {"sc": []}}, {"ents": [], "spans": {"sc": [SPAN]}}]
)
def test_of_two_columns_of_spans_the_one_that_has_any_is_read(read, row):
    rows = [{"text": "None", "ents": [], "spans": {"sc": []}}, {"text": "Acme won"} | row]
    assert answers(read(tagged.read_tagged, "a.jsonl", rows)) == [
        [],
        [{"start": 0, "end": 4, "type": "ORG"}],
    ]


def test_a_sentence_whose_rows_are_apart_is_refused_unless_it_is_in_another_document(read):
    rows = ["a,0,Acme,B-ORG", "a,1,Go,O", "b,0,won,O", "c,0,No,O"]
    content = "\n".join(["source,sentence_id,word,tag", *rows])
    with pytest.raises(InputError, match=r"a\.csv:4: sentence 0 continues here"):
        read(tagged.read_tagged, "a.csv", content)
    assert len(read(tagged.read_tagged, "a.csv", content.replace("source", "doc_id"))) == 4


OTHER_LAYOUTS = {
    "abstracts.txt": "7|t|Mint and sleep.\n7|a|Mint tea did not change how long the ten dogs slept "
    "at night.\n" + "7\t0\t4\tMint\tPlant\tP1\n" * 9 + "\n",
    "intents.yaml": "nlu:\n- intent: greet\n  examples: |\n    - hello there\n    - hi, you\n",
    "settings.yml": "name: tickets\nkind: support\n",
    "first.label": "HUM:ind Who built the mill ?\nNUM:date When , about , was that ?\n" * 3,
    "sentences.txt": "".join(f"Row {n} has just five\n" for n in range(9)),
    "reviews.xml": '<?xml version="1.0"?>\n<all>\n<one stars="5">Fine, thanks</one>\n</all>\n',
    "splits.json": json.dumps({"train": [["Hello", "greet"]], "test": [["Bye", "leave"]]}),
    "columns.json": json.dumps({"text": {"0": "Hello"}, "label": {"0": "greet"}}),
}


@pytest.mark.parametrize("name", OTHER_LAYOUTS)
@pytest.mark.parametrize("reader", JOINED, ids=lambda reader: reader.__name__)
def test_another_layout_is_called_that_and_the_row_that_is_shown_is_read(read, reader, name):
    with pytest.raises(InputError, match=f"{name}: its layout is not one that is read") as raised:
        read(reader, name, OTHER_LAYOUTS[name])
    shown = json.loads(str(raised.value).partition("such as ")[2].partition(" on each line")[0])
    (found,) = read(reader, "shown.jsonl", [shown])
    assert not found.flaw


@given(st.lists(st.lists(st.sampled_from(["NN", "VB", "DT"]), min_size=1), min_size=1))
def test_plain_tags_in_a_text_file_are_still_conll(tmp_path_factory, tags):
    path = tmp_path_factory.getbasetemp() / "plain-tags.txt"
    path.write_text("\n".join("".join(f"w {tag}\n" for tag in own) for own in tags))
    found = tagged.read_tagged(tagged.InputFile(path), DataOptions().columns(), True)
    assert [example.y for example in found] == tags


FLAGS = [name for name in vars(DataOptions()) if name.endswith(("_column", "_separator"))]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("flag", FLAGS)
def test_a_flag_for_reading_is_obeyed_or_refused(command, tmp_path, task, flag):
    columns = {"text": "a", "context": "a", "question": "a", "text_pair": "b", "choices": ["a"]}
    row = columns | {"label": "a|b" if flag == "label_separator" else "0"}
    (tmp_path / "a.jsonl").write_text(json.dumps(row) + "\n")
    flags = {"task": task, "train_file": tmp_path / "a.jsonl", "output_dir": tmp_path / "run"}
    given = {flag: "|" if flag == "label_separator" else "absent"}
    said = command("finetune", model=tmp_path / "none", status=1, **flags, **given).err
    if flag not in TASKS[task].reading_flags:
        assert f"{task} has no use for --{flag}" in said
    elif flag == "label_separator":
        assert "several labels" not in said
    else:
        assert 'no column "absent"' in said
