"""`keep_labels`: what keeps a trained head's labels from fading where the new rows lack them.

The old rows are gone, so the model is its own teacher, before its first step. It says which words
of its vocabulary speak for each label, and those make up rows that stand in for the old ones.
"""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.batches import feeds
from keras_bert_zoo.batches.elements import Element
from keras_bert_zoo.errors import log, require
from keras_bert_zoo.finetuning import distillation, few_shot, new_head
from keras_bert_zoo.finetuning.trainable import TrainableModel
from keras_bert_zoo.metrics.entities import OUTSIDE
from keras_bert_zoo.specs.labels import Label, lacking, places_in
from keras_bert_zoo.specs.settings import Labelled, pools_mean
from keras_bert_zoo.training import soft_labels

_WORDS = 30_000  # of the vocabulary, that are tried
_WORDS_PER_LABEL = 30
_ROWS_PER_LABEL = 64
_MOST_ROWS = 8192  # made up, of all labels together
_DRAFTS_PER_ROW = 4
_WORDS_PER_ROW = 16  # taken from a real one
_LEFT_OUT = 0.3  # of those
_FEW_ROWS = 8  # of a label, under which it is guarded unasked

Probabilities = Callable[[arrays.ExampleColumns], np.ndarray]


def is_needed(task: TrainableModel, rows: arrays.ExampleColumns) -> bool:
    """Whether the rows add no label, and have next to none of one that the head has learnt."""
    learnt = learnt_labels(task)
    if not learnt or task.label_history.added:
        return False
    file_counts = task.evaluator.count_labels(rows.y or [])
    counts = np.array([file_counts.get(label, 0) for label in task.labels])
    if task.settings.slides:
        are_rare = _are_absent_tags(task, counts)
    elif few_shot.is_on(task):  # where few rows are the rule
        are_rare = counts == 0
    else:
        are_rare = counts < min(_FEW_ROWS, counts.sum() / max(len(file_counts), 1) / 4)
    return bool(file_counts) and bool(are_rare[places_in(task.labels, learnt)].any())


def learnt_labels(task: TrainableModel) -> Sequence[Label]:
    if not isinstance(task.settings, Labelled) or new_head.is_untrained(task):
        return ()
    # A few-shot head from the labels' names has seen no rows. A `.keras` file does not say.
    kept = task.label_history.kept or (() if few_shot.is_on(task) else task.labels)
    return lacking(kept, lacking(kept, task.labels))


def note_learnt(
    task: TrainableModel, rows: arrays.ExampleColumns, earlier: Sequence[Label]
) -> None:
    """Records the labels that the head has seen, so that a later `fit` protects only those."""
    if isinstance(task.settings, Labelled) and rows.y:
        kept = list(dict.fromkeys([*earlier, *task.evaluator.count_labels(rows.y or [])]))
        task.label_history = task.label_history._replace(kept=kept)


def feed(
    task: TrainableModel, rows: arrays.ExampleColumns, order: feeds.Order
) -> feeds.Feed | None:
    """Returns a feed with replayed rows, or None if the rows have enough of each label."""
    require(rows.size and rows.y, "fit needs examples with their labels, y.")
    task.adapt(rows)
    replayed = elements(task, rows)
    return feeds.from_windows(replayed, task.settings.max_seq_length, order) if replayed else None


def elements(task: TrainableModel, rows: arrays.ExampleColumns) -> list[Element]:
    """Returns elements with soft targets, or none if the rows have enough of each label."""
    file_counts = task.evaluator.count_labels(rows.y or [])
    counts = np.array([file_counts.get(label, 0) for label in task.labels])
    is_old = np.ones(len(counts), bool)
    is_old[places_in(task.labels, task.label_history.added)] = False
    if task.settings.slides:
        return _tagged(task, rows, is_old & _are_absent_tags(task, counts))
    require(file_counts, "keep_labels needs rows that have labels.")
    # An old label should weigh as much as a new one, or else as one that the rows are about.
    mass = counts[~is_old].mean() if counts[~is_old].any() else counts[counts > 0].mean()
    fading = np.flatnonzero(is_old & (counts < mass / 2))
    if not len(fading):
        return []
    soft_labels.check_size(rows.size + _WORDS, len(counts))
    recall, gains = _recalling(task, is_old), np.ones(len(counts), np.float32)
    gains[fading] = mass / 2 / np.maximum(counts[fading], 1)  # made-up rows get the other half
    real = [_real(task, chunk, gains, is_old & (counts == 0), recall) for chunk in rows.chunks()]

    each = max(int(min(_ROWS_PER_LABEL, mass, _MOST_ROWS / len(fading))), 1)
    made_up, targets = _made_up(task, rows, fading, each, recall)
    log.info(
        "%s synthetic rows are replayed for %d old labels, against forgetting.",
        f"{made_up.size:,}",
        len(fading),
    )
    weights = np.repeat(np.where(counts[fading], mass / 2, mass) / each, each)
    element = task.element(made_up._replace(weights=weights.tolist()))
    return [*real, element._replace(targets=tf.constant(targets))]


