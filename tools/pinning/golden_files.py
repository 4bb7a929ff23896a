"""Fills the current folder with one of everything that users store, and prints what each gives.

It uses only the public names and the commands, so that the newest release can run it.
"""

import contextlib
import json
import random
import shutil
import signal
import string
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import keras_bert_zoo as zoo
from keras_bert_zoo.cli import main

# isort: split
import keras
import pyarrow.csv
import pyarrow.parquet
import tensorflow as tf

WORDS = ["good", "bad", "fine", "food", "we", "go", "to", "oslo", "is", "far"]
TEXTS = ["Good food", "We go to Oslo. It is [MASK] far.", ""]
TAGS = ["O", "B-LOC", "I-LOC"]
TASKS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "text-classification": ({"labels": [1, 2, 5]}, {"text": TEXTS}),
    "multi-label-classification": (
        {"labels": ["a", "b"], "threshold": 0.4, "thresholds": {"b": 0.6}},
        {"text": TEXTS},
    ),
    "regression": ({"pairs": True}, {"text": TEXTS, "text_pair": TEXTS[::-1]}),
    "token-classification": ({"labels": TAGS, "doc_stride": 3}, {"text": TEXTS}),
    "question-answering": ({"max_answer_length": 3}, {"question": TEXTS[::-1], "context": TEXTS}),
    "multiple-choice": ({}, {"context": TEXTS, "choices": [["we", "go far"]] * 3}),
    "fill-mask": ({"top_k": 2}, {"text": TEXTS}),
    "embedding": ({"pooling": "cls", "normalize": True}, {"text": TEXTS}),
}
_SCHEDULE = "--train_batch_size=2 --learning_rate=1e-3 --save_checkpoints_steps=50"
_STARS = "--task=text-classification --train_file=rows.csv --label_column=stars"
# These leave the rate, the epochs and the held-out rows to the release.
_DEFAULTS = "--train_batch_size=2 --save_checkpoints_steps=50"
RUNS = {
    "finetune": f"finetune {_STARS} --model=bert --max_seq_length=16 --class_weight=balanced "
    f"--best_metric=loss --num_train_epochs=3 {_SCHEDULE}",
    "pretrain": "pretrain --model=bert --input_file=records --num_train_steps=150 --eval_steps=75 "
    f"{_SCHEDULE}",
    "adapters": f"finetune {_STARS} --model=bert --lora_rank=2 {_DEFAULTS}",
    "few-shot": f"finetune {_STARS} --model=bert --few_shot {_DEFAULTS}",
    # Under --keep_labels, rounding would choose other rows to replay on another processor.
    "other-labels": "finetune --model=text-classification --train_file=copies.csv --nokeep_labels "
    f"{_DEFAULTS}",
    "student": f"finetune {_STARS} --model=bert --teacher=windows {_DEFAULTS}",
}
JOBS = {
    "csv": "predict --model=finetune-finished --input_file=rows.csv --num_shards=3",
    "parquet": "predict --model=export-int8 --input_file=rows.parquet --keep_columns=stars "
    "--num_shards=3",
}


def plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def command(line: str) -> None:
    with contextlib.redirect_stdout(sys.stderr):
        assert main.run(line.split()) == 0


def write_inputs() -> None:
    rng = random.Random(0)
    lines = [" ".join(rng.choices(WORDS, k=5)).capitalize() + "." for _ in range(120)]
    Path("corpus.txt").write_text("\n\n".join(" ".join(lines[n : n + 5]) for n in range(0, 60, 5)))
    Path("rows.csv").write_text("text,stars\n" + "".join(f"{t},{int('ood' in t)}\n" for t in lines))
    copies = [f"{text},{1 + 2 * ('far' in text)}\n" for text in lines[:40]] * 3
    Path("copies.csv").write_text("text,label\n" + "".join(copies))
    letters = [start + letter for start in ("", "##") for letter in string.ascii_lowercase]
    specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "."]
    Path("wordpiece").mkdir()
    Path("wordpiece/vocab.txt").write_text("\n".join([*specials, *WORDS, *letters]))
    command(
        "vocab --input_file=corpus.txt --tokenizer_type=byte_bpe --vocab_size=280 --output_dir=bpe"
    )


