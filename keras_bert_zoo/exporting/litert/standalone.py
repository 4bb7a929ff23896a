"""Writes a task as one .tflite file that takes token ids, with its vocabulary and labels."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.exporting import verify
from keras_bert_zoo.exporting.litert import converter, graph
from keras_bert_zoo.files import atomic
from keras_bert_zoo.formats import tokenizer_json
from keras_bert_zoo.formats.litert_files import STANDALONE_MODEL
from keras_bert_zoo.inference.predictions import Outputs
from keras_bert_zoo.specs.declaring import field_names
from keras_bert_zoo.specs.serving import ServingOptions
from keras_bert_zoo.specs.versions import FORMAT_VERSION, stored
from keras_bert_zoo.specs.vocabulary import WORDPIECE
from keras_bert_zoo.text.batch import Batch

_SIGNATURE = "serving_default"


@contextlib.contextmanager
def written_model(model: keras.Model, folder: Path, options: ServingOptions) -> Iterator[Path]:
    """Yields a folder with the checked file, under a passing name in `folder`."""
    _check_options(model, options)
    sample = _sample_batch(model)
    respond = functools.partial(_respond, model)
    ranks = {name: tensor.shape.rank for name, tensor in sample.items()}
    converted = converter.convert(model, options.precision, respond, ranks)
    reply = converted.interpreters().run({name: v.numpy() for name, v in sample.items()})
    expected = arrays.to_python(respond(Batch(**sample)))
    floats = {o.name: expected[o.name] for o in converted.outputs if o.dtype == "float32"}
    verify.check_reply(_SIGNATURE, reply, floats, options.precision, " in LiteRT")
    with atomic.scratch_folder(folder) as scratch:
        converted.write(scratch / STANDALONE_MODEL)
        _write_vocabulary(model, scratch)
        if labels := model.settings.labels:
            atomic.write_json(scratch / "labels.json", list(map(str, labels)))
        description = {
            "format_version": FORMAT_VERSION,
            "task": model.task_name,
            "precision": options.precision,
            "settings": stored(model.settings),
        }
        atomic.write_json(scratch / "keras_bert_zoo.json", description)
        yield scratch


def _check_options(model: keras.Model, options: ServingOptions) -> None:
    if reason := graph.why_not(model, options.precision):
        raise InputError(f"nothing was exported, because {reason}.")
    usual = ServingOptions(precision=options.precision)
    for name in field_names(ServingOptions):
        is_usual = getattr(options, name) == getattr(usual, name)
        require(is_usual, f"{name} is for a server, and not for the format litert.")
    require(
        model.settings.long_text == "cut",
        "the format litert reads only the start of a long text. Give --long_text=cut.",
    )
    require(
        not model.windows_per_example and model.task_name != "multiple-choice",
        "the format litert takes one window for each row, and this task has several.",
    )
    require(
        getattr(model.settings, "pools_prompt", True),
        "the format litert cannot leave a prompt out of the pooling, as this embedder does.",
    )


def _sample_batch(model: Any) -> dict[str, tf.Tensor]:
    names = model.example_spec.signatures(model.settings)[_SIGNATURE]
    features = model.features(
        {name: tf.constant(model.example_spec.sample[name]) for name in names}
    )
    return model.windows(features).batch.as_dict()


def _respond(model: Any, batch: Batch) -> Outputs:
    """A task whose decoding needs the text gives its logits."""
    if graph.can_decode(model):
        return graph.decoded(model, batch)
    return {model.raw_output: model.logits(batch)}


def _write_vocabulary(model: Any, folder: Path) -> None:
    """tokenizer.json truncates and pads as the model was trained."""
    vocabulary = model.tokenizer.vocabulary
    tokenizer = tokenizer_json.build(vocabulary)
    side = "left" if vocabulary.cuts_start else "right"
    tokenizer.enable_truncation(model.settings.max_seq_length, direction=side)
    tokenizer.enable_padding(
        pad_id=vocabulary.ids[vocabulary.pad_token], pad_token=vocabulary.pad_token
    )
    atomic.write_text(folder / "tokenizer.json", tokenizer.to_str())
    if vocabulary.kind == WORDPIECE:
        atomic.write_text(folder / "vocab.txt", "".join(f"{t}\n" for t in vocabulary.tokens))
