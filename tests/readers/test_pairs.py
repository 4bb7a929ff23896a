import json

import pytest

from keras_bert_zoo.errors import InputError
from keras_bert_zoo.readers import examples, pairs, sentences


@pytest.mark.parametrize(
    "header", ["text,text_pair", "Question,Answer", "query,passage", "anchor,positive"]
)
def test_the_usual_names_of_a_pair(read, header):
    (found,) = read(pairs.read, "a.csv", f"{header}\nWhere?,Here.\n")
    assert (found.x, found.y) == ({"text": "Where?", "text_pair": "Here."}, None)


def test_squad_gives_questions_with_their_paragraphs(read):
    paragraph = {"context": "Here.", "qas": [{"question": "Where?"}, {"question": "Or?"}]}
    found = read(pairs.read, "a.json", json.dumps({"data": [{"paragraphs": [paragraph]}]}))
    assert examples.unzip(found) == ({"text": ["Where?", "Or?"], "text_pair": ["Here."] * 2}, None)


def test_negatives_may_be_blank_and_scores_may_not(read):
    found = read(pairs.read, "a.csv", "query,passage,negative\na,b,c\nd,e,\nf,,g\n")
    assert [e.x["negative"] for e in found] == ["c", "", "g"]
    assert [e.flaw for e in found] == [None, None, "no text"]
    found = read(pairs.read, "b.csv", "sentence1;sentence2;score\na;b;4,5\nc;d;\n")
    assert [(e.y, e.flaw) for e in found] == [(4.5, None), (None, "no score")]
    with pytest.raises(InputError, match='has both "negative" and "score"'):
        read(pairs.read, "c.csv", "query,passage,negative,score\na,b,c,1\n")


@pytest.mark.parametrize(
    ("header", "name"), [("text,query", "text"), ("query,id", "query"), ("passage,id", "passage")]
)
def test_a_lone_columns_name_says_which_prompt_it_gets(read, header, name):
    (found,) = read(pairs.read, "a.csv", f"{header}\na,b\n", labelled=False)
    assert found.x == {name: "a"}


def test_a_rerankers_rows_are_held_out_by_query(read):
    rows = "".join(f"q{n // 4},p{n},{'no' if n % 4 else 'TRUE'}\n" for n in range(40))
    found = read(sentences.read_scored, "a.csv", "query,passage,relevant\n" + rows)
    assert [e.y for e in found[:2]] == [1, 0] and found[1].x == {"text": "q0", "text_pair": "p1"}
    parts = examples.hold_out(found, 0.2, 0, map(examples.group_of, found))
    training, held_out = ({e.x["text"] for e in part} for part in parts)
    assert (len(training), len(held_out)) == (8, 2)
