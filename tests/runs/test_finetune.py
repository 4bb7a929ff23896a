import csv
import json
import types

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import keras_bert_zoo as zoo
from keras_bert_zoo.backend import arrays
from keras_bert_zoo.cli.parsing import RECIPES
from keras_bert_zoo.runs import earlier_runs
from tests import real_data
from tests.samples import TEXTS, TO_LEARN, assert_same, quick_only

pytestmark = pytest.mark.integration

WORDS = {"good": 10, "bad": 2, "fine": 10, "awful": 2}


def read_json(path):
    return json.loads(path.read_text())


@pytest.fixture
def flags(nano, tmp_path):
    with (tmp_path / "train.csv").open("w", newline="") as stream:
        rows = [
            (f"{word} {number}", stars) for number in range(10) for word, stars in WORDS.items()
        ]
        csv.writer(stream).writerows([("review", "stars"), *rows])
    return {
        "task": "text-classification",
        "model": nano.model,
        "train_file": tmp_path / "train.csv",
        "text_column": "review",
        "label_column": "stars",
        "output_dir": tmp_path / "run",
        "num_train_epochs": 1,
    }


def test_a_run_folder_holds_the_model_its_scores_and_the_way_to_repeat_it(
    command, flags, micro, tmp_path
):
    run = flags["output_dir"]
    flags |= {
        "model": micro(),
        "num_train_epochs": 8,
        "learning_rate": 5e-3,
        "train_batch_size": 8,
        "best_metric": "loss",
    }
    printed = command("finetune", **flags)
    metrics = read_json(run / "metrics.json")
    assert "4 of the training rows are held out" in printed.err and "examples/s" in printed.err
    assert (metrics["format_version"], metrics["examples"], metrics["accuracy"]) == (1, 4, 1.0)
    del metrics["baseline"]["per_label"]
    assert json.loads(printed.out).items() <= metrics.items()
    assert zoo.load(run).labels == [2, 10]
    scalars = EventAccumulator(str(run / "tensorboard/validation")).Reload()
    assert len(scalars.Tensors("accuracy")) == 8

    # The columns are remembered.
    assert json.loads(command("evaluate", model=run, eval_file=flags["train_file"]).out)["f1"] == 1
    lines = command("predict", model=run, input_file=flags["train_file"], eval_batch_size=3).out
    assert [json.loads(line)["label"] for line in lines.splitlines()] == ["10", "2"] * 20

    command("finetune", flagfile=run / "run.flags", output_dir=tmp_path / "again")
    assert (tmp_path / "again/model.safetensors").read_bytes() == (
        run / "model.safetensors"
    ).read_bytes()


@pytest.mark.eager
def test_a_finished_run_is_not_repeated_and_another_needs_the_overwrite_flag(command, flags):
    run = flags["output_dir"]
    first = command("finetune", **flags)
    (run / "notes.txt").write_text("mine")
    (run / "README.md").write_text("mine")
    again = command("finetune", **flags, eval_batch_size=2)
    assert again.out == first.out and "finished already" in again.err
    assert "--overwrite_output_dir" in command("finetune", **flags, seed=1, status=1).err
    assert not earlier_runs.candidates(types.SimpleNamespace(output_dir=str(run)))
    with flags["train_file"].open("a") as stream:
        stream.write("one more,2\n")
    assert "other flags or data" in command("finetune", **flags, status=1).err
    assert command("finetune", "--overwrite_output_dir", **flags).out != first.out
    assert (run / "notes.txt").read_text() == (run / "README.md").read_text() == "mine"
    assert len(list(run.glob("tensorboard/train/*"))) == 1


@pytest.mark.eager
def test_the_best_epoch_is_kept_and_a_run_that_only_gets_worse_stops_early(
    command, flags, micro, tmp_path
):
    (tmp_path / "opposite.csv").write_text("review,stars\ngood 1,2\nbad 1,10\n")
    flags |= {
        "model": micro(),
        "num_train_epochs": 30,
        "learning_rate": 5e-3,
        "train_batch_size": 4,
        "best_metric": "loss",
    }
    printed = command(
        "finetune", **flags, eval_file=tmp_path / "opposite.csv", early_stopping_patience=2
    )
    losses = [float(part.split()[0]) for part in printed.err.split("val_loss ")[1:]]
    assert "Stopping early" in printed.err and len(losses) == losses.index(min(losses)) + 3
    saved = command("evaluate", model=flags["output_dir"], eval_file=tmp_path / "opposite.csv")
    assert json.loads(saved.out).items() <= json.loads(printed.out).items()
    assert json.loads(saved.out)["loss"] == pytest.approx(min(losses), rel=1e-3)


