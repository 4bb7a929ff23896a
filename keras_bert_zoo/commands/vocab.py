"""`bert-zoo vocab`: from a corpus to a tokenizer folder."""

import itertools

from keras_bert_zoo.errors import log, require
from keras_bert_zoo.files.overwrite import OverwritePolicy
from keras_bert_zoo.files.storage import Folder
from keras_bert_zoo.formats import vocabularies
from keras_bert_zoo.pretraining import vocab_training
from keras_bert_zoo.pretraining.corpus import Corpus
from keras_bert_zoo.runs.folder import MODEL_FILES
from keras_bert_zoo.specs.commands import VocabOptions
from keras_bert_zoo.specs.encoder import EncoderConfig
from keras_bert_zoo.specs.vocabulary import WORDPIECE


def vocab(options: VocabOptions) -> None:
    size, lowercase = options.vocab_size, options.do_lower_case
    corpus, overwrite_policy = Corpus.of(options.corpus), OverwritePolicy.of(options)
    folder = Folder.at(str(options.output_dir))
    overwrite_policy.check(folder, MODEL_FILES)
    texts = itertools.chain.from_iterable(corpus)
    if options.tokenizer_type == WORDPIECE:
        vocabulary = vocab_training.learn_wordpiece(texts, size, lowercase is not False)
    else:
        require(not lowercase, "--do_lower_case applies to WordPiece, not to byte BPE.")
        vocabulary = vocab_training.learn_byte_bpe(texts, size)
    if len(vocabulary.tokens) < size:
        log.warning("The corpus is too small for %s tokens.", f"{size:,}")
    with overwrite_policy.staged(folder) as scratch:
        vocabularies.write(vocabulary, scratch, EncoderConfig.max_positions)
        vocabularies.supersede(scratch, folder.names())
    log.info("%s tokens are in %s.", f"{len(vocabulary.tokens):,}", folder)
