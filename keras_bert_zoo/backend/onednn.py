"""oneDNN's int8 product, which TensorFlow has on x86 but offers no Python function for.

It is a 1x1 convolution, since with only AVX2 TensorFlow 2.22's int8 matmul is a reference loop,
hundreds of times slower than float32.
"""

import functools

import tensorflow as tf

QUANTIZED_CONVOLUTION = "_FusedQuantizedConv2D"
STEPS = 127  # of a weight, on each side of zero
LEVELS = 255  # of an input, which has no sign
# Without VNNI, the products of inputs 2n and 2n + 1 are added in 16 bits, which saturate. They
# cannot if the two weights' positive parts add up to no more than this, nor their negative parts.
MOST_IN_A_PAIR = 2**15 // 256
# With AVX-512, oneDNN packs the kernel in another way for an image of 64 rows or more. The op keeps
# only the first packing, and would repack for each such call, which adds a third to its time.
_IMAGE_ROWS, _MOST_DIVIDED = range(16, 57), 1024


def _as_images(rows: tf.Tensor, inputs: int) -> tf.Tensor:
    """[n, inputs] -> [images, 1, rows, inputs]. It is one image where no small size divides n."""
    count = tf.minimum(tf.shape(rows)[0], _MOST_DIVIDED + 1)
    return tf.reshape(rows, [tf.gather(_image_counts(), count), 1, -1, inputs])


@functools.cache
def _image_counts() -> list[int]:
    def fewest(count: int) -> int:
        sizes = (size for size in reversed(_IMAGE_ROWS) if count % size == 0)
        return count // next(sizes, count)

    return [1, *map(fewest, range(1, _MOST_DIVIDED + 1)), 1]


def quantized_matmul(
    rows: tf.Tensor, kernel: tf.Tensor, ranges: tf.Tensor, offsets: tf.Tensor
) -> tf.Tensor:
    """Computes `rows @ kernel * ranges / STEPS + offsets` in a graph, rounded, as float32.

    `rows` are quint8. `kernel` is int8 and never changes. The largest of `ranges` must be STEPS.
    Where TensorFlow lacks the op, as on ARM, the product is in float32.
    """
    if not has_quantized_matmul():
        levels = tf.cast(tf.bitcast(rows, tf.uint8), tf.float32)
        return tf.matmul(levels, tf.cast(kernel, tf.float32)) * (ranges / STEPS) + offsets
    return _convolved(rows, kernel, ranges, offsets)


def _convolved(
    rows: tf.Tensor, kernel: tf.Tensor, ranges: tf.Tensor, offsets: tf.Tensor
) -> tf.Tensor:
    (inputs, units), limits = kernel.shape, [tf.constant(0.0), tf.constant(float(LEVELS))]
    images = _as_images(rows, inputs)
    filters = tf.bitcast(tf.reshape(kernel, [1, 1, inputs, units]), tf.qint8)
    # Of a range's two ends, the op takes the greater magnitude, so one tensor serves as both.
    op_inputs = [images, filters, offsets, *limits, ranges, ranges]
    gives = [tf.qint32, tf.float32, tf.float32]
    value, values = tf.compat.v1.AttrValue, tf.compat.v1.AttrValue.ListValue
    types = {"Tinput": tf.quint8, "Tfilter": tf.qint8, "Tbias": tf.float32, "Tsummand": tf.qint32}
    lists = {
        "Thost_inputs": [tensor.dtype for tensor in op_inputs],
        "Thost_outputs": gives,
        "Tdevice_inputs": [],
        "Tdevice_outputs": [],
    }
    attributes = {
        **{name: value(type=dtype.as_datatype_enum) for name, dtype in types.items()},
        **{
            name: value(list=values(type=[dtype.as_datatype_enum for dtype in dtypes]))
            for name, dtypes in lists.items()
        },
        "strides": value(list=values(i=[1] * 4)),
        "padding": value(s=b"VALID"),
        "fused_ops": value(list=values(s=[b"BiasAdd"])),
    }
    graph = tf.compat.v1.get_default_graph()
    op = graph.create_op(QUANTIZED_CONVOLUTION, op_inputs, gives, name="int8", attrs=attributes)
    return tf.cast(tf.reshape(tf.bitcast(op.outputs[0], tf.int32), [-1, units]), tf.float32)


@functools.cache
def has_quantized_matmul() -> bool:
    try:
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            rows, kernel = (
                tf.bitcast(tf.ones([1, 4], tf.uint8), tf.quint8),
                tf.ones([4, 4], tf.int8),
            )
            session.run(_convolved(rows, kernel, tf.fill([4], float(STEPS)), tf.zeros([4])))
    except (tf.errors.OpError, RuntimeError):  # no kernel, or not even its name
        return False
    return True
