"""Queries an export from a process with the server's settings, and nothing of this package."""

import sys


def ask_exports(jobs, python=sys.executable):
    """`jobs` are pairs of a version's folder and a list of (signature, inputs)."""
    from keras_bert_zoo.backend.startup import SERVER_ENVIRONMENT
    from tests import resident

    request = {"jobs": [(str(version), calls) for version, calls in jobs]}
    return resident.call(python, __file__, request, SERVER_ENVIRONMENT.items())


def ask_export(version, calls):
    return ask_exports([(version, calls)])[0]


def plain(value):
    if isinstance(value, list):
        return [plain(item) for item in value]
    return value.decode() if isinstance(value, bytes) else value  # fails on a cut character


def main(jobs):
    """What that process runs."""
    import numpy as np
    import tensorflow as tf
    import tensorflow_text  # noqa: F401

    replies = []
    for version, calls in jobs:
        with tf.compat.v1.Session(graph=tf.Graph()) as session:
            signatures = tf.compat.v1.saved_model.load(session, ["serve"], version).signature_def
            replies.append([])
            for name, inputs in calls:
                signature, feed = signatures[name], {}
                for key, given in signature.inputs.items():
                    rows = [bytes.fromhex(r["hex"]) if type(r) is dict else r for r in inputs[key]]
                    value = np.array(rows, tf.as_dtype(given.dtype).as_numpy_dtype)
                    rank = len(given.tensor_shape.dim)
                    feed[given.name] = value if len(value) else value.reshape([0] * rank)
                outputs = session.run({key: t.name for key, t in signature.outputs.items()}, feed)
                replies[-1].append({key: plain(value.tolist()) for key, value in outputs.items()})
    assert "keras_bert_zoo" not in sys.modules
    return replies
