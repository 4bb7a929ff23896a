"""The private names of TensorFlow, Keras and related libraries that we use: check at each upgrade.

Two other modules have some: onednn.py calls the op `_FusedQuantizedConv2D`, and session.py, which
imports nothing of this package, reads the op registry and the attribute `_XlaMustCompile`, and
calls `Session._make_callable_from_options`.

The libraries are imported late, since a model folder can be read without them.
"""

import contextlib
import hashlib
import sys
from collections.abc import Iterator
from typing import Any

KERAS_IN_TENSORFLOW = "keras.src.optimizers"  # by which importing TensorFlow imports Keras
NEVER_INLINED = {"_noinline": True}  # attributes of a `tf.function`


def layers_in(layer: Any, recursive: bool = True) -> list[Any]:
    return layer._flatten_layers(include_self=False, recursive=recursive)


def calls_in(model: Any) -> list[Any]:
    """The nodes of a functional model. Any other has none."""
    return [node for nodes in getattr(model, "_nodes_by_depth", {}).values() for node in nodes]


def compiled_metrics(model: Any) -> Any:
    """Returns those that were given to `compile`, or None."""
    return model._compile_metrics


def by_output(compiled: Any, *structures: Any) -> Iterator[tuple[Any, ...]]:
    """Yields each output's metrics, marked if weighted, and its part of each structure."""
    lists = (compiled._flat_metrics, compiled._flat_weighted_metrics)
    for plain, weighted, *parts in zip(*lists, *map(compiled._flatten_y, structures), strict=True):
        kinds = ((plain, False), (weighted, True))
        marked = [(m, is_weighted) for kind, is_weighted in kinds if kind for m in kind.metrics]
        yield marked, *parts


def build_late_metric(metric: Any, labels: int) -> None:
    """An F-score would make its variables in its first update."""
    if not metric._built:
        metric._build((None, labels), (None, labels))


def nested(model: Any, variables: Any, value_format: str) -> dict[str, Any]:
    return model._create_nested_dict(variables, value_format)


def uncast_values(variables: list[Any]) -> list[Any]:
    """Returns the stored values, even within the call of a layer that computes in 16 bits."""
    from keras.src.backend import AutocastScope

    with AutocastScope(None):
        return [variable.value for variable in variables]


def set_path(variable: Any, path: str) -> None:
    variable._path = path


@contextlib.contextmanager
def unlocked(layer: Any) -> Iterator[None]:
    """Lets a built layer take another."""
    layer._tracker.unlock()
    yield
    layer._tracker.lock()


def disable_keras_loss(model: Any, has_metrics: bool, use_xla: bool) -> None:
    """Leaves the loss to our step, after `compile`.

    Keras refuses XLA for a tokenizer, which our step never compiles.
    """
    model._compile_loss = model._loss_tracker = None
    model._jit_compile = use_xla
    if not has_metrics:
        model._compile_metrics = None


@contextlib.contextmanager
def without_loss_tracker(model: Any) -> Iterator[None]:
    """Hides Keras's loss tracker while our loop runs.

    Keras's `fit` and `evaluate` need it afterwards.
    """
    tracker, model._loss_tracker = model._loss_tracker, None
    try:
        yield
    finally:
        vars(model)["_loss_tracker"] = tracker  # past Keras's tracking, which it is known to


def restored_epoch(model: Any) -> int | None:
    """Returns the epoch that `BackupAndRestore` restored. It is given once."""
    epoch, model._initial_epoch = getattr(model, "_initial_epoch", None), None
    return epoch


@contextlib.contextmanager
def without_all_reduce(optimizer: Any) -> Iterator[None]:
    optimizer._all_reduce_sum_gradients = list
    try:
        yield
    finally:
        del optimizer._all_reduce_sum_gradients


@contextlib.contextmanager
def without_grappler() -> Iterator[None]:
    """Turns Grappler off in this thread. The public switch is for all, and slow to turn."""
    from tensorflow.python.eager import context

    eager_context = context.context()
    earlier = eager_context.function_call_options
    config = context.config_pb2.ConfigProto.FromString(earlier.config_proto_serialized)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    eager_context.function_call_options = context.FunctionCallOptions(earlier.executor_type, config)
    try:
        yield
    finally:
        eager_context.function_call_options = earlier


class SharedStep:
    """A mixin for an optimizer that computes once what all its variables share."""

    def shared(self, learning_rate: Any) -> Any:
        """`update_step` gets the result in the learning rate's place."""
        raise NotImplementedError

    def _backend_update_step(self: Any, gradients: Any, variables: Any, rate: Any) -> None:
        super()._backend_update_step(gradients, variables, self.shared(rate))  # type: ignore[misc]

    def index_of(self: Any, variable: Any) -> int:
        return self._get_variable_index(variable)


def name_sentencepiece_model(tokenizer: Any, model: bytes) -> None:
    """Names the op's resource. Before 2.22, an unnamed one is freed with its kernel."""
    ops = sys.modules[type(tokenizer).__module__].gen_sentencepiece_tokenizer
    name = hashlib.sha256(model).hexdigest()
    tokenizer._model_resource._resource_handle = ops.sentencepiece_op(model=model, shared_name=name)


def keras_nlp_parts(block: Any) -> dict[str, list[Any]]:
    """The layers of its `TransformerEncoder`, by the name of the layer that they make up here."""
    attention = block._self_attention_layer
    return {
        "attention/qkv": [attention.query_dense, attention.key_dense, attention.value_dense],
        "attention/out": [attention.output_dense],
        "attention_norm": [block._self_attention_layer_norm],
        "expand": [block._feedforward_intermediate_dense],
        "contract": [block._feedforward_output_dense],
        "output_norm": [block._feedforward_layer_norm],
    }


def is_in_xla() -> bool:
    """Whether the function that is being traced will be compiled by XLA."""
    import tensorflow as tf

    return bool(tf.__internal__.get_enclosing_xla_context())


def regex_split_op() -> Any:
    """Returns the op itself. tensorflow-text's wrapper adds ragged tensors around it."""
    from tensorflow_text.python.ops.regex_split_ops import gen_regex_split_ops

    return gen_regex_split_ops.regex_split_with_offsets


def fast_wordpiece_builder() -> Any:
    from tensorflow_text.core.pybinds import pywrap_fast_wordpiece_tokenizer_model_builder

    return pywrap_fast_wordpiece_tokenizer_model_builder.build_fast_wordpiece_model


def converter_error() -> type[Exception]:
    """What `TFLiteConverter` raises for an op that LiteRT lacks."""
    from tensorflow.lite.python.convert_phase import ConverterError

    return ConverterError
