"""What a user should know of the data before training on it."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.errors import listing, located, log
from keras_bert_zoo.files import spill
from keras_bert_zoo.finetuning import few_shot
from keras_bert_zoo.formats.relabelling import Inheritance
from keras_bert_zoo.readers import examples
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.runs.material import Material, rows_of
from keras_bert_zoo.specs.commands import FinetuneOptions
from keras_bert_zoo.specs.options import TrainingOptions
from keras_bert_zoo.tasks.task import Task

_SAMPLE_ROWS = 4096
_FEWEST_STEPS = 100
_LEAST_LORA_RATE = 1e-4
_MANY = 0.1  # as a share of the rows
_FOR_LONG_TEXTS = {
    "cut": " --long_text=head_tail reads both ends of a text, and --long_text=windows all of it.",
    "windows": " A higher --max_windows reads more of them.",
}


def describe(model: Task, material: Material, options: FinetuneOptions) -> None:
    training, evals = material.training, material.evals
    sizes = listing(f"{len(found):,} in {name}" for name, found in evals.items())
    unlabelled = f", and {len(material.unlabelled):,} unlabelled" * bool(material.unlabelled)
    log.info(
        "Rows: %s for training%s; for evaluation %s.",
        f"{len(training):,}",
        unlabelled,
        sizes or "none",
    )
    if training:
        _describe_labels(model, training)
    _describe_inheritance(model.inherited)
    if rows := material.learnt_from:
        _describe_lengths(model, rows)
        model.observe(rows_of(training or rows))
        _warn_of_few_steps(model, len(rows), options.training)
    if "lora_rank" in options.model.overrides and max(options.learning_rates) < _LEAST_LORA_RATE:
        log.warning("Adapters want a higher --learning_rate than the whole model, such as 5e-4.")
    if "labels" in options.model.overrides or (material.teacher and "labels" in material.settings):
        _check_labels(model, spill.joined(training, material.held_out))
    if few_shot.is_on(model):
        few_shot.check(model, rows_of(training))

    seen = _inputs_of(material.learnt_from)
    for name, found in evals.items():
        with located(name):
            model.check_eval_answers(examples.answers_in(found))
        if shared := np.isin(_inputs_of(found), seen).sum():
            log.warning("%s: %s of its rows are also among the training rows.", name, f"{shared:,}")


def _inputs_of(rows: Sequence[Example]) -> np.ndarray:
    return spill.hashes(repr(example.x) for example in rows)


def _check_labels(model: Task, rows: Sequence[Example]) -> None:
    for example in rows:
        with located(example.where):
            model.label_index.find_all(model.each_label([example.y]), strict=True)


def _describe_labels(model: Task, training: Sequence[Example]) -> None:
    if counts := model.count_labels(examples.answers_in(training)):
        log.info("%d labels: %s.", len(counts), listing(f"{k} ({n:,})" for k, n in counts.items()))


def _describe_inheritance(labels: Inheritance) -> None:
    if not (labels.added or labels.dropped or labels.is_guarded):
        if labels.kept:
            log.info("The trained head has the same labels, and goes on.")
        return
    parts = {"kept": labels.kept, "added": labels.added, "dropped": labels.dropped}
    counted = (
        f"{len(own):,} {name}" + f" ({listing(own)})" * bool(own) for name, own in parts.items()
    )
    offer = " --keep_labels keeps the old ones that have few rows here, or none."
    offer *= bool(labels.kept) and not labels.is_guarded
    log.info("Of the trained head's labels: %s.%s", "; ".join(counted), offer)


def _describe_lengths(model: Task, rows: Sequence[Example]) -> None:
    sample = rows[:: -(-len(rows) // _SAMPLE_ROWS)]
    chunks = arrays.Rows(examples.unzip(sample)[0]).chunks(_SAMPLE_ROWS)
    features = (model.features(c.x, model.inputs_of_examples(c.x)) for c in chunks)
    are_cut = (model.windows(own).truncated for own in features)
    if cut := sum(int(tf.math.count_nonzero(flags)) for flags in are_cut) / len(sample):
        offer = _FOR_LONG_TEXTS.get(getattr(model.settings, "long_text", ""), "") * (cut >= _MANY)
        log.info("%.3g%% of the training rows are cut at the length limit.%s", 100 * cut, offer)


def _warn_of_few_steps(model: Task, rows: int, options: TrainingOptions) -> None:
    per_step = options.train_batch_size * model.execution.gradient_accumulation_steps
    steps = max(int(options.num_train_epochs * -(-rows // per_step)), 1)
    has_new_head = not (few_shot.is_on(model) or model.works_untrained or model.inherited.kept)
    if steps < _FEWEST_STEPS and has_new_head:
        offer = "For a few rows a label, give --few_shot. " * hasattr(model.settings, "few_shot")
        log.warning(
            "These rows make only %d steps, and a new head needs hundreds. %sMore "
            "--num_train_epochs or a smaller --train_batch_size give more steps.",
            *(steps, offer),
        )
