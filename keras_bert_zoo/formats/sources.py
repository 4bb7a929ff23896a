"""Finds a model by short name, Hub id or folder, and reads it in whichever format it has."""

import os
import re
from pathlib import Path

from keras_bert_zoo.errors import InputError, require, suggestion
from keras_bert_zoo.files import hub, storage, text_file
from keras_bert_zoo.formats import configs, google_bert, huggingface, presets, tensor_files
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
        return hub.download_model(MODELS[name].repository, revision, weights)
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        return hub.download_model(name, revision, weights, _check_family if weights else None)
    raise InputError(
        f'unknown model "{name}": not a folder, a Hugging Face id such as owner/name, or a name '
        f"that `bert-zoo models` lists.{suggestion(name, MODELS)}"
    )


def _check_family(config: Path) -> None:
    configs.family_of(text_file.optional_json_object(config))


def _is_preset(folder: Path) -> bool:
    config = folder / "config.json"
    return config.exists() and "class_name" in text_file.read_json_object(config)


def _refuse_adapter(folder: Path, name: str) -> None:
    adapter = text_file.optional_json_object(folder / "adapter_config.json")
    if adapter and huggingface.OUR_KEY not in text_file.optional_json_object(
        folder / "config.json"
    ):
        base = adapter.get("base_model_name_or_path") or "another model"
        raise InputError(
            f"{name}: is a PEFT adapter for {base}, and not a whole model. Load it in peft, call "
            "merge_and_unload(), and save the result and its tokenizer with save_pretrained."
        )


def read_checkpoint(source: Source, revision: str | None = None) -> Checkpoint:
    folder, name = locate(source, revision), os.fspath(source)
    if _is_preset(folder):
        return presets.read(folder, name)
    _refuse_adapter(folder, name)
    is_converted = tensor_files.are_in(folder) and (folder / "config.json").exists()
    if (folder / google_bert.CONFIG).exists() and not is_converted:
        return google_bert.read(folder, name)
    require(
        (folder / "config.json").exists(),
        f"{name}: not a model folder, since it has neither config.json nor {google_bert.CONFIG}.",
    )
    return huggingface.read(folder, name)


def read_vocabulary(source: Source, revision: str | None = None) -> Vocabulary:
    folder = locate(source, revision, weights=False)
    return (
        presets.read_vocabulary(folder)
        if _is_preset(folder)
        else huggingface.read_vocabulary(folder)
    )