def write_models() -> dict[str, Any]:
    """Each is a model folder and a `.keras` file."""
    small = {"initializer_range": 0.5, "intermediate_size": 8, "max_positions": 34}
    models = {
        family: zoo.Pretrainer.from_architecture("2-8-2", vocabulary, **small, max_seq_length=32)
        for family, vocabulary in (("bert", "wordpiece"), ("roberta", "bpe"))
    }
    models["modernbert"] = zoo.Pretrainer.from_architecture(
        "3-8-2", "bpe", family="modernbert", **small, max_seq_length=32
    )
    config = models["bert"].encoder.config.override(family="distilbert", num_segments=0)
    encoder = zoo.Encoder(config, pooler=False)
    models["distilbert"] = zoo.MaskedLM(models["bert"].tokenizer, encoder, max_seq_length=32)
    inputs = {name: {"text": TEXTS} for name in models}
    for name, model in models.items():
        for variable in model.weights:  # or a misplaced bias or norm would go unseen
            variable.assign_add(keras.random.normal(variable.shape, stddev=0.1))
        model.save_pretrained(name)
    for number, (task, (settings, x)) in enumerate(TASKS.items()):
        family = ("distilbert", "bert", "roberta")[number % 3]
        models[task], inputs[task] = zoo.load(family, task, max_seq_length=16, **settings), x
    lstm: dict[str, Any] = {"feature_layers": "sum_all", "bilstm_layers": 1, "bilstm_size": 4}
    models["bilstm"] = zoo.TokenClassifier.from_pretrained("bert", labels=TAGS, **lstm)
    classifiers: dict[str, dict[str, Any]] = {
        "adapters": {"labels": [1, 2, 5], "lora_rank": 2},
        "few-shot": {"labels": [1, 2, 5], "few_shot": True},
        "windows": {"labels": [0, 1], "long_text": "windows", "max_seq_length": 6},
    }
    for name, settings in classifiers.items():
        models[name] = zoo.TextClassifier.from_pretrained("bert", **settings)
    for name in ("adapters", "few-shot"):
        models[name].compile(learning_rate=1e-2)
        models[name].fit(TEXTS, [1, 2, 5], epochs=3, verbose=0)
    inputs |= {name: {"text": TEXTS} for name in ("bilstm", *classifiers)}
    models["text-classification"].compile(zoo.AdamW(1e-2), metrics=["accuracy"])
    models["text-classification"].fit(TEXTS, [1, 2, 5], epochs=3, verbose=0)
    models["text-classification"].save_pretrained("text-classification")
    models["new-labels"] = zoo.load("text-classification", labels=[1, 2, 7])  # so with a history
    inputs["new-labels"] = {"text": TEXTS}
    for name, model in models.items():
        model.save_pretrained(name)
        model.save(f"{name}.keras")
    return {
        name: {
            "class": type(model).__name__,
            "x": inputs[name],
            "y": plain(model.predict(inputs[name])),
        }
        for name, model in models.items()
    }


def write_own_model() -> dict[str, Any]:
    text = keras.Input((), dtype="string", name="text")
    batch = zoo.Tokenizer.from_pretrained("bert", max_seq_length=8)(text)
    pooled = zoo.Encoder.from_pretrained("bert")(batch)["pooled_output"]
    model = keras.Model(text, keras.layers.Dense(2)(pooled))
    model.save("own.keras")
    return {"x": TEXTS, "y": model(tf.constant(TEXTS)).numpy().tolist()}


