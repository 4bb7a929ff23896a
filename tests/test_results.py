"""The figures of docs/results.md: real data, real checkpoints, and transformers beside them."""

import json
import random

import numpy as np
import pytest

import keras_bert_zoo as zoo
from keras_bert_zoo.formats.catalog import MODELS
from keras_bert_zoo.metrics import entities, squad
from tests import real_data, reference
from tests.fresh_session import ask_export

pytestmark = pytest.mark.slow
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TINY_EMBEDDER = {
    "task": "embedding",
    "model": "bert-tiny",
    "pooling": "mean",
    "learning_rate": 3e-4,
    "max_seq_length": 128,
}


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def sampled(folder, files, count):
    """So many training rows and all test rows, and the flags that name them as files."""
    train, test = map(real_data.labelled_rows, files)
    sets = {"train_file": random.Random(0).sample(train, count), "eval_file": test}
    return sets.values(), {
        flag: write_rows(folder / f"{flag}.jsonl", [{"text": t, "label": y} for t, y in rows])
        for flag, rows in sets.items()
    }


def f1_of(rows, answers):
    return squad.score([[a["text"] for a in row["answers"]] for row in rows], answers)["f1"]


def test_banking77_is_learnt_and_its_export_agrees_with_predict(scores, command, tmp_path):
    train, test = (real_data.path(f"banking77/{name}.csv") for name in ("train", "test"))
    metrics = scores(
        "finetune",
        task="text-classification",
        model="bert-tiny",
        train_file=train,
        eval_file=test,
        label_column="category",
        num_train_epochs=5,
        learning_rate=1e-3,
        solve_head=False,
        output_dir=tmp_path / "run",
    )
    assert metrics["accuracy"] >= 0.875

    printed = command("predict", model=tmp_path / "run", input_file=test).out
    predicted = [json.loads(line) for line in printed.splitlines()]
    command("export", model=tmp_path / "run", export_dir=tmp_path / "export")
    texts = real_data.banking_texts("test")
    (served,) = ask_export(tmp_path / "export/1", [("serving_default", {"text": texts})])
    assert len(predicted) == 3080
    assert served["label"] == [row["label"] for row in predicted]
    gap = np.abs(
        np.subtract(served["probabilities"], [r["probabilities"] for r in predicted])
    ).max()
    print("largest difference in probability", gap)
    assert gap < 1e-5


@pytest.mark.parametrize(
    ("model", "files", "count", "rate"),
    [
        (
            "paraphrase-multilingual-MiniLM-L12-v2",
            ("banking77/train.csv", "banking77/test.csv"),
            10_003,
            2e-4,
        ),
        ("ModernBERT-base", ("glue/SST-2/train.tsv", "glue/SST-2/dev.tsv"), 1000, 8e-5),
    ],
    ids=["banking77", "sst2"],
)
def test_one_epoch_of_a_newer_family_ends_where_transformers_does(
    scores, tmp_path, model, files, count, rate
):
    """Both begin with a random head from the paper's truncated normal."""
    (train, test), flags = sampled(tmp_path, files, count)
    flags |= {"task": "text-classification", "num_train_epochs": 1, "learning_rate": rate}
    flags |= {"dtype": "float32"}  # as theirs
    ours = scores("finetune", model=model, **flags, solve_head=False, output_dir=tmp_path / "run")
    same = {"model": MODELS[model].repository, "train": train, "test": test, "rate": rate}
    (predicted,) = reference.ask("finetuning", **same, seed=42, truncates_head=True)
    theirs = np.mean([label == guess for (_, label), guess in zip(test, predicted, strict=True)])
    print(f"{model}: accuracy {ours['accuracy']:.4f}, and in transformers {theirs:.4f}")
    assert ours["accuracy"] >= theirs - 0.02


def test_with_the_default_head_one_epoch_learns_banking77(scores, tmp_path):
    flags = sampled(tmp_path, ("banking77/train.csv", "banking77/test.csv"), 10_003)[1]
    flags |= {"task": "text-classification", "num_train_epochs": 1, "learning_rate": 2e-4}
    model = "paraphrase-multilingual-MiniLM-L12-v2"
    assert scores("finetune", model=model, **flags, output_dir=tmp_path / "run")["accuracy"] >= 0.91


