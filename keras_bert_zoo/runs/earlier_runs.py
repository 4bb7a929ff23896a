"""Recognizes a run that a release began under other defaults.

Such a run goes on as it began. Its fingerprint has the defaults of that time, and none of the
settings that came after.
"""

import dataclasses

from keras_bert_zoo.files.storage import Folder
from keras_bert_zoo.runs.folder import MANIFEST, MARKER
from keras_bert_zoo.specs.commands import FinetuneOptions
from keras_bert_zoo.specs.training import PAPER_EPOCHS, PAPER_RATE
from keras_bert_zoo.specs.versions import DefaultsOf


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
