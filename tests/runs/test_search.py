"""Embedders and rerankers, through the commands."""

import json
import random

import numpy as np
import pytest
from pyarrow import parquet

import keras_bert_zoo as zoo
from tests import real_data, reference, toy
from tests.fresh_session import ask_export
from tests.samples import TEXTS, assert_same, model_for
from tests.test_results import write_rows

pytestmark = pytest.mark.integration


@pytest.fixture
def pairs(tmp_path):
    rows = (f"{word}?,we go {word} {n}\n" for n, word in enumerate(toy.WORDS))
    (tmp_path / "pairs.csv").write_text("question,answer\n" + "".join(rows))
    return tmp_path / "pairs.csv"


@pytest.mark.slow
def test_an_embedders_run_goes_to_sentence_transformers_and_to_an_export(
    command, nano, pairs, tmp_path
):
    run, prompts = tmp_path / "run", {"query_prompt": "q ", "passage_prompt": "p "}
    before = json.loads(
        command("evaluate", model=nano.model, task="embedding", eval_file=pairs).out
    )
    how = {"num_train_epochs": 4, "learning_rate": 0.02, "matryoshka_dims": "4,8", **prompts}
    files = {"train_file": pairs, "eval_file": pairs, "output_dir": run}
    command("finetune", task="embedding", model=nano.model, **files, **how)
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["loss"] < metrics["before"]["loss"] and before["passages"] == 12
    (row,) = (line for line in (run / "README.md").read_text().splitlines() if "| mrr |" in line)
    assert row.startswith(f"| mrr | {metrics['mrr']:.4f} |")
    assert row.endswith(f"| {metrics['before']['mrr']:.4f} |")
    assert "finished already" in (
        command("finetune", task="embedding", model=nano.model, **files, **how).err
    )

    printed = command("export", model=run, export_dir=tmp_path / "export", eval_file=pairs).out
    assert '"signature_name": "query"' in printed and "recall_at_1" in printed
    served = json.loads(command("evaluate", model=tmp_path / "export", eval_file=pairs).out)
    assert_same(served["mrr"], metrics["mrr"])
    for ours, theirs in (("query", "query"), ("passage", "document")):
        expected = reference.run("sentences", model=run, texts=TEXTS, prompt_name=theirs)
        (reply,) = ask_export(tmp_path / "export/1", [(ours, {ours: TEXTS})])
        assert_same([reply["embedding"], zoo.load(run).predict({ours: TEXTS})], [expected] * 2)


@pytest.mark.eager
def test_predict_writes_vectors_for_an_index(command, nano, tmp_path):
    model, texts = zoo.TextEmbedder.from_pretrained(nano.model), [*TEXTS, ""] * 2
    model.save_pretrained(tmp_path / "model")
    rows = (json.dumps({"id": f"d{n}", "text": text}) + "\n" for n, text in enumerate(texts))
    (tmp_path / "in.jsonl").write_text("".join(rows))
    flags = {"model": tmp_path / "model", "input_file": tmp_path / "in.jsonl"}
    for name in ("out.npy", "out.parquet"):
        command("predict", **flags, output_file=tmp_path / name, eval_batch_size=5)
    table = parquet.read_table(tmp_path / "out.parquet").to_pydict()
    expected = model.predict(texts).tolist()
    assert_same([np.load(tmp_path / "out.npy"), table["embedding"]], [expected] * 2)
    assert table["text"] == texts and table["id"][:2] == ["d0", "d1"]

    printed = command(
        "predict", **flags | {"model": nano.model}, output_file=tmp_path / "no.npy", status=1
    )
    assert "is for embeddings" in printed.err and not (tmp_path / "no.npy").exists()


