"""Shortcuts past TensorFlow's overhead on tiny models, for the tests that only CI has to wait for.

None changes what an op computes, though an eager op may round differently. `tools/test` takes none.
"""

import contextlib
import functools
import threading

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.data.ops import multi_device_iterator_ops
from tensorflow.python.eager import context
from tensorflow.python.util import tf_stack

from keras_bert_zoo.backend.traced import Traced
from keras_bert_zoo.batches import feeds
from keras_bert_zoo.training.step import TrainingStep

_EAGER_CALLS = 10  # which take a small model about as long as one trace


@contextlib.contextmanager
def eagerly():
    earlier = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(earlier)


def trace_late(patch):
    """Has each of our functions, and each training step, traced only once it is called often."""

    def late(call):
        def counting(self, *arguments, **keywords):
            self.calls = getattr(self, "calls", 0) + 1
            is_early = self.calls <= _EAGER_CALLS and tf.executing_eagerly()
            is_early &= threading.current_thread() is threading.main_thread()  # one switch for all
            with eagerly() if is_early else contextlib.nullcontext():
                return call(self, *arguments, **keywords)

        return counting

    for kind in (Traced, TrainingStep):
        patch.setattr(kind, "__call__", late(kind.__call__))


@functools.lru_cache(1)  # so it acts only on a change
def run_eager_ops_directly(is_direct):
    """Each op would first be made a function with a graph, which takes longer than a small op."""
    context.ensure_initialized()
    pywrap_tfe.TFE_ContextSetRunEagerOpAsFunction(context.context()._handle, not is_direct)
    context.context().clear_kernel_cache()


def forget_where_ops_were_made(patch):
    """Each op would keep the whole Python stack, pytest's part included, for error messages."""
    patch.setattr(tf_stack, "extract_stack", functools.cache(tf_stack.extract_stack))


def skip_the_replicas_autotuner(patch):
    """tf.distribute gives each device an iterator of its own, which our options do not reach."""
    make = multi_device_iterator_ops._create_device_dataset
    patch.setattr(
        multi_device_iterator_ops,
        make.__name__,
        lambda *arguments: feeds.without_autotuning(make(*arguments)),
    )
