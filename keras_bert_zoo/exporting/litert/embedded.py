"""Adds LiteRT's files to an export."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert_zoo.exporting import compatibility, signatures
from keras_bert_zoo.exporting.litert import graph, host_graph
from keras_bert_zoo.exporting.litert.converter import NotConvertible
from keras_bert_zoo.exporting.signatures import Signature
from keras_bert_zoo.files import atomic
from keras_bert_zoo.formats import interfaces, litert_files, tensor_bundle, tokenizer_json
from keras_bert_zoo.formats.litert_files import Manifest, StoredWeight
from keras_bert_zoo.inference.litert.rows import Framing
from keras_bert_zoo.layers import targets
from keras_bert_zoo.layers.micro_batches import SLICE_RUNNER, SliceFunction
from keras_bert_zoo.specs import entailment
from keras_bert_zoo.specs.serving import ServingOptions
from keras_bert_zoo.specs.versions import FORMAT_VERSION
from keras_bert_zoo.text.batch import Batch


def write_into(
    version: Path, model: Any, offered: Mapping[str, Signature], options: ServingOptions
) -> None:
    described = interfaces.as_json(compatibility.signatures_in(version))
    covered = {name: name for name in offered if name != "token_ids"} | signatures.aliases(offered)
    if model.off_topic:  # whose slices give other outputs than that signature's
        covered.pop(entailment.SIGNATURE, None)
    if graph.can_decode(model) and entailment.SIGNATURE not in covered:
        converted, vocabulary = graph.of_rows(model, options.precision), model.tokenizer.vocabulary
        framing = Framing.of(vocabulary)._asdict()
        name, content = litert_files.TOKENIZER, tokenizer_json.build(vocabulary).to_str().encode()
    else:
        converted, framing = graph.of_slices(model, options.precision, *_slices_of(offered)), None
        if len(converted.outputs) == 1:  # which are the logits
            covered["token_ids"] = "token_ids"
        halved = {name: offered[name] for name in covered.values()}
        name = litert_files.HOST_GRAPH
        content = host_graph.serialized(halved, converted.outputs, signatures.resources_of(model))
    (version / litert_files.FOLDER).mkdir()
    (version / name).write_bytes(content)
    (version / litert_files.GRAPH).write_bytes(converted.flatbuffer)
    weights = list(_located(version, converted.weights))
    sizes = _by_name(version, ["saved_model.pb", "variables/*"], lambda path: path.stat().st_size)
    checksums = _by_name(version, [f"{litert_files.FOLDER}/*"], litert_files.checksum)
    manifest = Manifest(described, covered, converted.outputs, weights, framing, sizes, checksums)
    stored = {"format_version": FORMAT_VERSION} | manifest.to_json()
    atomic.write_json(version / litert_files.MANIFEST, stored)


def _by_name(version: Path, patterns: list[str], of: Callable[[Path], int]) -> dict[str, int]:
    paths = sorted(path for pattern in patterns for path in version.glob(pattern))
    return {path.relative_to(version).as_posix(): of(path) for path in paths}


class _Reached(Exception):
    """Ends a trace at its `in_slices`, and holds that call's arguments."""


def _slices_of(offered: Mapping[str, Signature]) -> tuple[SliceFunction, Batch]:
    """Returns what each slice goes through, which is the same in all signatures that take text."""

    def stop(*arguments: Any) -> Any:
        raise _Reached(*arguments)

    function, specs = offered["serving_default"]
    try:
        with targets.setting(SLICE_RUNNER, stop):
            tf.compat.v1.wrap_function(function, [specs])
    except _Reached as reached:
        return reached.args
    raise NotConvertible("this task does not run its encoder in slices.")


def _located(version: Path, weights: Sequence[tuple[int, np.ndarray]]) -> Iterator[StoredWeight]:
    """Finds each weight's bytes among the SavedModel's variables, or else stores them."""
    by_content = {}
    for file, start, size in tensor_bundle.extents(version / "variables/variables"):
        content = np.fromfile(file, np.uint8, size, offset=start)
        by_content[size, zlib.crc32(content.data)] = str(file.relative_to(version)), start
    with open(version / litert_files.OWN_WEIGHTS, "wb") as own:
        for offset, values in weights:
            is_transposed = not values.flags.c_contiguous
            stored = np.ascontiguousarray(values.T if is_transposed else values)
            key = stored.nbytes, zlib.crc32(stored.data)
            if key not in by_content:
                by_content[key] = litert_files.OWN_WEIGHTS, own.tell()
                own.write(stored.data)
            name, start = by_content[key]
            yield StoredWeight(
                name, start, key[1], stored.dtype.name, stored.shape, is_transposed, offset
            )
