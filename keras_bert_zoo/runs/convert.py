"""`bert-zoo convert`: a checkpoint in any format that we read, into one that we write."""

import dataclasses
from pathlib import Path

from keras_bert_zoo.checkpoints import sources, vocabularies
from keras_bert_zoo.errors import listing, log
from keras_bert_zoo.runs.folder import MODEL_FILES
from keras_bert_zoo.runs.leave import Leave
from keras_bert_zoo.runs.options import ModelOptions
from keras_bert_zoo.storage import Folder
from keras_bert_zoo.tasks import loading, weights
from keras_bert_zoo.tasks.backbone import Encoder


def convert(model: ModelOptions, output_dir: Path, format: str, leave: Leave) -> None:
    folder = Folder.at(output_dir)
    leave.check(folder, MODEL_FILES)
    checkpoint = loading.read_checkpoint(model.source, model.revision)
    vocabulary = vocabularies.with_case(checkpoint.vocabulary, model.overrides.get("do_lower_case"))
    for name, variable in weights.by_name(
        Encoder(checkpoint.config, initialize=False), "encoder"
    ).items():
        if name in checkpoint.weights:  # a broken checkpoint is refused, not passed on
            weights.read_checked(checkpoint, name, tuple(variable.shape))
    if checkpoint.unplaced:
        log.warning("%s: dropped: %s.", model.source, listing(checkpoint.unplaced))
    with leave.staged(folder) as scratch:
        sources.WRITERS[format](dataclasses.replace(checkpoint, vocabulary=vocabulary), scratch)
        vocabularies.supersede(scratch, folder.names())
    log.info("The model is in %s.", output_dir)
