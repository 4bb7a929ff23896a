"""Whether the clients of one version of an export could go on with another."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import saved_model_pb2

from keras_bert_zoo.errors import listing, log, require
from keras_bert_zoo.files import text_file
from keras_bert_zoo.files.storage import Folder
from keras_bert_zoo.formats.export_folder import DESCRIPTION, version_numbers
from keras_bert_zoo.formats.warm_up import read_warm_up

_MOST_SHOWN = 3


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
            return bool(_signatures(version))
        is_described = "task" in text_file.read_json_object(version / DESCRIPTION)
        return bool(is_described and list(read_warm_up(version)) and _signatures(version))
    except (OSError, ValueError, RuntimeError, IndexError, DecodeError, tf.errors.OpError):
        return False


def check_successor(newest: Path, version: Path) -> None:
    """A server moves all clients to a higher version as soon as that appears."""
    breaks = list(_breaks(newest, version))
    require(
        not breaks,
        f"nothing was exported, because clients of {newest} would break: "
        f"{'; '.join(breaks[:_MOST_SHOWN])}. Choose another --export_dir, or give --force.",
    )


def _breaks(newest: Path, version: Path) -> Iterator[str]:
    old, new = (Folder.at(folder).peek_json(DESCRIPTION) for folder in (newest, version))
    if old and old.get("task") != new["task"]:
        was, becomes = (
            description.get("task") or "a model of your own" for description in (old, new)
        )
        yield f"it is {was}, and this is {becomes}"
        return
    offered = _signatures(version)
    for name, signature in sorted(_signatures(newest).items()):
        if name in offered:
            yield from _signature_breaks(name, signature, offered[name])
        else:
            yield f"the signature {name} is gone"
    old_labels, labels = (
        list(map(str, d.get("settings", {}).get("labels", ()))) for d in (old, new)
    )
    if lost := sorted({*old_labels} - {*labels}):
        yield f"the labels {listing(lost, 5)} are gone"
    elif (
        "probabilities" in offered["serving_default"].outputs
        and old_labels != labels[: len(old_labels)]
    ):
        yield f"the order of probabilities becomes {listing(labels, 5)}"


def _signatures(version: Path) -> Mapping[str, Any]:
    saved = saved_model_pb2.SavedModel.FromString((version / "saved_model.pb").read_bytes())
    named = (pair for graph in saved.meta_graphs for pair in graph.signature_def.items())
    return {name: signature for name, signature in named if not name.startswith("__")}


def _sizes(tensor: Any) -> list[int]:
    return [axis.size for axis in tensor.tensor_shape.dim]


def _signature_breaks(name: str, old: Any, new: Any) -> Iterator[str]:
    """Every input is required, so a new one breaks clients. A new output does not."""
    if set(old.inputs) != set(new.inputs):
        yield f"{name} takes {listing(sorted(new.inputs))}, not {listing(sorted(old.inputs))}"
        return
    if lost := sorted(set(old.outputs) - set(new.outputs)):
        yield f"{name} no longer gives {listing(lost)}"
        return
    for before, after in ((old.inputs, new.inputs), (old.outputs, new.outputs)):
        for key in sorted(before):
            was, becomes = _sizes(before[key]), _sizes(after[key])
            if before[key].dtype != after[key].dtype or len(was) != len(becomes):
                yield f"{key} of {name} has another type or rank"
            elif key == "embedding" and was != becomes and -1 not in (was[-1], becomes[-1]):
                yield f"{key} of {name} has {becomes[-1]} values, not {was[-1]}"
