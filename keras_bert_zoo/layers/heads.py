"""What sits on the encoder. Each head's `call` goes from a batch to float32 logits."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_bert_zoo.layers import parts
from keras_bert_zoo.layers.encoder import Encoded, Encoder
from keras_bert_zoo.specs.encoder import EncoderConfig
from keras_bert_zoo.specs.settings import EmbedderSettings, SlidingSettings
from keras_bert_zoo.text.batch import Batch, is_given

NO_CHOICE = -1e9


def _head_seed(seed: tf.Tensor | None, number: int = 1) -> tf.Tensor | None:
    return parts.next_seed(seed, -number)  # the encoder counts upward


def _last_layer(inputs: int, outputs: int) -> parts.Linear:
    """It computes in float32 under any policy: in bfloat16, a score would have two digits."""
    with parts.under_policy("float32"):
        return parts.Linear(inputs, outputs, 0.0, "logits")


class Head(keras.layers.Layer):
    """The encoder is an argument, so that its weights have one owner."""

    outputs_per_token = 0

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(name="head")
        self.config = config
        self.built = True

    def compute_output_spec(self, states: Any, shape: tuple[Any, ...]) -> keras.KerasTensor:
        """Returns the output's spec for `summary`, whose task knows the shape."""
        return keras.KerasTensor(shape, "float32")


class SentenceHead(Head):
    """A dense layer on the pooler, or on the tokens' mean at length 1: [batch, outputs]."""

    def __init__(self, config: EncoderConfig, outputs: int, pooling: str = "cls") -> None:
        super().__init__(config)
        self.pooling = pooling
        self.early_dropout = config.head_style.drops_before_pooler
        self.logits = _last_layer(config.hidden_size, outputs)

    def vectors(self, batch: Batch, encoder: Encoder, seed: tf.Tensor | None) -> tf.Tensor:
        """Returns the input of the last layer."""
        if self.pooling == "mean":
            states, layout = encoder.encode(batch, seed)
            return tf.math.l2_normalize(layout.mean(states[-1]), axis=1)
        rate, summary = self.config.head_dropout_rate, encoder.summarize(batch, seed)
        early_rate = rate if self.early_dropout else self.config.pooler_dropout_rate
        summary = parts.dropout(summary, early_rate, _head_seed(seed, 2))
        return parts.dropout(encoder.pool(summary), rate, _head_seed(seed))

    def call(self, batch: Batch, *, encoder: Encoder, seed: tf.Tensor | None) -> tf.Tensor:
        return tf.cast(self.logits(self.vectors(batch, encoder, seed)), tf.float32)


