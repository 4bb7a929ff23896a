"""The rate, the epochs, the pooling and the windows of a training for which the user gives none.

The numbers were fitted to sweeps, which `tools/sweep-defaults` repeats.
"""

import math
from collections.abc import Collection

from keras_bert_zoo.finetuning import new_head
from keras_bert_zoo.finetuning.trainable import TrainableModel
from keras_bert_zoo.finetuning.workload import Workload
from keras_bert_zoo.layers import weights
from keras_bert_zoo.specs.training import PAPER_EPOCHS, PAPER_RATE

_BASE_SIZE = 768 * math.sqrt(12)  # BERT-base's
_BASE_RATE = 4.5e-5
_BASE_STEPS_PER_EPOCH = 115  # at which BERT-base needs no more than the paper's epochs
_BASE_STEPS_FROM_A_PROBE = 63  # the same, from a probe on the mean
_FEW_LABELS_POWER = 0.75
_LORA_GAIN = 10
_HEAD_RATE = 1e-3  # under a frozen encoder
_MOST_RATE = 3e-3
_MOST_EPOCHS = 20
_MOST_EPOCHS_OF_A_TRAINED_MODEL = 5
_SCORINGS, _SCORINGS_FROM_A_PROBE = 5, 3
# BERT-base's rate, the steps that are enough, and the fewest and the most epochs.
_EMBEDDER, _RERANKER = (2.3e-5, 150, 1, 3), (4.5e-5, 150, 1, 3)
_STUDENT_EMBEDDER = (2e-4, 2000, PAPER_EPOCHS, 20)
_MANY_ROWS = 0.1  # as a share


def _rate_scale(model: TrainableModel) -> float:
    """Returns the factor on BERT-base's learning rate: 2.8 for MiniLM-L6, 15 for bert-tiny.

    Adam moves each weight by about the rate, so a step changes a layer's output in proportion to
    its width, and the layers' changes add up as independent ones do.
    """
    config, settings = model.encoder.config, model.settings
    smallness = _BASE_SIZE / (config.hidden_size * math.sqrt(config.num_layers))
    # A row with one of a few labels, or with one number, says little and is soon learnt by heart.
    says_much = settings.slides or len(settings.labels) >= new_head.MANY_LABELS
    return smallness if says_much else smallness**_FEW_LABELS_POWER


def learning_rate(model: TrainableModel) -> float:
    rate = _BASE_RATE * _rate_scale(model) if model.needs_labels else PAPER_RATE
    return _for_what_is_trained(model, rate)


def for_search(
    model: TrainableModel, steps_per_epoch: int, learns_vectors: bool = False
) -> tuple[float, int]:
    """Returns the rate and the epochs of an embedder, or of a reranker that is trained already."""
    usual = _RERANKER if model.needs_labels else _EMBEDDER
    base_rate, steps, fewest, most = _STUDENT_EMBEDDER if learns_vectors else usual
    epoch_count = min(max(round(steps / steps_per_epoch), fewest), most)
    return _for_what_is_trained(model, base_rate * _rate_scale(model)), epoch_count


def _for_what_is_trained(model: TrainableModel, rate: float) -> float:
    if weights.adapted(model.parts()):
        rate *= _LORA_GAIN
    elif not model.encoder.trainable_weights:
        rate = _HEAD_RATE
    return float(f"{min(rate, _MOST_RATE):.2g}")


def epochs(
    model: TrainableModel,
    steps_per_epoch: int,
    continues_trained_head: bool = False,
    starts_from_probe: bool = False,
) -> int:
    """A file a quarter the size is trained for twice as many epochs, and a large one for three.

    A trained head knows the task already, and a long training would make it forget. A linear probe
    on the mean has less left to learn, unless the encoder is very small.
    """
    if not model.needs_labels:
        return model.usual_epochs
    enough = _BASE_STEPS_PER_EPOCH * math.sqrt(_rate_scale(model))
    if starts_from_probe:
        enough = _BASE_STEPS_FROM_A_PROBE * _rate_scale(model) ** 0.75
    wanted = round(PAPER_EPOCHS * math.sqrt(enough / steps_per_epoch))
    most = _MOST_EPOCHS_OF_A_TRAINED_MODEL if continues_trained_head else _MOST_EPOCHS
    return min(max(wanted, PAPER_EPOCHS), most)


def epochs_between_scores(epoch_count: float, starts_from_probe: bool) -> int:
    """Spaces evaluations out, since each saves a checkpoint that can outlast a short epoch."""
    return math.ceil(epoch_count / (_SCORINGS_FROM_A_PROBE if starts_from_probe else _SCORINGS))


def takes_mean(model: TrainableModel, input_names: Collection[str]) -> bool:
    """Whether a new head is to read the tokens' mean, in place of [CLS] through the pooler.

    The mean says far more of a text before training, but only a head that is solved for gains by
    that. Of a pair it says no more, and transformers' own head loads in more places.
    """
    is_solved = model.recipe and model.recipe.solve_head and new_head.can_be_solved(model)
    has_own_mean = model.encoder.config.summary == "mean"
    is_of_pairs = model.settings.pairs or "text_pair" in input_names
    return bool(is_solved) and not (is_of_pairs or has_own_mean)


def takes_windows(workload: Workload) -> bool:
    return workload.cut_rows > 0 and workload.cut_rows >= _MANY_ROWS * workload.rows
