"""The way from a task's examples to its predictions, and from its labels to its loss."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import keras
import tensorflow as tf

from keras_bert_zoo.backend import arrays, as_tensors
from keras_bert_zoo.backend.arrays import ExampleColumns
from keras_bert_zoo.backend.placement import on_host
from keras_bert_zoo.batches import datasets, elements, feeds
from keras_bert_zoo.batches.elements import Element
from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.finetuning import few_shot, head_inputs
from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.inference import long_texts
from keras_bert_zoo.inference.evaluator import Evaluator
from keras_bert_zoo.inference.example_spec import TEXT, ExampleSpec
from keras_bert_zoo.inference.predictions import Features, Outputs, Prediction, public
from keras_bert_zoo.layers import parts, weights
from keras_bert_zoo.layers.micro_batches import in_slices
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.specs.entailment import Entailment
from keras_bert_zoo.specs.labels import as_text
from keras_bert_zoo.specs.training import PAPER_EPOCHS
from keras_bert_zoo.tasks import registry
from keras_bert_zoo.tasks.keras_model import KerasModel, Predicted
from keras_bert_zoo.text.batch import Batch
from keras_bert_zoo.text.windows import Windows
from keras_bert_zoo.training import soft_labels
from keras_bert_zoo.training.losses import SIGMOID, SOFTMAX, ItemLoss, Items, Link
from keras_bert_zoo.training.objective import Objective


class Task(KerasModel[Predicted]):
    """The base of every task's model. A subclass defines at least `make_head` and `decode`.

    An example goes through `features`, `windows`, `logits` and `decode`, in that order,
    in `predict`, in `evaluate` and in an export alike. Its label goes through `encode_labels`,
    `targets` and `items` to the loss.
    """

    example_spec: ClassVar[ExampleSpec] = TEXT
    evaluator_class: ClassVar[type[Evaluator]] = Evaluator
    link: ClassVar[Link] = SOFTMAX  # between logits and probabilities
    item_accuracy: ClassVar[str | None] = None  # what the logs call the share of right items
    needs_labels: ClassVar[bool] = True
    private_outputs: ClassVar[tuple[str, ...]] = ()  # of `decode`, which no signature has
    raw_output: ClassVar[str] = "logits"  # what the signature `token_ids` calls its output
    # Whether `windows` only tokenizes, and `decode` reads only the batch and its logits. An export
    # then runs without TensorFlow. It is not inherited.
    has_plain_rows: ClassVar[bool] = False
    works_untrained: ClassVar[bool] = False  # if so, a run also scores it before training
    trains_on_examples: ClassVar[bool] = True  # or else on prepared records
    usual_epochs: ClassVar[int] = PAPER_EPOCHS  # of a task that has no head to train

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in ("windows", "targets", "decode"):  # which work on strings
            setattr(cls, name, on_host(getattr(cls, name)))

    @property
    def evaluator(self) -> Evaluator:
        return self.evaluator_class(self.settings)

    @property
    def entailment(self) -> Entailment | None:
        """The way to ask the head about any hypothesis, if it is an NLI model's."""
        return None

    @property
    def windows_per_example(self) -> int:
        """The windows that each example has at least, if a batch has an axis for them."""
        return int(long_texts.has_windows(self.settings))

    def teacher_from(self, checkpoint: Checkpoint) -> "Task[Any]":
        """Loads a teacher, with its outputs in the order of this model's."""
        order = {"labels": self.labels} if self.labels else {}
        return registry.own_class(checkpoint).from_checkpoint(checkpoint, **order)

    # What a task takes from its training data.

    @classmethod
    def settings_for(cls, examples: Sequence[Example], adds: bool = False) -> dict[str, Any]:
        """The settings that follow from a file. With `adds`, its labels join a trained head's."""
        return {}

    def adapt(self, examples: ExampleColumns) -> None:
        """Fits the settings to what `fit` was given. Of a dataset, only the inputs' names come."""
        if "text_pair" in self.example_spec.ranks:
            self.configure(pairs="text_pair" in examples.x)

    def tune_threshold(self, examples: ExampleColumns, predictions: Sequence[Prediction]) -> bool:
        """Tunes a threshold on held-out examples, and says whether the task has one."""
        return False

    def _fill_weights(self, checkpoint: Checkpoint) -> None:
        """A few-shot head that the checkpoint lacks starts from its labels' names."""
        variables = self.named_weights
        missing = {path for path in variables if path.startswith("head/")} - {*checkpoint.weights}
        if missing and few_shot.is_on(self) and all(map(as_text, self.labels)):
            weights.fill(
                {path: variables[path] for path in variables if path not in missing}, checkpoint
            )
            few_shot.solve_head(head_inputs.Reader(self))
        else:
            super()._fill_weights(checkpoint)

    # From examples to predictions.

    def checked_examples(self, x: Any, y: Any = None, weights: Any = None) -> ExampleColumns:
        """Plain columns out of whatever the user gave, with only the inputs that are read."""
        examples = ExampleColumns.of(x, y, weights)
        inputs = self.example_spec.by_own_names(examples.x)
        self.example_spec.names_in(inputs)  # which refuses them if one is missing
        ranks = {**self.example_spec.ranks, **self.training_spec(inputs).ranks}
        read = {name: column for name, column in inputs.items() if name in ranks}
        for name, column in read.items():
            arrays.check_texts(name, column, ranks[name])
        return examples._replace(x=read)

    def training_spec(self, x: Mapping[str, Any]) -> ExampleSpec:
        """Returns the inputs that training reads, which may be more than a request has."""
        return self.example_spec

    @on_host
    def features(self, x: Mapping[str, Any], spec: ExampleSpec | None = None) -> Features:
        """The inputs as string tensors, each cut to the part that can reach a window."""
        cut = functools.partial(long_texts.readable, self.tokenizer, self.settings)
        return (spec or self.example_spec).tensors(x, cut)

    def windows(self, features: Features) -> Windows:
        """The tokens as the encoder sees them, with the offsets that `decode` needs."""
        return long_texts.windows(self.tokenizer, self.settings, features)

    def logits(self, batch: Any, seed: tf.Tensor | None = None) -> tf.Tensor:
        """The head's outputs for a batch from `preprocess`. Dropout is on if there is a seed."""
        head = functools.partial(self.head.__call__, encoder=self.encoder, seed=seed)
        return long_texts.pooled(self, head, Batch.of(batch))

    def call(self, batch: Any, training: bool | None = None) -> tf.Tensor:
        """A batch from `preprocess` to probabilities, or to a regression's values."""
        return self.link.activate(self.logits(batch, parts.dropout_seed(training, None)))

    def sliced_logits(self, batch: Batch, slice_tokens: int) -> tf.Tensor:
        """`logits` in bounded memory: no more than one slice's states are ever held."""
        return long_texts.pooled(self, functools.partial(self._in_slices, slice_tokens), batch)

    def window_logits(self, windows: Windows, slice_tokens: int) -> Any:
        """The same in the form that `decode` is given."""
        in_parts = functools.partial(self._in_slices, slice_tokens)
        return long_texts.pooled(self, in_parts, windows.batch, windows.task_data)

    def logits_and_outputs(self, windows: Windows, slice_tokens: int) -> tuple[Any, Outputs]:
        """`window_logits`, and the outputs that need more of the model than its logits."""
        return self.window_logits(windows, slice_tokens), {}

    def _in_slices(self, slice_tokens: int, batch: Batch) -> tf.Tensor:
        return in_slices(lambda part: [self.logits(part)], batch, slice_tokens)[0]

    def reduce_logits(self, logits: tf.Tensor) -> Any:
        """Returns the part of these logits that `window_logits` keeps."""
        return logits

    def decode(self, features: Features, windows: Windows, logits: Any) -> Outputs:
        """A signature's outputs: dense tensors with a row for each example."""
        raise NotImplementedError

    def bound_replies(self, check: Callable[[tf.Tensor], tf.Tensor]) -> None:
        """Has `decode` pass the row splits of a ragged output through `check` before it pads them.

        An export does this to its own copy. Only a task whose reply can dwarf a request needs it.
        """

    @classmethod
    def public(cls, prediction: Prediction) -> Prediction:
        """The outputs that a user sees, as plain Python."""
        return public(prediction, cls.private_outputs)

    def format_predictions(self, predictions: Sequence[Prediction]) -> Any:
        """Returns what `predict` returns."""
        return [self.public(prediction) for prediction in predictions]

    # From labels to the loss.

    def encode_labels(self, examples: ExampleColumns, strict: bool) -> Any:
        """`examples.y` as tensors. Unless `strict`, labels that the model lacks are let through."""
        raise InputError(f"{type(self).__name__} takes no y: it needs no labels.")

    def encode_symbolic_labels(self, y: Any) -> Any:
        """The same for a batch's `y` inside tf.data."""
        raise InputError(f"{type(self).__name__} takes no y in a dataset.")

    def targets(self, features: Features, windows: Windows, labels: Any) -> tf.Tensor:
        """The encoded labels with a row for each window."""
        return labels

    def soft_targets(self, windows: Windows, logits: tf.Tensor) -> tf.Tensor:
        """A teacher's logits as targets. Where targets are indices, these have one more axis."""
        return self.link.activate(logits)

    def items(self, batch: Batch, targets: tf.Tensor, logits: tf.Tensor) -> Items:
        """Targets and logits with a row for each thing that the loss is taken over."""
        return Items(targets, logits)

    def item_loss(self, class_weights: Mapping[Any, float] | None = None) -> ItemLoss:
        by_class = self.label_index.weights(class_weights) if class_weights else None
        return ItemLoss(self.link, getattr(self, "loss", None), self.item_accuracy, by_class)

    def objective(self, class_weights: Mapping[Any, float] | None = None) -> Objective:
        """Returns what a training step minimizes."""
        return self.item_loss(class_weights).objective(self.logits, self.items)

    def final_intervals(
        self, examples: ExampleColumns, scores: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Confidence intervals that cost another pass, and so wait for the end of a run."""
        return {}

    # Both together, for training.

    @on_host
    def preprocess(self, x: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Tokenizes raw examples, from lists or inside `dataset.map`.

        Args:
            x: The task's inputs. A long text can give several rows.
            y: Their labels, if they are to be trained on or scored.
            sample_weight: A weight for each example.

        Returns:
            `batch`, `(batch, targets)` or `(batch, targets, weights)`, by what was given.

        >>> sorted(zoo.TextRegressor.from_pretrained("bert-tiny").preprocess(["Fine"]))
        ['input_ids', 'lengths', 'segment_ids']
        """
        if as_tensors.is_symbolic(x):
            x = x if isinstance(x, Mapping) else {"text": x}
            labels = None if y is None else self.encode_symbolic_labels(y)
        else:
            examples = self.checked_examples(x, y, sample_weight)
            x, sample_weight = examples.x, examples.weights
            labels = None if y is None else self.encode_labels(examples, strict=True)
        features = self.features(x, self.training_spec(x))
        windows = self.windows(features)
        batch = Batch(*windows.batch[:3]).as_dict()
        targets = None if labels is None else self.targets(features, windows, labels)
        if sample_weight is None:
            return batch if targets is None else (batch, targets)
        example_weights = tf.cast(tf.convert_to_tensor(sample_weight), tf.float32)
        return batch, targets, windows.by_window(example_weights)

    def element(self, examples: ExampleColumns) -> Element:
        return Element.of(*keras.utils.unpack_x_y_sample_weight(self.preprocess(*examples)))

    def input_names(self, dataset: tf.data.Dataset) -> list[str]:
        """Returns the dataset's input names, or none if it holds token ids."""
        inputs = keras.utils.unpack_x_y_sample_weight(dataset.element_spec)[0]
        if elements.is_preprocessed(inputs):
            return []
        return list(inputs) if isinstance(inputs, Mapping) else ["text"]

    def feed(self, x: Any, y: Any, sample_weight: Any, order: feeds.Order) -> feeds.Feed:
        """The batches of each training step."""
        width = self.settings.max_seq_length
        if isinstance(x, tf.data.Dataset):
            require(
                y is None and sample_weight is None,
                "a dataset holds its own y and weights, so leave out those arguments.",
            )
            y = keras.utils.unpack_x_y_sample_weight(x.element_spec)[1]
            require(y is not None or not self.needs_labels, "the dataset must give (x, y) pairs.")
            if names := self.input_names(x):
                self.adapt(ExampleColumns({name: [] for name in names}))
            dataset = elements.in_batches(x, self.example_spec.ranks, order.batch_size)
            return datasets.feed(dataset, self.preprocess, width, order)
        examples = self.checked_examples(x, y, sample_weight)
        require(examples.size, "there is no example to train on.")
        require(
            examples.y is not None or not self.needs_labels,
            "fit needs the examples' labels. Give them as y.",
        )
        self.adapt(examples)
        is_multi_label = self.link is SIGMOID
        are_sets = is_multi_label and not soft_labels.are_given(examples.y, self.label_index, False)
        windows = map(self.element, examples.shown_chunks("Tokenizing"))
        return feeds.from_windows(windows, width, order, are_sets)

    def held_out(
        self, x: Any, y: Any, sample_weight: Any, batch_size: int | None
    ) -> tuple[Any, Any, Any]:
        """Examples to score, checked now and not after the first epoch."""
        if isinstance(x, tf.data.Dataset) or elements.is_preprocessed(x):
            return x, y, sample_weight
        examples = self.checked_examples(x, y, sample_weight)
        require(
            y is not None or not self.needs_labels,
            "evaluation needs the examples' labels. Give them as y.",
        )
        return examples
