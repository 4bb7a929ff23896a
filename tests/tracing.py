"""Spares the tests what TensorFlow spends on graphs that are run only a few times."""

import contextlib
import functools
import threading

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.ops import gen_nn_ops
from tensorflow.python.util import tf_stack

from keras_bert_zoo.backend.traced import Traced
from keras_bert_zoo.training.step import TrainingStep

EAGER_CALLS = 10  # which take a small model about as long as one trace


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
            is_early = self.calls <= EAGER_CALLS and tf.executing_eagerly()
            is_early &= threading.current_thread() is threading.main_thread()  # one switch for all
            with eagerly() if is_early else contextlib.nullcontext():
                return call(self, *arguments, **keywords)

        return counting

    for kind in (Traced, TrainingStep):
        patch.setattr(kind, "__call__", late(kind.__call__))


def run_eager_ops_directly(patch):
    """Each op would first be made a function with a graph, which takes longer than a small op.

    TensorFlow reads this option once, before its first op.
    """
    choose = pywrap_tfe.TFE_ContextOptionsSetRunEagerOpAsFunction
    patch.setattr(pywrap_tfe, choose.__name__, lambda options, _: choose(options, False))
    _keep_softmax_in_a_function(patch)


def _keep_softmax_in_a_function(patch):
    """Only there is it oneDNN's, so an eager step would round otherwise than a traced one."""
    op = gen_nn_ops.softmax

    @functools.cache
    def function_for(dtype):
        function = tf.function(lambda logits: op(logits), autograph=False)
        return function.get_concrete_function(tf.TensorSpec(None, dtype))

    def softmax(logits, name=None):
        if not tf.executing_eagerly():
            return op(logits, name)
        logits = tf.convert_to_tensor(logits)
        return function_for(logits.dtype)(logits)

    patch.setattr(gen_nn_ops, "softmax", softmax)


def forget_where_ops_were_made(patch):
    """Each op would keep the whole Python stack, pytest's part included, for error messages."""
    patch.setattr(tf_stack, "extract_stack", functools.cache(tf_stack.extract_stack))
