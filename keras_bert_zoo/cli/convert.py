"""Converts a checkpoint to the Hugging Face layout or to a keras-nlp preset.

bert-zoo convert --model=uncased_L-12_H-768_A-12 --output_dir=bert --format=huggingface
"""

from absl.flags import FlagValues

from keras_bert_zoo.cli import flags as table
from keras_bert_zoo.cli import parsing, startup

FLAGS = {
    **table.MODEL,
    "output_dir": table.text("The folder to write."),
    "format": table.Flag(table.choice("huggingface", "keras_nlp"), "What to write.", "huggingface"),
    "do_lower_case": table.TOKENIZING["do_lower_case"],
    **table.OVERWRITE,
}


def run(flags: FlagValues) -> None:
    model, output_dir = parsing.model_options(flags), parsing.required_path(flags, "output_dir")
    startup.load_tensorflow()
    from keras_bert_zoo.runs.convert import convert

    convert(model, output_dir, flags.format, parsing.leave(flags))
