"""`bert-zoo vocab`: from a corpus to a tokenizer folder."""

import itertools
from pathlib import Path

from keras_bert_zoo.checkpoints import vocabularies
from keras_bert_zoo.errors import log, require
from keras_bert_zoo.pretraining import learning
from keras_bert_zoo.pretraining.corpus import Corpus
from keras_bert_zoo.runs.folder import MODEL_FILES
from keras_bert_zoo.runs.leave import Leave
from keras_bert_zoo.settings import EncoderConfig
from keras_bert_zoo.storage import Folder


def vocab(
    corpus: Corpus,
    output_dir: Path,
    leave: Leave,
    size: int,
    kind: str = "wordpiece",
    lowercase: bool | None = None,
) -> None:
    folder = Folder.at(output_dir)
    leave.check(folder, MODEL_FILES)
    texts = itertools.chain.from_iterable(corpus)
    if kind == "wordpiece":
        vocabulary = learning.learn_wordpiece(texts, size, lowercase is not False)
    else:
        require(not lowercase, "--do_lower_case applies to WordPiece, not to byte BPE.")
        vocabulary = learning.learn_byte_bpe(texts, size)
    if len(vocabulary.tokens) < size:
        log.warning("The corpus is too small for %s tokens.", f"{size:,}")
    with leave.staged(folder) as scratch:
        vocabularies.write(vocabulary, scratch, EncoderConfig.max_positions)
        vocabularies.supersede(scratch, folder.names())
    log.info("%s tokens are in %s.", f"{len(vocabulary.tokens):,}", output_dir)
