"""Makes a tokenizer, an encoder and a head into one model, and loads and stores it."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import keras

from keras_bert_zoo.backend.values import with_plain_numbers
from keras_bert_zoo.errors import InputError, listing, log, require
from keras_bert_zoo.formats import adaptation, huggingface, sources
from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.formats.relabelling import LabelHistory
from keras_bert_zoo.inference.off_topic import OffTopicDetector
from keras_bert_zoo.layers import parts, weights
from keras_bert_zoo.layers.encoder import Encoder
from keras_bert_zoo.layers.heads import Head
from keras_bert_zoo.specs import versions
from keras_bert_zoo.specs.encoder import EncoderConfig
from keras_bert_zoo.specs.labels import Label, LabelIndex, index_of
from keras_bert_zoo.specs.settings import Labelled, SentenceSettings, Settings, pools_mean
from keras_bert_zoo.specs.tasks import NO_HEAD, head_of, spec_of
from keras_bert_zoo.specs.vocabulary import Vocabulary
from keras_bert_zoo.text.tokenizer import Tokenizer


class PretrainedModel(keras.Model):
    """The parts and the settings of a task's model."""

    task_name: ClassVar[str]  # its key in the table of tasks
    settings_class: ClassVar[Any]  # by default the one in that table
    has_pooler: ClassVar[bool] = False
    fewest_labels: ClassVar[int] = 2

    settings: Settings  # of `settings_class`, as each subclass declares
    label_history = LabelHistory()  # what became of a trained head's labels
    given_settings = frozenset[str]()  # the names of those that the user chose
    drawn_weights = frozenset[str]()  # the names of those that its checkpoint lacked
    has_new_head = False  # on an encoder of its own, so that `fit` may choose its pooling
    off_topic: OffTopicDetector | None = None  # of a classifier, for as long as its weights stay

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "task_name" in vars(cls) and "settings_class" not in vars(cls):
            cls.settings_class = spec_of(cls.task_name).settings

    def __init__(
        self, tokenizer: Tokenizer, encoder: Encoder, *, name: str | None = None, **settings: Any
    ) -> None:
        """Puts a new head on the encoder. `from_pretrained` is the usual way to get a model."""
        initialize = settings.pop("initialize", True)
        super().__init__(name=name, dtype=encoder.dtype_policy)
        self.tokenizer, self.encoder = tokenizer, encoder
        encoder.vocabulary = tokenizer.vocabulary
        if tokenizer.max_seq_length != Settings.max_seq_length:  # so it was chosen
            settings.setdefault("max_seq_length", tokenizer.max_seq_length)
        elif issubclass(self.settings_class, SentenceSettings):
            settings.setdefault("max_seq_length", encoder.config.max_length)
        self.configure(**settings)
        lacks_pooler = self.needs_pooler(encoder.config, vars(self.settings)) and not encoder.pooler
        require(
            not lacks_pooler,
            f"{self.task_name} needs a pooler, which this encoder lacks. Make it with pooler=True.",
        )
        with parts.under_policy(self.dtype_policy):
            self.head = self.make_head()
        if initialize:
            named = self.named_weights.items()
            new = {path: variable for path, variable in named if not path.startswith("encoder/")}
            weights.draw(new, encoder.config.initializer_range)
        weights.give_paths(self.named_weights)
        self.built = True

    def make_head(self) -> Head:
        raise NotImplementedError

    @classmethod
    def needs_pooler(cls, config: EncoderConfig, settings: Mapping[str, Any] = {}) -> bool:
        is_shared = head_of(cls.task_name) != NO_HEAD and config.head_style.shares_pooler
        reads_mean = settings.get("few_shot") or settings.get("pooling") == "mean"
        return (cls.has_pooler or is_shared) and not reads_mean

    def set_pooling(self, pooling: str) -> None:
        """A pooler stays, even unused, so that the list of weights is the same before and after."""
        self.settings = dataclasses.replace(
            self.settings.narrowed(SentenceSettings), pooling=pooling
        )
        self.head.pooling = pooling
        for layer in (self.encoder.pooler, self.encoder.pooler_norm):
            if layer is not None:
                layer.trainable = pooling == "cls" and self.encoder.trainable
        self.drawn_weights = self.drawn_weights.intersection(self.used_weights)

    def parts(self) -> dict[str, keras.layers.Layer]:
        """The layers that have weights, by the names under which those are stored."""
        return {"encoder": self.encoder, "head": self.head}

    @property
    def named_weights(self) -> dict[str, keras.Variable]:
        by_part = (weights.by_name(layer, name) for name, layer in self.parts().items())
        return {path: variable for variables in by_part for path, variable in variables.items()}

    @property
    def used_weights(self) -> dict[str, keras.Variable]:
        """The named weights, without a pooler that mean pooling leaves unused."""
        unused = ("encoder/pooler",) if pools_mean(self.settings) else ()
        return {path: v for path, v in self.named_weights.items() if not path.startswith(unused)}

    # The settings.

    def configure(self, **changes: Any) -> None:
        """Changes settings that the weights do not depend on.

        Args:
            **changes: New values by name, such as `max_seq_length=64`.

        >>> model = zoo.TextRegressor.from_pretrained("bert-tiny")
        >>> model.configure(max_seq_length=64)
        >>> model.tokenizer.max_seq_length
        64
        """
        self.derive_settings(**changes)
        self.given_settings = self.given_settings.union(changes)

    def derive_settings(self, **changes: Any) -> None:
        """The same for values that follow from the data, which later data may change again."""
        current = vars(self).get("settings")  # None while the model is being made
        settings = adaptation.changed(
            self.task_name, self.settings_class, current, changes, self.encoder.config
        )
        if isinstance(settings, Labelled) and len(settings.labels) < self.fewest_labels:
            raise InputError(f'there is only one label, "{settings.labels[0]}". Give two or more.')
        self.check_settings(settings)
        self.settings, self.tokenizer.max_seq_length = settings, settings.max_seq_length

    def check_settings(self, settings: Any) -> None:
        """Checks them against the encoder, before they take effect."""

    @property
    def labels(self) -> list[Label]:
        """The labels in the order of the model's outputs, if the task has any."""
        return list(self.settings.labels)

    @property
    def label_index(self) -> LabelIndex:
        require(
            isinstance(self.settings, Labelled),
            f"{self.task_name} has no classes to weigh, so leave out class_weight.",
        )
        return index_of(self.settings.labels)

    # To and from a model folder.

    @classmethod
    def from_pretrained(
        cls, source: sources.Source, revision: str | None = None, **overrides: Any
    ) -> Self:
        """Loads a model for this task.

        If the checkpoint's head was made for this task, each label that it has too keeps its
        weights. Otherwise the head is new.

        Args:
            source: A short name from `bert-zoo models`, a Hugging Face id or a folder.
            revision: The branch, tag or commit of a model that is downloaded.
            **overrides: The task's settings, such as `labels`; fields of `EncoderConfig`; or
                `do_lower_case`, `add_tokens`, `keep_labels`, `rename_labels` and `lora_rank`.

        Returns:
            The model, ready for `fit` or `predict`.

        >>> zoo.TextClassifier.from_pretrained("bert-tiny", labels=["ham", "spam"]).labels
        ['ham', 'spam']
        """
        return cls.from_checkpoint(sources.read_checkpoint(source, revision), **overrides)

    def save_pretrained(self, folder: sources.Source) -> None:
        """Writes a model folder, which `zoo.load` and transformers both open.

        A classifier or a regression with mean pooling opens in sentence-transformers instead.

        Args:
            folder: Where to write. It is made if it is not there.

        >>> zoo.TextRegressor.from_pretrained("bert-tiny").save_pretrained("stars")
        >>> type(zoo.load("stars")).__name__
        'TextRegressor'
        """
        huggingface.write(self.to_checkpoint(), Path(folder).expanduser())

    @classmethod
    @with_plain_numbers
    def from_checkpoint(cls, checkpoint: Checkpoint, **overrides: Any) -> Self:
        adapted = adaptation.adapt(checkpoint, cls.task_name, cls.settings_class, overrides)
        model = cls._from_adapted(adapted, lora_rank=overrides.get("lora_rank"))
        model.label_history = LabelHistory.of(checkpoint, adapted, cls.task_name, overrides)
        model.given_settings = frozenset(overrides)
        model.has_new_head = "head/logits/kernel" not in adapted.weights
        return model

    @classmethod
    def _from_adapted(
        cls, checkpoint: Checkpoint, keeps_pooler: bool = False, lora_rank: int | None = None
    ) -> Self:
        """Makes the model from a checkpoint that has been adapted to the task."""
        settings = checkpoint.settings
        if settings.get("pooling") == "mean" and cls.has_pooler and not settings.get("few_shot"):
            # With a new head, as if `fit` had chosen the mean, so that run.flags repeats a run.
            stored = checkpoint.weights
            keeps_pooler = "encoder/pooler/kernel" in stored or "head/logits/kernel" not in stored
        has_pooler = keeps_pooler or cls.needs_pooler(checkpoint.config, settings)
        encoder = Encoder(checkpoint.config, has_pooler, initialize=False, name="encoder")
        tokenizer = Tokenizer(checkpoint.vocabulary)
        model = cls(tokenizer, encoder, initialize=False, **checkpoint.settings)
        model._fill_weights(checkpoint)
        model.off_topic = OffTopicDetector.decoded(checkpoint.off_topic, checkpoint.source)
        if lora_rank is not None:
            encoder.enable_lora(lora_rank)
        if pools_mean(model.settings):
            model.set_pooling("mean")
        return model

    def _fill_weights(self, checkpoint: Checkpoint) -> None:
        self.drawn_weights = frozenset(weights.fill(self.named_weights, checkpoint))

    def warn_if_untrained(self) -> None:
        """Warns of weights that were never trained. Any training moves a bias from zero."""
        if not self.drawn_weights:
            return
        variables = self.named_weights
        biases = [variables[name] for name in self.drawn_weights if name.endswith("/bias")]
        if biases and not any(bias.numpy().any() for bias in biases):
            log.warning(
                "This model's predictions are random, since these weights were never trained: %s. "
                "Call fit first.",
                listing(sorted(self.drawn_weights)),
            )
        self.drawn_weights = frozenset()

    def to_checkpoint(self) -> Checkpoint:
        """Returns the model, with any adapters merged into their kernels."""
        return Checkpoint(
            source=self.name,
            config=self.encoder.config,
            vocabulary=self.tokenizer.vocabulary,
            weights=weights.for_checkpoint(self.parts()),
            task=self.task_name,
            settings=versions.stored(self.settings),
            off_topic=self.off_topic.encoded() if self.off_topic else None,
        )

    def float32_copy(self, checkpoint: Checkpoint | None = None) -> Self:
        """A model of its own with the same predictions, for an export to change and trace.

        `checkpoint` is a changed form of this model's own.
        """
        with parts.under_policy("float32"):
            return self._from_adapted(checkpoint or self.to_checkpoint(), bool(self.encoder.pooler))

    # To and from a `.keras` file.

    def get_config(self) -> dict[str, Any]:
        config = {
            "format_version": versions.FORMAT_VERSION,
            "name": self.name,
            "dtype": self.dtype_policy.name,
            "trainable": self.trainable,
            "encoder_trainable": self.encoder.trainable,
            "trainable_parts": weights.trainable_exceptions(self.parts(), within=self),
            "encoder": versions.stored(self.encoder.config),
            "pooler": self.encoder.pooler is not None,
            "vocabulary": self.tokenizer.vocabulary.to_json(),
            "settings": versions.stored(self.settings),
            **weights.adapters_config(self.parts()),
        }
        if self.label_history.added or self.label_history.keep_labels:
            config["inherited"] = self.label_history.to_json()
        if self.off_topic:
            config["off_topic"] = self.off_topic.encoded()
        return config

    @classmethod
    def from_config(cls, config: Mapping[str, Any], custom_objects: Any = None) -> Self:
        config = versions.without_version(config)
        sizes = EncoderConfig(**config["encoder"])
        encoder = Encoder(sizes, config["pooler"], name="encoder", dtype=config.get("dtype"))
        tokenizer = Tokenizer(Vocabulary.from_json(config["vocabulary"]))
        model = cls(tokenizer, encoder, name=config["name"], **config["settings"])
        weights.add_adapters(model.parts(), config.get("adapters", {}))
        model.trainable, encoder.trainable = config["trainable"], config["encoder_trainable"]
        model.label_history = LabelHistory.from_json(config.get("inherited", {}))
        model.off_topic = OffTopicDetector.decoded(config.get("off_topic"), "the .keras file")
        weights.set_trainable(model.parts(), config.get("trainable_parts", {}))
        return model