def test_a_sweep_keeps_its_best_trial_which_can_start_the_next_run(command, flags, tmp_path):
    run = flags["output_dir"]
    sweep = {
        "learning_rate": "1e-9,2e-3",
        "seed": "1,2",
        "best_metric": "loss",
        "train_batch_size": 4,
    }
    command("finetune", **flags, **sweep, class_weight="balanced")
    table = read_json(run / "sweep.json")
    assert len(table["trials"]) == 4
    card = (run / "README.md").read_text()
    assert card.startswith(f"# {run.name}\n\nThis is {table['best']}, ") and "/trials/" not in card
    assert (run / "run.flags").read_text() in card
    assert read_json(run / "metrics.json")["loss"] == min(row["loss"] for row in table["trials"])
    assert (
        "finished already"
        in command("finetune", flagfile=run / "trials/rate-1e-09-seed-2/run.flags").err
    )

    del flags["task"], flags["text_column"], flags["label_column"]  # which the run remembers
    printed = command("finetune", **flags | {"model": run, "output_dir": tmp_path / "next"})
    assert "are new" not in printed.err
    trials = [f"--model={path}" for path in (run / "trials").iterdir()]
    assert (
        json.loads(command("evaluate", *trials, eval_file=flags["train_file"]).out)["examples"]
        == 40
    )


@pytest.mark.parametrize(
    ("changes", "content", "message"),
    [
        ({"train_file": "nowhere.csv"}, None, "nowhere.csv: no such file"),
        (
            {"label_column": "score"},
            None,
            'train.csv:1: no column "score". The columns are review, stars',
        ),
        ({}, "", "train.csv: the file is empty"),
        ({}, "review,stars\na,1\nb,1.0\n", "at least two classes"),
        ({"model": "bert-tinny"}, None, "Did you mean bert-tiny?"),
        ({"max_seq_length": 513}, None, "takes 5 to 512 tokens"),
        ({"task": "classification"}, None, "Did you mean text-classification?"),
        ({"doc_stride": 9}, None, "doc_stride goes with long_text=windows"),
        ({"tag_unit": "word"}, None, "tag_unit does not apply to text-classification"),
        ({"best_metric": "pearson"}, None, "this run has accuracy"),
        ({"class_weight": "3:2"}, None, "'3' is not one of the model's: 2, 10"),
        ({"positive_label": "7"}, None, "'7' is not one of the model's"),
        ({"learning_rate": "1e-3,-1"}, None, "learning_rate must be a positive number"),
        ({"dropout_rate": 1}, None, "below 1"),
    ],
)
def test_bad_input_gets_one_message_before_any_training(command, flags, changes, content, message):
    if content is not None:
        flags["train_file"].write_text(content)
    printed = command("finetune", **flags | changes, status=1)
    assert message in printed.err.splitlines()[-1] and printed.err.count("Error") == 1
    assert not printed.out and not flags["output_dir"].exists()


def test_an_eval_file_with_none_of_the_labels_is_refused_before_training(command, flags, tmp_path):
    (tmp_path / "other.csv").write_text("review,stars\ngood,yes\n")
    printed = command("finetune", **flags, eval_file=tmp_path / "other.csv", status=1)
    assert "other.csv: the model lacks the labels yes" in printed.err
    assert not flags["output_dir"].exists()