@pytest.mark.parametrize(
    ("model", "files", "count", "epochs", "rate"),
    [
        ("bert-tiny", ("banking77/train.csv", "banking77/test.csv"), 10_003, 5, 1e-3),
        (MINILM, ("glue/SST-2/train.tsv", "glue/SST-2/dev.tsv"), 9600, 1, 1e-4),
        ("bert-base-uncased", ("glue/SST-2/train.tsv", "glue/SST-2/dev.tsv"), 3200, 1, 5e-5),
    ],
    ids=["tiny", "minilm", "base"],
)
def test_bfloat16_scores_within_half_a_point(scores, tmp_path, model, files, count, epochs, rate):
    flags = {"task": "text-classification", "num_train_epochs": epochs, "learning_rate": rate}
    flags |= sampled(tmp_path, files, count)[1] | {"solve_head": False}
    plain, mixed = (
        scores("finetune", model=model, dtype=dtype, **flags, output_dir=tmp_path / dtype)
        for dtype in ("float32", "mixed_bfloat16")
    )
    print(f"{model}: accuracy {plain['accuracy']:.4f}, and in bfloat16 {mixed['accuracy']:.4f}")
    assert mixed["accuracy"] == pytest.approx(plain["accuracy"], abs=0.005)


@pytest.mark.parametrize(
    ("dataset", "epochs", "metric", "least"),
    [("sst2", 1, "accuracy", 0.805), ("stsb", 4, "pearson", 0.805)],
)
def test_tiny_bert_on_glue(scores, tmp_path, dataset, epochs, metric, least):
    metrics = scores(
        "finetune",
        model="bert-tiny",
        dataset=f"glue/{dataset}",
        data_dir=real_data.path("glue"),
        num_train_epochs=epochs,
        learning_rate=3e-4,
        solve_head=False,
        output_dir=tmp_path,
    )
    assert metrics[metric] >= least


def test_an_embedder_learns_to_find_squads_paragraphs(scores, tmp_path):
    dev = write_rows(tmp_path / "dev.jsonl", real_data.squad("dev-v1.1")[::10])
    scores(
        "finetune",
        **TINY_EMBEDDER,
        train_file=real_data.path("squad/train-v1.1-head.json"),
        eval_file=dev,
        num_train_epochs=1,
        mine_negatives=False,
        output_dir=tmp_path / "run",
    )
    # PyTorch's figures are among that file's paragraphs alone, and a run's are among all.
    zoo.TextEmbedder.from_pretrained(
        "bert-tiny", pooling="mean", max_seq_length=128
    ).save_pretrained(tmp_path / "start")
    before, after = (
        scores("evaluate", model=tmp_path / n, eval_file=dev) for n in ("start", "run")
    )
    print(before, after)
    assert before["recall_at_1"] == pytest.approx(0.293, abs=0.002)  # as in PyTorch
    assert after["recall_at_1"] >= 0.42


def test_an_embedder_learns_from_scored_pairs(scores, tmp_path):
    data = {"dataset": "glue/stsb", "data_dir": real_data.path("glue")}
    metrics = scores("finetune", **TINY_EMBEDDER, **data, num_train_epochs=2, output_dir=tmp_path)
    assert metrics["before"]["spearman"] == pytest.approx(0.694, abs=0.002)  # as in PyTorch
    assert metrics["spearman"] >= 0.785


def test_eight_rows_an_intent_are_enough(scores, tmp_path):
    metrics = scores(
        "finetune",
        few_shot=True,
        model=MINILM,
        train_file=real_data.path("banking77/train-8-per-label.csv"),
        eval_file=real_data.path("banking77/test.csv"),
        label_column="category",
        output_dir=tmp_path,
    )
    assert metrics["accuracy"] >= 0.84


def test_base_bert_on_mrpc_lands_in_the_papers_range(scores, tmp_path):
    metrics = scores(
        "finetune",
        recipe="bert-glue",
        dataset="glue/mrpc",
        data_dir=real_data.path("glue"),
        learning_rate=2e-5,
        output_dir=tmp_path,
    )
    assert metrics["accuracy"] >= 0.84


def test_base_bert_on_mrpc_needs_no_flag(scores, tmp_path):
    data = {"dataset": "glue/mrpc", "data_dir": real_data.path("glue")}
    metrics = scores("finetune", model="bert-base-uncased", **data, output_dir=tmp_path)
    assert metrics["accuracy"] >= 0.85


@pytest.mark.parametrize(
    ("model", "seeds", "least"),
    [("bert-tiny", (1, 2, 3), 0.845), (MINILM, (1, 2, 3), 0.9), ("bert-base-uncased", (42,), None)],
    ids=["tiny", "minilm", "base"],
)
def test_3000_rows_of_banking77_need_no_flag(scores, tmp_path, model, seeds, least):
    flags = sampled(tmp_path, ("banking77/train.csv", "banking77/test.csv"), 3000)[1]
    flags |= {"task": "text-classification", "model": model}
    runs = [scores("finetune", **flags, seed=n, output_dir=tmp_path / str(n)) for n in seeds]
    assert np.mean([run["accuracy"] for run in runs]) >= (least or runs[0]["baseline"]["accuracy"])


