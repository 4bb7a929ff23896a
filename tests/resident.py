"""Another Python that stays for the whole session, since its imports take longer than its work."""

import atexit
import functools
import os
import pickle
import subprocess
import tempfile
from pathlib import Path

_PROGRAM = """
import os, pickle, runpy, sys, traceback
replies = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
while sys.stdin.buffer.peek(1):
    script, request = pickle.load(sys.stdin.buffer)
    try:
        reply = None, runpy.run_path(script)["main"](**request)
    except Exception:
        reply = traceback.format_exc(), None
    pickle.dump(reply, replies)
    replies.flush()
"""


@functools.cache
def _process(python, variables):
    process = subprocess.Popen(
        [python, "-c", _PROGRAM],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=tempfile.gettempdir(),
        env=os.environ | dict(variables),
    )
    atexit.register(process.kill)
    return process


def call(python, script, request, variables=()):
    """`main(**request)` of a script, in that interpreter and with those variables set."""
    if _process(python, tuple(variables)).poll() is not None:  # or one death would fail all tests
        _process.cache_clear()
    process = _process(python, tuple(variables))
    pickle.dump((str(Path(script)), request), process.stdin)
    process.stdin.flush()
    failure, reply = pickle.load(process.stdout)
    assert failure is None, failure
    return reply
