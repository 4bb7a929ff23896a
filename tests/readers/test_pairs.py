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


def test_numbered_negatives_make_a_row_each(read):
    content = "query,answer,negative_1,Negative 2,negative_3\na,b,c,d,\ne,f,,,\n"
    found = read(pairs.read, "a.csv", content)
    assert [tuple(e.x.values()) for e in found] == [
        ("a", "b", "c"),
        ("a", "b", "d"),
        ("e", "f", ""),
    ]


def test_a_regression_is_scored_on_pairs_with_no_label_unless_a_column_may_be_one(read):
    (found,) = read(
        pairs.read_for_regression, "a.csv", "id,question,answer\n1,a,b\n", is_scored=True
    )
    assert (found.x, found.y) == ({"text": "a", "text_pair": "b"}, None)
    with pytest.raises(InputError, match="--label_column"):
        read(
            pairs.read_for_regression, "b.csv", "sentence1,sentence2,gold\na,b,1\n", is_scored=True
        )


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


@pytest.mark.parametrize(
    ("column", "remembered", "name"),
    [
        ("answer", {}, "passage"),
        ("Question", {}, "query"),
        ("body", {}, "text"),
        ("body", {"text": "subject", "text_pair": "body"}, "passage"),
        ("subject", {"text": "subject", "text_pair": "body"}, "query"),
    ],
)
def test_a_chosen_column_gets_the_prompt_of_its_name_too(read, column, remembered, name):
    content = "question,answer,subject,body\nx,x,x,x\n"
    how = {"chosen": {"text": column}, "remembered": remembered}
    (found,) = read(pairs.read, "a.csv", content, labelled=False, **how)
    assert found.x == {name: "x"}


LISTS = {
    "a.jsonl": [{"query": "q", "pos": ["p1", "p2"], "neg": ["n1", "n2", "n3"]}],
    "b.csv": "query,positives,negatives\nq,\"['p1', 'p2']\",\"['n1', 'n2', 'n3']\"\n",
    "c.jsonl": [
        {
            "query": "q",
            "positive_passages": [{"docid": 1, "title": "", "text": t} for t in ("p1", "p2")],
            "negative_passages": [{"docid": 2, "text": t} for t in ("n1", "n2", "n3")],
        }
    ],
}


@pytest.mark.parametrize("name", LISTS)
def test_lists_of_positives_and_negatives_lose_none_of_either(read, name):
    x, y = examples.unzip(read(pairs.read, name, LISTS[name]))
    assert x == {"text": ["q"] * 3, "text_pair": ["p1", "p2", "p1"], "negative": ["n1", "n2", "n3"]}
    assert y is None


def test_an_empty_list_is_no_negative_or_no_passage_and_a_citation_is_a_text(read):
    rows = [{"query": "q", "pos": pos, "neg": []} for pos in (["p"], [], "[1, 2]")]
    found = read(pairs.read, "a.jsonl", rows)
    assert [(e.x["text_pair"], e.x["negative"], e.flaw) for e in found] == [
        ("p", "", None),
        ("", "", "no text"),
        ("[1, 2]", "", None),
    ]
    with pytest.raises(InputError, match=r'a\.jsonl:1: "pos" must be a text, or a list of texts'):
        read(pairs.read, "a.jsonl", [{"query": "q", "pos": [7]}])


def test_a_rerankers_rows_are_held_out_by_query(read):
    rows = "".join(f"q{n // 4},p{n},{'no' if n % 4 else 'TRUE'}\n" for n in range(40))
    found = read(sentences.read_scored, "a.csv", "query,passage,relevant\n" + rows)
    assert [e.y for e in found[:2]] == [1, 0] and found[1].x == {"text": "q0", "text_pair": "p1"}
    parts = examples.hold_out(found, 0.2, 0, map(examples.group_of, found))
    training, held_out = ({e.x["text"] for e in part} for part in parts)
    assert (len(training), len(held_out)) == (8, 2)