@pytest.mark.eager
@pytest.mark.parametrize("task", ["regression", "text-classification"])
def test_a_reranker_is_scored_by_query(command, nano, tmp_path, task):
    rows = [(q, p, int(q == p)) for q in toy.WORDS[:3] for p in toy.WORDS[:4]]
    file, run = tmp_path / "rows.csv", tmp_path / "run"
    file.write_text("query,passage,relevant\n" + "".join(f"{q},{p},{y}\n" for q, p, y in rows))
    files = {"train_file": file, "eval_file": file, "output_dir": run}
    how = {"num_train_epochs": 1, "best_metric": "mrr"}
    metrics = json.loads(command("finetune", task=task, model=nano.model, **files, **how).out)
    queries, passages, _ = zip(*rows, strict=True)
    scores = zoo.load(run).predict({"text": queries, "text_pair": passages}).reshape(3, 4, -1)
    ranks = [(own[:, -1] >= own[n, -1]).sum() for n, own in enumerate(scores)]
    assert metrics["mrr"] == pytest.approx(np.mean(np.reciprocal(ranks, dtype=float)))
    assert scores.min() > 0 and scores.max() < 1


@pytest.mark.slow
def test_a_cross_encoder_from_elsewhere_is_exported_for_pairs_on_request(command, nano, tmp_path):
    model = model_for("regression", nano.model)
    model.save_pretrained(folder := tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    del config["keras_bert_zoo"]
    (folder / "config.json").write_text(json.dumps(config))
    printed = command("export", model=folder, export_dir=tmp_path / "export").out
    assert '"signature_name": "text_pair"' in printed and "--pairs" in printed
    printed = command(
        "export", "--pairs", "--force", model=folder, export_dir=tmp_path / "export"
    ).out
    assert '"text_pair": ' in printed and "signature_name" not in printed

    x = {"text": TEXTS, "text_pair": TEXTS[::-1]}
    for version, asked in (("1", {"text": TEXTS}), ("2", x)):
        (reply,) = ask_export(tmp_path / "export" / version, [("serving_default", asked)])
        assert_same(reply["score"], model.predict(asked))


@pytest.fixture
def faq(tmp_path):
    """Eighty questions, each of which quotes its answer's first words."""
    rng = random.Random(0)
    answers = {" ".join(rng.choices(toy.WORDS[:8], k=5)) for _ in range(90)}
    rows = [
        f"{answer.rsplit(' ', 2)[0]} {n},{answer}\n"
        for n, answer in enumerate(sorted(answers)[:80])
    ]
    (tmp_path / "faq.csv").write_text("question,answer\n" + "".join(rows))
    return tmp_path / "faq.csv"


def test_held_out_queries_are_looked_for_among_all_passages_beside_bm25(
    command, nano, faq, tmp_path
):
    printed = command(
        "finetune", task="embedding", model=nano.model, train_file=faq, output_dir=tmp_path / "run"
    )
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    for scores in (metrics, metrics["before"], metrics["baseline"], metrics["fused"]):
        low, high = scores["ndcg_at_10_interval"]
        assert (scores["queries"], scores["passages"]) == (8, 80) and low <= scores[
            "ndcg_at_10"
        ] <= high
    assert metrics["ndcg_at_10"] >= metrics["before"]["ndcg_at_10"]
    assert all(
        words in printed.err for words in ("hard negative", "among 80 passages", "BM25 scores")
    )
    assert "| BM25 baseline | fused with BM25 |" in (tmp_path / "run/README.md").read_text()


def test_a_run_that_ruins_a_model_delivers_the_one_that_it_began_with(command, tmp_path):
    rows = [
        ("Can I pay by card?", "We take Visa."),
        ("When do you open?", "At nine each day."),
        ("Is it far?", "It is a mile away."),
        ("May I bring my dog?", "Pets are welcome."),
    ]
    (tmp_path / "faq.csv").write_text("query,passage\n" + "".join(f"{q},{p}\n" for q, p in rows))
    files = {
        "train_file": tmp_path / "faq.csv",
        "eval_file": tmp_path / "faq.csv",
        "output_dir": tmp_path / "run",
    }
    printed = command(
        "finetune", task="embedding", model="all-MiniLM-L6-v2", learning_rate=5, **files
    )
    metrics = json.loads(printed.out)
    assert (metrics["trained_share"], metrics["mrr"]) == (
        0,
        1,
    ) and "model that it began with" in printed.err
    assert_same(
        zoo.load(tmp_path / "run").predict(TEXTS), zoo.load("all-MiniLM-L6-v2").predict(TEXTS)
    )


def test_scores_that_are_all_one_are_plain_pairs_and_all_zero_are_refused(command, nano, tmp_path):
    for score, status in ((1, 0), (0, 1)):
        file = tmp_path / f"{score}.csv"
        file.write_text(
            "sentence1,sentence2,label\n" + "".join(f"{w},we {w} go,{score}\n" for w in toy.WORDS)
        )
        flags = {"train_file": file, "output_dir": tmp_path / str(score), "status": status}
        printed = command("finetune", task="embedding", model=nano.model, **flags)
        assert (
            "nothing to learn" in printed.err
            if status
            else json.loads(printed.out)["passages"] == 12
        )
    before, after = (
        zoo.load(m, "embedding").predict(["we go"]) for m in (nano.model, tmp_path / "1")
    )
    assert not np.allclose(before, after)


def test_a_reranker_from_pairs_goes_by_its_ranking_everywhere_and_teaches_an_embedder(
    command, nano, faq, tmp_path
):
    run, other = tmp_path / "run", tmp_path / "other"
    refused = command(
        "finetune", task="regression", model=nano.model, train_file=faq, output_dir=run, status=1
    )
    assert "--task=reranking" in refused.err
    flags = {"model": nano.model, "train_file": faq, "num_train_epochs": 1}
    metrics = json.loads(command("finetune", task="reranking", **flags, output_dir=run).out)
    assert metrics["main_metric"] == "ndcg_at_10" and metrics["baseline"]["method"] == "BM25"
    assert (metrics["queries"], metrics["examples"]) == (8, 8 * 21)
    predicted = command("predict", model=run, input_file=faq).out.splitlines()
    assert list(json.loads(predicted[0])) == ["question", "answer", "score", "truncated"]

    # The same ranking on another scale, which Pearson's correlation would tell apart.
    zoo.load(run, score_activation="identity").save_pretrained(other)
    compared = json.loads(command("compare", f"--model={run}", model=other, eval_file=faq).out)
    assert (compared["metric"], compared["difference"]) == ("ndcg_at_10", 0)
    scores = json.loads(command("evaluate", model=run, task="reranking", eval_file=faq).out)
    assert scores["ndcg_at_10"] == compared["scores"][0] and scores["baseline"]["queries"] == 80

    taught = command(
        "finetune", task="embedding", teacher=run, **flags, output_dir=tmp_path / "taught"
    )
    assert "ndcg_at_10" in json.loads(taught.out)["teacher"]
    refused = command(
        "finetune", task="embedding", teacher=nano.model, **flags, output_dir=other, status=1
    )
    assert "must be an embedder or a reranker" in refused.err


@pytest.mark.thorough
def test_the_exports_gate_stops_a_reranker_that_ranks_worse(command, tmp_path):
    rows = {row["context"][:200]: row["question"] for row in real_data.squad("dev-v1.1", 12)}
    pairs = write_rows(
        tmp_path / "pairs.jsonl", [{"query": q, "passage": p} for p, q in rows.items()]
    )
    model = zoo.load("cross-encoder/ms-marco-MiniLM-L6-v2", "reranking")
    zoo.export(model, tmp_path / "export")
    model.head.logits.kernel.assign(-model.head.logits.kernel)
    model.save_pretrained(tmp_path / "worse")
    flags = {"export_dir": tmp_path / "export", "eval_file": pairs}
    printed = command("export", model=tmp_path / "worse", **flags, status=1)
    assert "nothing was exported. The ndcg_at_10 of this export" in printed.err
