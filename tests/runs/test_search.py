"""Embedders and rerankers, through the commands."""

import json

import numpy as np
import pytest
from pyarrow import parquet

import keras_bert_zoo as zoo
from tests import reference, toy
from tests.fresh_session import ask_export
from tests.samples import TEXTS, assert_same, model_for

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
