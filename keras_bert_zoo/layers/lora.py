"""LoRA: a frozen kernel's change, as the product of two thin matrices."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_bert_zoo.errors import require


class Adapter(keras.layers.Layer):
    """The kernel's units are in equal `parts`, and those that are true get a pair of matrices."""

    def __init__(
        self, shape: Sequence[int], rank: int, alpha: float, parts: Sequence[bool]
    ) -> None:
        super().__init__(name="adapter")
        inputs, units, count = shape[0], shape[1] // len(parts), sum(parts)
        is_sound = isinstance(rank, int) and 0 < rank <= inputs
        require(is_sound, f"a LoRA rank must be a whole number from 1 to {inputs}, not {rank!r}.")
        self.rank, self.alpha, self.parts = rank, alpha, tuple(parts)
        drawn = keras.initializers.RandomUniform(-(inputs**-0.5), inputs**-0.5)
        self.down = self.add_weight((inputs, count * rank), drawn, name="down")
        self.up = self.add_weight((count, rank, units), "zeros", name="up")
        self.built = True

    @property
    def description(self) -> dict[str, Any]:
        """The arguments of `Linear.enable_lora` that give it."""
        return {"rank": self.rank, "lora_alpha": self.alpha, "parts": list(self.parts)}

    def call(self, x: tf.Tensor, units: slice | None = None) -> tf.Tensor:
        return tf.matmul(tf.matmul(x, self.down), self._spread_up()[:, units or slice(None)])

    def change(self) -> tf.Tensor:
        return tf.matmul(self.down, self._spread_up())

    def _spread_up(self) -> tf.Tensor:
        """[count * rank, all units]: each matrix under its own part, so that one matmul serves."""
        up = tf.convert_to_tensor(self.up)
        is_adapted = [n for n, is_own in enumerate(self.parts) if is_own]
        places = tf.one_hot(is_adapted, len(self.parts), dtype=up.dtype) * (self.alpha / self.rank)
        return tf.reshape(
            up[:, :, None] * places[:, None, :, None], [len(is_adapted) * self.rank, -1]
        )
