"""Turns errors from inside a graph into `InputError`s, where the user can fix them."""

import contextlib
import errno
import os
import re
from collections.abc import Iterator

import tensorflow as tf

from keras_bert_zoo.errors import InputError, RefusedRows
from keras_bert_zoo.specs.request_bounds import refusal_in

_LOST_PEER = (tf.errors.UnavailableError, tf.errors.AbortedError)


@contextlib.contextmanager
def explained_errors() -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        if explanation := _explanation(error):
            raise InputError(explanation) from None
        raise


@contextlib.contextmanager
def refusing_rows() -> Iterator[None]:
    """Raises `RefusedRows` where an export's graph refuses a request."""
    try:
        yield
    except tf.errors.InvalidArgumentError as error:
        cause = refusal_in(error.message) or error.message.splitlines()[0][:300]
        raise RefusedRows(cause) from None


@contextlib.contextmanager
def writing(path: object) -> Iterator[None]:
    """Gives TensorFlow's failure to write, as on a full disk, the form that Python's has."""
    try:
        yield
    except tf.errors.OpError as error:
        causes = (code for code in errno.errorcode if os.strerror(code) in str(error))
        if (code := max(causes, key=lambda code: len(os.strerror(code)), default=None)) is None:
            raise
        raise OSError(code, os.strerror(code), str(path)) from None


def _explanation(error: tf.errors.OpError) -> str | None:
    if failed := re.search(r"assertion failed: \[(.*?)\](.*)", error.message):
        return (failed[1] + failed[2].split(" [Op:")[0]).replace("\\'", "'")
    if isinstance(error, tf.errors.OutOfRangeError):
        return "the training data ran out. It must be readable once per epoch."
    if isinstance(error, tf.errors.DataLossError):
        return "a record file is damaged: a checksum is wrong. Copy or prepare the records again."
    if isinstance(error, tf.errors.ResourceExhaustedError) and "OOM" in error.message:
        return (
            "the device is out of memory. Use smaller batches with gradient_accumulation_steps, "
            "or recompute_activations."
        )
    if isinstance(error, _LOST_PEER) or "Collective ops is aborted" in error.message:
        return "a worker or a device has gone away. Start all the workers again."
    return None
