"""Shares jobs out among processes, none of which outlives this one."""

import contextlib
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import joblib
from joblib.externals.loky import BrokenProcessPool, get_reusable_executor

from keras_bert_zoo.errors import InputError
from keras_bert_zoo.files.storage import Folder


@contextlib.contextmanager
def results(
    function: Callable[..., Any],
    jobs: Iterable[tuple[Any, ...]],
    count: int | None,
    scratch: Folder,
) -> Iterator[Iterator[Any]]:
    """Yields the results in order.

    `scratch` is where they write: if this process is killed, it goes too.
    """
    count = count or joblib.cpu_count()
    if count == 1:
        yield (function(*job) for job in jobs)
        return
    start = {"initializer": _start, "initargs": (os.getpid(), scratch), "max_nbytes": None}
    pool = joblib.Parallel(count, return_as="generator", batch_size=1, **start)
    outcomes = pool(joblib.delayed(function)(*job) for job in jobs)
    try:
        yield outcomes
    except BrokenProcessPool:
        raise InputError(
            "a worker process was killed. If memory is short, lower --num_workers."
        ) from None
    finally:
        with warnings.catch_warnings(action="ignore"):  # that jobs were given up
            outcomes.close()
        get_reusable_executor(reuse=True).shutdown(kill_workers=True)


def _start(parent: int, scratch: Folder) -> None:
    """Sets a worker up with one core, and leaves Ctrl-C to its parent."""
    os.environ.update(TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1")
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def follow_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        try:
            scratch.discard()
        finally:
            os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()
