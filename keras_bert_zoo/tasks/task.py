"""The Keras model that every task is: a tokenizer, an encoder and a head."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import keras
import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend import arrays, private, strategies
from keras_bert_zoo.backend.placement import on_host
from keras_bert_zoo.backend.values import with_plain_numbers
from keras_bert_zoo.batches import elements, feeds
from keras_bert_zoo.batches.elements import Element
from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.formats import adaptation, huggingface, sources
from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.formats.relabelling import Inheritance
from keras_bert_zoo.inference import long_texts
from keras_bert_zoo.inference.answers import (
    Answer,
    Answering,
    Features,
    Mistake,
    Outputs,
    by_example,
    without_scores,
)
from keras_bert_zoo.inference.scoring import ScoringInference
from keras_bert_zoo.layers import parts, weights
from keras_bert_zoo.layers.encoder import Encoder
from keras_bert_zoo.layers.heads import Head
from keras_bert_zoo.layers.slices import in_slices
from keras_bert_zoo.metrics import ranking
from keras_bert_zoo.metrics.confidence import Verdicts
from keras_bert_zoo.readers.examples import Example, Reader
from keras_bert_zoo.specs import versions
from keras_bert_zoo.specs.declaring import field_names
from keras_bert_zoo.specs.encoder import EncoderConfig
from keras_bert_zoo.specs.labels import Label, LabelIndex, index_of
from keras_bert_zoo.specs.settings import Labelled, Settings
from keras_bert_zoo.specs.tasks import NO_HEAD, head_of, spec_of
from keras_bert_zoo.specs.training import PAPER_EPOCHS, Execution, Recipe
from keras_bert_zoo.tasks import fitting, habits, storing
from keras_bert_zoo.tasks.inputs import TEXT, Inputs
from keras_bert_zoo.text.batch import Batch
from keras_bert_zoo.text.tokenizer import Tokenizer
from keras_bert_zoo.text.windows import Windows
from keras_bert_zoo.training import soft_labels
from keras_bert_zoo.training.losses import SIGMOID, SOFTMAX, ItemLoss, Items, Link
from keras_bert_zoo.training.objective import Measured, Objective


@habits.refusing_keras_steps
class Task(keras.Model):
    """An example goes through `features`, `windows`, `logits`, `decode` and `rows`, in that order,
    in `predict`, in `evaluate` and in an export alike. Its right answer goes through `answers`,
    `targets` and `items` to the loss.
    """

    # What a task states, and below, what it defines.

    task_name: ClassVar[str]  # its key in the table of tasks
    reader: ClassVar[Reader]
    takes: ClassVar[Inputs] = TEXT
    link: ClassVar[Link] = SOFTMAX
    metric_names: Any = ()  # the official one first
    item_accuracy: ClassVar[str | None] = None  # what to call the share of right items in the logs
    has_pooler: ClassVar[bool] = False
    needs_answers: ClassVar[bool] = True
    private_outputs: ClassVar[tuple[str, ...]] = ()  # of `decode`, that no signature has
    raw_output: ClassVar[str] = "logits"
    report_names: ClassVar[tuple[str, ...]] = ()  # files that a run writes for this task alone
    scoring: ClassVar[type[ScoringInference]] = ScoringInference
    works_untrained: ClassVar[bool] = False  # if so, a run also scores it before training
    trains_on_examples: ClassVar[bool] = True  # or else on prepared records
    usual_epochs: ClassVar[int] = PAPER_EPOCHS  # of a task that has no head to train
    score_file: Any = None  # a class method, if it can score another system's predictions

    def make_head(self) -> Head:
        raise NotImplementedError

    def check_settings(self, settings: Any) -> None:
        """Against the encoder, before they take effect."""

    def windows(self, features: Features) -> Windows:
        return long_texts.windows(self.tokenizer, self.settings, features)

    def window_logits(self, windows: Windows, slice_tokens: int) -> Any:
        """What `decode` is given. No more than a slice's states are ever held."""
        in_parts = functools.partial(self._in_slices, slice_tokens)
        return long_texts.pooled(self, in_parts, windows.batch, windows.own)

    def sliced_logits(self, batch: Batch, slice_tokens: int) -> tf.Tensor:
        return long_texts.pooled(self, functools.partial(self._in_slices, slice_tokens), batch)

    def _in_slices(self, slice_tokens: int, batch: Batch) -> tf.Tensor:
        return in_slices(lambda part: [self.logits(part)], batch, slice_tokens)[0]

    def condensed(self, logits: tf.Tensor) -> Any:
        """Where `window_logits` keeps less than all of them, that part."""
        return logits

    def decode(self, features: Features, windows: Windows, logits: Any) -> Outputs:
        raise NotImplementedError

    @classmethod
    def rows(cls, outputs: Outputs) -> list[Answer]:
        """Without the padding. `outputs` holds NumPy arrays."""
        return by_example(outputs)

    def collect(self, rows: Sequence[Answer]) -> Any:
        """What `predict` returns."""
        return [self.public(row) for row in rows]

    def answers(self, rows: arrays.Rows, strict: bool) -> Any:
        """`rows.y` as tensors. Unless `strict`, labels that the model lacks are let through."""
        raise InputError(f"{type(self).__name__} takes no y.")

    def symbolic_answers(self, y: Any) -> Any:
        """The same for a batch's `y` inside tf.data."""
        raise InputError(f"{type(self).__name__} takes no y in a dataset.")

    def targets(self, features: Features, windows: Windows, answers: Any) -> tf.Tensor:
        """One row per window."""
        return answers

    def items(self, batch: Batch, targets: tf.Tensor, logits: tf.Tensor) -> Items:
        return Items(targets, logits)

    def soft_targets(self, windows: Windows, logits: tf.Tensor) -> tf.Tensor:
        """A teacher's logits as targets. Where those are indices, these have one more axis."""
        return self.link.activate(logits)

    def score(self, examples: arrays.Rows, rows: Sequence[Answer]) -> dict[str, Any]:
        """Beside the loss and the items' accuracy."""
        return {}

    def metrics_for(self, examples: arrays.Rows) -> Sequence[str]:
        """The scores that these examples give, the official one first."""
        return (*self.metric_names, *ranking.NAMES * bool(ranking.rankable(*self.search(examples))))

    def late_intervals(self, examples: arrays.Rows, scores: Mapping[str, Any]) -> dict[str, Any]:
        """Those that cost another pass, and so are worked out once, at the end of a run."""
        return {}

    def chance_scores(self, examples: arrays.Rows) -> dict[str, float]:
        """What guessing scores, without a look at the inputs."""
        return {}

    def relevance(self, y: Sequence[Any]) -> list[float]:
        """Of each pair, if the task can be a reranker."""
        return []

    def search(self, examples: arrays.Rows) -> tuple[Sequence[str], list[float]]:
        """Each row's query and relevance, or nothing."""
        gains = self.relevance(examples.y or []) if "text_pair" in examples.x else []
        return examples.x["text"] if gains else [], gains

    def ask(self, export: Answering, x: dict[str, list[Any]]) -> list[Answer]:
        """The outputs that `score` needs, from something that answers as a signature does."""
        return export(x)

    def decision(self, row: Answer) -> Any:
        """What of an answer is chosen, as against scored."""
        return without_scores(self.public(row))

    def agreement(self, rows: Sequence[Answer], others: Sequence[Answer]) -> dict[str, float]:
        """How alike two models answer the same examples."""
        same = [self.decision(a) == self.decision(b) for a, b in zip(rows, others, strict=True)]
        return {"equal answers": float(np.mean(same))}

    def mistake(self, x: Mapping[str, Any], y: Any, row: Answer) -> Mistake | None:
        """None if the example's outputs are right."""
        raise InputError(f"{self.task_name} has no right answers to miss.")

    @classmethod
    def settings_for(cls, examples: Sequence[Example], adds: bool = False) -> dict[str, Any]:
        """Those that follow from a training file, such as labels, which it may add to a head's."""
        return {}

    def inputs_of_examples(self, x: Mapping[str, Any]) -> Inputs:
        """What is read of examples to learn from, where that is more than a request has."""
        return self.takes

    def observe(self, rows: arrays.Rows) -> None:
        """Takes note of what `fit` was given. Of a dataset, only the inputs' names are there."""
        if "text_pair" in self.takes.ranks:
            self.configure(pairs="text_pair" in rows.x)

    def each_label(self, y: Sequence[Any]) -> Iterable[Any]:
        """Every label that `y` names, as often as it does."""
        return (value for row in y for value in (row if isinstance(row, list) else [row]))

    def each_label_pair(
        self, examples: arrays.Rows, rows: Sequence[Answer]
    ) -> Iterable[tuple[str, str]]:
        """The right and the given label of each item, for a confusion matrix."""
        return []

    def verdicts(self, examples: arrays.Rows, rows: Sequence[Answer]) -> Verdicts | None:
        """For a reliability plot."""
        return None

    def calibrate(self, examples: arrays.Rows, rows: Sequence[Answer]) -> bool:
        """Tunes settings on held-out examples' outputs, and says whether it changed any."""
        return False

    @classmethod
    def reports(cls, ids: Sequence[str], rows: Sequence[Answer]) -> dict[str, Any]:
        """JSON files that a benchmark expects of predictions, by file name."""
        return {}

    # The same for every task: making and storing it.

    recipe: Recipe | None = Recipe()  # None once the user has given an optimizer
    inherited = Inheritance()
    given_settings = frozenset[str]()  # the names of those that the user chose
    _execution = Execution()
    _inference: ScoringInference | None = None

    def __init_subclass__(cls) -> None:
        if "task_name" in vars(cls) and "settings_class" not in vars(cls):
            cls.settings_class = spec_of(cls.task_name).settings
        for name in ("windows", "targets", "decode"):
            setattr(cls, name, on_host(getattr(cls, name)))

    def __init__(
        self, tokenizer: Tokenizer, encoder: Encoder, *, name: str | None = None, **settings: Any
    ) -> None:
        """Puts a new head on the encoder. `from_pretrained` is the usual way to get a model."""
        initialize = settings.pop("initialize", True)
        super().__init__(name=name, dtype=encoder.dtype_policy)
        self.tokenizer, self.encoder = tokenizer, encoder
        if tokenizer.max_seq_length != Settings.max_seq_length:  # so it was chosen
            settings.setdefault("max_seq_length", tokenizer.max_seq_length)
        self.settings: Any = None
        self.configure(**settings)
        lacks_pooler = self.needs_pooler(encoder.config, vars(self.settings)) and not encoder.pooler
        require(not lacks_pooler, f"{self.task_name} needs a pooler.")
        with parts.under_policy(self.dtype_policy):
            self.head = self.make_head()
        if initialize:
            new = {n: v for n, v in self.named_weights.items() if not n.startswith("encoder/")}
            weights.draw(new, encoder.config.initializer_range)
        weights.give_paths(self.named_weights)
        self.built = True

    @classmethod
    def needs_pooler(cls, config: EncoderConfig, settings: Mapping[str, Any] = {}) -> bool:
        is_shared = head_of(cls.task_name) != NO_HEAD and config.head_style.shares_pooler
        return (cls.has_pooler or is_shared) and not settings.get("few_shot")

    def configure(self, **changes: Any) -> None:
        """Changes settings that the weights do not depend on, such as `max_seq_length`."""
        kind = (self.task_name, self.settings_class)
        settings = adaptation.changed(*kind, self.settings, changes, self.encoder.config)
        self.check_settings(settings)
        self.settings, self.given_settings = settings, self.given_settings.union(changes)
        self.tokenizer.max_seq_length = self.settings.max_seq_length

    @classmethod
    def from_pretrained(
        cls, source: sources.Source, revision: str | None = None, **overrides: Any
    ) -> Self:
        """Loads a short name, a Hugging Face id or a folder.

        `overrides` are the task's settings, fields of `EncoderConfig`, `do_lower_case`,
        `add_tokens`, `keep_labels`, `rename_labels` or `lora_rank`. If the checkpoint's head was
        made for this task, each label that it has too keeps its weights.
        """
        return cls.from_checkpoint(sources.read_checkpoint(source, revision), **overrides)

    @classmethod
    @with_plain_numbers
    def from_checkpoint(cls, checkpoint: Checkpoint, **overrides: Any) -> Self:
        adapted = adaptation.adapt(checkpoint, cls.task_name, cls.settings_class, overrides)
        model = storing.from_checkpoint(cls, adapted, lora_rank=overrides.get("lora_rank"))
        model.inherited = Inheritance.of(checkpoint, adapted, cls.task_name, overrides)
        model.given_settings = frozenset(overrides)
        return model

    @classmethod
    def without_weights(cls, settings: Mapping[str, Any]) -> Self:
        """It can only score the answers of an export with these stored settings."""
        task = cls.__new__(cls)
        keras.Model.__init__(task)
        task.settings = cls.settings_class(**adaptation.hashable(settings))
        return task

    to_checkpoint, get_config = storing.to_checkpoint, storing.to_config

    def save_pretrained(self, folder: sources.Source) -> None:
        """Writes a model folder, which `zoo.load` and transformers both open."""
        huggingface.write(self.to_checkpoint(), Path(folder).expanduser())

    @classmethod
    def from_config(cls, config: Mapping[str, Any], custom_objects: Any = None) -> Self:
        return storing.from_config(cls, config)

    def parts(self) -> dict[str, keras.layers.Layer]:
        """By the names under which their weights are stored."""
        return {"encoder": self.encoder, "head": self.head}

    @property
    def named_weights(self) -> dict[str, keras.Variable]:
        each = (weights.by_name(layer, name) for name, layer in self.parts().items())
        return {name: variable for found in each for name, variable in found.items()}

    @property
    def labels(self) -> list[Label]:
        """In the order of the model's outputs, if the task has any."""
        return list(self.settings.labels)

    @property
    def label_index(self) -> LabelIndex:
        require(isinstance(self.settings, Labelled), f"{self.task_name} has no classes to weigh.")
        return index_of(self.settings.labels)

    # From examples to logits.

    def checked_rows(self, x: Any, y: Any = None, weights: Any = None) -> arrays.Rows:
        rows = arrays.Rows.of(x, y, weights)
        self.takes.names_in(rows.x)  # which refuses x if an input is missing
        ranks = {**self.takes.ranks, **self.inputs_of_examples(rows.x).ranks}
        read = {name: column for name, column in rows.x.items() if name in ranks}
        for name, column in read.items():
            arrays.check_texts(name, column, ranks[name])
        return rows._replace(x=read)

    @on_host
    def features(self, x: Mapping[str, Any], inputs: Inputs | None = None) -> Features:
        cut = functools.partial(long_texts.readable, self.tokenizer, self.settings)
        return (inputs or self.takes).tensors(x, cut)

    def element(self, rows: arrays.Rows) -> Element:
        return Element.of(*keras.utils.unpack_x_y_sample_weight(self.preprocess(*rows)))

    @on_host
    def preprocess(self, x: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Raw examples to `batch`, `(batch, targets)` or `(batch, targets, weights)`.

        It works on lists and inside `dataset.map`. A long text can give several rows.
        """
        if arrays.is_symbolic(x):
            x = x if isinstance(x, Mapping) else {"text": x}
            answers = None if y is None else self.symbolic_answers(y)
        else:
            rows = self.checked_rows(x, y, sample_weight)
            x, sample_weight = rows.x, rows.weights
            answers = None if y is None else self.answers(rows, strict=True)
        features = self.features(x, self.inputs_of_examples(x))
        windows = self.windows(features)
        batch = Batch(*windows.batch[:3]).as_dict()
        targets = None if answers is None else self.targets(features, windows, answers)
        if sample_weight is None:
            return batch if targets is None else (batch, targets)
        weights = tf.cast(tf.convert_to_tensor(sample_weight), tf.float32)
        return batch, targets, windows.by_window(weights)

    def logits(self, batch: Any, seed: tf.Tensor | None = None) -> tf.Tensor:
        """Dropout is on if there is a seed."""
        head = functools.partial(self.head.__call__, encoder=self.encoder, seed=seed)
        return long_texts.pooled(self, head, Batch.of(batch))

    def call(self, batch: Any, training: bool | None = None) -> tf.Tensor:
        """A batch from `preprocess` to probabilities, or to a regression's values."""
        return self.link.activate(self.logits(batch, parts.dropout_seed(training, None)))

    @classmethod
    def public(cls, row: Answer) -> Answer:
        kept = ((name, value) for name, value in row.items() if name not in cls.private_outputs)
        return {n: value.tolist() if isinstance(value, np.ndarray) else value for n, value in kept}

    # What `train` is given.

    def check_eval_answers(self, y: Sequence[Any]) -> None:
        """Reports right answers that the model cannot give."""
        if isinstance(self.settings, Labelled):
            self.label_index.report_unknown(self.each_label(y))

    def count_labels(self, y: Sequence[Any]) -> dict[Any, int]:
        is_labelled = isinstance(self.settings, Labelled)
        return self.label_index.counts(self.each_label(y)) if is_labelled else {}

    def balanced_weights(self, y: Sequence[Any]) -> dict[Any, float]:
        """Class weights that give each label the same share of the loss."""
        return self.link.balance(self.label_index.counts(self.each_label(y)), len(y))

    def item_loss(self, class_weight: Mapping[Any, float] | None = None) -> ItemLoss:
        by_class = self.label_index.weights(class_weight) if class_weight else None
        return ItemLoss(self.link, getattr(self, "loss", None), self.item_accuracy, by_class)

    def objective(self, class_weights: Mapping[Any, float] | None = None) -> Objective:
        loss = self.item_loss(class_weights)

        def measure(element: Element, seed: Any, census: Any) -> Measured:
            logits = self.logits(element.batch, seed)
            return loss.measure(element, self.items(element.batch, element.targets, logits))

        return Objective(measure)

    def feed(self, x: Any, y: Any, sample_weight: Any, order: feeds.Order) -> feeds.Feed:
        width = self.settings.max_seq_length
        if isinstance(x, tf.data.Dataset):
            require(y is None and sample_weight is None, "a dataset holds its own y and weights.")
            inputs, y, _ = keras.utils.unpack_x_y_sample_weight(x.element_spec)
            require(y is not None or not self.needs_answers, "the dataset must give (x, y) pairs.")
            if not elements.is_preprocessed(inputs):
                names = inputs if isinstance(inputs, Mapping) else ["text"]
                self.observe(arrays.Rows({name: [] for name in names}))
            dataset = elements.in_batches(x, self.takes.ranks, order.batch_size)
            return feeds.from_dataset(dataset, self.preprocess, width, order)
        rows = self.checked_rows(x, y, sample_weight)
        require(rows.size, "there is no example to train on.")
        require(rows.y is not None or not self.needs_answers, "fit needs the right answers, y.")
        self.observe(rows)
        is_multi = self.link is SIGMOID
        are_sets = is_multi and not soft_labels.are_given(rows.y, self.label_index, False)
        windows = map(self.element, rows.shown_chunks("Tokenizing"))
        return feeds.from_windows(windows, width, order, are_sets)

    def held_out(
        self, x: Any, y: Any, sample_weight: Any, batch_size: int | None
    ) -> tuple[Any, Any, Any]:
        """Examples to score, checked now and not after the first epoch."""
        if isinstance(x, tf.data.Dataset) or elements.is_preprocessed(x):
            return x, y, sample_weight
        rows = self.checked_rows(x, y, sample_weight)
        require(y is not None or not self.needs_answers, "evaluation needs the right answers, y.")
        return rows

    # Keras's methods, on raw examples.

    @property
    def execution(self) -> Execution:
        if strategies.is_tpu(self.distribute_strategy):
            return dataclasses.replace(self._execution, static_shapes=True)
        return self._execution

    @property
    def inference(self) -> ScoringInference:
        if self._inference is None or self._inference.settings != [self.settings]:
            self._inference = self.scoring([self])
        return self._inference

    @with_plain_numbers
    def compile(self, optimizer: Any = None, loss: Any = None, **options: Any) -> None:
        """As in Keras, but optional, and so is each argument.

        Without an optimizer, each `fit` runs the paper's recipe on a fresh schedule. Its numbers
        are options here: `learning_rate`, which otherwise follows from the model's size,
        `weight_decay` and the other fields of `Recipe`. So are the fields of `Execution`, such as
        `gradient_accumulation_steps`.
        """
        numbers = {name: options.pop(name) for name in field_names(Recipe) if name in options}
        require(optimizer is None or not numbers, f"give an optimizer or {', '.join(numbers)}.")
        how = {name: options.pop(name) for name in field_names(Execution) if name in options}
        self._execution = Execution(**how)
        self.encoder.recomputes = self._execution.recompute_activations
        use_xla = options.pop("jit_compile", False) is True
        with self.distribute_strategy.scope():
            super().compile(optimizer, loss, jit_compile=False, **options)
        has_metrics = bool(options.get("metrics") or options.get("weighted_metrics"))
        private.leave_the_loss_to_us(self, has_metrics, use_xla)
        self.loss, self.recipe = loss, Recipe(**numbers) if optimizer is None else None
        self._inference = None

    def get_compile_config(self) -> dict[str, Any]:
        config = super().get_compile_config()
        if config:
            config |= versions.stored(self._execution) | {"jit_compile": self.jit_compile}
        if config and self.recipe:
            config |= versions.stored(self.recipe)
            if self.recipe.learning_rate is None:  # which an older release would refuse
                del config["learning_rate"]
        return config

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

    fit, evaluate, predict = fitting.fit, fitting.evaluate, fitting.predict
    __call__, summary, export, quantize = (
        habits.call,
        habits.summary,
        habits.export,
        habits.quantize,
    )
    train_on_batch, test_on_batch = habits.train_on_batch, habits.test_on_batch
    predict_on_batch, compute_output_spec = habits.predict_on_batch, habits.compute_output_spec
    compute_output_shape, get_state_tree = habits.compute_output_shape, habits.get_state_tree
