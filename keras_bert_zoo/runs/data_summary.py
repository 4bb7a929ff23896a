"""What a user should know of the data before training on it."""

from collections.abc import Sequence

from keras_bert_zoo.errors import listing, located, log
from keras_bert_zoo.files import spill
from keras_bert_zoo.finetuning import new_head
from keras_bert_zoo.finetuning.procedure import FineTuning
from keras_bert_zoo.finetuning.workload import Workload
from keras_bert_zoo.formats.relabelling import LabelHistory
from keras_bert_zoo.inference import long_texts
from keras_bert_zoo.readers import examples
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.runs.finetune_inputs import FinetuneInputs, rows_of
from keras_bert_zoo.tasks.task import Task

_FEWEST_STEPS = 100
_LEAST_LORA_RATE = 1e-4
_MANY = 0.1  # as a share of the rows
_FOR_LONG_TEXTS = {
    "cut": " --long_text=head_tail reads both ends of a text, and --long_text=windows all of it.",
    "windows": " A higher --max_windows reads more of them.",
}


def describe(
    tuning: FineTuning[Task], inputs: FinetuneInputs, epochs: float, highest_rate: float
) -> None:
    model, training, evals = tuning.model, inputs.train_examples, inputs.evals
    if inputs.held_out:
        log.info(
            "There is no --eval_file, so %s of the training rows are held out, by seed %d.",
            f"{len(inputs.held_out):,}",
            inputs.split_seed,
        )
    sizes = listing(f"{len(rows):,} in {name}" for name, rows in evals.items())
    unlabelled = f", and {len(inputs.unlabelled):,} unlabelled" if inputs.unlabelled else ""
    log.info(
        "Rows: %s for training%s; for evaluation %s.",
        f"{len(training):,}",
        unlabelled,
        sizes or "none",
    )
    if inputs.are_negatives_mined:
        log.info("Each pair is trained with the file's negatives, or else with ones from BM25.")
    if training:
        _describe_labels(model, training)
    if inputs.are_labels_given:
        _check_labels(model, spill.joined(training, inputs.held_out))
    _describe_label_history(model.label_history, tuning.replays)
    if rows := inputs.learnt_from:
        _describe_lengths(model, tuning.workload)
        _describe_choices(tuning)
        model.adapt(rows_of(training or rows))
        _warn_of_few_steps(tuning, epochs)
    if "lora_rank" in inputs.settings and highest_rate < _LEAST_LORA_RATE:
        log.warning("Adapters need a higher --learning_rate than the whole model, such as 5e-4.")

    for name, eval_rows in evals.items():
        with located(name):
            model.evaluator.check_eval_labels(examples.labels_of(eval_rows))
        if shared := inputs.count_in_training(eval_rows):
            log.warning("%s: %s of its rows are also among the training rows.", name, f"{shared:,}")


def _check_labels(model: Task, rows: Sequence[Example]) -> None:
    for example in rows:
        with located(example.where):
            model.label_index.find_all(model.evaluator.each_label([example.y]), strict=True)


def _describe_labels(model: Task, training: Sequence[Example]) -> None:
    if counts := model.evaluator.count_labels(examples.labels_of(training)):
        log.info("%d labels: %s.", len(counts), listing(f"{k} ({n:,})" for k, n in counts.items()))


def _describe_label_history(labels: LabelHistory, replays: bool) -> None:
    if not (labels.added or labels.dropped or replays):
        if labels.kept:
            log.info("The trained head has the same labels, and training continues from it.")
        return
    parts = {"kept": labels.kept, "added": labels.added, "dropped": labels.dropped}
    counted = (
        f"{len(members):,} {name}" + (f" ({listing(members)})" if members else "")
        for name, members in parts.items()
    )
    offer = " --keep_labels keeps the old ones that have few rows here, or none."
    if replays and labels.keep_labels is None:
        offer = (
            " Those with few rows here are protected from forgetting. --nokeep_labels drops "
            "absent ones."
        )
    elif labels.keep_labels is not None:
        offer = ""
    log.info("Of the trained head's labels: %s.%s", "; ".join(counted), offer)


def _describe_lengths(model: Task, workload: Workload) -> None:
    if cut := workload.cut_rows / workload.rows:
        long_text = model.settings.long_text
        offer = _FOR_LONG_TEXTS.get(long_text, "") if cut >= _MANY else ""
        log.info(
            "%.3g%% of the training rows are truncated at the length limit.%s", 100 * cut, offer
        )


def _describe_choices(tuning: FineTuning[Task]) -> None:
    model = tuning.model
    if long_texts.has_windows(model.settings) and "long_text" not in model.given_settings:
        log.info("Long texts are read in windows of %d tokens.", model.settings.max_seq_length)
    if tuning.mines_negatives:
        log.info("Each pair gets a hard negative: its nearest passage that is likely wrong.")
    if tuning.set_aside:
        log.info(
            "%s training rows are set aside to tune the thresholds.", f"{tuning.set_aside.size:,}"
        )


def _warn_of_few_steps(tuning: FineTuning[Task], epochs: float) -> None:
    steps = max(int(epochs * tuning.steps_per_epoch), 1)
    if steps < _FEWEST_STEPS and new_head.is_untrained(tuning.model) and not tuning.solves_head:
        log.warning(
            "These rows make only %d steps, and a head that starts at random needs hundreds. More "
            "--num_train_epochs or a smaller --train_batch_size give more steps.",
            steps,
        )
