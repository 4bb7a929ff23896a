"""The thresholds of a multi-label classifier, tuned for micro F1 on rows that it has not learnt."""

import numpy as np

from keras_bert_zoo.backend.arrays import ExampleColumns
from keras_bert_zoo.errors import log
from keras_bert_zoo.finetuning import held_out
from keras_bert_zoo.finetuning.trainable import TrainableModel
from keras_bert_zoo.specs.settings import MultiLabelSettings

FEWEST_ROWS, MOST_ROWS = 150, 1000  # of a training that sets some aside for this; and of those
_TRIED = np.linspace(-4.5, 3, 31)  # as logits: from 0.01 to 0.95
# A logit this near a threshold counts in part, so that no threshold is fitted to one row.
_SOFTNESS = 0.25
_ROWS_TO_HALF = 30  # with a label, from which its own best threshold counts as much as the shared


def best_logits(present: np.ndarray, logits: np.ndarray) -> tuple[float, np.ndarray]:
    """The threshold that is best for all labels, and each label's own, shrunk towards that."""
    from scipy import special  # slow to import

    positives, hits, predicted = present.sum(axis=0), [], []
    if not positives.any():
        return 0.0, np.zeros(len(positives))
    for threshold in _TRIED:
        passes = special.expit((logits - threshold) / _SOFTNESS)
        hits.append((passes * present).sum(axis=0))
        predicted.append(passes.sum(axis=0))
    f1 = 2 * np.sum(hits, axis=1) / (np.sum(predicted, axis=1) + positives.sum())
    shared = float(_TRIED[f1.argmax()])
    # A prediction raises micro F1 if it is right more often than half of it (Lipton et al. 2014).
    own = _TRIED[(np.array(hits) - f1.max() / 2 * np.array(predicted)).argmax(axis=0)]
    return shared, shared + (own - shared) * positives / (positives + _ROWS_TO_HALF)


def tune(model: TrainableModel, rows: ExampleColumns, batch_size: int | None) -> None:
    from scipy import special  # slow to import

    shared, by_label = best_logits(*held_out.targets_and_logits(model, rows, batch_size))
    threshold, *own = special.expit([shared, *by_label]).round(4).tolist()
    named = dict(zip(model.label_index.names, own, strict=True))
    model.derive_settings(threshold=threshold, thresholds=named)
    log.info("The tuned thresholds range from %.2f to %.2f.", min(own), max(own))


def shift_for(model: TrainableModel, thresholds: np.ndarray) -> np.ndarray:
    """Returns the shift of the logits that turns these thresholds into the model's own."""
    from scipy import special  # slow to import

    return special.logit(model.settings.narrowed(MultiLabelSettings).label_thresholds) - thresholds
