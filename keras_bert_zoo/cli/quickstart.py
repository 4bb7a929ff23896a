"""Fine-tunes a small model on a shipped sample, exports it and queries the export."""

from absl.flags import FlagValues

from keras_bert_zoo.cli import flags as table
from keras_bert_zoo.cli import parsing, startup

FLAGS = {
    "output_dir": table.text("Where the run and the export go.", "runs/quickstart"),
    "model": table.text("A short name, a Hugging Face id or a folder.", "all-MiniLM-L6-v2"),
}


def run(flags: FlagValues) -> None:
    output_dir = parsing.required_path(flags, "output_dir")
    startup.load_tensorflow()
    from keras_bert_zoo.runs.quickstart import quickstart

    print(quickstart(flags.model, output_dir))
