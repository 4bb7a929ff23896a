"""The padding-free encoder."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from keras_bert_zoo.backend import private, strategies
from keras_bert_zoo.backend.placement import on_host_if
from keras_bert_zoo.errors import InputError, log
from keras_bert_zoo.formats import huggingface, sources
from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.layers import attention_patterns, block, parts, weights
from keras_bert_zoo.layers.convolution import Convolution
from keras_bert_zoo.layers.custom_gradients import with_dense_gradient
from keras_bert_zoo.layers.embeddings import Embeddings
from keras_bert_zoo.layers.layout import Layout
from keras_bert_zoo.layers.micro_batches import in_slices
from keras_bert_zoo.layers.positions import distance_bias
from keras_bert_zoo.layers.shared_traces import SharedTraces
from keras_bert_zoo.specs import versions
from keras_bert_zoo.specs.encoder import EncoderConfig
from keras_bert_zoo.specs.vocabulary import Vocabulary
from keras_bert_zoo.text.batch import Batch, is_given
from keras_bert_zoo.text.tokenizer import Tokenizer


class Encoded(NamedTuple):
    states: list[tf.Tensor]  # [tokens, hidden] after the embeddings, then after each block
    layout: Layout


@keras.saving.register_keras_serializable("keras_bert_zoo")
class Encoder(keras.layers.Layer):
    """The transformer: from a tokenizer's batch to a vector for each token.

    It is padding-free: all but attention runs on the batch's real tokens alone.

    Args:
        config: Its shape.
        pooler: Whether it has the dense layer that gives `pooled_output`.
        initialize: Whether the weights are drawn at random. If not, they are 0.
        **kwargs: Those of any Keras layer.

    Returns:
        When called, a dict with `sequence_output`, [batch, width, hidden], and `pooled_output`.

    >>> text = keras.Input((), dtype="string", name="text")
    >>> batch = zoo.Tokenizer.from_pretrained("bert-tiny")(text)
    >>> pooled = zoo.Encoder.from_pretrained("bert-tiny")(batch)["pooled_output"]
    >>> model = keras.Model(text, keras.layers.Dense(1)(pooled))
    """

    export_override: int | None = None  # the tokens of a slice, while an export is traced
    vocabulary: Vocabulary | None = None  # that it was loaded with

    def __init__(
        self, config: EncoderConfig, pooler: bool = True, initialize: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.config = config
        stddev = config.initializer_range if initialize else 0.0
        size, count = config.hidden_size, config.num_layers
        with parts.under_policy(self.dtype_policy):
            self.embeddings = Embeddings(config, stddev)
            self.projection = self.distances = self.pooler = self.pooler_norm = None
            if config.table_width != size:
                self.projection = parts.Linear(config.table_width, size, stddev, "projection")
            if config.distance_buckets or config.relative_buckets:
                shape = (config.distance_buckets, config.num_heads)
                shape = (2 * config.relative_buckets, size) if config.relative_buckets else shape
                drawn = parts.initializer(stddev)
                self.distances = self.add_weight(shape, drawn, name="distances", autocast=False)
            if config.relative_buckets:
                self.distances_norm = parts.Norm(config, "distances_norm")
            if config.convolution_size:
                self.convolution = Convolution(config, stddev)
            self.blocks = [block.Block(config, stddev, index) for index in range(count)]
            self.final_norm = parts.Norm(config, "final_norm") if config.norms_first else None
            if pooler:
                self.pooler = parts.Linear(size, size, stddev, "pooler", config.pooler_bias)
            if pooler and config.head_style.shares_pooler:
                self.pooler_norm = parts.Norm(config, "pooler_norm")
        self.trainable = kwargs.get("trainable", True)  # which now reaches the layers within
        self.recomputes = False  # whether training keeps only each block's input
        self.attends_by_head = False  # whether training holds one head's scores at a time
        self.supports_jit = False  # or Keras would have XLA compile it for each count of tokens
        weights.give_paths(weights.by_name(self, self.name))
        self.built = True

    @classmethod
    def from_pretrained(
        cls, source: sources.Source, revision: str | None = None, **overrides: Any
    ) -> "Encoder":
        """Loads an encoder without any head.

        Args:
            source: A short name from `bert-zoo models`, a Hugging Face id or a folder.
            revision: The branch, tag or commit of a model that is downloaded.
            **overrides: Fields of `EncoderConfig`, `name`, `trainable`, `dtype` or `pooler`.

        Returns:
            The encoder.
        """
        if strategies.has_workers(tf.distribute.get_strategy()):
            log.warning("Keras's own fit does not run on several workers. Train with zoo.fit.")
        checkpoint = sources.read_checkpoint(source, revision)
        layer_options = overrides.keys() & {"name", "trainable", "dtype", "pooler"}
        options = {name: overrides.pop(name) for name in layer_options}
        encoder = cls(checkpoint.config.override(**overrides), initialize=False, **options)
        if "encoder/pooler/kernel" in weights.fill(weights.by_name(encoder, "encoder"), checkpoint):
            log.warning(
                "%s has no pooler, so pooled_output is random until it is trained. If you read "
                "only sequence_output, give pooler=False.",
                checkpoint.source,
            )
        encoder.vocabulary = checkpoint.vocabulary
        return encoder

    def save_pretrained(self, folder: sources.Source, tokenizer: Tokenizer | None = None) -> None:
        """Writes a model folder with no head, which any task and transformers can start from.

        Args:
            folder: Where to write. It is made if it is not there.
            tokenizer: The one that feeds it. By default the one that it was loaded with, which an
                encoder from a `.keras` file does not know.

        >>> zoo.Encoder.from_pretrained("bert-tiny").save_pretrained("encoder")
        >>> zoo.TextRegressor.from_pretrained("encoder").encoder.config.hidden_size
        128
        """
        vocabulary = tokenizer.vocabulary if tokenizer else self.vocabulary
        if vocabulary is None:
            raise InputError("this encoder does not know its vocabulary. Give its tokenizer too.")
        stored = weights.for_checkpoint({"encoder": self})
        checkpoint = Checkpoint(self.name, self.config, vocabulary, stored)
        huggingface.write(checkpoint, Path(folder).expanduser())

    def enable_lora(self, rank: int, lora_alpha: float | None = None) -> None:
        """Freezes all but the pooler, and adds adapters to each block's queries and values.

        `lora_alpha` is by default twice the rank.
        """
        for layer in self.blocks:
            layer.attention.qkv.enable_lora(rank, lora_alpha or 2 * rank, (True, False, True))
        for name, variable in weights.by_name(self, "").items():
            variable.trainable = "/adapter/" in name or name.startswith("/pooler")

    @tf.autograph.experimental.do_not_convert
    def call(
        self,
        batch: Mapping[str, tf.Tensor],
        training: bool | None = None,
        output_hidden_states: bool = False,
        output_attentions: bool = False,
    ) -> dict[str, Any]:
        """Outputs are 0 at padding.

        `hidden_states` lists the embeddings and each block's output, and `attentions` each block's
        [batch, heads, queries, keys], before dropout.
        """

        def outputs(part: Batch) -> dict[str, Any]:
            states, layout = self.encode(part, parts.dropout_seed(training, None))
            named: dict[str, Any] = {"sequence_output": layout.pad(states[-1])}
            if self.pooler:
                named["pooled_output"] = self.pool(self._summary(states[-1], layout))
            if output_hidden_states:
                named["hidden_states"] = list(map(layout.pad, states))
            if output_attentions:
                named["attentions"] = self._attentions(states, layout)
            return named

        inputs = Batch.of(batch)
        if private.is_in_xla() and not is_given(inputs.capacity):
            inputs = inputs._replace(capacity=tf.size(inputs.input_ids))  # one compilation a shape
        if not self.export_override or output_hidden_states or output_attentions:
            return outputs(inputs)
        names = ["sequence_output", "pooled_output"][: 1 + (self.pooler is not None)]
        dtypes = [self.compute_dtype] * len(names)
        sliced = in_slices(
            lambda part: [*outputs(part).values()], inputs, self.export_override, dtypes
        )
        return dict(zip(names, sliced, strict=True))

    def _attentions(self, states: list[tf.Tensor], layout: Layout) -> list[tf.Tensor]:
        """Worked out anew from the states, so that the usual pass has no thought of them."""
        config, attentions = self.config, []
        for index, (layer, hidden) in enumerate(zip(self.blocks, states, strict=False)):
            if config.norms_first and layer.attention_norm:
                hidden = layer.attention_norm(hidden)
            pattern = attention_patterns.in_full(layout, config, config.is_local(index))
            attentions.append(
                layer.attention.attention_probs(hidden, pattern, self._distances_in(pattern))
            )
        return attentions

    def _distances_in(self, pattern: attention_patterns.AttentionPattern) -> tf.Tensor | None:
        """Returns the relative position bias or embeddings for each block's attention."""
        if self.config.relative_buckets:
            return tf.gather(
                self.distances_norm(tf.convert_to_tensor(self.distances)), pattern.relative_rows
            )
        return (
            None if self.distances is None else distance_bias(self.distances, pattern.layout.width)
        )

    def encode(
        self,
        batch: Batch | Mapping[str, tf.Tensor],
        seed: tf.Tensor | None = None,
        positions: tf.Tensor | None = None,
    ) -> Encoded:
        """Every layer's flat states. Dropout is on if there is a `seed`.

        Given `positions` [batch, n], the last block works only there, and its state is
        [batch * n, hidden].
        """
        batch = Batch.of(batch)
        ids, segments, lengths = (tf.cast(values, tf.int32) for values in batch[:3])
        # Flattened here, on each replica: a flat batch would be split in the wrong places.
        capacity = batch.capacity if is_given(batch.capacity) else None
        config, is_training = self.config, seed is not None
        # TensorFlow keeps int32 on the host, so on a GPU these ops would go back and forth.
        with on_host_if(capacity is None and strategies.gpu_bytes() > 0):
            layout = Layout(lengths, tf.shape(ids)[1], capacity, rounds=bool(self.export_override))
            flat_ids, places = layout.flatten(ids), layout.token_positions
            # An export bounds both, and XLA drops checks.
            if capacity is None and not self.export_override:
                flat_ids, places = self.embeddings.checked(flat_ids, places, lengths)
            seen = layout.widened() if self.export_override else layout
            near: attention_patterns.AttentionPattern
            near = whole = attention_patterns.FullAttention(seen, config, is_training)
            if config.global_every > 1:
                near = attention_patterns.SlidingWindowAttention(seen, config)
        whole.is_by_head = self.attends_by_head and is_training
        # An argument of each block, since a recomputed one has gradients for those alone.
        shared = [] if self.distances is None else [self._distances_in(whole)]

        hidden = self.embeddings(flat_ids, places, layout.flatten(segments))
        rate = config.embedding_dropout_rate
        hidden = parts.dropout(hidden, config.dropout_rate if rate is None else rate, seed)
        states = [hidden := self.projection(hidden) if self.projection else hidden]
        traces = SharedTraces()
        for index, layer in enumerate(self.blocks):
            seed = parts.next_seed(seed, block.DROPOUTS)
            pattern = near if config.is_local(index) else whole
            wanted = positions if layer is self.blocks[-1] else None
            run: Any = functools.partial(
                layer.__call__, pattern=pattern, positions=wanted, seed=seed
            )
            # XLA would take all of a shared trace's inputs for constants, since it returns shapes.
            if is_training and wanted is None and tf.inside_function() and not layout.is_static:
                run = functools.partial(traces.run, layer, pattern, seed)
            if self.recomputes and is_training:  # which draws the same dropout again
                hidden = with_dense_gradient(tf.recompute_grad(run)(hidden, *shared))
            else:
                hidden = run(hidden, *shared)
            if index == 0 and config.convolution_size:
                where = {"layout": layout, "positions": wanted, "seed": parts.next_seed(seed, -1)}
                hidden = self.convolution(states[0], hidden, **where)
            states.append(tf.cast(hidden, self.compute_dtype))
        if self.final_norm:
            states[-1] = self.final_norm(hidden, is_training=is_training)
        return Encoded(states, layout)

    def summarize(self, batch: Batch, seed: tf.Tensor | None) -> tf.Tensor:
        """[batch, hidden]: what the pooler is given."""
        if self.config.summary == "cls":
            return self.encode(batch, seed, self.summary_positions(batch.lengths)).states[-1]
        states, layout = self.encode(batch, seed)
        return self._summary(states[-1], layout)

    def _summary(self, last: tf.Tensor, layout: Layout) -> tf.Tensor:
        if self.config.summary == "cls":
            return layout.only(last, self.summary_positions(layout.lengths))
        return tf.cast(layout.mean(last), last.dtype)

    def summary_positions(self, lengths: tf.Tensor) -> tf.Tensor:
        """[batch, 1]: `[CLS]`, or the last token in a causal model, where `[CLS]` sees nothing."""
        last = tf.maximum(tf.cast(lengths, tf.int32) - 1, 0)
        return tf.expand_dims(last if self.config.causal else tf.zeros_like(last), 1)

    def pool(self, summary: tf.Tensor) -> tf.Tensor:
        assert self.pooler is not None
        activation = self.config.pooler_activation or self.config.head_style.pooler_activation
        pooled = parts.ACTIVATIONS[activation](self.pooler(summary))
        return self.pooler_norm(pooled) if self.pooler_norm else pooled

    def compute_output_spec(
        self,
        batch: Any,
        training: bool | None = None,
        output_hidden_states: bool = False,
        output_attentions: bool = False,
    ) -> dict[str, Any]:
        rows, width = batch["input_ids"].shape
        size, dtype = self.config.hidden_size, self.compute_dtype
        specs: dict[str, Any] = {"sequence_output": keras.KerasTensor((rows, width, size), dtype)}
        if self.pooler is not None:
            specs["pooled_output"] = keras.KerasTensor((rows, size), dtype)
        if output_hidden_states:
            count, shape = len(self.blocks) + 1, (rows, width, size)
            specs["hidden_states"] = [keras.KerasTensor(shape, dtype) for _ in range(count)]
        if output_attentions:
            square = (rows, self.config.num_heads, width, width)
            specs["attentions"] = [keras.KerasTensor(square, "float32") for _ in self.blocks]
        return specs

    def get_config(self) -> dict[str, Any]:
        exceptions = weights.trainable_exceptions({"encoder": self})
        return {
            "name": self.name,
            "trainable": self.trainable,
            "dtype": self.dtype_policy.name,
            "format_version": versions.FORMAT_VERSION,
            "config": versions.stored(self.config),
            "pooler": self.pooler is not None,
            **weights.adapters_config({"encoder": self}),
        } | ({"trainable_parts": exceptions} if exceptions else {})

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Encoder":
        """Makes an encoder with new random weights, as Keras's `clone_model` expects."""
        options = versions.without_version(config)
        exceptions, adapters = options.pop("trainable_parts", {}), options.pop("adapters", {})
        encoder = cls(EncoderConfig(**options.pop("config")), **options)
        weights.add_adapters({"encoder": encoder}, adapters)
        weights.set_trainable({"encoder": encoder}, exceptions)
        return encoder
