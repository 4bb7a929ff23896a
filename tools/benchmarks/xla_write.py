"""Writes our compiled steps as StableHLO, with their batches, for xla_run.py to run.

The folder has no weights, so that it is small enough to carry: both ends draw the same ones.
"""

import argparse
import os
import random
from pathlib import Path
from typing import Any

from keras_bert_zoo.backend import startup

startup.configure_command()  # so that TensorFlow starts quietly
startup.import_keras()

import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402
from xla_programs import Program, drawn  # noqa: E402

import keras_bert_zoo as zoo  # noqa: E402
from keras_bert_zoo.batches import feeds, shapes  # noqa: E402
from keras_bert_zoo.batches.elements import Element  # noqa: E402
from keras_bert_zoo.layers import parts  # noqa: E402
from keras_bert_zoo.tasks.registry import task_class  # noqa: E402
from keras_bert_zoo.text.batch import Batch  # noqa: E402
from keras_bert_zoo.training.fitting import Fitting, fitted  # noqa: E402
from keras_bert_zoo.training.step import TrainingStep  # noqa: E402
from keras_bert_zoo.training.train import corrupted  # noqa: E402

_BATCHES, _PRETRAINING_TOKENS = 20, 16_384
_NO_DROPOUT = {"dropout_rate": 0.0, "attention_dropout_rate": 0.0}  # which devices draw differently


