"""What users of `keras.Model` type without reading a manual: it works, or says what does."""

import dataclasses
import importlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import keras

from keras_bert_zoo.backend import private
from keras_bert_zoo.backend.failures import explained_errors
from keras_bert_zoo.batches import elements
from keras_bert_zoo.batches.elements import Element
from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.finetuning import defaults, few_shot
from keras_bert_zoo.layers import parts
from keras_bert_zoo.training.objective import means
from keras_bert_zoo.training.step import TrainingStep
from keras_bert_zoo.training.train import renew_optimizer, shared_seed

_Class = TypeVar("_Class", bound=type)
_OWN_LOSS = "Give compile a loss or metrics, or build a model of your own on zoo.Encoder."
_INSTEAD = {
    **dict.fromkeys(("train_step", "make_train_function"), "Call train_on_batch or fit."),
    **dict.fromkeys(("test_step", "make_test_function"), "Call test_on_batch or evaluate."),
    **dict.fromkeys(("predict_step", "make_predict_function"), "Call predict_on_batch or predict."),
    **dict.fromkeys(("compute_loss", "stateless_compute_loss", "compiled_loss"), _OWN_LOSS),
    **dict.fromkeys(("compute_metrics", "add_loss", "add_metric"), _OWN_LOSS),
}


def refusing_keras_steps(cls: _Class) -> _Class:
    """Our step calls none of these, so they would fail deep inside, or do nothing."""

    def refusal(name: str) -> Callable[..., None]:
        def refuse(self: Any, *arguments: Any, **options: Any) -> None:
            raise InputError(f"{type(self).__name__} has no use for {name}. {_INSTEAD[name]}")

        return refuse

    for name in _INSTEAD:
        setattr(cls, name, refusal(name))
    return cls


def check_nothing_is_ignored(task: Any) -> None:
    for name in _INSTEAD:
        is_ours = getattr(type(task), name).__module__ == __name__
        require(is_ours, f"{type(task).__name__}.{name} would never be called. {_OWN_LOSS}")
    require(not task.losses, "a regularizer would be ignored. Give compile a weight_decay.")


def call(self: Any, batch: Any, *arguments: Any, **options: Any) -> Any:
    """Takes a batch from `preprocess`, or raw examples where an answer is one array."""
    require(
        not any(map(keras.backend.is_keras_tensor, keras.tree.flatten(batch)))
        or elements.is_preprocessed(batch),
        "a symbolic text goes through the tokenizer first: model(model.tokenizer(text)).",
    )
    if not elements.is_preprocessed(batch):
        require(
            not self.head.outputs_per_token,
            f"for raw examples, call predict. {type(self).__name__} itself takes a batch from "
            "preprocess, and gives an output for each token.",
        )
        batch = self.preprocess(batch)
    return keras.Model.__call__(self, batch, *arguments, **options)


def _output_shape(task: Any) -> tuple[int | None, ...]:
    x = {name: task.takes.sample[name] for name in task.takes.forms[0]}
    shape = task.logits(task.preprocess(x)).shape
    return (*[None] * (shape.rank - 1), None if "choices" in x else shape[-1])


def compute_output_spec(self: Any, batch: Any, training: bool | None = None) -> keras.KerasTensor:
    return keras.KerasTensor((batch["lengths"].shape[0], *_output_shape(self)[1:]), "float32")


def compute_output_shape(self: Any, input_shape: Any = None) -> tuple[int | None, ...]:
    return _output_shape(self)


def summary(self: Any, *arguments: Any, **options: Any) -> None:
    """Keras knows a layer's shapes only from a symbolic call."""
    states = self.encoder(self.tokenizer(keras.Input((), dtype="string")))
    keras.Operation.symbolic_call(self.head, states, _output_shape(self))
    keras.Model.summary(self, *arguments, **options)


def export(
    self: Any,
    filepath: str | os.PathLike[str],
    format: str = "tf_saved_model",
    verbose: bool | None = None,
    input_signature: Any = None,
    **settings: Any,
) -> None:
    """Writes one SavedModel at `filepath`. `settings` are those of `zoo.export`."""
    require(
        format == "tf_saved_model", f"only a tf_saved_model can hold the tokenizer, not {format}."
    )
    require(input_signature is None, "the signatures are the task's, and take raw strings.")
    serving = importlib.import_module("keras_bert_zoo.serving.export")  # which imports the tasks
    serving.export_at(self, Path(filepath).expanduser(), **settings)
    if verbose:
        print(f"Saved artifact at '{filepath}'.")


def get_state_tree(self: Any, value_format: str = "backend_tensor") -> dict[str, Any]:
    """Keras's own needs an optimizer, and the recipe has none before `fit`."""
    if getattr(self, "optimizer", None) is not None:
        return keras.Model.get_state_tree(self, value_format)
    names = ("trainable_variables", "non_trainable_variables", "metrics_variables")
    return {name: private.nested(self, getattr(self, name), value_format) for name in names}


quantize = parts.Linear.quantize


def train_on_batch(
    self: Any,
    x: Any,
    y: Any = None,
    sample_weight: Any = None,
    class_weight: Mapping[Any, float] | None = None,
    return_dict: bool = False,
) -> Any:
    """One step, which gives this batch's loss and metrics. The recipe's rate does not fall here."""
    require(y is not None or not self.needs_answers, "train_on_batch needs the right answers, y.")
    require(
        not (self.execution.static_shapes or self.inherited.is_guarded or few_shot.is_on(self)),
        "static shapes, keep_labels and few_shot need all the rows at once. Call fit.",
    )
    if elements.is_preprocessed(x):
        element = Element.from_arrays(x, y, sample_weight)
    else:
        self.observe(rows := self.checked_rows(x, y, sample_weight))
        element = self.element(rows)
    step = _step(self, class_weight)
    self.reset_metrics()
    with explained_errors():
        logs = means(step.on_batch(element).sums)
    return _reported(self, self.get_metrics_result() | logs, return_dict)


def _step(task: Any, class_weight: Mapping[Any, float] | None) -> TrainingStep:
    """It is traced once, and again when what it was made from has changed."""
    if not task.compiled:
        task.compile()
    inner = getattr(task.optimizer, "inner_optimizer", task.optimizer)
    if task.recipe and (inner is None or inner.total_steps):  # that of a finished `fit`
        rate = task.recipe.learning_rate or defaults.learning_rate(task)
        renew_optimizer(task, dataclasses.replace(task.recipe, learning_rate=rate), None)
    variables = list(map(id, task.trainable_variables))
    made_from = (task.optimizer, task.inference, variables, dict(class_weight or {}))
    if vars(task).get("_batch_step", [None])[0] != made_from:
        check_nothing_is_ignored(task)
        how = (task.objective(class_weight), shared_seed(task, None), task.execution)
        vars(task)["_batch_step"] = made_from, TrainingStep(task, *how)  # past Keras's tracking
    return vars(task)["_batch_step"][1]


def test_on_batch(
    self: Any, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
) -> Any:
    scores = self.evaluate(x, y, verbose=0, sample_weight=sample_weight, return_dict=True)
    return _reported(self, scores, return_dict)


def predict_on_batch(self: Any, x: Any) -> Any:
    return self.predict(x, verbose=0)


def _reported(task: Any, logs: dict[str, Any], as_dict: bool) -> Any:
    """As in Keras: the loss, or a list of it and the compiled metrics."""
    values = [logs[name] for name in ("loss", *task.get_metrics_result())]
    return logs if as_dict else values if values[1:] else values[0]
