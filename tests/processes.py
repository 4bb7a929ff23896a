"""Python processes that a test starts, alone or as the workers of one cluster on loopback."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def started(*argument_lists, **options):
    """A process for each list of arguments. None outlives the block."""
    cluster = {"worker": [f"127.0.0.1:{_free_port()}" for _ in argument_lists]}
    processes = []
    for index, arguments in enumerate(argument_lists):
        described = {"cluster": cluster, "task": {"type": "worker", "index": index}}
        variables = {"TF_CONFIG": json.dumps(described)} if len(argument_lists) > 1 else {}
        command = [sys.executable, *map(str, arguments)]
        root = Path(__file__).parents[1]
        processes.append(
            subprocess.Popen(command, env=os.environ | variables, cwd=root, text=True, **options)
        )
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.wait()
