"""Tells a stored model by its content, so that it may move, but not change."""

from pathlib import Path
from typing import Any

from keras_bert_zoo.files import paths
from keras_bert_zoo.formats import export_folder, sources

_OF_AN_EXPORT = ("saved_model.pb", "variables/variables.index")  # which has the weights' checksums
_OF_A_MODEL = ("pytorch_model*", "*_config.json", "[0-9]*_*/*")  # beside the usual files


def of_files(source: str, revision: str | None = None) -> Any:
    """Returns the digests of an export's or a model's files."""
    if export_folder.is_exported(source):
        version = export_folder.find_version(export_folder.on_this_machine(source))
        return [paths.digest(Path(str(version), name)) for name in _OF_AN_EXPORT]
    located = source if Path(source).is_file() else sources.locate(source, revision)
    return sources.model_identity(located, _OF_A_MODEL)
