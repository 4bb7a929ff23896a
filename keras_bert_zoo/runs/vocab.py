"""`bert-zoo vocab`: from a corpus to a tokenizer folder."""

import itertools

from keras_bert_zoo.errors import log, require
from keras_bert_zoo.files.storage import Folder
from keras_bert_zoo.formats import vocabularies
from keras_bert_zoo.pretraining import learning
from keras_bert_zoo.pretraining.corpus import Corpus
from keras_bert_zoo.runs.folder import MODEL_FILES
from keras_bert_zoo.runs.leave import Leave
from keras_bert_zoo.specs.commands import VocabOptions
from keras_bert_zoo.specs.encoder import EncoderConfig
from keras_bert_zoo.specs.vocabulary import WORDPIECE


def vocab(options: VocabOptions) -> None:
    size, lowercase = options.vocab_size, options.do_lower_case
    corpus, leave = Corpus.of(options.corpus), Leave.of(options)
    folder = Folder.at(str(options.output_dir))
    leave.check(folder, MODEL_FILES)
    texts = itertools.chain.from_iterable(corpus)
    if options.tokenizer_type == WORDPIECE:
        vocabulary = learning.learn_wordpiece(texts, size, lowercase is not False)
    else:
        require(not lowercase, "--do_lower_case applies to WordPiece, not to byte BPE.")
        vocabulary = learning.learn_byte_bpe(texts, size)
    if len(vocabulary.tokens) < size:
        log.warning("The corpus is too small for %s tokens.", f"{size:,}")
    with leave.staged(folder) as scratch:
        vocabularies.write(vocabulary, scratch, EncoderConfig.max_positions)
        vocabularies.supersede(scratch, folder.names())
    log.info("%s tokens are in %s.", f"{len(vocabulary.tokens):,}", folder)
