"""Turns a corpus into records for pre-training.

bert-zoo prepare --input_file='corpus/*.txt' --tokenizer=bert-base-uncased --output_dir=records
"""

from absl.flags import FlagValues

from keras_bert_zoo.cli import flags as table
from keras_bert_zoo.cli import parsing, pretraining_flags, printing, startup
from keras_bert_zoo.settings import Preparation

FLAGS = {
    **pretraining_flags.CORPUS,
    "output_dir": table.text("The folder of records to write."),
    "tokenizer": table.text("A folder from `bert-zoo vocab`, or a model whose tokenizer to use."),
    "do_lower_case": table.TOKENIZING["do_lower_case"],
    **pretraining_flags.PREPARATION,
    "packing": pretraining_flags.packing("segment_pair, or full_sentences for byte BPE"),
    **pretraining_flags.MASKING,
    "seed": table.number("For the split, the pairs and static masks.", Preparation.seed, int),
    "num_workers": table.Flag(table.count, "Processes. By default one for each core."),
    **table.OVERWRITE,
}


def run(flags: FlagValues) -> None:
    from keras_bert_zoo.checkpoints import sources, vocabularies
    from keras_bert_zoo.runs.prepare import prepare
    from keras_bert_zoo.storage import Folder

    folder = Folder.at(parsing.required(flags, "output_dir"))
    corpus = pretraining_flags.corpus(flags)
    vocabulary = sources.read_vocabulary(parsing.required(flags, "tokenizer"))
    vocabulary = vocabularies.with_case(vocabulary, flags.do_lower_case)
    packing = "full_sentences" if vocabulary.is_byte_bpe else "segment_pair"
    how = pretraining_flags.preparation(flags, packing)
    described = prepare(
        corpus,
        vocabulary,
        how,
        folder,
        parsing.leave(flags),
        flags.num_workers,
        startup.load_tensorflow,
    )
    printing.print_metrics({k: described[k] for k in ("train", "held_out") if k in described})
