"""The paper's optimizer."""

import re
from typing import Any

import keras
import tensorflow as tf

from keras_bert_zoo.backend import private
from keras_bert_zoo.specs.training import PAPER_RATE, Recipe
from keras_bert_zoo.training import fused_adam, sparse_adam


@keras.saving.register_keras_serializable("keras_bert_zoo")
class AdamW(private.SharedStep, keras.optimizers.Optimizer):
    """BERT's optimizer: Adam with decoupled weight decay, a warm-up and a linear decay.

    Args:
        learning_rate: The peak rate. The schedule multiplies it, so callbacks can still set it.
        total_steps: The step at which the rate has fallen to 0. Without it, the rate does not fall.
        warmup_steps: The number of warm-up steps.
        weight_decay: It is decoupled from the gradient, and skips biases and norms.
        beta_1: The decay rate of Adam's first moment.
        beta_2: The decay rate of Adam's second moment.
        epsilon: The constant in Adam's denominator, for numerical stability.
        bias_correction: Whether Adam has bias correction. The original BERT has none.
        name: The optimizer's name.
        layer_decay: Layer-wise decay: the factor on the rate for each block down from the head.
        decay_steps: Keeps the rate constant after the warm-up, and decays it over this many last
            steps.
        **kwargs: Those of any Keras optimizer, such as `global_clipnorm`.

    >>> optimizer = zoo.AdamW(2e-5, total_steps=1000, warmup_steps=100)
    """

    def __init__(
        self,
        learning_rate: Any = PAPER_RATE,
        total_steps: int | None = None,
        warmup_steps: int = 0,
        weight_decay: float = Recipe.weight_decay,
        beta_1: float = Recipe.adam_beta1,
        beta_2: float = Recipe.adam_beta2,
        epsilon: float = Recipe.adam_epsilon,
        bias_correction: bool = Recipe.bias_correction,
        name: str = "adamw",
        layer_decay: float = Recipe.layer_decay,
        decay_steps: int | None = None,
        **kwargs: Any,
    ) -> None:
        # Keras is not told of the decay, since its own would not follow the schedule.
        super().__init__(learning_rate=learning_rate, name=name, **kwargs)
        self.total_steps, self.warmup_steps = total_steps, warmup_steps
        self.decay_steps = decay_steps
        self.decay_rate = weight_decay or 0.0
        self.beta_1, self.beta_2, self.epsilon = float(beta_1), float(beta_2), epsilon
        self.bias_correction = bias_correction
        self.layer_decay = Recipe(layer_decay=layer_decay).layer_decay

    @classmethod
    def from_recipe(cls, recipe: Recipe, total_steps: int | None) -> "AdamW":
        """Makes the optimizer. Without `total_steps`, the learning rate does not decay."""
        warmup, share = recipe.num_warmup_steps, recipe.decay_share
        return cls(
            float(recipe.learning_rate or PAPER_RATE),
            total_steps,
            int((total_steps or 0) * recipe.warmup_proportion) if warmup is None else warmup,
            recipe.weight_decay,
            recipe.adam_beta1,
            recipe.adam_beta2,
            recipe.adam_epsilon,
            recipe.bias_correction,
            layer_decay=recipe.layer_decay,
            decay_steps=None if share is None else round(share * (total_steps or 0)),
            global_clipnorm=recipe.max_grad_norm or None,
        )

    def build(self, variables: list[keras.Variable]) -> None:
        if not self.built:
            super().build(variables)
            self._means, self._squares = self.add_optimizer_variables(variables, ["m", "v"])
            self._shares = tuple(self.layer_decay**depth for depth in _depths(variables))

    def schedule(self, step: tf.Tensor) -> tf.Tensor:
        """The share of `learning_rate` that the step after `step` finished ones uses."""
        step = tf.cast(step, tf.float32)
        share = tf.ones([])
        if self.total_steps is not None:
            falling = self.total_steps - self.warmup_steps
            falling = falling if self.decay_steps is None else self.decay_steps
            share = tf.minimum(share, (self.total_steps - step) / max(falling, 1))
        if self.warmup_steps:
            share = tf.minimum(share, step / self.warmup_steps)
        return tf.maximum(share, 0.0)

    def shared(self, learning_rate: Any) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        """The factor of the decay, and the arguments of Adam's op."""
        done = tf.cast(self.iterations, tf.float32)
        rate = tf.cast(learning_rate, tf.float32) * self.schedule(done)
        powers = tf.pow([self.beta_1, self.beta_2], done + 1) * float(self.bias_correction)
        shared = {
            "lr": rate,
            "beta1": tf.constant(self.beta_1),
            "beta2": tf.constant(self.beta_2),
            "beta1_power": powers[0],
            "beta2_power": powers[1],
            # The op adds epsilon before the correction; Adam as published adds it after.
            "epsilon": self.epsilon * tf.sqrt(1 - powers[1]),
        }
        return 1 - rate * self.decay_rate, shared

    def update_step(self, gradient: Any, variable: tf.Variable, learning_rate: Any) -> None:
        decay, shared = learning_rate
        index = self.index_of(variable)
        if (share := self._shares[index]) != 1:
            shared = shared | {"lr": shared["lr"] * share}
            decay = 1 - shared["lr"] * self.decay_rate
        decay = decay if self.decay_rate and len(variable.shape) > 1 else None
        moments = self._means[index].value, self._squares[index].value
        if isinstance(gradient, sparse_adam.RowGradient):
            sparse_adam.RowUpdate(variable, *moments, decay, shared).apply_rows(gradient)
        else:
            is_sparse = isinstance(gradient, tf.IndexedSlices)
            dense = tf.convert_to_tensor(gradient) if is_sparse else gradient
            fused_adam.Update(variable, *moments, decay, shared).apply(dense)

    def get_config(self) -> dict[str, Any]:
        names = ("total_steps", "warmup_steps", "beta_1", "beta_2", "epsilon", "bias_correction")
        config = {name: getattr(self, name) for name in names}
        config |= {"layer_decay": self.layer_decay} if self.layer_decay != 1 else {}
        config |= {} if self.decay_steps is None else {"decay_steps": self.decay_steps}
        return super().get_config() | config | {"weight_decay": self.decay_rate}


def _depths(variables: list[keras.Variable]) -> list[int]:
    """The head has 0, the top block 1, and the embeddings one more than the lowest."""

    def height(path: str) -> int | None:
        if match := re.search(r"/block_(\d+)/", path):
            return int(match[1]) + 1
        return 0 if re.search(r"/(embeddings/|projection/|distances$)", path) else None

    heights = [height(getattr(variable, "path", "")) for variable in variables]
    top = max((level for level in heights if level is not None), default=0)
    return [0 if level is None else top + 1 - level for level in heights]
