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
from keras_bert_zoo.inference.respond import BATCH_SIZE
from keras_bert_zoo.layers import parts
from keras_bert_zoo.layers.encoder import Encoder
from keras_bert_zoo.layers.heads import Head, MaskedLmHead
from keras_bert_zoo.pretraining import records
from keras_bert_zoo.pretraining.record_sets import RecordSet
from keras_bert_zoo.specs.declaring import field_names
from keras_bert_zoo.specs.encoder import EncoderConfig
from keras_bert_zoo.specs.settings import PretrainerSettings
from keras_bert_zoo.specs.training import Masking
from keras_bert_zoo.tasks import masked_tokens, storing
from keras_bert_zoo.tasks.fill_mask import MaskedLM
from keras_bert_zoo.tasks.task import Task
from keras_bert_zoo.text.tokenizer import Tokenizer
from keras_bert_zoo.training.objective import Objective


@keras.saving.register_keras_serializable("keras_bert_zoo")
class Pretrainer(Task):
    """`fit` and `evaluate` take records: a folder, files, a glob or a `TFRecordDataset`.

    Its folder opens as a `MaskedLM`, and as the start of any task.

    >>> zoo.Pretrainer.from_architecture("base", "bert-base-uncased").count_params()
    110106428
    """

    task_name, settings_class = MaskedLM.task_name, PretrainerSettings
    takes, item_accuracy, needs_answers = MaskedLM.takes, MaskedLM.item_accuracy, False
    # It answers texts as a `MaskedLM` does.
    windows, decode, collect = MaskedLM.windows, MaskedLM.decode, MaskedLM.collect
    window_logits, condensed = MaskedLM.window_logits, MaskedLM.condensed
    decision, rows = MaskedLM.decision, staticmethod(MaskedLM.rows)
    trains_on_examples, usual_epochs = False, 1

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
        """With random weights. `architecture` is a size such as "base", or "6-768-12".

        Unless `family` is given, a byte-BPE tokenizer makes it a RoBERTa, and a unigram an
        XLM-RoBERTa. `overrides` are those of `from_pretrained`.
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
        own = "mlm_nsp" if "next_sentence/kernel" in checkpoint.weights else "mlm"
        objective = overrides.setdefault("objective", "ltr" if checkpoint.config.causal else own)
        changes = {"causal": objective == "ltr"} | overrides
        checkpoint = adaptation.adapt(checkpoint, cls.task_name, cls.settings_class, changes)
        # A pooler stays even where it is not trained, since classifiers start from it.
        has_one = "encoder/pooler/kernel" in checkpoint.weights and checkpoint.task == cls.task_name
        has_pooler = has_one or objective == "mlm_nsp"
        model = storing.from_checkpoint(cls, checkpoint, has_pooler, overrides.get("lora_rank"))
        model.given_settings = frozenset(overrides)
        return model

    def parts(self) -> dict[str, keras.layers.Layer]:
        own = {"next_sentence": self.next_sentence} if self.next_sentence else {}
        return super().parts() | own

    def to_checkpoint(self) -> Checkpoint:
        checkpoint = super().to_checkpoint()  # whose weights and config tell the objective
        settings = {n: value for n, value in checkpoint.settings.items() if n != "objective"}
        return dataclasses.replace(checkpoint, settings=settings)

    @property
    def metric_names(self) -> tuple[str, ...]:
        return (*MaskedLM.metric_names, *["next_sentence_accuracy"] * bool(self.next_sentence))

    def objective(self, class_weights: Mapping[Any, float] | None = None) -> Objective:
        make = masked_tokens.with_next_sentence if self.next_sentence else masked_tokens.objective
        return make(self, self.item_loss(class_weights))

    def accept(self, found: RecordSet) -> None:
        """Checks records against the model."""
        found.check_vocabulary(self.tokenizer.vocabulary)
        self._accept_shape(found.shape, found.name)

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
            self.accept(found := x if isinstance(x, RecordSet) else RecordSet(x))
            return found.in_order(vocabulary, batch_size), None, None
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
        self.accept(found := x if isinstance(x, RecordSet) else RecordSet(x))
        asked = dataclasses.asdict(found.rule or Masking()).items()  # of `prepare`
        unusual = {name: value for name, value in asked if value != getattr(Masking, name)}
        given = self.given_settings  # which win over the records'
        self.configure(**{name: unusual[name] for name in unusual.keys() - given})
        self.given_settings = given
        return found.feed(self.tokenizer.vocabulary, order)
