"""Writes chosen layers' vectors for each token, with its offsets.

bert-zoo features --model=bert-base-uncased --input_file=texts.txt --layers=-1,-2
"""

from absl import flags as absl_flags
from absl.flags import FlagValues

from keras_bert_zoo.cli import flags as table
from keras_bert_zoo.cli import parsing, startup

FLAGS = {
    **table.MODEL,
    **table.INPUT_OUTPUT,
    "layers": table.Flag(absl_flags.DEFINE_list, "0 is the first block, and -1 the last.", "-1"),
    **{name: table.COLUMNS[name] for name in ("text_column", "text_pair_column")},
    "column_names": table.TABLE["column_names"],
    **table.ENCODING,
    **table.TOKENIZING,
    **table.BATCH,
}


def run(flags: FlagValues) -> None:
    model, data = parsing.model_options(flags), parsing.data_options(flags)
    layers = parsing.numbers(flags, "layers", int)
    startup.load_tensorflow()
    from keras_bert_zoo.runs.features import features

    output_file = parsing.path(flags, "output_file")
    features(model, data, parsing.leave(flags), layers, output_file, flags.eval_batch_size)
