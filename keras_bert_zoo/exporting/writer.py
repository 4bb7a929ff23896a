"""Traces a model's signatures, saves them with the server's files, and checks the result."""

import contextlib
import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from keras_bert_zoo.backend import arrays, cpu_features, private
from keras_bert_zoo.backend.failures import writing
from keras_bert_zoo.errors import log, require
from keras_bert_zoo.exporting import (
    example_signatures,
    request_limits,
    sample_requests,
    signatures,
    tf_serving,
    verify,
)
from keras_bert_zoo.exporting.litert import embedded, graph
from keras_bert_zoo.exporting.litert.converter import NotConvertible
from keras_bert_zoo.exporting.quantization import QuantizedWeights
from keras_bert_zoo.exporting.signatures import Signature
from keras_bert_zoo.files import atomic
from keras_bert_zoo.formats.warm_up import write_warm_up
from keras_bert_zoo.inference.litert.signatures import LiteRtSignatures
from keras_bert_zoo.inference.task_model import is_task
from keras_bert_zoo.layers.encoder import Encoder
from keras_bert_zoo.specs.serving import ServingOptions
from keras_bert_zoo.specs.settings import WindowedSettings
from keras_bert_zoo.specs.versions import FORMAT_VERSION, fingerprint, stored
from keras_bert_zoo.text.tokenizer import Tokenizer

_PARTS = ("saved_model.pb", "fingerprint.pb", "variables", "assets")  # how an export's names begin


@contextlib.contextmanager
def written_export(
    model: keras.Model, folder: Path, name: str, options: ServingOptions
) -> Iterator[Path]:
    """Yields a checked export, under a passing name in `folder`."""
    of_model = signatures.of_task if is_task(model) else signatures.of_functional
    offered = of_model(model, options)
    seldom_used = model.example_spec.seldom_used if is_task(model) else ()
    warmed = options.warm_up or tuple(name for name in offered if name not in seldom_used)
    description, bounds = _describe(model, options), signatures.limits_for(model, options)
    of_examples = example_signatures.of(model, offered["serving_default"], bounds)
    require(
        set(warmed) <= {*offered, *of_examples},
        f"warm_up takes a list of this export's signatures: {', '.join(offered | of_examples)}.",
    )
    encoders = [layer for layer in private.layers_in(model) if isinstance(layer, Encoder)]
    width = max((encoder.config.hidden_size for encoder in encoders), default=0)
    cpu_features.check(options.precision, width)
    if is_task(model):
        offered |= signatures.describing(description, bounds)
    served = QuantizedWeights(model, options.precision, options.slice_tokens)
    atomic.remove_abandoned(folder, lambda name: name.startswith(_PARTS))
    with atomic.scratch_folder(folder) as scratch:
        with writing(folder):
            _save(model, served, offered, bounds, scratch)
        verify.check_weights(scratch, served.matrices)
        calls, expected = sample_requests.sample_calls(model, offered | of_examples)
        replies = verify.check_in_fresh_process(scratch, calls, expected, options.precision)
        default = "serving_default"
        tf_serving.write_extras(scratch, calls[default], replies[default], description)
        requests = (
            request
            for request in sample_requests.warm_up(offered | of_examples, calls, bounds)
            if request[0] in warmed
        )
        write_warm_up(scratch, name, requests)
        if not graph.why_not(model, options.precision):
            try:
                embedded.write_into(scratch, model, offered, options)
            except NotConvertible as error:
                log.warning("Only TensorFlow will run this export, since %s", error)
            else:
                loaded = LiteRtSignatures(scratch, description, model.settings, bounds)
                verify.check_litert(loaded, arrays.to_python(calls), expected, options.precision)
        yield scratch


def _describe(model: keras.Model, options: ServingOptions) -> dict[str, Any]:
    common = {"format_version": FORMAT_VERSION, **vars(options)}
    common["needs"] = cpu_features.needs(options.precision)
    common["slowest_seconds"] = _slowest_seconds(model, options)
    if not is_task(model):
        return common | {"task": None}
    if model.entailment:
        common |= {
            "hypothesis_template": model.entailment.hypothesis_template,
            "slots": model.windows_per_example,
        }
    description = common | {"task": model.task_name, "settings": stored(model.settings)}
    return description | {"fingerprint": _fingerprint(model, description)}


def _fingerprint(model: Any, description: Mapping[str, Any]) -> str:
    """Is equal for exports that answer alike, wherever they lie or are served."""
    weights = (
        hashlib.sha256(v.numpy().tobytes()).hexdigest() for v in model.named_weights.values()
    )
    parts = (stored(model.encoder.config), model.tokenizer.vocabulary.to_json())
    return fingerprint([description, *parts, *weights])


def _slowest_seconds(model: keras.Model, options: ServingOptions) -> int:
    layers, settings = private.layers_in(model), getattr(model, "settings", None)
    windows = signatures.limits_for(model, options).windows
    if not (
        isinstance(settings, WindowedSettings) or (is_task(model) and model.windows_per_example)
    ):
        windows = min(windows, options.max_rows)
    width = max(layer.max_seq_length for layer in layers if isinstance(layer, Tokenizer))
    configs = (layer.config for layer in layers if isinstance(layer, Encoder))
    return request_limits.slowest_seconds(configs, windows, width)


def _save(
    model: keras.Model,
    served: QuantizedWeights,
    offered: Mapping[str, Signature],
    bounds: request_limits.Limits,
    folder: Path,
) -> None:
    def trace(signature: Signature) -> Any:
        def respond(**inputs: tf.Tensor) -> Any:
            with served.tracing():
                return signature.function(inputs)

        return tf.function(respond, autograph=False).get_concrete_function(**signature.specs)

    aliases, functions = signatures.aliases(offered), dict[str, Any]()
    for name, signature in offered.items():
        functions[name] = functions[aliases[name]] if name in aliases else trace(signature)
        verify.check_signature(name, signature.specs)
        verify.check_signature(name, functions[name].structured_outputs)
    # These call the function that has been traced, so the graph holds the model no further time.
    default = offered["serving_default"]._replace(
        function=lambda inputs: functions["serving_default"](**inputs)
    )
    for name, signature in example_signatures.of(model, default, bounds).items():
        functions[name] = trace(signature)
    # Keras 3's own variables fail in a Session, so the module holds the tf.Variables behind them.
    module = tf.Module()
    module.matrices = [variable for matrix in served.matrices for variable in matrix.stored]
    read = {id(handle) for function in functions.values() for handle in function.captured_inputs}
    read -= {id(variable.handle) for variable in module.matrices}
    module.held = [
        v for function in functions.values() for v in function.variables if id(v.handle) in read
    ]
    module.resources = signatures.resources_of(model)  # of which tracing can make some
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), signatures=functions, options=options)
    _mend_signatures(folder / "saved_model.pb", aliases)


def _mend_signatures(path: Path, aliases: Mapping[str, str]) -> None:
    """Does what `tf.saved_model.save` has no argument for."""
    saved = saved_model_pb2.SavedModel.FromString(path.read_bytes())
    named = saved.meta_graphs[0].signature_def
    # A server packs the weights anew for each set of tensors that is asked for.
    for twin, first in aliases.items():
        named[twin].CopyFrom(named[first])
    for name in example_signatures.METHOD_NAMES.keys() & named.keys():
        named[name].method_name = example_signatures.METHOD_NAMES[name]
    path.write_bytes(saved.SerializeToString(deterministic=True))
