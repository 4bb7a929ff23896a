"""Pre-training on prepared records, by either paper's objective or from left to right."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import keras
import tensorflow as tf

from keras_bert_zoo.checkpoints import catalog, sources, vocabularies
from keras_bert_zoo.checkpoints.checkpoint import Checkpoint
from keras_bert_zoo.data import batches, feeds
from keras_bert_zoo.errors import listing, require
from keras_bert_zoo.layers import parts
from keras_bert_zoo.pretraining import records
from keras_bert_zoo.pretraining.record_sets import RecordSet
from keras_bert_zoo.settings import OBJECTIVES, EncoderConfig, Masking, field_names
from keras_bert_zoo.tasks import weights
from keras_bert_zoo.tasks.backbone import Encoder, Tokenizer
from keras_bert_zoo.tasks.fill_mask import MaskedLM, MaskSettings
from keras_bert_zoo.tasks.inference import BATCH_SIZE
from keras_bert_zoo.text.windows import Batch
from keras_bert_zoo.training.objectives import PER_ROW, Measured, Objective


@dataclass(frozen=True)
class PretrainerSettings(MaskSettings):
    objective: str = "mlm_nsp"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.objective in OBJECTIVES, f"objective must be one of {listing(OBJECTIVES)}.")


@keras.saving.register_keras_serializable("keras_bert_zoo")
class Pretrainer(MaskedLM):
    """`fit` and `evaluate` take records: a folder, files, a glob or a `TFRecordDataset`.

    Its folder opens as a `MaskedLM`, and as the start of any task.

    >>> zoo.Pretrainer.from_architecture("base", "bert-base-uncased").count_params()
    110106428
    """

    settings_class = PretrainerSettings
    _overridden = frozenset[str]()  # the settings that the user gave, which win over the records'

    def __init__(self, tokenizer: Tokenizer, encoder: Encoder, **settings: Any) -> None:
        super().__init__(tokenizer, encoder, **settings)
        require(
            encoder.config.causal == (self.settings.objective == "ltr"),
            "the objective ltr goes with a causal encoder, and the others with one that is not.",
        )
        if self.next_sentence is not None and settings.get("initialize", True):
            weights.draw({"/kernel": self.next_sentence.kernel}, encoder.config.initializer_range)

    def make_head(self) -> Any:
        self.next_sentence = None
        if self.settings.objective == "mlm_nsp":
            require(self.encoder.pooler, "next-sentence prediction needs an encoder's pooler.")
            self.next_sentence = parts.Linear(self.encoder.config.hidden_size, 2, 0.0, "next")
        return super().make_head()

    @classmethod
    def from_architecture(
        cls, architecture: str, tokenizer: sources.Source | Tokenizer, **overrides: Any
    ) -> Self:
        """With random weights. `architecture` is a size such as "base", or "6-768-12".

        A byte-BPE tokenizer makes it a RoBERTa. `overrides` are those of `from_pretrained`.
        """
        if not isinstance(tokenizer, Tokenizer):
            tokenizer = Tokenizer.from_pretrained(tokenizer)
        vocabulary = vocabularies.with_case(
            tokenizer.vocabulary, overrides.pop("do_lower_case", None)
        )
        objective = overrides.setdefault(
            "objective", "mlm" if vocabulary.is_byte_bpe else "mlm_nsp"
        )
        changes = {n: overrides.pop(n) for n in field_names(EncoderConfig) if n in overrides}
        config = catalog.architecture(architecture, vocabulary)
        config = config.override(**{"causal": objective == "ltr"} | changes)
        encoder = Encoder(config, pooler=objective == "mlm_nsp", name="encoder")
        model = cls(Tokenizer(vocabulary), encoder, **overrides)
        model._overridden = frozenset(overrides)
        return model

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, **overrides: Any) -> Self:
        """The objective is by default the one that the checkpoint has the heads for."""
        own = "mlm_nsp" if "next_sentence/kernel" in checkpoint.weights else "mlm"
        objective = overrides.setdefault("objective", "ltr" if checkpoint.config.causal else own)
        model = super().from_checkpoint(checkpoint, **{"causal": objective == "ltr"} | overrides)
        model._overridden = frozenset(overrides)
        return model

    @classmethod
    def needs_pooler(cls, checkpoint: Checkpoint) -> bool:
        """A pooler stays even where it is not trained, since classifiers start from it."""
        has_one = "encoder/pooler/kernel" in checkpoint.weights and checkpoint.task == cls.task_name
        return has_one or checkpoint.settings["objective"] == "mlm_nsp"

    @property
    def named_weights(self) -> dict[str, keras.Variable]:
        own = weights.by_name(self.next_sentence, "next_sentence") if self.next_sentence else {}
        return super().named_weights | own

    def to_checkpoint(self) -> Checkpoint:
        checkpoint = super().to_checkpoint()  # whose weights and config tell the objective
        settings = {name: checkpoint.settings[name] for name in field_names(MaskSettings)}
        return dataclasses.replace(checkpoint, settings=settings)

    @property
    def metric_names(self) -> tuple[str, ...]:
        return (*MaskedLM.metric_names, *["next_sentence_accuracy"] * bool(self.next_sentence))

    def corrupt(self, batch: Batch, targets: tf.Tensor, seed: tf.Tensor) -> tuple[Batch, tf.Tensor]:
        if "positions" in batch:  # static masks
            if not self.encoder.config.causal:
                return batch, targets
            batch = records.unmasked(batch, targets)
        return super().corrupt(batch, targets, seed)

    def objective(self, class_weights: tf.Tensor | None = None) -> Objective:
        if self.next_sentence is None:
            return super().objective()

        def census(batch: Batch, targets: tf.Tensor) -> tf.Tensor:
            masked = tf.math.count_nonzero(targets >= 0, dtype=tf.float32)
            return tf.stack([masked, tf.reduce_sum(batches.real_rows(batch))])

        def measure(
            batch: Batch, targets: tf.Tensor, row_weights: tf.Tensor, seed: Any
        ) -> Measured:
            assert self.next_sentence is not None
            positions = tf.pad(batch["positions"], [[0, 0], [1, 0]])  # [CLS] first
            states = self.states_at(batch, positions, seed)
            measured = self.measure_states(batch, states[:, 1:], targets, row_weights)
            logits = tf.cast(self.next_sentence(self.encoder.pool(states[:, 0])), tf.float32)
            labels, real = batch[records.LABEL], batches.real_rows(batch)
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
            loss = tf.reduce_sum(losses * row_weights * real)
            right = tf.cast(tf.argmax(logits, 1, tf.int32) == labels, tf.float32)
            # The step divides by the masked tokens, and this loss is to be a mean over rows.
            masked, rows = tf.unstack(tf.maximum(batch.get("census", census(batch, targets)), 1), 2)
            sums = {
                "loss": measured.sums["loss"] + loss * masked / rows,
                "masked_lm_loss": measured.sums["loss"],
                f"next_sentence_loss{PER_ROW}": loss,
                f"next_sentence_accuracy{PER_ROW}": tf.reduce_sum(right * real),
            }
            return measured._replace(sums=measured.sums | sums)

        return Objective(measure, census)

    def finish_scores(self, scores: dict[str, Any]) -> dict[str, Any]:
        loss = scores.get("masked_lm_loss", scores["loss"])
        return scores | {
            "loss": loss + scores.get("next_sentence_loss", 0.0),
            "masked_lm_perplexity": math.exp(min(loss, 700)),
        }

    def accept(self, found: RecordSet) -> None:
        """Checks records against the model."""
        found.check_vocabulary(self.tokenizer.vocabulary)
        self._accept_layout(found.layout, found.name)

    def _accept_layout(self, layout: records.Layout, source: str) -> None:
        limit = self.encoder.config.max_length
        require(
            layout.width <= limit,
            f"{source}: the records have {layout.width} tokens, and the model takes {limit}.",
        )
        require(
            layout.has_pairs or not self.next_sentence,
            f"{source}: the records have no pairs, which the objective mlm_nsp needs. Choose mlm, "
            "or prepare them with --packing=segment_pair.",
        )
        if layout.width > self.settings.max_seq_length:
            self.configure(max_seq_length=layout.width)

    def _batches(self, x: Any, batch_size: int) -> tf.data.Dataset:
        """In the records' own order."""
        vocabulary = self.tokenizer.vocabulary
        if not isinstance(x, tf.data.Dataset):
            self.accept(found := x if isinstance(x, RecordSet) else RecordSet(x))
            return found.in_order(vocabulary, batch_size)
        if not isinstance(x.element_spec, tf.TensorSpec):
            return x  # it is parsed already
        serialized = x.batch(batch_size) if x.element_spec.shape.rank == 0 else x
        first = next(iter(serialized), None)
        require(first is not None, "the dataset is empty.")
        layout = records.Layout.of(tf.reshape(first, [-1])[0].numpy())
        self._accept_layout(layout, "the dataset")
        return serialized.map(lambda batch: layout.parse(batch, vocabulary, "the dataset"))

    def feed_of(self, found: RecordSet, batch_size: int, *arguments: Any) -> feeds.Feed:
        """The other arguments are those of `feeds.from_table`, from `shuffle` on."""
        self.accept(found)
        asked = dataclasses.asdict(found.rule or Masking()).items()  # of `prepare`
        unusual = {name: value for name, value in asked if value != getattr(Masking, name)}
        self.configure(**{name: unusual[name] for name in unusual.keys() - self._overridden})
        per_step = batch_size * self.execution.gradient_accumulation_steps
        return found.feed(self.tokenizer.vocabulary, per_step, *arguments)

    def evaluate(
        self,
        x: Any = None,
        y: None = None,
        batch_size: int | None = None,
        *arguments: Any,
        **options: Any,
    ) -> Any:
        """Dynamic masks are the same in every evaluation."""
        require(y is None, "Pretrainer takes no y.")
        return super().evaluate(
            self._batches(x, batch_size or BATCH_SIZE), None, None, *arguments, **options
        )

    def fit(  # type: ignore[override]
        self,
        x: Any = None,
        y: None = None,
        batch_size: int | None = None,
        epochs: float = 1,
        verbose: Any = "auto",
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        *,
        validation_data: Any = None,
        shuffle: bool = True,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | Sequence[int] = 1,
        seed: int | None = None,
    ) -> keras.callbacks.History:
        """As for the other tasks. Files are shuffled anew on each pass, and a dataset never."""
        require(y is None, "Pretrainer takes no y.")
        batch_size, seed = 32 if batch_size is None else batch_size, self.shared_seed(seed)
        require(batch_size > 0 and epochs > 0, "batch_size and epochs must be positive.")
        if isinstance(x, tf.data.Dataset):
            feed = self._feed_from_dataset(
                self._batches(x, batch_size), batch_size, steps_per_epoch
            )
        else:
            feed = self.feed_of(RecordSet(x), batch_size, shuffle, seed, steps_per_epoch)
        held_out = None
        if validation_data is not None:
            held_out = self._batches(validation_data, validation_batch_size or BATCH_SIZE)

        def validate() -> dict[str, Any]:
            return self.inference.evaluate(held_out, steps=validation_steps)[0]

        steps = feed.steps_in(epochs)
        scorer = None if held_out is None else validate
        return self.fit_feed(
            feed, steps, seed, scorer, validation_freq, callbacks, verbose, None, initial_epoch
        )
