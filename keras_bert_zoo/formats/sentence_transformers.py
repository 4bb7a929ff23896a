"""The files with which sentence-transformers describes pooling and normalization."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_bert_zoo.errors import require
from keras_bert_zoo.files import atomic, plain

MODULES = "modules.json"
_MODES = {"mean": "pooling_mode_mean_tokens", "cls": "pooling_mode_cls_token"}
_FOLDERS = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}


def read(folder: Path) -> dict[str, Any]:
    """An embedder's settings."""
    settings: dict[str, Any] = {"normalize": False}
    for module in plain.InputFile(folder / MODULES).json():
        kind = module["type"].rsplit(".", 1)[-1]
        require(kind in _FOLDERS, f"{folder / MODULES}: the {kind} module is not supported.")
        settings["normalize"] |= kind == "Normalize"
        if kind == "Pooling":
            stored = plain.read_json_object(folder / Path(module["path"]).name / "config.json")
            modes = [key for key, on in stored.items() if key.startswith("pooling_mode_") and on]
            short = {key: name for name, key in _MODES.items()}
            # A mode that the embedder lacks keeps its name, and the embedder refuses it.
            named = "+".join(short.get(mode, mode) for mode in modes)
            settings["pooling"] = stored.get("pooling_mode", named)
    if (folder / "sentence_bert_config.json").exists():
        length = plain.read_json_object(folder / "sentence_bert_config.json").get("max_seq_length")
        settings |= {"max_seq_length": length} if length else {}
    return settings


def write(settings: Mapping[str, Any], hidden_size: int, folder: Path) -> None:
    kinds = list(_FOLDERS)[: 2 + settings["normalize"]]
    modules = [
        {"idx": i, "name": str(i), "path": _FOLDERS[k], "type": f"sentence_transformers.models.{k}"}
        for i, k in enumerate(kinds)
    ]
    modes = {key: name == settings["pooling"] for name, key in _MODES.items()}
    atomic.write_json(folder / MODULES, modules)
    atomic.write_json(
        folder / "1_Pooling/config.json", {"word_embedding_dimension": hidden_size, **modes}
    )
    length = {"max_seq_length": settings.get("max_seq_length")}
    atomic.write_json(folder / "sentence_bert_config.json", length)
