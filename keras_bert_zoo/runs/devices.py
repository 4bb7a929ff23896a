"""Where the model of `finetune` and `pretrain` lives."""

import dataclasses
from collections.abc import Callable
from typing import Any

import keras

from keras_bert_zoo.backend import cpu_features, strategies
from keras_bert_zoo.errors import log
from keras_bert_zoo.layers import parts
from keras_bert_zoo.specs.runs import RunningOptions
from keras_bert_zoo.specs.training import Recipe

_TPU_STEPS_PER_CALL = 100


class Devices:
    """Make it before TensorFlow's first op."""

    def __init__(self, options: RunningOptions) -> None:
        self.options = options
        self.strategy = strategies.create(options.distribution_strategy, options.tpu)
        self.is_chief = strategies.is_chief(self.strategy)
        steps = options.steps_per_execution or (_TPU_STEPS_PER_CALL if options.tpu else 1)
        self.execution = dataclasses.replace(options.execution, steps_per_execution=steps)
        # What of these options a run's result depends on.
        self.identity = (options.dtype, options.execution.gradient_accumulation_steps)

    def model(self, make: Callable[[], Any], recipe: Recipe, seed: int) -> Any:
        keras.utils.set_random_seed(seed)  # for the new weights
        with parts.under_policy(self.options.dtype), self.strategy.scope():
            model = make()
        model.compile(**dataclasses.asdict(recipe), **dataclasses.asdict(self.execution))
        return model

    def advise(self, hidden_size: int) -> None:
        is_plain = self.options.dtype == "float32" and strategies.has_only_cpus()
        if is_plain and cpu_features.gains_from_bfloat16(hidden_size):
            log.info("This processor has bfloat16, so --dtype=mixed_bfloat16 would train faster.")
