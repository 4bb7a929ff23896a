"""Pre-training on prepared records, by either paper's objective or from left to right."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import keras
import tensorflow as tf

from keras_bert_zoo.batches import feeds
from keras_bert_zoo.errors import require
from keras_bert_zoo.formats import adaptation, added_tokens, catalog, sources
from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.inference.pipeline import BATCH_SIZE
from keras_bert_zoo.layers import parts
from keras_bert_zoo.layers.encoder import Encoder
from keras_bert_zoo.layers.heads import Head, MaskedLmHead
from keras_bert_zoo.pretraining import objectives, records
from keras_bert_zoo.pretraining.record_sets import RecordSet
from keras_bert_zoo.specs.declaring import field_names
from keras_bert_zoo.specs.encoder import EncoderConfig
from keras_bert_zoo.specs.settings import PretrainerSettings
from keras_bert_zoo.specs.training import Masking
from keras_bert_zoo.tasks.fill_mask import MaskedLM, MaskedLmEvaluator
from keras_bert_zoo.text.tokenizer import Tokenizer
from keras_bert_zoo.training.objective import Objective


class PretrainingEvaluator(MaskedLmEvaluator):
    """Adds the accuracy on the next sentence, where that is trained."""

    settings: PretrainerSettings

    @property
    def metric_names(self) -> tuple[str, ...]:
        has_pairs = self.settings.objective == "mlm_nsp"
        return (*super().metric_names, *(["next_sentence_accuracy"] if has_pairs else []))


@keras.saving.register_keras_serializable("keras_bert_zoo")
class Pretrainer(MaskedLM):
    """Pre-trains an encoder. Its folder opens as a `MaskedLM`, or as any task's start.

    Args:
        tokenizer: A `Tokenizer`. `from_pretrained` makes it and the encoder from a model's name.
        encoder: An `Encoder`, which gets a new head.
        **settings: `objective`, which is "mlm_nsp", "mlm" or "ltr"; and those of a `MaskedLM`.

    Inputs:
        x: To `fit` and `evaluate`, prepared records: a folder, files, a glob or a
            `TFRecordDataset`. To `predict`, texts.
        y: None.

    Returns:
        From `predict`, what a `MaskedLM` gives.

    >>> zoo.Pretrainer.from_architecture("base", "bert-base-uncased").count_params()
    110106428
    """

    settings: PretrainerSettings
    settings_class = PretrainerSettings
    trains_on_examples = False
    usual_epochs = 1
    evaluator_class = PretrainingEvaluator

    def __init__(self, tokenizer: Tokenizer, encoder: Encoder, **settings: Any) -> None:
        super().__init__(tokenizer, encoder, **settings)
        require(
            encoder.config.causal == (self.settings.objective == "ltr"),
            "the objective ltr goes with a causal encoder, and the others with one that is not.",
        )

    def make_head(self) -> Head:
        self.next_sentence = None
        if self.settings.objective == "mlm_nsp":
            config = self.encoder.config
            require(
                config.head_style.takes_next_sentence,
                f"{config.family} has no place for a next-sentence head. Choose the objective mlm.",
            )
            require(self.encoder.pooler, "next-sentence prediction needs an encoder's pooler.")
            self.next_sentence = parts.Linear(config.hidden_size, 2, 0.0, "next")
        return MaskedLmHead(self.encoder.config)

    @classmethod
    def from_architecture(
        cls, architecture: str, tokenizer: sources.Source | Tokenizer, **overrides: Any
    ) -> Self:
        """Makes a model with random weights.

        Args:
            architecture: A size such as "base", or layers-hidden-heads such as "6-768-12".
            tokenizer: A `Tokenizer`, or the name or folder of one. Unless `family` is given, a byte
                BPE makes the model a RoBERTa, and a unigram an XLM-RoBERTa.
            **overrides: Those of `from_pretrained`.

        Returns:
            The model, ready for `fit`.
        """
        if not isinstance(tokenizer, Tokenizer):
            tokenizer = Tokenizer.from_pretrained(tokenizer)
        case, added = overrides.pop("do_lower_case", None), overrides.pop("add_tokens", None)
        vocabulary = added_tokens.changed(tokenizer.vocabulary, case, added)
        changes = {n: overrides.pop(n) for n in field_names(EncoderConfig) if n in overrides}
        config = catalog.architecture(architecture, vocabulary, changes.pop("family", None))
        has_pairs = vocabulary.is_wordpiece and config.head_style.takes_next_sentence
        objective = overrides.setdefault("objective", "mlm_nsp" if has_pairs else "mlm")
        config = config.override(**{"causal": objective == "ltr"} | changes)
        has_pooler = objective == "mlm_nsp" or cls.needs_pooler(config)
        encoder = Encoder(config, pooler=has_pooler, name="encoder")
        model = cls(Tokenizer(vocabulary), encoder, **overrides)
        model.given_settings = frozenset(overrides)
        return model

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, **overrides: Any) -> Self:
        """The objective is by default the one that the checkpoint has the heads for."""
        usual = "mlm_nsp" if "next_sentence/kernel" in checkpoint.weights else "mlm"
        objective = overrides.setdefault("objective", "ltr" if checkpoint.config.causal else usual)
        changes = {"causal": objective == "ltr"} | overrides
        checkpoint = adaptation.adapt(checkpoint, cls.task_name, cls.settings_class, changes)
        # A pooler stays even where it is not trained, since classifiers start from it.
        has_one = "encoder/pooler/kernel" in checkpoint.weights and checkpoint.task == cls.task_name
        has_pooler = has_one or objective == "mlm_nsp"
        model = cls._from_adapted(checkpoint, has_pooler, overrides.get("lora_rank"))
        model.given_settings = frozenset(overrides)
        return model

    def parts(self) -> dict[str, keras.layers.Layer]:
        extra = {"next_sentence": self.next_sentence} if self.next_sentence else {}
        return super().parts() | extra

    def to_checkpoint(self) -> Checkpoint:
        checkpoint = super().to_checkpoint()  # whose weights and config tell the objective
        settings = {n: value for n, value in checkpoint.settings.items() if n != "objective"}
        return dataclasses.replace(checkpoint, settings=settings)

    def objective(self, class_weights: Mapping[Any, float] | None = None) -> Objective:
        loss = self.item_loss(class_weights)
        if self.next_sentence:
            return objectives.with_next_sentence(self, loss, self.next_sentence)
        return objectives.objective(self, loss)

    def accept(self, record_set: RecordSet) -> None:
        """Checks records against the model."""
        record_set.check_vocabulary(self.tokenizer.vocabulary)
        self._accept_shape(record_set.shape, record_set.name)

    def _accept_shape(self, shape: records.RecordShape, source: str) -> None:
        limit = self.encoder.config.max_length
        sizes = f"the records have {shape.width} tokens, and the model takes {limit}"
        require(shape.width <= limit, f"{source}: {sizes}.")
        require(
            shape.has_pairs or not self.next_sentence,
            f"{source}: the records have no pairs, which the objective mlm_nsp needs. Choose mlm, "
            "or prepare them with --packing=segment_pair.",
        )
        if shape.width > self.settings.max_seq_length:
            self.configure(max_seq_length=shape.width)

    def held_out(
        self, x: Any, y: Any, sample_weight: Any, batch_size: int | None
    ) -> tuple[Any, Any, Any]:
        """Batches in the records' own order. Dynamic masks are the same in every evaluation."""
        require(y is None and sample_weight is None, "Pretrainer takes no y and no weights.")
        vocabulary, batch_size = self.tokenizer.vocabulary, batch_size or BATCH_SIZE
        if not isinstance(x, tf.data.Dataset):
            self.accept(record_set := x if isinstance(x, RecordSet) else RecordSet(x))
            return record_set.in_order(vocabulary, batch_size), None, None
        if not isinstance(x.element_spec, tf.TensorSpec):
            return x, None, None  # it is parsed already
        serialized = x.batch(batch_size) if x.element_spec.shape.rank == 0 else x
        first = next(iter(serialized), None)
        require(first is not None, "the dataset is empty.")
        shape = records.RecordShape.of(tf.reshape(first, [-1])[0].numpy())
        self._accept_shape(shape, "the dataset")
        parsed = serialized.map(lambda batch: shape.parse(batch, vocabulary, "the dataset"))
        return parsed, None, None

    def feed(self, x: Any, y: Any, sample_weight: Any, order: feeds.Order) -> feeds.Feed:
        """Files are shuffled anew on each pass, and a dataset never."""
        if isinstance(x, tf.data.Dataset) or y is not None or sample_weight is not None:
            return super().feed(*self.held_out(x, y, sample_weight, order.batch_size), order=order)
        self.accept(record_set := x if isinstance(x, RecordSet) else RecordSet(x))
        prepared_with = dataclasses.asdict(record_set.rule or Masking()).items()  # of `prepare`
        unusual = {name: value for name, value in prepared_with if value != getattr(Masking, name)}
        chosen = self.given_settings  # which win over the records'
        self.derive_settings(**{name: unusual[name] for name in unusual.keys() - chosen})
        return record_set.feed(self.tokenizer.vocabulary, order)
