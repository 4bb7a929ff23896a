"""The figures of docs/results.md on search. No run has a flag beyond the needed ones."""

import collections
import json
import random

import numpy as np
import pytest

import keras_bert_zoo as zoo
from tests import real_data, reference
from tests.test_results import MINILM, write_rows

pytestmark = pytest.mark.slow
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"


def squad_pairs(name, articles=slice(None)):
    data = json.loads(real_data.path(f"squad/{name}.json").read_text())["data"][articles]
    return [
        (qa["question"], p["context"]) for a in data for p in a["paragraphs"] for qa in p["qas"]
    ]


def file_of(pairs, folder):
    return write_rows(folder / "pairs.jsonl", [{"query": q, "passage": p} for q, p in pairs])


def outputs(model, name, x):
    return np.array([row[name] for row in zoo.Predictor(model)(x)])


def cosines(model, queries, passages):
    return outputs(model, "embedding", queries) @ outputs(model, "embedding", passages).T


def ndcg_on_unseen_articles(model):
    queries, right = zip(*squad_pairs("dev-v1.1", slice(1, None, 4)), strict=True)
    passages = list(dict.fromkeys(right))
    scores = cosines(model, queries, passages)
    own = scores[np.arange(len(queries)), list(map(passages.index, right))]
    ranks = (scores >= own[:, None]).sum(axis=1)
    return np.where(ranks <= 10, 1 / np.log2(ranks + 1), 0).mean()


@pytest.mark.parametrize(("count", "their_epochs"), [(300, 3), (3000, 1)])
def test_an_embedder_gains_on_unseen_articles_as_much_as_by_sentence_transformers_recipe(
    scores, tmp_path, count, their_epochs
):
    pairs = random.Random(0).sample(squad_pairs("dev-v1.1", slice(0, None, 2)), count)
    flags = {"task": "embedding", "model": MINILM, "train_file": file_of(pairs, tmp_path)}
    scores("finetune", **flags, output_dir=tmp_path / "ours")
    recipe = {"pairs": pairs, "epochs": their_epochs, "folder": tmp_path / "theirs"}
    reference.run("embedder_recipe", model=MINILM, **recipe)
    start, ours, theirs = map(
        ndcg_on_unseen_articles, (MINILM, tmp_path / "ours", tmp_path / "theirs")
    )
    print(f"{count} pairs: nDCG {start:.4f} at the start, {ours:.4f} here, {theirs:.4f} there")
    assert ours > start + 0.01 and ours >= theirs - 0.005


def reranked_mrr(model, queries, candidates, are_right):
    x = {"query": np.repeat(queries, 10).tolist(), "passage": np.ravel(candidates).tolist()}
    order = np.argsort(-outputs(model, "score", x).reshape(-1, 10), axis=1)
    return np.mean(1 / (1 + np.take_along_axis(are_right, order, axis=1).argmax(axis=1)))


def gain_of_a_reranker(scores, folder, pairs, queries, passages, is_right):
    """Among MiniLM's ten nearest passages, for the queries that have a right one there."""
    flags = {"task": "reranking", "model": RERANKER, "train_file": file_of(pairs, folder)}
    scores("finetune", **flags, output_dir=folder / "run")
    nearest = np.argsort(-cosines(MINILM, queries, passages), axis=1)[:, :10]
    are_right = np.take_along_axis(is_right, nearest, axis=1)
    rows = (np.array(queries), np.array(passages, object)[nearest], are_right)
    rows = [column[are_right.any(axis=1)] for column in rows]
    start, trained = (reranked_mrr(model, *rows) for model in (RERANKER, folder / "run"))
    print(f"MRR {start:.4f} at the start, and {trained:.4f} from {len(pairs)} pairs")
    return trained - start


def test_a_reranker_gains_from_squads_pairs(scores, tmp_path):
    pairs = squad_pairs("train-v1.1-head")
    random.Random(1).shuffle(pairs)
    (queries, right), passages = (
        zip(*pairs[:500], strict=True),
        list(dict.fromkeys(p for _, p in pairs)),
    )
    is_right = np.array(right, object)[:, None] == np.array(passages, object)
    assert (
        gain_of_a_reranker(scores, tmp_path, pairs[500:1100], queries, passages, is_right) >= 0.03
    )


def test_a_reranker_does_not_lose_where_most_near_passages_are_right(scores, tmp_path):
    by_intent = collections.defaultdict(list)
    for text, intent in real_data.labelled_rows("banking77/train.csv"):
        by_intent[intent].append(text)
    drawn = [text for texts in by_intent.values() for text in random.Random(0).sample(texts, 8)]
    pairs = list(zip(drawn[::2], drawn[1::2], strict=True))
    texts, intents = zip(
        *random.Random(0).sample(real_data.labelled_rows("banking77/test.csv"), 900), strict=True
    )
    is_right = np.array(intents[:500])[:, None] == np.array(intents[500:])
    assert gain_of_a_reranker(scores, tmp_path, pairs, texts[:500], texts[500:], is_right) >= 0
