"""google-research/bert's TF1 layout: bert_config.json, vocab.txt and a TensorFlow checkpoint."""

import dataclasses
import re
from pathlib import Path

import numpy as np

from keras_bert_zoo.errors import InputError
from keras_bert_zoo.files import text_file
from keras_bert_zoo.formats import configs, vocabularies, weight_names
from keras_bert_zoo.formats.checkpoint import Checkpoint

CONFIG = "bert_config.json"
_NOT_WEIGHTS = re.compile(r"global_step|.*/adam_[mv]")
# Each head by a name that only it has. The classifier and the span head are stored transposed.
_HEADS = {
    "output_bias": "text-classification",
    "cls/squad/output_bias": "question-answering",
    "cls/predictions/output_bias": "fill-mask",
}
_RENAMINGS = (
    (r"^classifier\.weight", "output_weights"),
    (r"^classifier\.bias", "output_bias"),
    (r"^qa_outputs\.weight", "cls/squad/output_weights"),
    (r"^qa_outputs\.bias", "cls/squad/output_bias"),
    (r"seq_relationship\.weight", "seq_relationship.output_weights"),
    (r"seq_relationship\.bias", "seq_relationship.output_bias"),
    (r"predictions\.bias", "predictions.output_bias"),
    (r"_embeddings\.weight", "_embeddings"),
    (r"LayerNorm\.weight", "LayerNorm.gamma"),
    (r"LayerNorm\.bias", "LayerNorm.beta"),
    (r"\.weight", ".kernel"),
    (r"layer\.", "layer_"),
    (r"\.", "/"),
)


def _original(stored: weight_names.Stored) -> weight_names.Stored:
    renamed = stored.names
    for pattern, replacement in _RENAMINGS:
        renamed = tuple(re.sub(pattern, replacement, name) for name in renamed)
    return weight_names.Stored(renamed, transposed=renamed[0].endswith("output_weights"))


def _prefix(folder: Path) -> Path:
    """A release's bert_model.ckpt, or the last model.ckpt-N of a run."""

    def rank(path: Path) -> tuple[bool, int]:
        step = re.search(r"-(\d+)\.index$", path.name)
        return path.name == "bert_model.ckpt.index", int(step[1]) if step else 0

    index = max(folder.glob("*.ckpt*.index"), key=rank, default=None)
    if index is None:
        raise InputError(f"{folder}: there is a {CONFIG}, but no bert_model.ckpt.index.")
    return index.with_suffix("")


def read(folder: Path, source: str) -> Checkpoint:
    import tensorflow as tf  # slow to import, and `prepare` reads only vocabularies

    config = configs.parse(text_file.read_json_object(folder / CONFIG), folder / CONFIG)
    if config.activation == "gelu":  # which means the tanh form in that code
        config = dataclasses.replace(config, activation="gelu_tanh")
    prefix = _prefix(folder)
    damaged = f"{prefix}: the checkpoint is damaged or truncated. Fetch it again."
    try:
        reader = tf.train.load_checkpoint(str(prefix))
        shapes = reader.get_variable_to_shape_map()
    except (tf.errors.OpError, RuntimeError) as error:
        raise InputError(damaged) from error

    def read_array(name: str) -> np.ndarray:
        try:
            return reader.get_tensor(name)
        except (tf.errors.OpError, IndexError) as error:
            raise InputError(damaged) from error

    task = next((task for name, task in _HEADS.items() if name in shapes), None)
    settings = {}
    if task == "text-classification":  # the original stores no label names
        settings["labels"] = list(range(shapes["output_bias"][0]))
    name_map = {n: _original(s) for n, s in weight_names.name_map(config, task, "bert.").items()}
    available = [name for name in shapes if not _NOT_WEIGHTS.fullmatch(name)]
    weights, unplaced = weight_names.gather(name_map, available, read_array, source)
    vocabulary = vocabularies.read(folder)
    vocabularies.check_whole(folder, vocabulary, config.vocab_size)
    return Checkpoint(source, config, vocabulary, weights, task, settings, tuple(unplaced))