@pytest.mark.parametrize("task", quick_only(TO_LEARN, "question-answering", "fill-mask"))
def test_every_task_goes_through_finetune_evaluate_and_predict(command, nano, tmp_path, task):
    _, x, y = TO_LEARN[task]
    file, run = tmp_path / "rows.jsonl", tmp_path / "run"
    rows = arrays.transpose(x | ({"label": y} if y else {}))
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    flags = {"task": task, "model": nano.model, "train_file": file, "eval_file": file}
    flags |= {"num_train_epochs": 1, "solve_head": False}  # so that there are mistakes to list
    trained = command("finetune", **flags, output_dir=run)
    listing = {"mistakes_file": tmp_path / "wrong.csv"} if y else {}
    scored = command("evaluate", model=run, eval_file=file, output_dir=tmp_path, **listing)
    metrics = json.loads(trained.out)
    assert json.loads(scored.out).items() <= metrics.items()
    low, high = metrics[metrics["main_metric"] + "_interval"]
    assert (
        low <= metrics[metrics["main_metric"]] + 1e-6
        and metrics[metrics["main_metric"]] <= high + 1e-6
    )
    if y and json.loads(trained.out).get("accuracy") != 1:
        assert ",expected,predicted,confidence" in (tmp_path / "wrong.csv").read_text()
    command("predict", model=run, input_file=file, output_file=tmp_path / "out.jsonl")
    written = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    model = zoo.load(run)
    assert all(
        row.items() >= {n: given[n] for n in x}.items()
        for row, given in zip(written, rows, strict=True)
    )
    answers = [{name: row[name] for name in row.keys() - rows[0].keys()} for row in written]
    assert_same(model.format_predictions(answers), model.predict(x))

    if task == "question-answering":
        threshold = model.settings.null_score_diff_threshold
        assert model.settings.version_2_with_negative and threshold != 0
        answers, odds, n_best = (
            read_json(tmp_path / f"{n}.json")
            for n in ("predictions", "null_odds", "nbest_predictions")
        )
        for key, answer in answers.items():
            assert answer == ("" if odds[key] > threshold else n_best[key][0]["text"])
            assert sum(entry["probability"] for entry in n_best[key]) == pytest.approx(1)


@pytest.mark.eager
def test_mnli_scores_both_dev_sets_and_writes_the_leaderboards_files(command, nano, tmp_path):
    data = {"dataset": "glue/mnli", "data_dir": real_data.path("glue"), "model": nano.model}
    command("finetune", "--do_predict", **data, num_train_epochs=1, output_dir=tmp_path)
    assert list(read_json(tmp_path / "metrics.json")["splits"]) == ["dev_mismatched"]
    for name in ("MNLI-m.tsv", "MNLI-mm.tsv"):
        header, *rows = (line.split("\t") for line in (tmp_path / name).read_text().splitlines())
        assert header == ["index", "prediction"] and [row[0] for row in rows] == list("01234")
        assert {row[1] for row in rows} <= {"entailment", "neutral", "contradiction"}


@pytest.mark.parametrize(
    "recipe", sorted(p.stem for p in RECIPES.glob("*.flags") if "pretrain" not in p.stem)
)
def test_every_recipe_passes_a_dry_run(command, micro, tmp_path, recipe):
    family, kind = recipe.split("-")[:2]
    files = {"conll": "wnut17/dev.conll", "swag": "swag/train.csv", "glue": "glue/WNLI/dev.tsv"}
    file = real_data.path(files.get(kind, "squad/train-v1.1-head.json"))
    if file.suffix == ".json":
        articles = json.loads(file.read_text())["data"]
        (file := tmp_path / "squad.json").write_text(json.dumps({"data": articles[:1]}))
    data = (
        {"dataset": "glue/wnli", "data_dir": file.parent}
        if kind == "glue"
        else {"train_file": file, "eval_file": file}
    )
    printed = command(
        "finetune",
        "--dry_run",
        recipe=recipe,
        model=micro(family),
        **data,
        output_dir=tmp_path / "run",
    )
    assert "for training" in printed.err and not (tmp_path / "run").exists()


@pytest.mark.eager
def test_features_are_the_encoders_states_with_their_offsets(command, micro, tmp_path):
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS))
    printed = command(
        "features", model=micro(), input_file=tmp_path / "texts.txt", layers="-1,0,-2"
    )
    expected = zoo.Encoder.from_pretrained(micro())(zoo.Tokenizer.from_pretrained(micro())(TEXTS))
    rows = [json.loads(line)["features"] for line in printed.out.splitlines()]
    assert [(t["token"], t["start"], t["end"]) for t in rows[1]] == [
        ("[CLS]", 0, 0),
        ("bad", 0, 3),
        (".", 3, 4),
        ("[SEP]", 0, 0),
    ]
    for tokens, states in zip(rows, expected["sequence_output"].numpy(), strict=True):
        assert_same([token["layers"][0]["values"] for token in tokens], states[: len(tokens)])
        assert all(token["layers"][1]["values"] == token["layers"][2]["values"] for token in tokens)