def test_minilm_on_wnut_is_level_with_transformers_and_better_with_the_default_head(
    scores, tmp_path
):
    """One seed's F1 can be 4 points from the mean, so the means of five are compared."""
    flags = {"task": "token-classification", "model": MINILM, "num_train_epochs": 3}
    flags |= {"learning_rate": 1e-4, "train_file": real_data.path("wnut17/train.conll")}
    flags |= {"eval_file": real_data.path("wnut17/dev.conll")}
    same = {"train": real_data.wnut_rows("train"), "test": real_data.wnut_rows("dev"), "rate": 1e-4}
    gold, ours, theirs = [tags for _, tags in same["test"]], [], []
    for seed in range(1, 6):
        folder = tmp_path / str(seed)
        ours.append(
            scores("finetune", **flags, solve_head=False, seed=seed, output_dir=folder)["f1"]
        )
        by_epoch = reference.ask(
            "finetuning", model=MINILM, **same, seed=seed, epochs=3, truncates_head=True
        )
        theirs.append(max(entities.score_tags(gold, predicted)["f1"] for predicted in by_epoch))
        print(f"Seed {seed}: F1 {ours[-1]:.4f}, and in transformers {theirs[-1]:.4f}", flush=True)
    assert np.mean(ours) >= np.mean(theirs) - 0.02
    assert scores("finetune", **flags, output_dir=tmp_path / "default")["f1"] >= 0.55


def test_the_choice_head_fits_the_swag_sample(scores, tmp_path):
    rows = real_data.path("swag/train.csv")
    metrics = scores(
        "finetune",
        task="multiple-choice",
        model="bert-tiny",
        train_file=rows,
        eval_file=rows,
        num_train_epochs=20,
        train_batch_size=16,
        learning_rate=5e-4,
        output_dir=tmp_path,
    )
    assert metrics["accuracy"] >= 0.95


def test_minilm_learns_squad_as_well_as_in_transformers(scores, tmp_path):
    rows = real_data.squad("dev-v1.1", 1000)
    training = {"rows": real_data.squad("train-v1.1-head"), "rate": 2e-4, "batch_size": 16}
    asked = {"model": MINILM, "rows": rows, "length": 256}
    theirs = f1_of(rows, reference.ask("answers", **asked, training=training))
    theirs_untrained = f1_of(rows, reference.ask("answers", **asked))
    ours = scores(
        "finetune",
        task="question-answering",
        model=MINILM,
        train_file=real_data.path("squad/train-v1.1-head.json"),
        eval_file=write_rows(tmp_path / "dev.jsonl", rows),
        max_seq_length=256,
        num_train_epochs=1,
        train_batch_size=16,
        learning_rate=2e-4,
        output_dir=tmp_path / "run",
    )["f1"]
    untrained = zoo.QuestionAnswerer.from_pretrained(MINILM, max_seq_length=256)
    ours_untrained = f1_of(rows, [row["answer"] for row in untrained.predict(rows)])
    print("transformers", theirs_untrained, theirs, "ours", ours_untrained, ours)
    assert ours >= 3 * ours_untrained and theirs >= 3 * theirs_untrained
    assert ours >= theirs - 0.03


def test_a_squad_2_checkpoint_scores_as_in_transformers(scores, tmp_path):
    model, rows = "deepset/roberta-base-squad2", real_data.squad("dev-v2.0", 1000)
    theirs = f1_of(rows, reference.ask("answers", model=model, rows=rows, may_abstain=True))
    ours = scores("evaluate", model=model, eval_file=write_rows(tmp_path / "dev.jsonl", rows))
    print("transformers", theirs)
    assert ours["f1"] == pytest.approx(theirs, abs=0.005)


def test_an_entity_checkpoint_tags_as_in_transformers():
    model, sentences = "dslim/bert-base-NER", real_data.wnut_sentences("test")
    theirs = np.concatenate(reference.ask("tags", model=model, sentences=sentences))
    ours = np.concatenate(zoo.load(model).predict({"tokens": sentences}))
    same = ours == [tag or "O" for tag in theirs]
    print(f"{same.sum()} of {same.size} words have the same tag")
    assert same.mean() >= 0.999


def test_adapters_end_within_two_points_of_full_fine_tuning(scores, tmp_path):
    train, test = (real_data.path(f"banking77/{name}.csv") for name in ("train", "test"))
    flags = {"task": "text-classification", "model": MINILM, "label_column": "category"}
    flags |= {"train_file": train, "eval_file": test, "num_train_epochs": 3, "solve_head": False}
    full = scores("finetune", **flags, learning_rate=2e-4, output_dir=tmp_path / "full")
    lora = scores(
        "finetune", **flags, learning_rate=3e-3, lora_rank=8, output_dir=tmp_path / "lora"
    )
    assert lora["accuracy"] > full["accuracy"] - 0.02 > 0.88
