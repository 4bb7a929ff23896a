"""Loads an export as TF-Serving does: into a graph and a `Session`.

`tf.saved_model.load` would be no check, since it runs exports that the server fails on. This file
imports nothing of the package, so that it can run alone in a fresh process:

    python session.py VERSION_FOLDER < calls.json > report.json
"""

import gc
import inspect
import json
import sys
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

if __name__ == "__main__":  # TensorFlow would import these, which takes as long as all the rest
    sys.modules.update(dict.fromkeys(("keras", "pandas", "scipy")))  # type: ignore[arg-type]
    gc.disable()  # in so short a process it only slows the import

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import config_pb2

_SLICES_AT_ONCE = 2


class _Signatures:
    """A session, and the signatures that can be called in it."""

    def __init__(self, config: Any) -> None:
        text_ops = Path(str(find_spec("tensorflow_text").origin)).parent  # type: ignore[union-attr]
        for library in text_ops.glob("python/ops/*.so"):  # the server has these built in
            tf.load_op_library(str(library))
        self.session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
        self.signatures: dict[str, Any] = {}

    def _keep_signatures(self, meta_graph: Any) -> None:
        self.signatures = {  # copies, so that the graph's definition can be freed
            name: type(signature).FromString(signature.SerializeToString())
            for name, signature in meta_graph.signature_def.items()
            if not name.startswith("__")
        }

    def _feed(self, name: str, inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
        feed = {}
        for key, tensor in sorted(self.signatures[name].inputs.items()):
            dtype, values = tf.as_dtype(tensor.dtype), inputs[key]
            is_text = dtype == tf.string
            feed[tensor.name] = (
                _as_bytes(values) if is_text else np.asarray(values, dtype.as_numpy_dtype)
            )
        return feed

    def _fetches(self, name: str) -> dict[str, str]:
        """Sorted, since the order of a protobuf's map differs from process to process."""
        return {key: tensor.name for key, tensor in sorted(self.signatures[name].outputs.items())}


class LoadedExport(_Signatures):
    def __init__(
        self, version: str, fuses_ops: bool = True, thread_pools: Sequence[str] = ()
    ) -> None:
        """With `thread_pools`, a call can choose one, and then waits for no call in another.

        Exports that name the same pool share its threads, and the code that those have compiled.
        """
        config = tf.compat.v1.ConfigProto()
        rewrites = config.graph_options.rewrite_options
        rewrites.remapping = rewrites.DEFAULT if fuses_ops else rewrites.OFF
        for pool in thread_pools:
            config.session_inter_op_thread_pool.add(num_threads=_SLICES_AT_ONCE, global_name=pool)
        super().__init__(config)
        with self.session.graph.as_default():
            load = inspect.unwrap(tf.compat.v1.saved_model.load)  # without its deprecation notice
            meta_graph = load(self.session, ["serve"], version)
        self._keep_signatures(meta_graph)
        functions = meta_graph.graph_def.library.function
        nodes = [*meta_graph.graph_def.node, *(node for f in functions for node in f.node_def)]
        self.ops = {node.op for node in nodes} - {f.signature.name for f in functions}
        if any("_XlaMustCompile" in f.attr and f.attr["_XlaMustCompile"].b for f in functions):
            self.ops.add("XlaLaunch")

    def call(self, name: str, inputs: Mapping[str, Any], pool: int = 0) -> dict[str, np.ndarray]:
        options = tf.compat.v1.RunOptions(inter_op_thread_pool=pool) if pool else None
        return self.session.run(self._fetches(name), self._feed(name, inputs), options)


class LoadedGraph(_Signatures):
    """A `MetaGraphDef` with no variables. Its small ops run on the CPU, in the caller's thread."""

    def __init__(self, serialized: bytes) -> None:
        config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=-1, device_count={"GPU": 0})
        config.graph_options.rewrite_options.disable_meta_optimizer = True  # which gains nothing
        super().__init__(config)
        meta_graph = tf.compat.v1.MetaGraphDef.FromString(serialized)
        with self.session.graph.as_default():
            tf.import_graph_def(meta_graph.graph_def, name="")
        self._keep_signatures(meta_graph)
        self._callables: dict[str, Any] = {}

    def call(self, name: str, inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Calls as TF-Serving does. `Session.run` would take as long again to look names up."""
        feed, fetches = self._feed(name, inputs), self._fetches(name)
        if name not in self._callables:
            options = config_pb2.CallableOptions(feed=feed, fetch=fetches.values())
            self._callables[name] = self.session._make_callable_from_options(options)
        return dict(zip(fetches, self._callables[name](*feed.values()), strict=True))


def _as_bytes(texts: Any) -> np.ndarray:
    def encode(text: str | bytes | dict[str, str]) -> bytes:
        if isinstance(text, dict):  # as JSON has a serialized tf.train.Example
            return bytes.fromhex(text["hex"])
        return text.encode(errors="replace") if isinstance(text, str) else text

    return np.frompyfunc(encode, 1, 1)(np.array(texts, object))


def main(version: str, calls: Mapping[str, Mapping[str, Any]]) -> str:
    """The export's ops and its replies to the calls, as JSON."""
    from tensorflow.python.framework import op_def_registry

    # Asked before tensorflow-text is imported, so that this is what plain TensorFlow has.
    names = (name for name in dir(tf.raw_ops) if name[0].isupper())
    core_ops = {name for name in names if op_def_registry.get(name)}
    export = LoadedExport(version)
    replies = {
        name: {key: value.tolist() for key, value in export.call(name, inputs).items()}
        for name, inputs in calls.items()
    }
    ops = export.ops
    report = {"ops": sorted(ops), "core_ops": sorted(core_ops & ops), "replies": replies}
    return json.dumps(report, default=bytes.decode)


if __name__ == "__main__":
    print(main(sys.argv[1], json.load(sys.stdin)))
