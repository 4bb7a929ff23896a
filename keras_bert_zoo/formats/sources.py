"""Finds a model by short name, Hub id or folder, and reads it in whichever format it has."""

import os
import re
from pathlib import Path

from keras_bert_zoo.errors import InputError, require, suggestion
from keras_bert_zoo.files import downloads, plain, storage
from keras_bert_zoo.formats import configs, huggingface, original, presets
from keras_bert_zoo.formats.catalog import MODELS
from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.specs.vocabulary import Vocabulary

Source = str | os.PathLike[str]
WRITERS = {"huggingface": huggingface.write, "keras_nlp": presets.write}


def locate(source: Source, revision: str | None = None, weights: bool = True) -> Path:
    """A folder on this machine. An existing one wins over a name."""
    name, path = os.fspath(source), storage.local_folder(source)
    if name and path.is_dir():
        require(revision is None, f"{name}: a revision pins a download, and this is a folder.")
        return path
    require(not path.is_file(), f"{name}: is a file. Give the folder that holds the model.")
    if name in MODELS:
        return downloads.download_model(MODELS[name].repository, revision, weights)
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        return downloads.download_model(name, revision, weights, _check_family if weights else None)
    raise InputError(
        f'unknown model "{name}": not a folder, a Hugging Face id such as owner/name, or a name '
        f"that `bert-zoo models` lists.{suggestion(name, MODELS)}"
    )


def _check_family(config: Path) -> None:
    configs.family_of(plain.optional_json_object(config))


def _is_preset(folder: Path) -> bool:
    config = folder / "config.json"
    return config.exists() and "class_name" in plain.read_json_object(config)


def read_checkpoint(source: Source, revision: str | None = None) -> Checkpoint:
    folder, name = locate(source, revision), os.fspath(source)
    if _is_preset(folder):
        return presets.read(folder, name)
    if (folder / original.CONFIG).exists() and not any(folder.glob("*.safetensors")):
        return original.read(folder, name)
    require(
        (folder / "config.json").exists(),
        f"{name}: not a model folder, since it has neither config.json nor {original.CONFIG}.",
    )
    return huggingface.read(folder, name)


def read_vocabulary(source: Source, revision: str | None = None) -> Vocabulary:
    folder = locate(source, revision, weights=False)
    return (
        presets.read_vocabulary(folder)
        if _is_preset(folder)
        else huggingface.read_vocabulary(folder)
    )
