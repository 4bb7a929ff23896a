"""What a task has to define, and the way from raw examples to its logits."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from keras_bert_zoo.data import arrays
from keras_bert_zoo.data.examples import Example, Reader
from keras_bert_zoo.errors import InputError, listing, require, suggestion
from keras_bert_zoo.files.plain import InputFile
from keras_bert_zoo.layers import heads, parts
from keras_bert_zoo.settings import Columns, Vocabulary, field_names
from keras_bert_zoo.tasks import weights
from keras_bert_zoo.tasks.backbone import Encoder, Tokenizer
from keras_bert_zoo.text.windows import ENCODER_INPUTS, Batch

Features = dict[str, Any]  # raw inputs by name, as tensors
Windows = dict[str, Any]  # a batch for the encoder, and whatever `decode` needs beside it
Outputs = dict[str, Any]  # a signature's outputs, rows first
Row = dict[str, Any]  # one example's outputs, as plain Python


@dataclass(frozen=True)
class Settings:
    """What every task stores with its weights."""

    slides: ClassVar[bool] = False  # whether a long text becomes several windows, or is cut

    max_seq_length: int = 128
    columns: Mapping[str, str] = dataclasses.field(default_factory=dict)  # that it was trained on

    def expected_columns(self) -> dict[str, str]:
        """By role, the columns to look for first in a file."""
        return dict(self.columns)


class Items(NamedTuple):
    """The things that a loss is taken over: rows, words, masked tokens or the ends of spans."""

    targets: tf.Tensor  # [items] indices, -1 for none; or [items, outputs] values
    logits: tf.Tensor  # [items, outputs]


class Mistake(NamedTuple):
    expected: Any
    predicted: Any
    confidence: float  # the model's in its wrong answer; of a regression, the size of the error


class TaskDefinition(keras.Model):
    """A tokenizer, an encoder and a head.

    An example goes through `features`, `windows`, `logits`, `decode` and `rows`, in that order, in
    `predict`, in `evaluate` and in an export alike.
    """

    task_name: ClassVar[str]
    settings_class: ClassVar[type[Settings]] = Settings
    reader: ClassVar[Reader]
    input_ranks: ClassVar[dict[str, int]] = {"text": 1}  # 2 for a list of strings per example
    input_sets: ClassVar[tuple[tuple[str, ...], ...]] = (("text",),)  # one of them must be given
    metric_names: Any = ()  # the official one first
    has_pooler: ClassVar[bool] = False
    needs_answers: ClassVar[bool] = True
    item_accuracy: ClassVar[str | None] = None  # what to call the share of right items in the logs
    private_outputs: ClassVar[tuple[str, ...]] = ()  # of `decode`, that no signature has
    report_names: ClassVar[tuple[str, ...]] = ()  # that a run writes for this task alone
    raw_output: ClassVar[str] = "logits"

    def __init__(
        self, tokenizer: Tokenizer, encoder: Encoder, *, name: str | None = None, **settings: Any
    ) -> None:
        """Puts a new head on the encoder. `from_pretrained` is the usual way to get a model."""
        initialize = settings.pop("initialize", True)
        super().__init__(name=name)
        self.tokenizer, self.encoder = tokenizer, encoder
        self.settings: Any = None
        self.configure(**settings)
        require(
            encoder.pooler or not self.has_pooler, f"{self.task_name} needs an encoder's pooler."
        )
        self.head = self.make_head()
        if initialize:
            weights.draw(weights.by_name(self.head, "head"), encoder.config.initializer_range)
        self.built = True

    def configure(self, **changes: Any) -> None:
        """Changes settings that the weights do not depend on, such as `max_seq_length`."""
        known = field_names(self.settings_class)
        for name in changes:
            require(name in known, f"{self.task_name} has no {name}.{suggestion(name, known)}")
        changes = {name: tuple(v) if isinstance(v, list) else v for name, v in changes.items()}
        current = dataclasses.asdict(self.settings) if self.settings else {}
        settings = self.settings_class(**current | changes)
        length, limit = settings.max_seq_length, self.encoder.config.max_length
        require(
            5 <= length <= limit,
            f"max_seq_length is {length}, but this model takes 5 to {limit} tokens. Choose a "
            "length in that range.",
        )
        self.settings = settings

    # What a task defines.

    def make_head(self) -> heads.Head:
        raise NotImplementedError

    def windows(self, features: Features) -> Windows:
        """`example` [windows] must be among them if an example can have several."""
        return self.tokenizer.lay_out(features, self.settings.max_seq_length)

    def decode(self, features: Features, windows: Windows, logits: tf.Tensor) -> Outputs:
        raise NotImplementedError

    def answers(self, rows: arrays.Rows, strict: bool) -> Any:
        """`rows.y` as tensors. Unless `strict`, labels that the model lacks are let through."""
        raise NotImplementedError

    def symbolic_answers(self, y: Any) -> Any:
        """The same for a batch's `y` inside tf.data."""
        raise NotImplementedError

    def targets(self, features: Features, windows: Windows, answers: Any) -> tf.Tensor:
        """One row per window."""
        return answers

    def score(self, examples: arrays.Rows, rows: Sequence[Row]) -> dict[str, Any]:
        raise NotImplementedError

    # What a task may change.

    def items(self, batch: Batch, targets: tf.Tensor, logits: tf.Tensor) -> Items:
        """Each row of the batch must give the same number of items."""
        return Items(targets, logits)

    def item_losses(self, items: Items) -> tf.Tensor:
        return tf.nn.sparse_softmax_cross_entropy_with_logits(items.targets, items.logits)

    def activate(self, logits: tf.Tensor) -> tf.Tensor:
        return keras.activations.softmax(logits)  # which keeps the logits for Keras's losses

    def combine(self, logits: Sequence[tf.Tensor]) -> tf.Tensor:
        """An ensemble's logits: those of the mean probability."""
        return tf.reduce_logsumexp(tf.nn.log_softmax(tf.stack(logits)), axis=0)

    def corrupt(self, batch: Batch, targets: tf.Tensor, seed: tf.Tensor) -> tuple[Batch, tf.Tensor]:
        """Changes a batch each time that it is trained on. `seed[1]` is its first row's number."""
        return batch, targets

    def signatures(self) -> dict[str, dict[str, tf.TensorSpec]]:
        return {"serving_default": string_specs(self.input_sets[0])}

    def sample_inputs(self) -> dict[str, list[Any]]:
        """A few rows with a value for each input of each signature."""
        texts = ["Angela Merkel visited a café in São Paulo.", "That was a very good day."]
        return {"text": texts, "text_pair": texts[::-1]}

    def finish_scores(self, scores: dict[str, Any]) -> dict[str, Any]:
        """Adds scores that follow from the others."""
        return scores

    def mistake(self, x: Mapping[str, Any], y: Any, row: Row) -> Mistake | None:
        """None if the example's outputs are right."""
        raise InputError(f"{self.task_name} has no right answers to miss.")

    def label_pairs(self, examples: arrays.Rows, rows: Sequence[Row]) -> list[tuple[str, str]]:
        """The right and the given label of each item, for a confusion matrix."""
        return []

    def calibrate(self, examples: arrays.Rows, rows: Sequence[Row]) -> bool:
        """Tunes settings on held-out examples' outputs, and says whether it changed any."""
        return False

    def observe(self, rows: arrays.Rows) -> None:
        """Takes note of what `fit` was given. Of a dataset, only the inputs' names are there."""

    def class_weights(self, by_label: Mapping[Any, float]) -> tf.Tensor:
        raise InputError(f"{self.task_name} has no classes to weigh.")

    def check_eval_answers(self, y: Sequence[Any]) -> None:
        """Reports right answers that the model cannot give."""

    def count_labels(self, y: Sequence[Any]) -> dict[Any, int]:
        return {}

    def balanced_weights(self, y: Sequence[Any]) -> dict[Any, float]:
        """Class weights that give each label the same share of the loss."""
        counts = self.count_labels(y)
        require(counts, f"{self.task_name} has no classes to weigh.")
        return {label: sum(counts.values()) / len(counts) / n for label, n in counts.items()}

    @classmethod
    def request(cls, x: Mapping[str, list[Any]]) -> dict[str, list[Any]]:
        """Python columns in the form that a signature takes."""
        return dict(x)

    @classmethod
    def check_trainable(cls) -> None:
        """Raises if the task has no loss."""

    @classmethod
    def settings_for(cls, examples: Sequence[Example]) -> dict[str, Any]:
        """The settings that follow from the training examples, such as the labels."""
        return {}

    @classmethod
    def adapt_vocabulary(cls, vocabulary: Vocabulary) -> Vocabulary:
        return vocabulary

    @classmethod
    def rows(cls, outputs: Outputs) -> list[Row]:
        """One dict per example, without the padding. `outputs` holds NumPy arrays."""
        return arrays.transpose(arrays.to_python(outputs))

    @classmethod
    def public(cls, row: Row) -> Row:
        return {
            name: value.tolist() if isinstance(value, np.ndarray) else value
            for name, value in row.items()
            if name not in cls.private_outputs
        }

    def collect(self, rows: Sequence[Row]) -> Any:
        """What `predict` returns."""
        raise NotImplementedError

    @classmethod
    def reports(cls, ids: Sequence[str], rows: Sequence[Row]) -> dict[str, Any]:
        """JSON files that a benchmark expects of predictions, by file name."""
        return {}

    @classmethod
    def score_file(
        cls, examples: Sequence[Example], file: InputFile, gold: InputFile | None, columns: Columns
    ) -> dict[str, Any]:
        raise InputError(f"{cls.task_name} has no predictions file to score. Give --model.")

    # The same for every task.

    def checked_rows(self, x: Any, y: Any = None, weights: Any = None) -> arrays.Rows:
        rows = arrays.Rows.of(x, y, weights)
        for name in self._input_names(rows.x):
            arrays.check_texts(name, rows.x[name], self.input_ranks[name])
        return rows

    def _input_names(self, x: Mapping[str, Any]) -> list[str]:
        wanted = " or ".join(" and ".join(names) for names in self.input_sets)
        require(
            any(set(names) <= set(x) for names in self.input_sets),
            f"{type(self).__name__} needs {wanted}, but x has {listing(x)}.",
        )
        return [name for name in self.input_ranks if name in x]

    def features(self, x: Mapping[str, Any]) -> Features:
        """The inputs that the task reads, from Python columns or from tensors."""
        features = {}
        for name in self._input_names(x):
            column, is_list = x[name], self.input_ranks[name] == 2
            if tf.is_tensor(column):
                features[name] = arrays.as_ragged(column) if is_list else tf.reshape(column, [-1])
            elif is_list:
                features[name] = arrays.ragged(self.strings(arrays.flatten(column)), column)
            else:
                features[name] = self.strings(column, name)
        return features

    def strings(self, texts: Sequence[str], name: str = "") -> tf.Tensor:
        """Without what would be cut anyway."""
        if self.settings.slides and name != "question":
            return arrays.strings(texts)
        return self.tokenizer.starts(texts, self.settings.max_seq_length)

    def preprocess(self, x: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Raw examples to `batch`, `(batch, targets)` or `(batch, targets, weights)`.

        It works on lists and inside `dataset.map`. A long text can give several rows.
        """
        if arrays.is_symbolic(x):
            features = self.features(x if isinstance(x, Mapping) else {"text": x})
            answers = None if y is None else self.symbolic_answers(y)
        else:
            rows = self.checked_rows(x, y, sample_weight)
            features, sample_weight = self.features(rows.x), rows.weights
            answers = None if y is None else self.answers(rows, strict=True)
        windows = self.windows(features)
        batch = {name: windows[name] for name in ENCODER_INPUTS}
        if answers is None:
            return batch
        targets = self.targets(features, windows, answers)
        if sample_weight is None:
            return batch, targets
        weights = tf.cast(tf.convert_to_tensor(sample_weight), tf.float32)
        return (
            batch,
            targets,
            tf.gather(weights, windows["example"]) if "example" in windows else weights,
        )

    def logits(self, batch: Batch, seed: tf.Tensor | None = None) -> tf.Tensor:
        """Dropout is on if there is a seed."""
        return self.head(batch, encoder=self.encoder, seed=seed)

    def call(self, batch: Batch, training: bool | None = None) -> tf.Tensor:
        """A batch from `preprocess` to probabilities, or to a regression's values."""
        return self.activate(self.logits(batch, parts.dropout_seed(training, None)))

    @staticmethod
    def encoder_inputs(windows: Windows) -> Batch:
        return {name: windows[name] for name in (*ENCODER_INPUTS, "positions") if name in windows}


def string_specs(names: Sequence[str]) -> dict[str, tf.TensorSpec]:
    return {name: tf.TensorSpec([None], tf.string, name) for name in names}
