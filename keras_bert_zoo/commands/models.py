"""`bert-zoo models`: the named models."""

from keras_bert_zoo.formats.catalog import MODELS
from keras_bert_zoo.specs.commands import ModelsOptions


def models(options: ModelsOptions) -> str:
    row = "{:<38} {:>6} {:>6} {:>5} {:>12}  {}".format
    lines = [row("name", "layers", "hidden", "heads", "parameters", "Hugging Face id")]
    for name, (repository, config) in MODELS.items():
        sizes = (config.num_layers, config.hidden_size, config.num_heads)
        lines.append(row(name, *sizes, f"{config.parameter_count:,}", repository))
    return "\n".join(lines)
