"""Keras's methods on raw examples. Each works as Keras users expect, or says what does."""

import dataclasses
import json
import math
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import keras
import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend import arrays, private, strategies
from keras_bert_zoo.backend.failures import explained_errors
from keras_bert_zoo.backend.values import with_plain_numbers
from keras_bert_zoo.batches import elements, feeds
from keras_bert_zoo.batches.elements import Element
from keras_bert_zoo.errors import InputError, log, require
from keras_bert_zoo.exporting.export import export_at
from keras_bert_zoo.finetuning import defaults, few_shot, starting_point, temperature_scaling
from keras_bert_zoo.finetuning.choices import examples_of
from keras_bert_zoo.finetuning.procedure import FineTuning
from keras_bert_zoo.formats import sources, zero_shot
from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.inference.scoring import ScoringInference
from keras_bert_zoo.layers import parts
from keras_bert_zoo.specs import versions
from keras_bert_zoo.specs.declaring import field_names
from keras_bert_zoo.specs.training import Execution, Recipe
from keras_bert_zoo.tasks import chosen
from keras_bert_zoo.tasks.pretrained_model import PretrainedModel
from keras_bert_zoo.training.objective import Objective, means
from keras_bert_zoo.training.step import TrainingStep
from keras_bert_zoo.training.train import Plan, renew_optimizer, scalars, shared_seed, train

Predicted = TypeVar("Predicted")  # what a task's `predict` returns
_Class = TypeVar("_Class", bound=type)
_OWN_LOSS = "Give compile a loss or metrics, or build a model of your own on zoo.Encoder."
_INSTEAD = {
    **dict.fromkeys(("train_step", "make_train_function"), "Call train_on_batch or fit."),
    **dict.fromkeys(("test_step", "make_test_function"), "Call test_on_batch or evaluate."),
    **dict.fromkeys(("predict_step", "make_predict_function"), "Call predict_on_batch or predict."),
    **dict.fromkeys(("compute_loss", "stateless_compute_loss", "compiled_loss"), _OWN_LOSS),
    **dict.fromkeys(("compute_metrics", "add_loss", "add_metric"), _OWN_LOSS),
}


def _refusing_keras_steps(cls: _Class) -> _Class:
    """Our step calls none of these, so they would fail deep inside, or do nothing."""

    def refusal(name: str) -> Callable[..., None]:
        def refuse(self: Any, *arguments: Any, **options: Any) -> None:
            raise InputError(f"{type(self).__name__} has no use for {name}. {_INSTEAD[name]}")

        return refuse

    for name in _INSTEAD:
        setattr(cls, name, refusal(name))
    return cls


