"""TFRecords as TensorFlow itself writes and reads them."""

import tensorflow as tf


def example(row):
    message = tf.train.Example()
    for name, cell in row.items():
        values, feature = cell if isinstance(cell, list) else [cell], message.features.feature[name]
        for value in (value for value in values if value is not None):
            if isinstance(value, str | bytes):
                feature.bytes_list.value.append(tf.compat.as_bytes(value))
            else:
                numbers = feature.float_list if isinstance(value, float) else feature.int64_list
                numbers.value.append(value)
    return message.SerializeToString()


def _compression(path):
    return "GZIP" if str(path).endswith(".gz") else ""


def write(path, rows):
    path.parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(path), _compression(path)) as writer:
        for row in rows:
            writer.write(example(row))
    return path


def write_shards(folder, rows, count):
    """As TFX names them, with an empty one at the end."""
    size = -(-len(rows) // (count - 1))
    for n in range(count):
        write(folder / f"data_tfrecord-{n:05}-of-{count:05}.gz", rows[n * size : (n + 1) * size])
    return folder


def read(path):
    records = tf.data.TFRecordDataset(str(path), _compression(path)).as_numpy_iterator()
    return [
        {
            name: list(getattr(feature, kind).value) if (kind := feature.WhichOneof("kind")) else []
            for name, feature in tf.train.Example.FromString(record).features.feature.items()
        }
        for record in records
    ]
