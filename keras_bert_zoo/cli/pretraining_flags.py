"""The flags that `vocab`, `prepare` and `pretrain` share."""

from typing import Any

from absl import flags as absl_flags
from absl.flags import FlagValues

from keras_bert_zoo.cli import parsing
from keras_bert_zoo.cli.flags import ENCODING, Flag, choice, count, number, text
from keras_bert_zoo.settings import PACKINGS, Masking, Preparation

CORPUS = {
    "input_file": text("Files, folders or globs of text, joined by commas."),
    "text_column": text("The column of texts, in JSON Lines or a table (text)."),
    **ENCODING,
    "dataset": text("A text set of tensorflow-datasets, such as wikipedia/20230601.en."),
    "data_dir": text("Where tensorflow-datasets keeps it."),
}
MASKING = {
    "masked_lm_prob": number("The share of positions to predict (0.15)."),
    "max_predictions_per_seq": Flag(count, "The most of them in one record."),
    "do_whole_word_mask": Flag(absl_flags.DEFINE_boolean, "Choose a word's pieces together."),
}
PREPARATION = {
    "max_seq_length": Flag(count, "The most tokens in a record.", Preparation.max_seq_length),
    "masking": Flag(
        choice("static", "dynamic"),
        "Stored in the records, or new on each pass.",
        Preparation.masking,
    ),
    "dupe_factor": Flag(
        count, "Copies of the corpus, with other pairs and masks (static 10, else 1)."
    ),
    "short_seq_prob": number(
        "The share of pairs that aim at a shorter length.", Preparation.short_seq_prob
    ),
    "held_out_share": number("Of the documents.", Preparation.held_out_share),
    "language": text("The text's language code, for finding sentences.", Preparation.language),
}


def packing(default: str) -> Flag:
    return Flag(choice(*PACKINGS), f"The input format. By default {default}.")


def corpus(flags: FlagValues) -> Any:
    from keras_bert_zoo.pretraining.corpus import Corpus

    data_dir, encoding = parsing.path(flags, "data_dir"), parsing.encoding(flags)
    return Corpus(flags.input_file, flags.dataset, data_dir, flags.text_column, encoding)


def preparation(flags: FlagValues, default_packing: str) -> Preparation:
    return Preparation(
        packing=flags.packing or default_packing,
        rule=Masking(**parsing.given(flags, MASKING)),
        **parsing.given(flags, (*PREPARATION, "seed")),
    )