class ChoiceHead(SentenceHead):
    """A score for each choice: [batch, choices], and far below the others where there is none."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(config, 1)
        self.early_dropout = False

    def call(self, batch: Batch, *, encoder: Encoder, seed: tf.Tensor | None) -> tf.Tensor:
        scores = super().call(batch.flat(), encoder=encoder, seed=seed)
        return tf.where(batch.lengths > 0, tf.reshape(scores, tf.shape(batch.lengths)), NO_CHOICE)


class TokenHead(Head):
    """A dense layer on each token: [batch, width, outputs].

    For the paper's feature-based use, it can read other layers than the last, through a BiLSTM.
    """

    def __init__(
        self, config: EncoderConfig, outputs: int, dropout_rate: float, settings: SlidingSettings
    ) -> None:
        super().__init__(config)
        feature_layers, bilstm_size = settings.feature_layers, settings.bilstm_size
        self.is_pooled = config.head_style.shares_pooler and feature_layers == "last"
        self.dropout_rate = config.head_dropout_rate if self.is_pooled else dropout_rate
        blocks = list(range(1, config.num_layers + 1))
        single = {"embeddings": 0, "second_to_last": config.num_layers - 1, "last": blocks[-1]}
        self.read = (single[feature_layers],) if feature_layers in single else tuple(blocks)
        if feature_layers.endswith("last_four"):
            self.read = self.read[-4:]

        size, self.mix = config.hidden_size, None
        if feature_layers.startswith("sum"):
            self.mix = self.add_weight(shape=(len(self.read),), initializer="zeros", name="mix")
        else:
            size *= len(self.read)
        self.bilstms = []
        for number in range(settings.bilstm_layers):
            lstm = keras.layers.LSTM(
                bilstm_size // 2, return_sequences=True, use_cudnn=False, name="lstm"
            )
            self.bilstms.append(keras.layers.Bidirectional(lstm, name=f"bilstm_{number}"))
            self.bilstms[-1].build((None, None, size))
            size = bilstm_size
        self.logits = _last_layer(size, outputs)
        self.outputs_per_token = outputs

    def vectors(self, batch: Batch, encoder: Encoder, seed: tf.Tensor | None) -> tf.Tensor:
        hidden, layout = self._packed_vectors(batch, encoder, seed)
        return layout.pad(hidden)

    def call(self, batch: Batch, *, encoder: Encoder, seed: tf.Tensor | None) -> tf.Tensor:
        hidden, layout = self._packed_vectors(batch, encoder, seed)
        return layout.pad(tf.cast(self.logits(hidden), tf.float32))

    def _packed_vectors(
        self, batch: Batch, encoder: Encoder, seed: tf.Tensor | None
    ) -> tuple[tf.Tensor, Any]:
        encoded = encoder.encode(batch, seed if encoder.trainable else None)
        layout, hidden = encoded.layout, self._features(encoded)
        if self.is_pooled:
            hidden = encoder.pool(hidden)
        for number, bilstm in enumerate(self.bilstms):
            hidden = parts.dropout(hidden, self.dropout_rate, _head_seed(seed, 2 + number))
            padded = bilstm(layout.pad(hidden), mask=layout.mask)
            hidden = tf.gather_nd(padded, tf.stack([layout.token_rows, layout.token_positions], 1))
        return parts.dropout(hidden, self.dropout_rate, _head_seed(seed)), layout

    def _features(self, encoded: Encoded) -> tf.Tensor:
        states = [encoded.states[index] for index in self.read]
        if self.mix is None:
            return tf.concat(states, axis=1)
        return tf.einsum("l,lth->th", tf.nn.softmax(self.mix), tf.stack(states))


class MaskedLmHead(Head):
    """Scores the vocabulary at the batch's `positions` [batch, n], or everywhere without them."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(config)
        if not config.head_style.shares_pooler:
            self.transform = parts.Linear(config.hidden_size, config.table_width, 0.0, "transform")
            self.norm = parts.Norm(config, "norm", config.table_width)
        self.bias = self.add_weight(shape=(config.vocab_size,), initializer="zeros", name="bias")
        self.outputs_per_token = config.vocab_size

    def call(self, batch: Batch, *, encoder: Encoder, seed: tf.Tensor | None) -> tf.Tensor:
        if not is_given(batch.positions):
            states, layout = encoder.encode(batch, seed)
            return layout.pad(self.score(states[-1], encoder))
        logits = self.score(encoder.encode(batch, seed, batch.positions).states[-1], encoder)
        return tf.reshape(logits, [*keras.ops.shape(batch.positions), self.config.vocab_size])

    def states(self, batch: Batch, encoder: Encoder, seed: tf.Tensor | None) -> tf.Tensor:
        """The last layer's at those positions: [batch, n, hidden]."""
        if not is_given(batch.positions):
            states, layout = encoder.encode(batch, seed)
            return layout.pad(states[-1])
        states = encoder.encode(batch, seed, batch.positions).states
        return tf.reshape(states[-1], [*keras.ops.shape(batch.positions), self.config.hidden_size])

    def score(self, states: tf.Tensor, encoder: Encoder) -> tf.Tensor:
        """[n, hidden] -> [n, vocabulary]."""
        style = self.config.head_style
        if style.shares_pooler:
            hidden = encoder.pool(states)
        else:
            activation = parts.ACTIVATIONS[style.masked_lm_activation or self.config.activation]
            hidden = self.norm(activation(self.transform(states)))
        bias = tf.cast(self.bias, hidden.dtype)
        return tf.cast(tf.nn.bias_add(encoder.embeddings.match(hidden), bias), tf.float32)


class PoolingHead(Head):
    """One vector per row, perhaps through dense layers: [batch, width]."""

    def __init__(self, config: EncoderConfig, layers: Sequence[Mapping[str, Any]]) -> None:
        super().__init__(config)
        self.width = config.hidden_size
        self.dense, self.residuals = [], {}
        for number, layer in enumerate(layers):
            sizes = (self.width, layer["units"], 0.0)
            self.dense.append(parts.Linear(*sizes, f"dense_{number}", layer["has_bias"]))
            if layer["adds_input"] and self.width != layer["units"]:
                self.residuals[str(number)] = parts.Linear(*sizes, f"residual_{number}", False)
            self.width = layer["units"]

    def call(
        self,
        batch: Batch,
        *,
        encoder: Encoder,
        seed: tf.Tensor | None,
        settings: EmbedderSettings,
        skipped: tf.Tensor | None,
    ) -> tf.Tensor:
        """The pooling leaves out each row's first `skipped` tokens."""
        if settings.pooling == "cls":
            positions = encoder.summary_positions(batch.lengths)
            if skipped is not None:
                positions = tf.expand_dims(tf.where(batch.lengths > skipped, skipped, 0), 1)
            vectors = tf.cast(encoder.encode(batch, seed, positions).states[-1], tf.float32)
        else:
            states, layout = encoder.encode(batch, seed)
            vectors = layout.mean(states[-1], skipped)
        for number, layer in enumerate(settings.dense_layers):
            changed = parts.ACTIVATIONS[layer["activation"]](self.dense[number](vectors))
            if layer["adds_input"]:
                carried = self.residuals.get(str(number), tf.identity)(vectors)
                changed += tf.cast(carried, changed.dtype)
            vectors = tf.cast(changed, tf.float32)
        return vectors
