"""Checks a new export against the version that a server has, before it is published."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import saved_model_pb2

from keras_bert_zoo.errors import log, require
from keras_bert_zoo.files import text_file
from keras_bert_zoo.files.storage import Folder
from keras_bert_zoo.formats import interfaces
from keras_bert_zoo.formats.export_folder import DESCRIPTION, version_numbers
from keras_bert_zoo.formats.warm_up import read_warm_up


def served_version(folder: Path) -> Path | None:
    """Returns the newest version that is not damaged, since a server stays with that one."""
    numbered = version_numbers(folder) if folder.is_dir() else {}
    for _, version in sorted(numbered.items(), reverse=True):
        if _is_sound(version):
            return version
        log.warning("%s is damaged, so it is not compared with. Delete it.", version)
    return None


def _is_sound(version: Path) -> bool:
    try:
        weights = tf.train.load_checkpoint(str(version / "variables/variables"))
        for name in weights.get_variable_to_shape_map():
            weights.get_tensor(name)  # which checks its sum
        if not (version / DESCRIPTION).exists():  # so it is a SavedModel from elsewhere
            return bool(signatures_in(version))
        is_described = "task" in text_file.read_json_object(version / DESCRIPTION)
        return bool(is_described and list(read_warm_up(version)) and signatures_in(version))
    except (OSError, ValueError, RuntimeError, IndexError, DecodeError, tf.errors.OpError):
        return False


def check_successor(newest: Path, version: Path) -> None:
    """A server moves all clients to a higher version as soon as that appears."""
    breaks = interfaces.breaks(_interface(newest), _interface(version))
    require(
        not breaks,
        f"nothing was exported, because clients of {newest} would break: {breaks}. Choose another "
        "--export_dir, or give --force.",
    )


def _interface(version: Path) -> interfaces.Interface:
    signatures = interfaces.as_json(signatures_in(version))
    return interfaces.Interface(Folder.at(version).peek_json(DESCRIPTION), signatures)


def signatures_in(version: Path) -> Mapping[str, Any]:
    saved = saved_model_pb2.SavedModel.FromString((version / "saved_model.pb").read_bytes())
    named = (pair for graph in saved.meta_graphs for pair in graph.signature_def.items())
    return {name: signature for name, signature in named if not name.startswith("__")}
