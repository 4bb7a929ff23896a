"""The Hugging Face layout, which is also our own model folder."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from keras_bert_zoo.checkpoints import (
    configs,
    names,
    sentence_transformers,
    tensor_files,
    vocabularies,
)
from keras_bert_zoo.checkpoints.checkpoint import Checkpoint, Weight
from keras_bert_zoo.checkpoints.tensor_files import WEIGHTS, TensorFiles
from keras_bert_zoo.errors import log, require
from keras_bert_zoo.files import atomic, plain
from keras_bert_zoo.settings import FORMAT_VERSION, check_format_version

OUR_KEY = "keras_bert_zoo"
_CLASS_PREFIXES = {"bert": "Bert", "roberta": "Roberta", "distilbert": "DistilBert"}
_CLASS_ENDINGS = {
    **dict.fromkeys(names.SEQUENCE_TASKS, "ForSequenceClassification"),
    "token-classification": "ForTokenClassification",
    "question-answering": "ForQuestionAnswering",
    "multiple-choice": "ForMultipleChoice",
    "fill-mask": "ForMaskedLM",
}
_PROBLEM_TYPES = {
    "text-classification": "single_label_classification",
    "multi-label-classification": "multi_label_classification",
    "regression": "regression",
}
_LABELLED_TASKS = ("text-classification", "multi-label-classification", "token-classification")
_HARMLESS_PARAMETERS = 100_000_000
_BUFFERS = ("embeddings.position_ids", "embeddings.token_type_ids")


def read(folder: Path, source: str) -> Checkpoint:
    stored = plain.read_json_object(folder / "config.json")
    config = configs.parse(stored, folder / "config.json")
    ours = stored.get(OUR_KEY, {})
    check_format_version(ours, folder / "config.json")
    vocabulary = vocabularies.read(folder)
    tensors = TensorFiles(folder, source)
    require(  # before so large a model is made, only to find that nothing fits it
        config.parameter_count <= max(2 * tensors.bytes, _HARMLESS_PARAMETERS),
        f"{folder / 'config.json'}: calls for {config.parameter_count:,} parameters, but the "
        f"weights have only {tensors.bytes:,} bytes. The config is another model's.",
    )
    available = {name for name in tensors.places if not name.endswith(_BUFFERS)}

    if ours and stored.get("architectures") == [_class_name(config.family, ours.get("task"))]:
        task, settings = ours.get("task"), dict(ours.get("settings", {}))
    else:  # not ours, or transformers has since given it another head
        task, settings = _recognize_head(stored, tensors, config.family, folder, source)
    if task in _LABELLED_TASKS:
        settings["labels"] = _labels(stored, settings.get("labels"), tensors)

    prefix = (
        f"{config.family}." if any(n.startswith(f"{config.family}.") for n in available) else ""
    )
    own_names = {
        name.removeprefix(f"{OUR_KEY}."): names.Stored((name,))
        for name in available
        if name.startswith(f"{OUR_KEY}.")
    }
    name_map = names.name_map(config, task, prefix) | own_names
    weights, unplaced = names.gather(name_map, available, tensors.read, source)

    decoder = names.MASKED_LM[config.family].decoder
    if f"{decoder}.weight" in unplaced and task == "fill-mask":
        tokens = weights["encoder/embeddings/tokens"]
        if not np.array_equal(tensors.read(f"{decoder}.weight"), tokens.read()):
            log.warning("%s: its masked-LM head is not tied to the embeddings.", source)
            unplaced += [n for k in weights if k[:5] == "head/" for n in weights[k].stored_as]
            weights = {name: weight for name, weight in weights.items() if name[:5] != "head/"}
            task = None
        else:
            unplaced = [name for name in unplaced if not name.startswith(decoder)]
    return Checkpoint(source, config, vocabulary, weights, task, settings, tuple(unplaced))


def _class_name(family: str, task: str | None) -> str:
    return _CLASS_PREFIXES[family] + _CLASS_ENDINGS.get(task or "", "Model")


def _output_count(tensors: TensorFiles) -> int:
    biases = [n for n in ("classifier.bias", "classifier.out_proj.bias") if n in tensors.places]
    return len(tensors.read(biases[0])) if biases else 0


def _recognize_head(
    stored: Mapping[str, Any], tensors: TensorFiles, family: str, folder: Path, source: str
) -> tuple[str | None, dict[str, Any]]:
    if (folder / sentence_transformers.MODULES).exists() and not _output_count(tensors):
        return "embedding", sentence_transformers.read(folder)
    class_name = (stored.get("architectures") or [""])[0]
    task = next((task for task, end in _CLASS_ENDINGS.items() if class_name.endswith(end)), None)
    if task is None and names.MASKED_LM[family].bias in tensors.places:
        return "fill-mask", {}
    if task == "question-answering":
        return task, {"version_2_with_negative": _mentions_squad_2(folder, source)}
    if task in names.SEQUENCE_TASKS:
        by_problem = {problem: task for task, problem in _PROBLEM_TYPES.items()}
        default = "regression" if _output_count(tensors) == 1 else "text-classification"
        task = by_problem.get(stored.get("problem_type", ""), default)
    return task, {}


def _mentions_squad_2(folder: Path, source: str) -> bool:
    """No config says whether a model has learnt to give no answer; its name or card may."""
    card = folder / "README.md"
    parts = card.read_text(errors="replace").split("---") if card.exists() else []
    metadata = parts[1].split("model-index")[0] if len(parts) > 2 else ""
    return bool(re.search(r"squad[-_]?v?2", f"{Path(source).name} {metadata}", re.IGNORECASE))


def _labels(stored: Mapping[str, Any], typed: list[Any] | None, tensors: TensorFiles) -> list[Any]:
    """id2label has the last word. Our own copy only remembers which labels were integers."""
    named = stored.get("id2label") or {}
    count = len(named) or _output_count(tensors)
    labels = [named.get(str(index), f"LABEL_{index}") for index in range(count)]
    return typed if typed and list(map(str, typed)) == labels else labels


def write(checkpoint: Checkpoint, folder: Path) -> None:
    config, task, settings = checkpoint.config, checkpoint.task, checkpoint.settings
    require(
        not (config.causal and config.family == "distilbert"),
        "DistilBERT's config cannot say that a model is causal.",
    )
    stored = {"architectures": [_class_name(config.family, task)]}
    stored |= configs.render(config, checkpoint.vocabulary) | _describe_head(task, settings)
    ours = {"format_version": FORMAT_VERSION, "task": task, "settings": dict(settings)}

    prefix = f"{config.family}." if task in _CLASS_ENDINGS else ""
    arrays = _stored_arrays(checkpoint.weights, names.name_map(config, task, prefix), settings)
    with atomic.staged_files(folder) as scratch:
        tensor_files.write(arrays, scratch / WEIGHTS)
        vocabularies.write(checkpoint.vocabulary, scratch, config.max_length)
        if task == "embedding":
            sentence_transformers.write(settings, config.hidden_size, scratch)
        atomic.write_json(scratch / "config.json", stored | {OUR_KEY: ours})
        vocabularies.supersede(scratch, os.listdir(folder))


def _describe_head(task: str | None, settings: Mapping[str, Any]) -> dict[str, Any]:
    described: dict[str, Any] = {}
    if labels := ["score"] if task == "regression" else settings.get("labels"):
        described["id2label"] = {str(index): str(label) for index, label in enumerate(labels)}
        described["label2id"] = {str(label): index for index, label in enumerate(labels)}
    if task in _PROBLEM_TYPES:
        described["problem_type"] = _PROBLEM_TYPES[task]
    return described


def _stored_arrays(
    weights: Mapping[str, Weight], name_map: names.NameMap, settings: Mapping[str, Any]
) -> dict[str, np.ndarray]:
    # transformers has no such head. Under its names, it would load and give wrong answers.
    foreign_head = settings.get("bilstm_layers") or settings.get("feature_layers", "last") != "last"
    arrays: dict[str, np.ndarray] = {}
    for name, weight in weights.items():
        ours = foreign_head and name.startswith("head/")
        stored = names.Stored((f"{OUR_KEY}.{name}",)) if ours else name_map[name]
        arrays |= names.scatter(stored, weight.read())
    return arrays
