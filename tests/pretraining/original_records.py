"""Records read and written as google-research/bert does, without the package's own code."""

import numpy as np
import tensorflow as tf


def read(folder):
    """Each feature of all training records, rows first."""
    rows = []
    for record in tf.data.TFRecordDataset(sorted(map(str, folder.glob("*.tfrecord")))):
        features = tf.train.Example.FromString(record.numpy()).features.feature
        rows.append({n: f.int64_list.value or f.float_list.value for n, f in features.items()})
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def write(path, features):
    def feature(values):
        if values.dtype.kind == "f":
            return tf.train.Feature(float_list=tf.train.FloatList(value=values))
        return tf.train.Feature(int64_list=tf.train.Int64List(value=values))

    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in zip(*features.values(), strict=True):
            listed = tf.train.Features(feature=dict(zip(features, map(feature, row), strict=True)))
            writer.write(tf.train.Example(features=listed).SerializeToString())


def for_transformers(batch, targets, objective):
    ids = batch["input_ids"].numpy()
    real = np.arange(ids.shape[1]) < batch["lengths"].numpy()[:, None]
    labels = np.where(real & (objective == "ltr"), ids, -100)
    if objective != "ltr":
        targets = np.where(targets.numpy() < 0, -100, targets)
        np.put_along_axis(labels, batch["positions"].numpy(), targets, axis=1)
    inputs = {"input_ids": ids, "attention_mask": real * 1, "labels": labels}
    inputs["token_type_ids"] = batch["segment_ids"].numpy()
    if objective == "mlm_nsp":
        inputs["next_sentence_label"] = batch["next_sentence_labels"].numpy()
    return {name: values.tolist() for name, values in inputs.items()}
