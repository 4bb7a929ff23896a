"""Where the model of `finetune` and `pretrain` lives."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import keras

from keras_bert_zoo.backend import cpu_features, strategies
from keras_bert_zoo.errors import log
from keras_bert_zoo.layers import parts
from keras_bert_zoo.runs import earlier_runs
from keras_bert_zoo.specs.commands import FinetuneOptions, PretrainOptions
from keras_bert_zoo.specs.runs import RunningOptions
from keras_bert_zoo.specs.training import Recipe

_TPU_STEPS_PER_CALL = 100
_AMPERE = (8, 0)  # the first compute capability with bfloat16
_Options = TypeVar("_Options", FinetuneOptions, PretrainOptions)


class Devices:
    """Make it before TensorFlow's first op."""

    def __init__(self, options: RunningOptions) -> None:
        self.options = options
        self.strategy = strategies.create(options.distribution_strategy, options.tpu)
        self.is_chief = strategies.is_chief(self.strategy)
        steps = options.steps_per_execution or (_TPU_STEPS_PER_CALL if options.tpu else 1)
        self.execution = dataclasses.replace(options.execution, steps_per_execution=steps)

    @property
    def identity(self) -> tuple[str, int]:
        """What of these options a run's result depends on."""
        return self.options.dtype, self.execution.gradient_accumulation_steps

    def with_dtype(self, options: _Options, hidden_size: int) -> _Options:
        """Settles `--dtype=auto`. A run that has begun keeps its own, on whatever machine."""
        if self.options.dtype != "auto":
            return options
        gains = strategies.from_chief(self.strategy, int(self._gains_from_bfloat16(hidden_size)))
        dtype = earlier_runs.dtype_begun(options) or ("mixed_bfloat16" if gains else "float32")
        if dtype != "float32":
            log.info("Training computes in %s. --dtype=float32 turns that off.", dtype)
        self.options = dataclasses.replace(self.options, dtype=dtype)
        return dataclasses.replace(options, running=self.options)

    def _gains_from_bfloat16(self, hidden_size: int) -> bool:
        if strategies.is_tpu(self.strategy):
            return True
        if capabilities := strategies.gpu_capabilities():
            return min(capabilities) >= _AMPERE
        return cpu_features.trains_faster_in_bfloat16(hidden_size)

    def model(self, make: Callable[[], Any], recipe: Recipe, seed: int) -> Any:
        keras.utils.set_random_seed(seed)  # for the new weights
        with parts.under_policy(self.options.dtype), self.strategy.scope():
            model = make()
        model.compile(**dataclasses.asdict(recipe), **dataclasses.asdict(self.execution))
        return model