class Writer:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        lines = (options.data_dir / "glue/SST-2/train.tsv").read_text().splitlines()[1:]
        random.Random(0).shuffle(lines)
        self._texts = [line.split("\t")[0] for line in lines[: 256 * _BATCHES]]
        self._labels = [int(line[-1]) for line in lines[: 256 * _BATCHES]]

    def _model(self, cls: Any, source: str, dtype: str = "mixed_bfloat16", **settings: Any) -> Any:
        with parts.under_policy(dtype):
            model = cls.from_pretrained(source, **settings)
        model.compile(zoo.AdamW(2e-5, global_clipnorm=1.0), static_shapes=True)
        return model

    def _batches(self, model: Any, x: Any, y: Any, rows: int) -> tuple[Fitting, list[Element]]:
        feed, objective = model.feed(x, y, None, feeds.Order(rows)), model.objective()
        batches = corrupted(feed, objective, 0).from_step(0, feeds.Share(static=True))
        with fitted(model, feed, objective, model.execution) as fitting:
            return fitting, list(batches.take(min(_BATCHES, feed.steps_per_epoch)))

    def _save(self, program: Program, model: Any, function: Any, batches: list[Any]) -> None:
        """Every variable is an argument, and after a step also a result, in the same order."""
        is_step = program.kind != "predict"
        variables = [*model.variables, *(model.optimizer.variables if is_step else ())]

        @tf.function(jit_compile=True, autograph=False)
        def compiled(batch: Any) -> list[tf.Tensor]:
            results = tf.distribute.get_strategy().run(function, args=(batch,))
            for variable in variables if is_step else ():
                variable.value.assign_add(tf.zeros_like(variable.value))  # which XLA drops
            return results

        by_handle = {id(variable.value.handle): variable for variable in variables}
        weights, constants = set(map(id, model.weights)), list[np.ndarray]()
        for captured in compiled.get_concrete_function(batches[0]).captured_inputs:
            if (variable := by_handle.get(id(captured))) is None:
                program.state.append({"constant": len(constants)})
                constants.append(captured.numpy())
                continue
            entry = {"shape": list(variable.shape), "dtype": variable.dtype, "mean": 0, "stddev": 0}
            if id(variable) in weights:
                entry |= {"mean": round(float(np.mean(variable.numpy()))), "stddev": 0.02}
                variable.assign(drawn(entry, len(program.state)))
            else:
                entry["mean"] = float(np.mean(variable.numpy()))
            program.state.append(entry)
        text = compiled.experimental_get_compiler_ir(batches[0])("stablehlo")
        if program.kind == "check":
            program.expected = [float(value) for value in compiled(batches[0])]
            ordered = compiled.get_concrete_function(batches[0]).captured_inputs
            after = [by_handle[id(t)].numpy() for t in ordered if id(t) in by_handle]
            program.expected += [float(np.linalg.norm(value.astype(float))) for value in after]
        arrays = [[tensor.numpy() for tensor in tf.nest.flatten(batch)] for batch in batches]
        program.save(self._options.output_dir, text, arrays, constants)
        print(f"Wrote {program.name}.")

    def _save_step(
        self, name: str, kind: str, model: Any, fitting: Fitting, batches: list[Element]
    ) -> None:
        step = TrainingStep(model, model.objective(), 0, model.execution, fitting)

        def loss_and_norm(element: Element) -> list[tf.Tensor]:
            sums = step.as_compiled(element)
            return [sums["loss"] / sums["items"], sums["gradient_norm"]]

        self._save(Program(name, kind, _sizes_of(model)), model, loss_and_norm, batches)

    def finetuning(self, rows: int, is_padded: bool = False) -> None:
        model = self._model(zoo.TextClassifier, self._options.model, labels=[0, 1])
        fitting, batches = self._batches(model, self._texts, self._labels, rows)
        if is_padded:
            name, fitting = f"sst2-{rows}-padded", Fitting(is_static=True)
            self._save_step(name, "count", model, fitting, batches[:1])
        else:
            self._save_step(f"sst2-{rows}", "finetune", model, fitting, batches)

    def pretraining(self, width: int) -> None:
        model = self._model(
            zoo.Pretrainer, self._options.model, objective="mlm", max_seq_length=width
        )
        rows = max(self._options.pretraining_tokens // width, 1)
        size = model.encoder.config.vocab_size
        ids = tf.random.stateless_uniform([rows, width], [0, 0], size // 2, size, tf.int32)
        element = Element.of(Batch(ids, tf.zeros_like(ids), tf.fill([rows], width)))
        batch = model.objective().corrupt(element, tf.constant([0, 0], tf.int64))
        self._save_step(f"mlm-{width}", "pretrain", model, Fitting(is_static=True), [batch])

    def prediction(self, rows: int) -> None:
        model = self._model(zoo.TextClassifier, self._options.model, labels=[0, 1])
        batches = [each.batch for each in self._batches(model, self._texts, self._labels, rows)[1]]
        capacity = max(int(tf.reduce_sum(batch.lengths)) for batch in batches)

        def logits(batch: Batch) -> list[tf.Tensor]:
            return [model.logits(shapes.with_fixed_capacity(batch, capacity))]

        self._save(Program(f"predict-{rows}", "predict", _sizes_of(model)), model, logits, batches)

    def check(self, task: str, source: str) -> None:
        texts, words = self._texts[:8], [text.split() for text in self._texts[:8]]
        samples: dict[str, Any] = {
            "text-classification": (texts, self._labels[:8], {"labels": [0, 1]}),
            "multi-label-classification": (texts, [["a"], ["a", "b"]] * 4, {"labels": ["a", "b"]}),
            "regression": (texts, np.linspace(0, 1, 8), {}),
            "token-classification": (
                {"tokens": words},
                [["B-X"] + ["O"] * (len(row) - 1) for row in words],
                {"labels": ["O", "B-X"]},
            ),
            "question-answering": (
                {"question": texts[::-1], "context": texts},
                [[{"text": row[0], "answer_start": 0}] for row in words],
                {},
            ),
            "multiple-choice": ({"context": texts, "choices": [texts[:2]] * 8}, [0, 1] * 4, {}),
            "embedding": ({"text": texts, "text_pair": texts[::-1]}, None, {}),
            "fill-mask": (texts, None, {}),
        }
        x, y, settings = samples[task]
        settings |= _NO_DROPOUT | {"num_layers": 2}
        model = self._model(task_class(task), source, "float32", **settings)
        fitting, batches = self._batches(model, x, y, 8)
        self._save_step(f"{task}-{Path(source).name}", "check", model, fitting, batches)


def _sizes_of(model: Any) -> dict[str, int]:
    """As transformers' BertConfig names them."""
    config = model.encoder.config
    return {
        "vocab_size": config.vocab_size,
        "hidden_size": config.hidden_size,
        "intermediate_size": config.intermediate_size,
        "num_hidden_layers": config.num_layers,
        "num_attention_heads": config.num_heads,
    }


def main() -> None:
    tasks = """text-classification multi-label-classification regression token-classification
        question-answering multiple-choice embedding fill-mask""".split()  # noqa: SIM905
    families = ["roberta-base", "ModernBERT-base", "nli-deberta-v3-xsmall"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_dir", type=Path)
    data = os.environ.get("BERT_ZOO_DATA")
    parser.add_argument("--data_dir", type=Path, default=data, required=not data)
    parser.add_argument("--model", default="bert-base-uncased")
    parser.add_argument("--batch_sizes", nargs="*", type=int, default=[32, 256])
    parser.add_argument("--widths", nargs="*", type=int, default=[128, 512], help="to pre-train on")
    parser.add_argument("--pretraining_tokens", type=int, default=_PRETRAINING_TOKENS)
    parser.add_argument("--tasks", nargs="*", choices=tasks, default=tasks, help="to check")
    parser.add_argument("--families", nargs="*", default=families, help="more models to check")
    writer = Writer(options := parser.parse_args())
    for task in options.tasks:
        writer.check(task, options.model)
    for source in options.families:
        writer.check(tasks[0], source)
    for rows in options.batch_sizes:
        writer.finetuning(rows)
    for width in options.widths:
        writer.pretraining(width)
    if options.batch_sizes:
        writer.finetuning(options.batch_sizes[0], is_padded=True)
        writer.prediction(options.batch_sizes[-1])


if __name__ == "__main__":
    main()
