"""Keras's `compile`, `fit`, `evaluate` and `predict`, on raw examples.

Keras's own cannot take strings, and its training step is wrong on several replicas.
"""

import dataclasses
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_bert_zoo.data import arrays, batches, feeds
from keras_bert_zoo.errors import require
from keras_bert_zoo.settings import Execution, Recipe, field_names
from keras_bert_zoo.tasks import objective
from keras_bert_zoo.tasks.inference import Inference
from keras_bert_zoo.tasks.stored import StoredTask
from keras_bert_zoo.text.windows import Batch
from keras_bert_zoo.training import loop, strategies
from keras_bert_zoo.training.objectives import Measured, Objective
from keras_bert_zoo.training.optimizer import AdamW
from keras_bert_zoo.training.step import TrainingStep

_ROWS_TOKENIZED_AT_ONCE = 4096


class Task(StoredTask):
    recipe: Recipe | None = Recipe()  # None once the user has given an optimizer
    _execution = Execution()
    _inference: Inference | None = None

    @property
    def execution(self) -> Execution:
        if strategies.is_tpu(self.distribute_strategy):
            return dataclasses.replace(self._execution, static_shapes=True)
        return self._execution

    def compile(self, optimizer: Any = None, loss: Any = None, **options: Any) -> None:
        """As in Keras, but optional, and so is each argument.

        Without an optimizer, each `fit` runs the paper's recipe on a fresh schedule. Its numbers
        are options here: `learning_rate`, `weight_decay` and the other fields of `Recipe`. So
        are the fields of `Execution`, such as `gradient_accumulation_steps`.
        """
        numbers = {name: options.pop(name) for name in field_names(Recipe) if name in options}
        require(optimizer is None or not numbers, f"give an optimizer or {', '.join(numbers)}.")
        how = {name: options.pop(name) for name in field_names(Execution) if name in options}
        self._execution = Execution(**how)
        self.encoder.recomputes = self._execution.recompute_activations
        use_xla = options.pop("jit_compile", False) is True
        with self.distribute_strategy.scope():
            super().compile(optimizer, loss, jit_compile=False, **options)
        self.loss, self._compile_loss, self._loss_tracker = loss, None, None
        if not options.get("metrics") and not options.get("weighted_metrics"):
            self._compile_metrics = None
        self._jit_compile = use_xla  # Keras refuses it for a tokenizer, which XLA never reaches
        self.recipe = Recipe(**numbers) if optimizer is None else None
        self._inference = None

    def get_compile_config(self) -> dict[str, Any]:
        config = super().get_compile_config()
        if config:
            config |= dataclasses.asdict(self._execution) | {"jit_compile": self.jit_compile}
        return config | dataclasses.asdict(self.recipe) if config and self.recipe else config

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

    @property
    def inference(self) -> Inference:
        if self._inference is None or self._inference.settings != [self.settings]:
            self._inference = Inference([self])
        return self._inference

    def predict(
        self, x: Any, batch_size: int | None = None, verbose: Any = "auto", steps: int | None = None
    ) -> Any:
        """Takes lists, arrays, pandas objects or a `tf.data.Dataset`, and keeps their order."""
        return self.inference.predict(x, batch_size, steps, verbose in ("auto", 1))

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
        """The loss and the compiled metrics, or else the official one; as a dict, every score."""
        hooks = keras.callbacks.CallbackList(callbacks, model=self, epochs=1, steps=steps)
        hooks.on_test_begin()
        scores, _ = self.inference.evaluate(
            x, y, sample_weight, batch_size, steps, verbose in ("auto", 1)
        )
        hooks.on_test_end(_scalars(scores))
        names = list(self.get_metrics_result()) or self.metric_names[:1]
        return scores if return_dict else [scores[n] for n in ("loss", *names) if n in scores]

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: float = 1,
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
    ) -> keras.callbacks.History:
        """As in Keras. `batch_size` is global; `seed` fixes the order, dropout and masks."""
        self.check_trainable()
        batch_size = 32 if batch_size is None else batch_size
        require(batch_size > 0 and epochs > 0, "batch_size and epochs must be positive.")
        seed = self.shared_seed(seed)
        if isinstance(x, tf.data.Dataset):
            require(
                y is None and sample_weight is None and not validation_split,
                "a dataset holds its own y and weights, and cannot be split. Give validation_data.",
            )
            feed = self._feed_from_dataset(x, batch_size, steps_per_epoch)
        else:
            rows = self.checked_rows(x, y, sample_weight)
            if validation_split and validation_data is None:
                kept = int(rows.size * (1 - validation_split))
                require(
                    0 < kept < rows.size, f"validation_split={validation_split} leaves no rows."
                )
                rows, validation_data = rows.part(0, kept), rows.part(kept, rows.size)
            feed = self.feed_from_rows(rows, batch_size, shuffle, seed, steps_per_epoch)
        held_out = None if validation_data is None else self._unpacked(validation_data)

        def validate() -> dict[str, Any]:
            assert held_out is not None
            return self.inference.evaluate(*held_out, validation_batch_size, validation_steps)[0]

        return self.fit_feed(
            feed,
            feed.steps_in(epochs),
            seed,
            None if held_out is None else validate,
            validation_freq,
            callbacks,
            verbose,
            class_weight,
            initial_epoch,
        )

    def shared_seed(self, seed: int | None) -> int:
        """The given seed or a random one, and the same on every worker."""
        seed = random.randrange(2**31) if seed is None else seed
        return int(strategies.from_chief(self.distribute_strategy, tf.constant(seed, tf.int64)))

    def fit_feed(
        self,
        feed: feeds.Feed,
        total_steps: int,
        seed: int,
        validate: Callable[[], Mapping[str, Any]] | None = None,
        validation_freq: int | Sequence[int] = 1,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        verbose: Any = "auto",
        class_weight: Mapping[Any, float] | None = None,
        initial_epoch: int = 0,
    ) -> keras.callbacks.History:
        """What `fit` does once its input has become batches."""
        lengths = loop.epoch_lengths(total_steps, feed.steps_per_epoch)
        if isinstance(validation_freq, int):
            validation_freq = range(validation_freq, len(lengths) + 1, validation_freq)

        def scores_after(epoch: int, hooks: keras.callbacks.CallbackList) -> dict[str, float]:
            if validate is None or epoch + 1 not in validation_freq:
                return {}
            hooks.on_test_begin()
            scores = _scalars(validate())
            hooks.on_test_end(scores)
            return scores

        loop.tell_directions(callbacks or (), self.metric_names)
        step = self.make_step(sum(lengths[initial_epoch:]), seed, class_weight)
        corrupted = self.corrupted(feed, seed)
        training = loop.Loop(step, corrupted, lengths, scores_after, callbacks or (), verbose)
        return training.run(initial_epoch)

    def corrupted(self, feed: feeds.Feed, seed: int) -> feeds.Feed:
        """The elements as the training step sees them."""

        def corrupt(number: tf.Tensor, element: batches.Element) -> batches.Element:
            return *self.corrupt(*element[:2], tf.stack([seed, number])), element[2]

        return feed._replace(from_step=lambda *at: feed.from_step(*at).map(corrupt))

    def objective(self, class_weights: tf.Tensor | None = None) -> Objective:
        def measure(batch: Batch, targets: Any, weights: tf.Tensor, seed: Any) -> Measured:
            logits = self.logits(batch, seed)
            return objective.measure(self, batch, targets, weights, logits, class_weights)

        return Objective(measure)

    def make_step(
        self, total_steps: int, seed: int, class_weight: Mapping[Any, float] | None = None
    ) -> TrainingStep:
        """The training step, with a fresh optimizer unless the user has given one."""
        if not self.compiled:
            self.compile()
        if self.recipe is not None:
            self.optimizer = None  # the last one's state goes before the next one's is made
            with self.distribute_strategy.scope():
                optimizer = AdamW.from_recipe(self.recipe, total_steps)
                if self.dtype_policy.name == "mixed_float16":
                    optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
            self.optimizer = optimizer
        class_weights = self.class_weights(class_weight) if class_weight else None
        return TrainingStep(self, self.objective(class_weights), seed, self.execution)

    def _unpacked(self, data: Any) -> tuple[Any, Any, Any]:
        """Validation data as x, y and weights, checked now and not after the first epoch."""
        is_bare = not self.needs_answers and not isinstance(data, tuple)  # a list of texts
        x, y, weights = keras.utils.unpack_x_y_sample_weight((data,) if is_bare else data)
        if not isinstance(x, tf.data.Dataset) and not batches.is_preprocessed(x):
            rows = self.checked_rows(x, y, weights)
            require(
                rows.y or not self.needs_answers, "validation_data must be (x, y) or a dataset."
            )
        return x, y, weights

    def feed_from_rows(
        self, rows: arrays.Rows, batch_size: int, shuffle: bool, seed: int, steps: int | None = None
    ) -> feeds.Feed:
        require(rows.size, "there is no example to train on.")
        require(rows.y is not None or not self.needs_answers, "fit needs the right answers, y.")
        self.observe(rows)
        chunks = (
            batches.complete(*keras.utils.unpack_x_y_sample_weight(self.preprocess(*chunk)))
            for chunk in rows.chunks(_ROWS_TOKENIZED_AT_ONCE)
        )
        per_step = batch_size * self.execution.gradient_accumulation_steps
        width = self.settings.max_seq_length
        return feeds.from_windows(chunks, width, per_step, shuffle, seed, steps)

    def _feed_from_dataset(
        self, dataset: tf.data.Dataset, batch_size: int, steps: int | None
    ) -> feeds.Feed:
        x, y, _ = keras.utils.unpack_x_y_sample_weight(dataset.element_spec)
        require(y is not None or not self.needs_answers, "the dataset must give (x, y) pairs.")
        if not batches.is_preprocessed(x):
            self.observe(
                arrays.Rows({name: [] for name in (x if isinstance(x, Mapping) else ["text"])})
            )
        dataset = batches.in_batches(dataset, self.input_ranks, batch_size)
        width, merged = self.settings.max_seq_length, self.execution.gradient_accumulation_steps
        return feeds.from_dataset(dataset, self.preprocess, width, merged, steps)


def _scalars(scores: Mapping[str, Any]) -> dict[str, float]:
    return {name: value for name, value in scores.items() if isinstance(value, float)}
