"""Whether the clients of one version of an export could go on with another."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from google.protobuf import json_format

from keras_bert_zoo.errors import listing

_MOST_SHOWN = 3
_NUMPY_TYPES = {
    "DT_BOOL": np.bool_,
    "DT_INT32": np.int32,
    "DT_INT64": np.int64,
    "DT_FLOAT": np.float32,
    "DT_DOUBLE": np.float64,
}


def as_json(signatures: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `SignatureDef`s as TF-Serving's REST API gives them."""
    return {
        name: json_format.MessageToDict(
            signature, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
        )
        for name, signature in signatures.items()
    }


def sizes_of(tensor_info: Mapping[str, Any]) -> tuple[int, ...]:
    """Returns a tensor's shape, with -1 for an axis of any size."""
    return tuple(int(axis["size"]) for axis in tensor_info["tensor_shape"]["dim"])


class ArraySpec(NamedTuple):
    dtype: np.dtype[Any]  # `object` for strings
    shape: tuple[int, ...]  # with -1 for an axis of any size

    @classmethod
    def of(cls, tensor_info: Mapping[str, Any]) -> "ArraySpec":
        dtype = np.dtype(_NUMPY_TYPES.get(tensor_info["dtype"], object))
        return cls(dtype, sizes_of(tensor_info))

    @property
    def of_a_row(self) -> str:
        """Describes a row's value, for a message."""
        what, shape = "text" if self.dtype.kind == "O" else self.dtype.name, list(self.shape[1:])
        return f"{what} values in the shape {shape}" if shape else f"one {what}"

    def fitted(self, rows: Sequence[Any]) -> np.ndarray | None:
        """Returns None unless the rows have this shape, and this type holds their values.

        A single value will do for a list of one, as for `keras.Input((1,))`.
        """
        values = np.array(rows, object)
        if values.ndim == 1:
            values = values.reshape(-1, *[1] * (len(self.shape) - 1))
        sizes = zip(self.shape, values.shape, strict=False)
        if values.ndim != len(self.shape) or any(own not in (-1, size) for own, size in sizes):
            return None
        kinds = str if self.dtype.kind == "O" else int | float
        if not all(isinstance(value, kinds) for value in values.flat):
            return None
        try:
            with np.errstate(over="ignore"):
                typed = values.astype(self.dtype)
        except (OverflowError, ValueError):
            return None
        is_held = np.isfinite(typed) if self.dtype.kind == "f" else typed == values
        return typed if np.all(is_held) else None


class Interface(NamedTuple):
    description: Mapping[str, Any]  # empty for a SavedModel from elsewhere
    signatures: Mapping[str, Any]  # as JSON

    @property
    def labels(self) -> list[str]:
        return list(map(str, self.description.get("settings", {}).get("labels", ())))


def breaks(old: Interface, new: Interface) -> str:
    """Returns the first few changes that would break a client, or an empty string."""
    return "; ".join(list(_breaks(old, new))[:_MOST_SHOWN])


def _breaks(old: Interface, new: Interface) -> Iterator[str]:
    was, becomes = (side.description.get("task") or "a model of your own" for side in (old, new))
    if old.description and was != becomes:
        yield f"it is {was}, and this is {becomes}"
        return
    for name, signature in sorted(old.signatures.items()):
        if name in new.signatures:
            yield from _signature_breaks(name, signature, new.signatures[name])
        else:
            yield f"the signature {name} is gone"
    if lost := sorted({*old.labels} - {*new.labels}):
        yield f"the labels {listing(lost, 5)} are gone"
    elif (
        "probabilities" in new.signatures["serving_default"]["outputs"]
        and old.labels != new.labels[: len(old.labels)]
    ):
        yield f"the order of probabilities becomes {listing(new.labels, 5)}"


def _signature_breaks(name: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    """Every input is required, so a new one breaks clients. A new output does not."""
    if old["inputs"].keys() != new["inputs"].keys():
        yield f"{name} takes {listing(sorted(new['inputs']))}, not {listing(sorted(old['inputs']))}"
        return
    if lost := sorted(old["outputs"].keys() - new["outputs"].keys()):
        yield f"{name} no longer gives {listing(lost)}"
        return
    for before, after in ((old[side], new[side]) for side in ("inputs", "outputs")):
        for key in sorted(before):
            was, becomes = sizes_of(before[key]), sizes_of(after[key])
            if before[key]["dtype"] != after[key]["dtype"] or len(was) != len(becomes):
                yield f"{key} of {name} has another type or rank"
            elif key == "embedding" and was != becomes and -1 not in (was[-1], becomes[-1]):
                yield f"{key} of {name} has {becomes[-1]} values, not {was[-1]}"
