"""Runs the int8 product in a process that has TensorFlow, and perhaps nothing else of ours."""

import os
import runpy
import sys


def main(module, levels, stored):
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"
    sys.modules.setdefault("keras", None)  # which would double the time of the import
    import tensorflow as tf

    onednn = runpy.run_path(module)
    assert onednn["has_quantized_matmul"]()  # or the product would fall back to float32
    multiply = onednn["quantized_matmul"]
    product = tf.function(
        lambda: multiply(tf.bitcast(levels, tf.quint8), *map(tf.constant, stored)), autograph=False
    )
    return product().numpy().tolist()
