import json

import pytest

from keras_bert_zoo.errors import InputError
from keras_bert_zoo.files.text_file import InputFile
from keras_bert_zoo.readers import choices, examples, questions, sentences, tagged
from keras_bert_zoo.specs import labels
from keras_bert_zoo.specs.data import ColumnMapping
from tests import real_data


def test_labels_are_merged_and_sorted_as_numbers_if_all_are(caplog):
    assert labels.labels_in(["10", "2", "2.0", " 2", 1]) == [1, 2, 10]
    assert labels.labels_in(["b", "B", "b", "007", "7"]) == ["007", "7", "b"]
    assert 'b, B are all read as "b"' in caplog.text


def test_rows_without_text_or_label_are_reported_with_their_lines(read, caplog):
    found = read(sentences.read_labelled, "a.csv", "text,label\nok,1\n,1\nlost,\nshort\n")
    assert [e.x["text"] for e in examples.usable(found, "a.csv", training=True)] == ["ok"]
    assert "1 with no text" in caplog.text and "a.csv:3)" in caplog.text
    assert "2 with no label" in caplog.text and "a.csv:5)" in caplog.text


def test_several_labels_come_as_json_or_with_a_separator(read):
    content = 'text,label\na,"[""x"", ""y""]"\nb,x| y\nc,\n'
    found = read(sentences.read_multi_labelled, "a.csv", content, label_separator="|")
    assert [example.y for example in found] == [["x", "y"], ["x", "y"], []]


def test_a_decimal_comma_is_read(read):
    assert read(sentences.read_scored, "a.csv", "text;score\na;3,5\n")[0].y == 3.5


def test_questions_read_the_same_from_squad_json_lines_and_mrqa(read):
    x, answer = (
        {"question": "Where?", "context": "It is in Oslo."},
        {"text": "Oslo", "answer_start": 9},
    )
    paragraph = {
        "context": x["context"],
        "qas": [{"id": "q", "question": "Where?", "answers": [answer]}],
    }
    detected = {"detected_answers": [{"text": "oslo", "char_spans": [[9, 12]]}], "answers": []}
    mrqa = {"context": x["context"], "qas": [{"qid": "q", "question": "Where?", **detected}]}
    y = {"text": ["Oslo"], "answer_start": [9]}
    for name, content in {
        "a.json": json.dumps({"version": "1.1", "data": [{"paragraphs": [paragraph]}]}, indent=1),
        "b.json": json.dumps({"about": {"a": 1, "b": 2}, "data": [{"paragraphs": [paragraph]}]}),
        "c.jsonl": [x | {"id": "q", "answers": y}],
        "d.jsonl.gz": [{"header": {"dataset": "TriviaQA"}}, mrqa],
    }.items():
        (found,) = read(questions.read_questions, name, content)
        assert (found.x, found.y, found.id, found.flaw) == (x, y, "q", None)


def test_a_misplaced_answer_is_scored_but_not_trained_on(read, caplog):
    rows = [
        {"question": "?", "context": "In Oslo", "answers": [{"text": "Oslo", "answer_start": s}]}
        for s in (3, 2)
    ]
    found = read(questions.read_questions, "a.jsonl", rows)
    assert [len(examples.usable(found, "a", training)) for training in (False, True)] == [2, 1]
    assert "not at its stated offset" in caplog.text and "a.jsonl:2" in caplog.text


def test_conll_sentences_come_with_their_own_documents_words(read):
    start = "-DOCSTART- -X- O\n\n"
    content = f"{start}EU NNP I-ORG\n# SYM O\n\nIn IN O\nOslo NNP I-LOC\n\n{start}Rain NN O"
    found = read(tagged.read_tagged, "eng.train", content)
    assert [(e.x["before"], e.x["tokens"], e.x["after"], e.y) for e in found] == [
        ("", ["EU", "#"], "In Oslo", ["B-ORG", "O"]),
        ("EU #", ["In", "Oslo"], "", ["O", "B-LOC"]),
        ("", ["Rain"], "", ["O"]),
    ]


def test_tables_give_words_with_tags_or_texts_with_spans(read):
    (words,) = read(tagged.read_tagged, "a.jsonl", [{"tokens": ["Oslo"], "ner_tags": ["S-LOC"]}])
    (text,) = read(
        tagged.read_tagged, "b.jsonl", [{"text": "In Oslo", "entities": [[2, 7, "LOC"]]}]
    )
    assert (words.y, text.y) == (["B-LOC"], [{"start": 3, "end": 7, "type": "LOC"}])


def test_a_choice_is_named_by_index_letter_or_text(read):
    content = "context,choice1,choice2,choice3,label\nq,a,x,,1\nq,w,x,y,C\nq,yes,no,,yes\n"
    found = read(choices.read_choices, "a.csv", content)
    assert [(len(e.x["choices"]), e.y) for e in found] == [(2, 1), (3, 2), (2, 0)]


@pytest.mark.parametrize(
    ("reader", "name", "content", "message"),
    [
        (
            sentences.read_scored,
            "a.csv",
            "text,label\na,high\n",
            'a.csv:2: "high" in "label" is not a finite',
        ),
        (sentences.read_scored, "a.csv", 'text,label\na,"1,234"\n', "can be read in two ways"),
        (
            sentences.read_labelled,
            "a.jsonl",
            [{"text": "a", "label": [1, 2]}],
            'a.jsonl:1: "label" holds a list',
        ),
        (sentences.read_multi_labelled, "a.csv", "text,label\na,x|y\n", "--label_separator"),
        (
            choices.read_choices,
            "a.jsonl",
            [{"context": "q", "choices": ["a", "b"], "label": 2}],
            "none of the 2",
        ),
        (tagged.read_tagged, "a.conll", "In O\nOslo\n", "a.conll:2: 1 fields, where 2"),
        (tagged.read_tagged, "a.conll", "\n", "the file is empty"),
        (tagged.read_tagged, "a.jsonl", [{"tokens": ["a"], "tags": []}], "1 tokens but 0 tags"),
        (
            tagged.read_tagged,
            "a.jsonl",
            [{"text": "a", "entities": [[0, 5, "X"]]}],
            "a.jsonl:1: 0 to 5",
        ),
        (
            questions.read_questions,
            "a.json",
            '{"data": [{"title": "t"}]}',
            "'paragraphs' is missing",
        ),
        (
            questions.read_questions,
            "a.jsonl",
            [{"question": "?", "context": "c", "answers": ["c"]}],
            "a.jsonl:1",
        ),
    ],
)
def test_a_bad_row_is_refused_with_its_line_and_cause(read, reader, name, content, message):
    with pytest.raises(InputError, match=message):
        read(reader, name, content)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("reader", "name", "chosen", "count"),
    [
        (sentences.read_labelled, "banking77/train.csv", {"label": "category"}, 10_003),
        (
            sentences.read_labelled,
            "glue/MRPC/dev.tsv",
            {"text": "#1 String", "label": "Quality"},
            408,
        ),
        (sentences.read_labelled, "glue/QNLI/dev.tsv", {"text": "sentence"}, 5463),
        (questions.read_questions, "squad/dev-v2.0.json", {}, 11_873),
        (tagged.read_tagged, "wnut17/train.conll", {}, 3394),
        (choices.read_choices, "swag/train.csv", {}, 91),
    ],
)
def test_real_files_give_their_published_row_counts(reader, name, chosen, count):
    found = list(reader(InputFile(real_data.path(name)), ColumnMapping(chosen=chosen), True))
    assert len(examples.usable(found, name, training=True)) == count
