"""What must not go to a GPU."""

import contextlib
import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import tensorflow as tf

HOST = "/device:CPU:0"
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def on_host_if(condition: bool) -> contextlib.AbstractContextManager[None]:
    return tf.device(HOST) if condition else contextlib.nullcontext()


def on_host(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Pins work on text to the CPU, or its many small ops would each be copied to a device."""

    @functools.wraps(function)
    def placed(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        with tf.device(HOST):
            return function(*arguments, **options)

    # Converting these would take ten seconds, and change nothing.
    return tf.autograph.experimental.do_not_convert(placed)
