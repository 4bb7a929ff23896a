"""Recognizes a run that a release began before the defaults came from the data.

Such a run goes on as it began. Its fingerprint has the fixed defaults of that time, and none of the
settings that came after.
"""

import dataclasses

from keras_bert_zoo.files.storage import Folder
from keras_bert_zoo.runs.folder import MANIFEST, MARKER
from keras_bert_zoo.specs.commands import FinetuneOptions
from keras_bert_zoo.specs.training import PAPER_EPOCHS, PAPER_RATE


def may_hold_one(options: FinetuneOptions) -> bool:
    return bool(Folder.at(options.output_dir).peek_json(MANIFEST))


def with_fixed_defaults(options: FinetuneOptions) -> FinetuneOptions:
    training = options.training
    return dataclasses.replace(
        options,
        learning_rates=options.learning_rates or (PAPER_RATE,),
        training=dataclasses.replace(
            training,
            num_train_epochs=training.num_train_epochs or float(PAPER_EPOCHS),
            recipe=dataclasses.replace(training.recipe, solve_head=False),
        ),
    )


def is_held(options: FinetuneOptions, fingerprint: str) -> bool:
    """Whether the output folder holds that run: stopped, or finished and not to be replaced."""
    folder = Folder.at(options.output_dir)
    manifest, checkpoints = folder.peek_json(MANIFEST), folder / "checkpoints"
    if manifest.get("fingerprint") != fingerprint:
        return fingerprint in manifest.get("begun", ())
    if not (manifest.get("files") and options.overwrite_output_dir):
        return True
    markers = ((checkpoints / name).peek_json(MARKER) for name in checkpoints.names())
    return any(marker.get("fingerprint") == fingerprint for marker in markers)
