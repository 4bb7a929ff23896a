"""Exports a model for TF-Serving, as the next version in a folder.

bert-zoo export --model=runs/reviews --export_dir=saved_models/reviews
"""

from pathlib import Path

from absl.flags import FlagValues

from keras_bert_zoo.cli import flags as table
from keras_bert_zoo.cli import parsing, startup

FLAGS = {
    **table.MODEL,
    "export_dir": table.text(
        "The folder of versions. By default saved_models/ and the model's name."
    ),
    **table.TASK,
    "max_characters": table.Flag(table.count, "The most characters read of a string.", 100_000),
    **table.LIMITS,
    **table.TOKENIZING,
    **table.DECODING,
}


def run(flags: FlagValues) -> None:
    options = parsing.model_options(flags)
    name = Path(options.source).resolve().name.removesuffix(".keras")
    export_dir = parsing.path(flags, "export_dir") or Path("saved_models") / name
    startup.load_tensorflow()
    from keras_bert_zoo.serving import server_files
    from keras_bert_zoo.serving.export import export
    from keras_bert_zoo.tasks import loading

    if loading.is_keras_file(options.source) and not (options.task or options.overrides):
        model = loading.load(options.source)  # which may be a user's own model
    else:
        model = loading.load_trained(
            options.source, options.task, options.revision, **options.overrides
        )
    version = export(model, export_dir, max_characters=flags.max_characters)
    print(f"Exported to {version}\n{server_files.instructions(version)}")