@_refusing_keras_steps
class KerasModel(PretrainedModel, Generic[Predicted]):
    """`compile`, `fit`, `evaluate`, `predict` and their kin, on top of the steps in `Task`."""

    scoring: ClassVar[type[ScoringInference]] = ScoringInference
    recipe: Recipe | None = Recipe()  # None once the user has given an optimizer
    _execution = Execution()
    _inference: ScoringInference | None = None

    @property
    def execution(self) -> Execution:
        """The options for carrying out a step. A TPU always needs static shapes."""
        if strategies.is_tpu(self.distribute_strategy):
            return dataclasses.replace(self._execution, static_shapes=True)
        return self._execution

    @property
    def inference(self) -> ScoringInference:
        """The traced way to predictions and scores. It is made anew when the settings change."""
        if self._inference is None or self._inference.made_from != [
            (self.settings, self.off_topic)
        ]:
            self._inference = self.scoring([self])
        return self._inference

    # Compiling.

    @with_plain_numbers
    def compile(self, optimizer: Any = None, loss: Any = None, **options: Any) -> None:
        """Chooses how to train. The call is optional, and so is each argument.

        Args:
            optimizer: By default each `fit` runs the paper's AdamW on a fresh schedule.
            loss: Applied to each item: a row, a word or a masked token. By default the task's.
            **options: Keras's, such as `metrics`. Without an optimizer, the recipe's numbers, such
                as `learning_rate` and `weight_decay`. And how a step is carried out, such as
                `gradient_accumulation_steps`.

        >>> model = zoo.TextRegressor.from_pretrained("bert-tiny")
        >>> model.compile(learning_rate=1e-3, metrics=["mae"])
        """
        numbers = {name: options.pop(name) for name in field_names(Recipe) if name in options}
        require(optimizer is None or not numbers, f"give an optimizer or {', '.join(numbers)}.")
        if options.get("jit_compile") == "auto":  # as Keras spells it
            del options["jit_compile"]
        execution = {name: options.pop(name) for name in field_names(Execution) if name in options}
        self._execution = Execution(**execution)
        self.encoder.recomputes = self._execution.recompute_activations
        with self.distribute_strategy.scope():
            super().compile(optimizer, loss, jit_compile=False, **options)
        has_metrics = bool(options.get("metrics") or options.get("weighted_metrics"))
        private.disable_keras_loss(self, has_metrics, bool(self._execution.jit_compile))
        self.loss, self.recipe = loss, Recipe(**numbers) if optimizer is None else None
        self._inference = None

    def get_compile_config(self) -> dict[str, Any]:
        config = super().get_compile_config()
        if config:
            config |= {"jit_compile": "auto"} | versions.stored(self._execution)
        if config and self.recipe:
            config |= versions.stored(self.recipe)
        return config

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

    # On all the examples.

    @with_plain_numbers
    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: float | None = None,
        verbose: Any = "auto",
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Mapping[Any, float] | None = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | Sequence[int] = 1,
        seed: int | None = None,
        teacher: Any = None,
        unlabelled: Any = None,
        calibrate: bool | None = None,
    ) -> keras.callbacks.History:
        """Fine-tunes the model on raw examples. Arguments that are not listed are as in Keras.

        Args:
            x: The task's inputs: texts, a dict of columns, a data frame or a `tf.data.Dataset`.
            y: Their labels, in the task's form. A dataset holds its own.
            batch_size: The global batch size, by default 32. In token classification and question
                answering, each window of a long text counts as one example.
            epochs: By default chosen from the model and the data. With an optimizer of your own,
                or with `steps_per_epoch`, there is one, as in Keras.
            class_weight: A weight for the loss of each label, by the label's value.
            seed: Fixes the order of the examples, the dropout and the masks.
            teacher: A trained model or its folder, whose predictions are learnt too; or an NLI
                model, which is asked about this one's labels. `y` may then be left out.
            unlabelled: More inputs, for the teacher alone to label.
            calibrate: Whether to calibrate by temperature scaling on the validation examples. By
                default a classifier is. Without such examples and without `epochs`, a tenth of 500
                rows or more is set aside for that, and then used only to refit the head.

        Returns:
            The history. Its `params` have the `learning_rate` and the `epochs`.

        >>> model = zoo.TextClassifier.from_pretrained("bert-tiny", labels=["ham", "spam"])
        >>> history = model.fit(["See you at noon", "Win a prize"], ["ham", "spam"], verbose=0)
        >>> history.params["epochs"]
        20
        """
        batch_size, seed = 32 if batch_size is None else batch_size, shared_seed(self, seed)
        is_positive = batch_size > 0 and (epochs is None or epochs > 0)
        require(is_positive, "batch_size and epochs must be positive.")
        if not self.compiled:
            self.compile()
        self._check_nothing_is_ignored()
        if validation_split and validation_data is None:
            require(
                not isinstance(x, tf.data.Dataset),
                "a dataset cannot be split by validation_split. Give validation_data.",
            )
            examples = self.checked_examples(x, y, sample_weight)
            (x, y, sample_weight), validation_data = examples.split(validation_split)
        held_out = self._validation_examples(validation_data, validation_batch_size)
        if calibrate:
            temperature_scaling.check(self)
            require(held_out, "calibrate needs validation_data or validation_split.")
            require(
                isinstance(held_out, arrays.ExampleColumns),
                "calibrate needs lists or arrays, not a dataset.",
            )
        is_stream = isinstance(unlabelled, tf.data.Dataset)
        require(not is_stream, "a teacher needs lists or arrays, not a dataset.")
        has_no_x = x is None and unlabelled is not None
        batches_per_step = self.execution.gradient_accumulation_steps
        tuning = FineTuning(
            model=self,
            train_examples=None if has_no_x else examples_of(self, x, y, sample_weight),
            order=feeds.Order(batch_size, batches_per_step, shuffle, seed, steps_per_epoch),
            class_weights=class_weight,
            teacher=_checkpoint_of(teacher, self),
            unlabelled=None if unlabelled is None else self.checked_examples(unlabelled),
            validation=held_out if isinstance(held_out, arrays.ExampleColumns) else None,
            validates_itself=not (held_out or epochs or steps_per_epoch),
            ends_as_trained=any(map(_chooses_weights, callbacks or ())),
            eval_batch_size=validation_batch_size,
            calibrate=calibrate,
            tunes_threshold="null_score_diff_threshold" not in self.given_settings,
        )
        given_rate = self.recipe.learning_rate if self.recipe else None
        schedule = tuning.schedule(given_rate, epochs)
        recipe = self.recipe and dataclasses.replace(
            self.recipe, learning_rate=schedule.learning_rate
        )
        if verbose and recipe and not (given_rate and epochs):
            print(tuning.describe(schedule, math.ceil(schedule.epochs)), file=sys.stderr)

        def validate() -> dict[str, Any]:
            assert held_out
            return self.inference.evaluate(*held_out, validation_batch_size, validation_steps)[0]

        def take_steps(
            feed: feeds.Feed, objective: Objective, steps: int
        ) -> keras.callbacks.History:
            plan = Plan(
                steps=steps,
                seed=seed,
                recipe=recipe,
                execution=self.execution,
                validate=validate if held_out else None,
                validation_freq=validation_freq,
                callbacks=callbacks or (),
                verbose=verbose,
                initial_epoch=initial_epoch,
            )
            return train(self, feed, objective, plan)

        outcome = tuning.run(schedule.epochs, take_steps)
        history = outcome.record
        if outcome.trained_share < 1:
            log.warning("%s", starting_point.described(outcome.trained_share))
        if recipe:
            history.params["learning_rate"] = schedule.learning_rate
        return history

    def _validation_examples(
        self, data: Any, batch_size: int | None
    ) -> tuple[Any, Any, Any] | None:
        if data is None:
            return None
        is_bare = not self.needs_labels and not isinstance(data, tuple)  # a list of texts
        x, y, weights = keras.utils.unpack_x_y_sample_weight((data,) if is_bare else data)
        return self.held_out(x, y, weights, batch_size)

    def _check_nothing_is_ignored(self) -> None:
        for name in _INSTEAD:
            is_ours = getattr(type(self), name).__module__ == __name__
            require(is_ours, f"{type(self).__name__}.{name} would never be called. {_OWN_LOSS}")
        require(not self.losses, "a regularizer would be ignored. Give compile a weight_decay.")

    @with_plain_numbers
    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        return_dict: bool = False,
    ) -> Any:
        """Scores the model on raw examples. Arguments that are not listed are as in Keras.

        Args:
            x: The task's inputs, in any form that `fit` takes.
            y: Their labels.
            return_dict: Whether to return every score, under the keys of metrics.json.

        Returns:
            That dict; or a list of the loss and the compiled metrics, or else the official one.

        >>> model = zoo.TextClassifier.from_pretrained("bert-tiny", labels=["ham", "spam"])
        >>> model.evaluate(["Win a prize"], ["spam"], verbose=0, return_dict=True)["examples"]
        1
        """
        x, y, sample_weight = self.held_out(x, y, sample_weight, batch_size)
        callback_list = keras.callbacks.CallbackList(callbacks, model=self, epochs=1, steps=steps)
        callback_list.on_test_begin()
        scores, _ = self.inference.evaluate(
            x, y, sample_weight, batch_size, steps, verbose in ("auto", 1), callback_list
        )
        callback_list.on_test_end(scalars(scores))
        official = [name for name in self.evaluator.metric_names if name in scores]
        names = list(self.get_metrics_result()) or official[:1]
        return (
            scores if return_dict else [scores[name] for name in ("loss", *names) if name in scores]
        )

    @with_plain_numbers
    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
    ) -> Predicted:
        """Predicts for raw examples. Arguments that are not listed are as in Keras.

        Args:
            x: The task's inputs, in any form that `fit` takes. A model of pairs also takes
                `{"query": ..., "passage": ...}`, or a list of pairs.

        Returns:
            One prediction for each example, in their order. The task's class says in what form.

        >>> model = zoo.TextRegressor.from_pretrained("bert-tiny")
        >>> model.predict([("Where is Oslo?", "Oslo is in Norway.")], verbose=0).shape
        (1,)
        """
        self.warn_if_untrained()
        callback_list = callbacks and keras.callbacks.CallbackList(
            callbacks, model=self, epochs=1, steps=steps
        )
        return self.inference.predict(x, batch_size, steps, verbose in ("auto", 1), callback_list)

    # On one batch.

    def __call__(self, batch: Any, *arguments: Any, **options: Any) -> Any:
        """Takes a batch from `preprocess`, or raw examples where a prediction is one array."""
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
        return super().__call__(batch, *arguments, **options)

    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Mapping[Any, float] | None = None,
        return_dict: bool = False,
    ) -> Any:
        """One step, which gives this batch's loss and metrics. The recipe's rate stays flat."""
        require(
            y is not None or not self.needs_labels,
            "train_on_batch needs the examples' labels. Give them as y.",
        )
        require(
            not (
                self.execution.static_shapes
                or self.label_history.keep_labels
                or few_shot.is_on(self)
            ),
            "static shapes, keep_labels and few_shot need all the rows at once. Call fit.",
        )
        if elements.is_preprocessed(x):
            element = Element.from_arrays(x, y, sample_weight)
        else:
            self.adapt(examples := self.checked_examples(x, y, sample_weight))
            element = self.element(examples)
        self.off_topic = None  # which was fitted to the weights as they are now
        step = self._batch_step_for(class_weight)
        self.reset_metrics()
        with explained_errors():
            logs = means(step.on_batch(element).sums)
        return self._reported(self.get_metrics_result() | logs, return_dict)

    def _batch_step_for(self, class_weight: Mapping[Any, float] | None) -> TrainingStep:
        """Returns the step, which is traced again only when what it was made from has changed."""
        if not self.compiled:
            self.compile()
        inner = getattr(self.optimizer, "inner_optimizer", self.optimizer)
        if self.recipe and (inner is None or inner.total_steps):  # that of a finished `fit`
            rate = self.recipe.learning_rate or defaults.learning_rate(self)
            renew_optimizer(self, dataclasses.replace(self.recipe, learning_rate=rate), None)
        variables = list(map(id, self.trainable_variables))
        made_from = (self.optimizer, self.inference, variables, dict(class_weight or {}))
        if vars(self).get("_batch_step", [None])[0] != made_from:
            self._check_nothing_is_ignored()
            objective, seed = self.objective(class_weight), shared_seed(self, None)
            step = TrainingStep(self, objective, seed, self.execution)
            object.__setattr__(self, "_batch_step", (made_from, step))  # past Keras's tracking
        return vars(self)["_batch_step"][1]

    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        scores = self.evaluate(x, y, verbose=0, sample_weight=sample_weight, return_dict=True)
        return self._reported(scores, return_dict)

    def predict_on_batch(self, x: Any) -> Predicted:
        return self.predict(x, verbose=0)

    def _reported(self, logs: dict[str, Any], as_dict: bool) -> Any:
        """Returns what Keras does: the loss, or a list of it and the compiled metrics."""
        values = [logs[name] for name in ("loss", *self.get_metrics_result())]
        return logs if as_dict else values if values[1:] else values[0]

    def load_weights(self, *arguments: Any, **options: Any) -> None:
        """Loads them, and drops `off_topic`, which was fitted to the weights that they replace."""
        super().load_weights(*arguments, **options)
        self.off_topic = None

    def get_weights(self) -> list[np.ndarray]:
        return chosen.Weights(super().get_weights(), chosen.of(self))

    def set_weights(self, weights: Sequence[Any]) -> None:
        super().set_weights(weights)
        if isinstance(weights, chosen.Weights):
            chosen.take_over(self, weights.chosen)

    def save_own_variables(self, store: Any) -> None:
        if settings := chosen.of(self):
            store["chosen"] = np.frombuffer(json.dumps(settings).encode(), np.uint8)

    def load_own_variables(self, store: Any) -> None:
        stored = np.array(store["chosen"]).tobytes() if "chosen" in list(store.keys()) else "{}"
        chosen.take_over(self, json.loads(stored))

    # Describing and exporting.

    def _logits_shape(self) -> tuple[int | None, ...]:
        x = {name: self.example_spec.sample[name] for name in self.example_spec.forms[0]}
        shape = self.logits(self.preprocess(x)).shape
        return (*[None] * (shape.rank - 1), None if "choices" in x else shape[-1])

    def compute_output_spec(self, batch: Any, training: bool | None = None) -> keras.KerasTensor:
        return keras.KerasTensor((batch["lengths"].shape[0], *self._logits_shape()[1:]), "float32")

    def compute_output_shape(self, input_shape: Any = None) -> tuple[int | None, ...]:
        return self._logits_shape()

    def summary(self, *arguments: Any, **options: Any) -> None:
        """Keras knows a layer's shapes only from a symbolic call."""
        states = self.encoder(self.tokenizer(keras.Input((), dtype="string")))
        keras.Operation.symbolic_call(self.head, states, self._logits_shape())
        super().summary(*arguments, **options)

    def get_state_tree(self, value_format: str = "backend_tensor") -> dict[str, Any]:
        """Keras's own needs an optimizer, and the recipe has none before `fit`."""
        if getattr(self, "optimizer", None) is not None:
            return super().get_state_tree(value_format)
        names = ("trainable_variables", "non_trainable_variables", "metrics_variables")
        return {name: private.nested(self, getattr(self, name), value_format) for name in names}

    def export(
        self,
        filepath: str | os.PathLike[str],
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Any = None,
        **settings: Any,
    ) -> None:
        """Writes one SavedModel that takes raw strings, in the place of an earlier one.

        Args:
            filepath: Its folder. For numbered versions and TF-Serving's files, call `zoo.export`.
            **settings: Those of `zoo.export`.
        """
        require(
            format == "tf_saved_model",
            f"only a tf_saved_model can hold the tokenizer, not {format}.",
        )
        require(
            input_signature is None,
            "an export's signatures follow from the task and take raw strings, so leave out "
            "input_signature.",
        )
        export_at(self, Path(filepath).expanduser(), **settings)
        if verbose:
            print(f"Saved artifact at '{filepath}'.")

    quantize = parts.Linear.quantize  # which points to the export


def _chooses_weights(callback: keras.callbacks.Callback) -> bool:
    is_restoring = getattr(callback, "restore_best_weights", False)
    return is_restoring or isinstance(callback, keras.callbacks.ModelCheckpoint)


def _checkpoint_of(teacher: Any, student: PretrainedModel) -> Checkpoint | None:
    if teacher is None:
        return None
    is_loaded = hasattr(teacher, "to_checkpoint")
    checkpoint = teacher.to_checkpoint() if is_loaded else sources.read_checkpoint(teacher)
    if checkpoint.entailment:
        return checkpoint
    return zero_shot.as_teacher(checkpoint, student.task_name, {"labels": student.settings.labels})
