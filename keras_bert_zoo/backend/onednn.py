"""oneDNN's int8 matmul, which TensorFlow has on x86 but offers no Python function for."""

import functools

import tensorflow as tf

QUANTIZED_MATMUL = "_QuantizedMatMul"
STEPS = 127  # on each side of zero


def quantized_matmul(
    rows: tf.Tensor,
    kernel: tf.Tensor,
    peaks: tf.Tensor,
    transposed: bool = False,
    factor: float = 1,
) -> tf.Tensor:
    """In a graph. `rows` are float32 within ±1. `kernel` is qint8 and never changes, and `peaks`
    are what a full step count stands for in each of its columns. `factor` scales the result.
    """
    reach = tf.constant(factor, tf.float32)
    # With the other rounding mode, oneDNN would take this op over, and scale by more than 127.
    steps = tf.raw_ops.QuantizeV2(
        input=rows, min_range=-1.0, max_range=1.0, T=tf.qint8, mode="SCALED", narrow_range=True
    ).output
    # Of a range's two ends, the op takes the greater magnitude, so one tensor serves as both.
    inputs = [steps, kernel, tf.zeros(peaks.shape), reach, reach, peaks, peaks]
    value, types = tf.compat.v1.AttrValue, tf.compat.v1.AttrValue.ListValue
    real, whole = tf.float32.as_datatype_enum, tf.qint8.as_datatype_enum
    attributes = {
        **dict.fromkeys(("T1", "T2"), value(type=whole)),
        **dict.fromkeys(("Tbias", "Tout", "U"), value(type=real)),
        **dict.fromkeys(("Tdevice_inputs", "Tdevice_outputs"), value(list=types())),
        "Thost_inputs": value(
            list=types(type=[tensor.dtype.as_datatype_enum for tensor in inputs])
        ),
        "Thost_outputs": value(list=types(type=[real])),
        "fused_ops": value(list=types(s=[b"BiasAdd", b"Dequantize"])),
        "input_quant_mode": value(s=b"SCALED"),
        "transpose_b": value(b=transposed),
    }
    graph = tf.compat.v1.get_default_graph()
    op = graph.create_op(QUANTIZED_MATMUL, inputs, [tf.float32], name="int8", attrs=attributes)
    op.outputs[0].set_shape([None, peaks.shape[0]])
    return op.outputs[0]


@functools.cache
def has_quantized_matmul() -> bool:
    try:
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            kernel = tf.bitcast(tf.ones([4, 4], tf.int8), tf.qint8)
            session.run(quantized_matmul(tf.ones([1, 4]), kernel, tf.ones([4])))
    except (tf.errors.OpError, RuntimeError):  # no kernel, or not even its name
        return False
    return True
