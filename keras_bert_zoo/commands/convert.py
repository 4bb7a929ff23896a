"""`bert-zoo convert`: a checkpoint in any format that we read, into one that we write."""

from keras_bert_zoo.errors import listing, log
from keras_bert_zoo.files.overwrite import OverwritePolicy
from keras_bert_zoo.files.storage import Folder
from keras_bert_zoo.formats import (
    adaptation,
    relabelling,
    sentence_transformers,
    sources,
    vocabularies,
)
from keras_bert_zoo.layers import weights
from keras_bert_zoo.layers.encoder import Encoder
from keras_bert_zoo.runs.folder import MODEL_FILES
from keras_bert_zoo.specs.commands import ConvertOptions
from keras_bert_zoo.tasks import loading


def convert(options: ConvertOptions) -> None:
    model = options.model
    overwrite_policy = OverwritePolicy.of(options)
    folder = Folder.at(str(options.output_dir))
    overwrite_policy.check(folder, MODEL_FILES)
    checkpoint = loading.read_checkpoint(model.source, model.revision)
    checkpoint = adaptation.with_tokenizer_changes(checkpoint, model.overrides)
    checkpoint = relabelling.renamed(checkpoint, model.overrides.get("rename_labels"))
    encoder = Encoder(checkpoint.config, initialize=False)
    for name, variable in weights.by_name(encoder, "encoder").items():
        if name in checkpoint.weights:  # a broken checkpoint is refused, not passed on
            weights.read_checked(checkpoint, name, tuple(variable.shape))
    if checkpoint.unplaced:
        log.warning(
            "%s has weights that are not converted: %s.", model.source, listing(checkpoint.unplaced)
        )
    with overwrite_policy.staged(folder) as scratch:
        sources.WRITERS[options.format](checkpoint, scratch)
        vocabularies.supersede(scratch, folder.names())
        sentence_transformers.supersede(scratch, folder.names())
    log.info("The model is in %s.", folder)
