import json

import numpy as np
import pytest
from sklearn.metrics import ndcg_score

import keras_bert_zoo as zoo
from keras_bert_zoo.errors import InputError
from keras_bert_zoo.readers import examples, pairs
from keras_bert_zoo.specs.data import ColumnMapping

THINGS = ["kettle", "bicycle", "garden", "piano", "window", "ladder", "candle", "river"]
CORPUS = [{"_id": f"d{n}", "title": t, "text": f"All on the {t}."} for n, t in enumerate(THINGS)]
QUERIES = [{"_id": f"q{n}", "text": f"mend a {thing}"} for n, thing in enumerate(THINGS[:4])]
PASSAGES = [f"{own['title']} {own['text']}" for own in CORPUS]
HEADER = "query-id\tcorpus-id\tscore\n"
TEST = "q0\td0\t2\nq0\td5\t1\nq0\td6\t0\nq1\td1\t1\nq1\td7\t3\nq2\td2\t0\n"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "set/qrels").mkdir(parents=True)
    for name, rows in {"corpus": CORPUS, "queries": QUERIES}.items():
        (tmp_path / f"set/{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "set/qrels/test.tsv").write_text(HEADER + TEST)
    (tmp_path / "set/qrels/train.tsv").write_text("q2\td2\t1\nq3\td3\t1\nq3\td4\t0\n")
    return tmp_path / "set"


def read(path, labelled=True, **columns):
    return list(examples.stream(pairs.read, str(path), ColumnMapping(**columns), labelled))


def test_training_takes_the_relevant_pairs_of_the_training_split(folder):
    x, y = examples.unzip(read(folder))
    assert (x, y) == ({"text": ["mend a garden", "mend a piano"], "text_pair": PASSAGES[2:4]}, None)
    assert len(read(folder / "qrels/test.tsv")) == 4


def test_the_corpus_and_the_queries_are_embedded_as_they_are_scored(folder):
    assert [e.x for e in read(folder / "corpus.jsonl", False)] == [{"passage": p} for p in PASSAGES]
    assert read(folder / "queries.jsonl", False)[0].x == {"query": "mend a kettle"}
    with pytest.raises(InputError, match=r"name its corpus\.jsonl or queries\.jsonl"):
        read(folder, False)


def test_an_id_that_is_nowhere_is_reported_by_its_line(folder, caplog):
    (folder / "qrels/train.tsv").write_text(HEADER + "q0\td0\t1\nq9\td0\t1\nq0\td9\t1\n")
    assert len(examples.usable(read(folder), "set", training=True)) == 1
    assert "queries lack (" in caplog.text and "train.tsv:4" in caplog.text


def test_a_split_that_is_not_there_is_not_guessed(folder):
    (folder / "qrels/train.tsv").rename(folder / "qrels/dev.tsv")
    with pytest.raises(InputError, match="qrels has no train, but dev, test"):
        read(folder)


def test_the_scores_are_graded_and_over_the_whole_corpus(command, micro, folder, tmp_path):
    model = zoo.TextEmbedder.from_pretrained(micro(), pooling="mean", normalize=True)
    model.save_pretrained(tmp_path / "model")
    scores = json.loads(command("evaluate", model=tmp_path / "model", eval_file=folder).out)
    cosines = model.predict([own["text"] for own in QUERIES[:2]]) @ model.predict(PASSAGES).T
    grades = np.zeros((2, 8))
    grades[0, [0, 5]], grades[1, [1, 7]] = (2, 1), (1, 3)
    assert scores["ndcg_at_10"] == pytest.approx(ndcg_score(grades, cosines, k=10))
    assert (scores["queries"], scores["passages"], scores["examples"]) == (2, 8, 4)

    flags = {"task": "embedding", "model": tmp_path / "model", "output_dir": tmp_path / "run"}
    printed = command("finetune", train_file=folder, eval_file=folder, num_train_epochs=1, **flags)
    assert json.loads(printed.out)["before"]["ndcg_at_10"] == pytest.approx(scores["ndcg_at_10"])


def test_a_query_from_the_corpus_does_not_find_itself(micro, folder):
    query = {"_id": "d4", "text": PASSAGES[4]}
    (folder / "queries.jsonl").write_text(json.dumps(query))
    others = "".join(f"d4\td{n}\t1\n" for n in range(8) if n != 4)
    (folder / "qrels/test.tsv").write_text(HEADER + others)
    model = zoo.TextEmbedder.from_pretrained(micro(), pooling="mean")
    x, _ = examples.unzip(read(folder, is_scored=True))
    assert model.evaluate(x, verbose=0, return_dict=True)["mrr"] == 1
