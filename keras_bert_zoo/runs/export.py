"""`bert-zoo export`: a model's next version for TF-Serving."""

from pathlib import Path

from keras_bert_zoo.serving import server_files
from keras_bert_zoo.serving.export import export as write_version
from keras_bert_zoo.specs.commands import ExportOptions
from keras_bert_zoo.tasks import loading


def export(options: ExportOptions) -> str:
    asked = options.model
    name = Path(asked.source).resolve().name.removesuffix(".keras")
    if loading.is_keras_file(asked.source) and not (asked.task or asked.overrides):
        model = loading.load(asked.source)  # which may be a user's own model
    else:
        model = loading.load_trained(asked.source, asked.task, asked.revision, **asked.overrides)
    folder = options.export_dir or Path("saved_models") / name
    version = write_version(model, folder, max_characters=options.max_characters)
    return f"Exported to {version}\n{server_files.instructions(version)}"
