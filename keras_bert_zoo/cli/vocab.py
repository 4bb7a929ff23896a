"""Learns a WordPiece or a byte-BPE vocabulary from a corpus.

bert-zoo vocab --input_file='corpus/*.txt' --vocab_size=30000 --output_dir=tokenizer
"""

from absl.flags import FlagValues

from keras_bert_zoo.cli import flags as table
from keras_bert_zoo.cli import parsing, pretraining_flags

FLAGS = {
    **pretraining_flags.CORPUS,
    "output_dir": table.text("The tokenizer folder to write."),
    "vocab_size": table.Flag(table.count, "The tokens to learn, special ones included.", 30_000),
    "tokenizer_type": table.Flag(
        table.choice("wordpiece", "byte_bpe"), "BERT's kind, or RoBERTa's.", "wordpiece"
    ),
    "do_lower_case": table.TOKENIZING["do_lower_case"]._replace(help="WordPiece does by default."),
    **table.OVERWRITE,
}


def run(flags: FlagValues) -> None:
    from keras_bert_zoo.runs.vocab import vocab

    vocab(
        pretraining_flags.corpus(flags),
        parsing.required_path(flags, "output_dir"),
        parsing.leave(flags),
        flags.vocab_size,
        flags.tokenizer_type,
        flags.do_lower_case,
    )
