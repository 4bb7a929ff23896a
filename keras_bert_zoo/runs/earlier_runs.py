"""Recognizes a run that a release began under other defaults.

Such a run goes on as it began. Its fingerprint has the defaults of that time, and none of the
settings that came after.
"""

import dataclasses
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from keras_bert_zoo.files.storage import Folder
from keras_bert_zoo.formats import relabelling
from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.readers.examples import Example, group_of
from keras_bert_zoo.runs.folder import MANIFEST, MARKER
from keras_bert_zoo.specs.commands import FinetuneOptions, RunOptions
from keras_bert_zoo.specs.training import PAPER_EPOCHS, PAPER_RATE, Masking
from keras_bert_zoo.specs.versions import DefaultsOf, stored


def candidates(options: FinetuneOptions) -> list[DefaultsOf]:
    """Returns the defaults that the output folder's run may have begun under, newest first.

    There are none if it can only be today's. Each costs a pass over the rows.
    """
    manifest = Folder.at(options.output_dir).peek_json(MANIFEST)
    is_todays = manifest.get("defaults") == DefaultsOf.TODAY.value
    return list(reversed(DefaultsOf)) if manifest and not is_todays else []


def as_begun(options: FinetuneOptions, defaults_of: DefaultsOf) -> FinetuneOptions:
    if defaults_of is DefaultsOf.TODAY:
        return options
    # No calibration was the default, which a fingerprint leaves out.
    training = dataclasses.replace(options.training, calibrate=options.training.calibrate or None)
    if defaults_of is DefaultsOf.THE_CLS_HEAD:
        return dataclasses.replace(options, training=training)
    return dataclasses.replace(
        options,
        learning_rates=options.learning_rates or (PAPER_RATE,),
        training=dataclasses.replace(
            training,
            num_train_epochs=training.num_train_epochs or float(PAPER_EPOCHS),
            recipe=dataclasses.replace(training.recipe, solve_head=False),
        ),
    )


def implied_overrides(defaults_of: DefaultsOf, checkpoint: Checkpoint, task: str) -> dict[str, Any]:
    """Returns the model's settings that were no choice under those defaults."""
    is_trained = relabelling.trained_labels(checkpoint, task)
    return {"keep_labels": False} if is_trained and defaults_of is DefaultsOf.THE_PAPER else {}


def splits_copies(defaults_of: DefaultsOf) -> bool:
    """Whether a held-out row may have a copy among the training rows."""
    return defaults_of is DefaultsOf.THE_PAPER


def split_keys(defaults_of: DefaultsOf, rows: Sequence[Example]) -> Iterable[Hashable]:
    """Returns a key for each row. Rows with one key are held out together, or not at all."""
    if not splits_copies(defaults_of):
        return map(group_of, rows)
    return (number if row.group is None else row.group for number, row in enumerate(rows))


def fingerprinted(defaults_of: DefaultsOf, of_heads: list[Any], chosen: list[Any]) -> list[Any]:
    """Returns those of the later settings that a fingerprint has under these defaults."""
    return {
        DefaultsOf.THE_PAPER: [],
        DefaultsOf.THE_CLS_HEAD: of_heads,
        DefaultsOf.TODAY: of_heads + chosen,
    }[defaults_of]


def masking_as_text(rule: Masking) -> str:
    """Returns the rule as it is in the fingerprint of a pre-training from 0.3 or before."""
    return f"Masking({', '.join(f'{name}={value}' for name, value in stored(rule).items())})"


def is_held(options: RunOptions, fingerprint: str) -> bool:
    """Whether the output folder holds that run: stopped, or finished and not to be replaced."""
    folder = Folder.at(options.output_dir)
    manifest, checkpoints = folder.peek_json(MANIFEST), folder / "checkpoints"
    if manifest.get("fingerprint") != fingerprint:
        return fingerprint in manifest.get("begun", ())
    if not (manifest.get("files") and options.overwrite_output_dir):
        return True
    markers = ((checkpoints / name).peek_json(MARKER) for name in checkpoints.names())
    return any(marker.get("fingerprint") == fingerprint for marker in markers)


def dtype_begun(options: RunOptions) -> str | None:
    """Returns that of the run in the output folder, if there is one to resume or to keep."""
    folder = Folder.at(options.output_dir)
    manifest = folder.peek_json(MANIFEST)
    is_kept = manifest.get("files") and not options.overwrite_output_dir
    has_progress = any((folder / name).names() for name in ("checkpoints", "trials"))
    # Up to 0.3, float32 was the default, and run.json had no dtype.
    return manifest.get("dtype", "float32") if manifest and (is_kept or has_progress) else None
