"""`bert-zoo audit`: the training rows whose label is likely wrong."""

import collections
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from keras_bert_zoo.errors import listing, log, require
from keras_bert_zoo.files import spill
from keras_bert_zoo.files.overwrite import OverwritePolicy
from keras_bert_zoo.finetuning import wrong_labels
from keras_bert_zoo.prediction.predictor import Predictor
from keras_bert_zoo.prediction.writers import row_files
from keras_bert_zoo.readers.examples import Example, group_of
from keras_bert_zoo.readers.sets import DataSource, reader_for
from keras_bert_zoo.specs.commands import AuditOptions
from keras_bert_zoo.specs.labels import index_of, labels_in
from keras_bert_zoo.tasks import loading

_MOST_ROWS, _MOST_LABELS = 1_000_000, 2000  # the vectors are held in memory
_FEWEST_TEXTS = 3  # of a label, for the others to vouch for one
_COLUMNS = ("file", "line", "text", "label", "suggested_label", "score", "note")
_PLACE = re.compile(r"(.*?)(?::(?: row | item )?(\d+))?", re.DOTALL)


def _vectors(options: AuditOptions, examples: Sequence[Example]) -> np.ndarray:
    checkpoint = loading.read_checkpoint(options.model.source, options.model.revision)
    is_trained_here = checkpoint.task == "text-classification" and checkpoint.off_topic
    if is_trained_here:
        log.info(
            "If %s was trained on these rows, it has memorized their labels and will miss the "
            "wrong ones.",
            checkpoint.source,
        )
    embedder = loading.trained(options.model.source, checkpoint, "embedding")
    predictions = Predictor(embedder).predictions(examples, options.eval_batch_size)
    return np.stack([prediction["embedding"] for prediction in predictions])


def _place(example: Example) -> tuple[str, int | None]:
    file, line = _PLACE.fullmatch(example.where).groups()  # type: ignore[union-attr]
    return file, int(line) if line else None


def _rivals(labels: np.ndarray, groups: np.ndarray) -> dict[int, int]:
    """Maps each row whose text also has another label to the first row that gives it one."""
    firsts: dict[int, dict[int, int]] = collections.defaultdict(dict)
    shared = np.flatnonzero(np.bincount(groups)[groups] > 1).tolist()
    for row in shared:
        firsts[groups[row]].setdefault(labels[row], row)
    others = (
        (row, first)
        for row in shared
        for label, first in firsts[groups[row]].items()
        if label != labels[row]
    )
    return dict(reversed(list(others)))


def _suspects(options: AuditOptions, examples: Sequence[Example]) -> Iterator[dict[str, Any]]:
    index = index_of(tuple(labels_in(example.y for example in examples)))
    require(
        2 <= len(index.labels) <= _MOST_LABELS and len(examples) <= _MOST_ROWS,
        f"{options.data.train_file}: has {len(examples):,} rows with {len(index.labels):,} labels, "
        f"and audit takes up to {_MOST_ROWS:,} with 2 to {_MOST_LABELS:,}.",
    )
    labels = np.array(index.find_all((example.y for example in examples), strict=True))
    groups = spill.numbered(map(group_of, examples))
    require(groups.max() > 0, f"{options.data.train_file}: all rows have the same text.")
    texts = np.bincount(np.unique(np.stack([labels, groups]), axis=1)[0])
    if rare := [index.labels[label] for label in np.flatnonzero(texts < _FEWEST_TEXTS).tolist()]:
        log.warning("These labels have too few rows to be checked: %s.", listing(rare))
    own, other, of_other = wrong_labels.out_of_fold(_vectors(options, examples), labels, groups)
    rivals = _rivals(labels, groups)
    is_listed = (of_other > own) & (texts[labels] >= _FEWEST_TEXTS)
    is_listed[list(rivals)] = True
    for row in sorted(np.flatnonzero(is_listed).tolist(), key=own.__getitem__):
        example, note = examples[row], None
        if row in rivals:
            note = f"{examples[rivals[row]].where} has the same text as {examples[rivals[row]].y}"
        suggested = index.labels[other[row] if of_other[row] > own[row] else labels[row]]
        cells = (
            *_place(example),
            example.x["text"],
            example.y,
            str(suggested),
            round(1 - own[row], 6),
            note,
        )
        yield dict(zip(_COLUMNS, cells, strict=True))


def audit(options: AuditOptions) -> None:
    OverwritePolicy.of(options).spare_inputs(options.output_file or "/dev/stdout")
    with row_files.row_writer(options.output_file, _COLUMNS) as write:
        reader, count = reader_for("text-classification"), 0
        examples = DataSource(options.data).training_set(reader, options.data.columns())
        require(
            "text_pair" not in examples[0].x,
            "audit is for single texts, since a vector says little of how two texts relate.",
        )
        for suspect in _suspects(options, examples):
            write(suspect)
            count += 1
    log.info(
        "%s of %s rows are listed. Read from the top, and stop where the labels are mostly right.",
        f"{count:,}",
        f"{len(examples):,}",
    )
