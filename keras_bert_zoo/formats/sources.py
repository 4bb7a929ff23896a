"""Finds a model by short name, Hub id or folder, and reads it in whichever format it has."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_bert_zoo.errors import InputError, require, suggestion
from keras_bert_zoo.files import hub, paths, storage, text_file
from keras_bert_zoo.formats import configs, google_bert, huggingface, presets, tensor_files
from keras_bert_zoo.formats.catalog import MODELS
from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.specs.vocabulary import Vocabulary

Source = str | os.PathLike[str]
WRITERS = {"huggingface": huggingface.write, "keras_nlp": presets.write}
# Runs' fingerprints depend on this list.
_IDENTIFYING = "config.json *.safetensors *.weights.h5 *.ckpt*.index vocab.* tokenizer*"


def locate(source: Source, revision: str | None = None, weights: bool = True) -> Path:
    """A folder on this machine. An existing one wins over a name."""
    name, path = os.fspath(source), storage.local_folder(source)
    if name and path.is_dir():
        require(revision is None, f"{name}: a revision pins a download, and this is a folder.")
        return path
    require(not path.is_file(), f"{name}: is a file. Give the folder that holds the model.")
    if name in MODELS:
        return hub.download_model(MODELS[name].repository, revision, weights)
    # Such a name is a mistyped path, and asking the Hub would send it there with the user's token.
    if "/" in name and (parent := Path(name.partition("/")[0] or "/").expanduser()).is_dir():
        beside = [str(other) for other in path.parent.glob("*") if other.is_dir()]
        raise InputError(
            f"{name}: no such folder.{suggestion(str(path), beside)} It is not looked for on the "
            f"Hugging Face Hub, since {parent} is a folder here."
        )
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        return hub.download_model(name, revision, weights, _check_family if weights else None)
    raise InputError(
        f'unknown model "{name}": not a folder, a Hugging Face id such as owner/name, or a name '
        f"that `bert-zoo models` lists.{suggestion(name, MODELS)}"
    )


def model_identity(source: Source, also: Sequence[str] = ()) -> Any:
    """A stored model by what it holds, and one from the Hub by its name. `also` are more globs."""
    path = storage.local_folder(source)
    if not path.exists():
        return source
    inside = (match for pattern in (*_IDENTIFYING.split(), *also) for match in path.glob(pattern))
    files = [path] if path.is_file() else sorted(inside)
    return [paths.digest(file) for file in files if file.is_file()]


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
