"""Queries an export from a process with the server's settings, and nothing of this package."""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

from keras_bert_zoo.serving.server_files import ENVIRONMENT

_PROGRAM = """
import pickle, sys
import numpy as np, tensorflow as tf, tensorflow_text

def plain(value):
    if isinstance(value, list):
        return [plain(item) for item in value]
    return value.decode() if isinstance(value, bytes) else value  # fails on a cut character

replies = []
for version, calls in pickle.load(sys.stdin.buffer):
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], version).signature_def
        replies.append([])
        for name, inputs in calls:
            signature, feed = signatures[name], {}
            for key, given in signature.inputs.items():
                value = np.array(inputs[key], tf.as_dtype(given.dtype).as_numpy_dtype)
                rank = len(given.tensor_shape.dim)
                feed[given.name] = value if len(value) else value.reshape([0] * rank)
            outputs = session.run({key: t.name for key, t in signature.outputs.items()}, feed)
            replies[-1].append({key: plain(value.tolist()) for key, value in outputs.items()})
assert "keras_bert_zoo" not in sys.modules
pickle.dump(replies, open(sys.argv[1], "wb"))
"""


def ask_exports(jobs, python=sys.executable):
    """`jobs` are pairs of a version's folder and a list of (signature, inputs)."""
    with tempfile.TemporaryDirectory() as folder:
        replies = Path(folder) / "replies"
        request = pickle.dumps([(str(version), calls) for version, calls in jobs])
        command, environment = [python, "-c", _PROGRAM, replies], os.environ | ENVIRONMENT
        subprocess.run(command, input=request, cwd=folder, env=environment, check=True)
        return pickle.loads(replies.read_bytes())


def ask_export(version, calls):
    return ask_exports([(version, calls)])[0]
