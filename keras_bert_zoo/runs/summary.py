"""What a user should know of the data before training on it."""

import json
from collections.abc import Mapping, Sequence

import tensorflow as tf

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.errors import listing, located, log
from keras_bert_zoo.readers import examples
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.tasks.task import Task

_SAMPLE_ROWS = 4096


def describe(model: Task, training: Sequence[Example], evals: Mapping[str, list[Example]]) -> None:
    sizes = listing(f"{len(found):,} in {name}" for name, found in evals.items())
    log.info("Rows: %s for training; for evaluation %s.", f"{len(training):,}", sizes)
    if counts := model.count_labels([example.y for example in training]):
        log.info("%d labels: %s.", len(counts), listing(f"{k} ({n:,})" for k, n in counts.items()))

    sample = training[:: -(-len(training) // _SAMPLE_ROWS)]
    chunks = arrays.Rows(examples.unzip(sample)[0]).chunks(_SAMPLE_ROWS)
    features = (model.features(c.x, model.inputs_of_examples(c.x)) for c in chunks)
    are_cut = (model.windows(own).truncated for own in features)
    if cut := sum(int(tf.math.count_nonzero(flags)) for flags in are_cut) / len(sample):
        log.info("%.3g%% of the training rows are cut at the length limit.", 100 * cut)
    model.observe(arrays.Rows(*examples.unzip(training)))

    seen = {json.dumps(example.x) for example in training}
    for name, found in evals.items():
        with located(name):
            model.check_eval_answers([example.y for example in found])
        if shared := sum(json.dumps(example.x) in seen for example in found):
            log.warning("%s: %s of its rows are also among the training rows.", name, f"{shared:,}")
