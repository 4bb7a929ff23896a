"""Lists the named models, with their sizes and sources."""

from absl.flags import FlagValues

from keras_bert_zoo.checkpoints.catalog import MODELS
from keras_bert_zoo.cli import flags as table

FLAGS: dict[str, table.Flag] = {}


def run(flags: FlagValues) -> None:
    row = "{:<38} {:>6} {:>6} {:>5} {:>12}  {}".format
    print(row("name", "layers", "hidden", "heads", "parameters", "Hugging Face id"))
    for name, (repository, config) in MODELS.items():
        sizes = (config.num_layers, config.hidden_size, config.num_heads)
        print(row(name, *sizes, f"{config.parameter_count:,}", repository))
