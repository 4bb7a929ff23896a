"""`tf.train.Example`s to and from lists of values, without importing TensorFlow."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

Features = Mapping[str, Sequence[Any]]  # by name: bytes, integers or floats
Convert = Callable[[str, Sequence[Any]], Any]


@functools.cache
def _message() -> Any:
    from tensorflow_datasets.proto import tf_example_pb2  # TensorFlow's own copy takes seconds

    return tf_example_pb2.Example


def _as_list(name: str, values: Sequence[Any]) -> list[Any]:
    return list(values)


def parse(serialized: bytes, convert: Convert = _as_list) -> dict[str, Any]:
    """Returns what `convert` makes of each feature's name and values.

    Raises protobuf's `DecodeError` for anything else than an Example.
    """
    stored, converted = _message().FromString(serialized).features.feature, {}
    for name in sorted(stored):  # a map's order differs from process to process
        kinds = stored[name].ListFields()  # one, or none for a missing value
        converted[name] = convert(name, kinds[0][1].value if kinds else ())
    return converted


def serialize(features: Mapping[str, Sequence[str | bytes | float]]) -> bytes:
    """A list's type is that of its values, which must be all texts or all numbers."""
    example = _message()()
    for name, values in features.items():
        feature = example.features.feature[name]
        if any(isinstance(value, str | bytes) for value in values):
            encoded = (v.encode(errors="replace") if isinstance(v, str) else v for v in values)
            feature.bytes_list.value.extend(encoded)
        elif any(isinstance(value, float) for value in values):
            feature.float_list.value.extend(values)
        elif values:
            feature.int64_list.value.extend(map(int, values))
    return example.SerializeToString(deterministic=True)