def _recalling(task: TrainableModel, is_old: np.ndarray) -> Probabilities:
    old_model = distillation.teacher_targets(task, task)

    def recall(rows: arrays.ExampleColumns) -> np.ndarray:
        recalled_targets = distillation.targets_by_chunk(
            old_model, [rows], "Recalling the old labels"
        )
        old = np.vstack([targets for _, targets in recalled_targets]) * is_old
        return old / old.sum(axis=1, keepdims=True) if task.link.is_exclusive else old

    return recall


def _real(
    task: TrainableModel,
    rows: arrays.ExampleColumns,
    gains: np.ndarray,
    is_absent: np.ndarray,
    recall: Probabilities,
) -> Element:
    element = task.element(rows)
    targets = soft_labels.dense(element.targets, len(gains))
    if task.link.is_exclusive:
        return Element(element.batch, tf.constant(targets), element.weights * (targets @ gains))
    # Rows that were labelled without a label in mind do not say that it is wrong.
    return element._replace(targets=tf.constant(np.where(is_absent, recall(rows), targets)))


def _made_up(
    task: TrainableModel,
    rows: arrays.ExampleColumns,
    fading: np.ndarray,
    each: int,
    recall: Probabilities,
) -> tuple[arrays.ExampleColumns, np.ndarray]:
    """Returns synthetic texts that the model gives each label, with its probabilities for them."""
    random = np.random.default_rng(0)
    *others, last = task.example_spec.names_in(rows.x)  # of a pair, the first text stays as it is
    tokens = (token.strip() for token in task.tokenizer.splitter.readable_tokens())
    words = list(itertools.islice(dict.fromkeys(filter(str.isalpha, tokens)), _WORDS))
    scores = recall(
        arrays.ExampleColumns({name: [""] * len(words) for name in others} | {last: words})
    )
    drafts: list[dict[str, str]] = []
    for label in fading:
        telling = [words[index] for index in np.argsort(-scores[:, label])[:_WORDS_PER_LABEL]]
        for row in random.integers(rows.size, size=each * _DRAFTS_PER_ROW):
            row_words = rows.x[last][row].split(maxsplit=_WORDS_PER_ROW)[:_WORDS_PER_ROW]
            row_words = list(
                itertools.compress(row_words, random.random(len(row_words)) > _LEFT_OUT)
            )
            for word in random.choice(telling, random.integers(1, 5)).tolist():
                row_words.insert(random.integers(len(row_words) + 1), word)
            drafts.append(
                {name: rows.x[name][row] for name in others} | {last: " ".join(row_words)}
            )
    recalled_targets = recall(arrays.ExampleColumns.of(drafts))
    chosen = np.concatenate([_chosen(task, recalled_targets[:, label], each) for label in fading])
    return arrays.ExampleColumns.of([drafts[index] for index in chosen]), recalled_targets[chosen]


def _chosen(task: TrainableModel, chances: np.ndarray, count: int) -> np.ndarray:
    """The surest drafts. A mean grows with each telling word, so it needs the fainter ones too."""
    ranked = np.argsort(-chances)
    among = max(count, int((chances > 0.5).sum())) if pools_mean(task.settings) else count
    return ranked[np.linspace(0, among - 1, count).round().astype(int)]


def _are_absent_tags(task: TrainableModel, counts: np.ndarray) -> np.ndarray:
    """A type's tags are absent together: spans are counted by their first tag alone."""
    kinds = [name[2:] if name[1:2] == "-" else name for name in task.label_index.names]
    return ~np.isin(kinds, [OUTSIDE, *itertools.compress(kinds, counts)])


def _tagged(
    task: TrainableModel, rows: arrays.ExampleColumns, is_absent: np.ndarray
) -> list[Element]:
    """A word tagged O may be of a type that the file leaves out, as likely as the model says."""
    if not is_absent.any():
        return []
    tagged, old_model = [], distillation.teacher_targets(task, task)
    is_outside = np.array(task.label_index.names) == OUTSIDE
    for chunk, old_tags in distillation.targets_by_chunk(
        old_model, [rows], "Recalling the old tags"
    ):
        element, recalled = task.element(chunk), old_tags * is_absent
        targets = soft_labels.dense(element.targets, len(is_absent))
        recalled *= targets[..., is_outside].sum(axis=-1, keepdims=True)
        targets = targets * (1 - recalled.sum(axis=-1, keepdims=True)) + recalled
        tagged.append(element._replace(targets=tf.constant(targets)))
    return tagged