def write_runs() -> dict[str, Any]:
    """Of each kind, one that has finished and one that was stopped. Gives their flags."""
    command(
        "prepare --input_file=corpus.txt --tokenizer=bert --max_seq_length=24 --output_dir=records"
    )
    for name, line in RUNS.items():
        command(f"{line} --output_dir={name}-finished")
        program = [
            sys.executable,
            "-m",
            zoo.__name__,
            *line.split(),
            f"--output_dir={name}-stopped",
        ]
        with subprocess.Popen(program, stdout=sys.stderr) as process:
            while not list(Path(f"{name}-stopped").glob("checkpoints/*/checkpoint.json")):
                time.sleep(0.001)
            process.terminate()
        assert process.returncode == 128 + signal.SIGTERM
    for number, path in enumerate(sorted(Path().rglob("*tfevents*"))):  # named after the host
        path.rename(path.with_name(f"events.out.tfevents.{number}{path.suffix}"))
    return RUNS


def signatures_of(version: Path) -> dict[str, Any]:
    def described(specs: dict[str, tf.TensorSpec]) -> dict[str, str]:
        return {name: f"{s.dtype.name}, rank {s.shape.rank}" for name, s in sorted(specs.items())}

    return {
        name: {
            "inputs": described(function.structured_input_signature[1]),
            "outputs": described(function.structured_outputs),
        }
        for name, function in tf.saved_model.load(str(version)).signatures.items()
    }


def write_exports() -> dict[str, Any]:
    """One is kept. Gives the signatures of all."""
    with tempfile.TemporaryDirectory() as others:
        folders = {name: f"{others}/{name}" for name in (*TASKS, "own")} | {"regression": "export"}
        return {
            name: signatures_of(zoo.export(zoo.load(f"{name}.keras"), folder))
            for name, folder in folders.items()
        }


def write_int8_export() -> dict[str, Any]:
    version = zoo.export(zoo.load("text-classification"), "export-int8", precision="int8")
    answer = tf.saved_model.load(str(version)).signatures["serving_default"]
    return {"x": TEXTS, "y": answer(text=tf.constant(TEXTS))["probabilities"].numpy().tolist()}


def write_off_topic() -> dict[str, Any]:
    """The detector in a run folder, in a `.keras` file and in an export."""
    topics = WORDS[:5]
    model = zoo.TextClassifier.from_pretrained("bert", labels=topics)
    model.fit([f"{topic} {word}" for word in WORDS[5:] for topic in topics], topics * 5, verbose=0)
    model.save_pretrained("off-topic")
    model.save("off-topic.keras")
    zoo.export(model, "export-off-topic", precision="int8")
    texts = [*TEXTS, "Good food is fine.", "qx zv"]
    return {
        source: {"x": texts, "y": [row["off_topic"] for row in zoo.Predictor(source)(texts)]}
        for source in ("off-topic", "off-topic.keras", "export-off-topic")
    }


def write_jobs() -> dict[str, Any]:
    """Of each, a finished folder of parts, and one that lacks its last part. Gives their flags."""
    pyarrow.parquet.write_table(pyarrow.csv.read_csv("rows.csv"), "rows.parquet")
    for name, line in JOBS.items():
        command(f"{line} --output_dir=job-{name}-finished")
        last_written = shutil.ignore_patterns("part-00002-*", "_*")
        shutil.copytree(f"job-{name}-finished", f"job-{name}-stopped", ignore=last_written)
    command(
        "predict --model=token-classification --input_file=rows.csv --redact --keep_columns=stars "
        "--output_dir=job-redacted"
    )
    return JOBS


if __name__ == "__main__":
    assert Path(zoo.__file__).is_relative_to(sys.argv[1]), "this is not the release"
    keras.utils.set_random_seed(0)
    write_inputs()
    found = {"models": write_models(), "own": write_own_model(), "runs": write_runs()}
    found |= {"signatures": write_exports(), "int8": write_int8_export()}
    found |= {"off_topic": write_off_topic(), "jobs": write_jobs()}
    print(json.dumps(found, indent=1))
