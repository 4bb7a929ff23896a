"""The Hugging Face layout, which is also our own model folder."""

import dataclasses
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from keras_bert_zoo.errors import log, require
from keras_bert_zoo.families import FAMILIES
from keras_bert_zoo.files import atomic, text_file
from keras_bert_zoo.formats import (
    configs,
    modular_reranker,
    sentence_transformers,
    tensor_files,
    vocabularies,
    weight_names,
    zero_shot,
)
from keras_bert_zoo.formats.checkpoint import SETFIT_HEAD, Checkpoint, Weight
from keras_bert_zoo.formats.tensor_files import WEIGHTS, TensorFiles
from keras_bert_zoo.specs import tasks
from keras_bert_zoo.specs.encoder import EncoderConfig
from keras_bert_zoo.specs.entailment import is_nli
from keras_bert_zoo.specs.settings import Labelled
from keras_bert_zoo.specs.tasks import TASKS
from keras_bert_zoo.specs.versions import (
    FORMAT_VERSION,
    MEAN_HEAD_VERSION,
    TEMPLATE_VERSION,
    check_format_version,
)
from keras_bert_zoo.specs.vocabulary import Vocabulary

OUR_KEY = "keras_bert_zoo"
# In the weights' header, where transformers passes over it, and drops it if it trains them on.
_OFF_TOPIC = f"{OUR_KEY}.off_topic"
_HARMLESS_PARAMETERS = 100_000_000
_THEIR_HEAD = {"bilstm_layers": 0, "feature_layers": "last", "few_shot": False}
_BUFFERS = ("embeddings.position_ids", "embeddings.token_type_ids")


def read(folder: Path, source: str) -> Checkpoint:
    stored = text_file.read_json_object(folder / "config.json")
    config = configs.parse(stored, folder / "config.json")
    ours = stored.get(OUR_KEY, {})
    check_format_version(ours, folder / "config.json", MEAN_HEAD_VERSION)
    vocabulary = read_vocabulary(folder)
    is_mean = _is_mean_head(ours)
    check_format_version(ours, folder / "config.json", _version_for(vocabulary, is_mean))
    tensors = TensorFiles(folder, source)
    require(  # before so large a model is made, only to find that nothing fits it
        config.parameter_count <= max(2 * tensors.bytes, _HARMLESS_PARAMETERS),
        f"{folder / 'config.json'}: calls for {config.parameter_count:,} parameters, but the "
        f"weights have only {tensors.bytes:,} bytes. The config is another model's.",
    )
    vocabularies.check_whole(folder, vocabulary, config.vocab_size)
    family = FAMILIES[config.family]
    if family.released:
        tensors.rename(family.released.renamed)
        tensors.split(family.released.fused)
    prefix = family.prefix if any(name.startswith(family.prefix) for name in tensors.places) else ""
    for (key, value), replacements in family.other_names.items():
        if stored.get(key) == value:
            tensors.rename(replacements)
    decoder = family.head_names.masked_lm_decoder
    tensors.tie(family.head_names.masked_lm_bias, f"{decoder}.bias")
    if stored.get("tie_word_embeddings", True):
        tensors.tie(f"{prefix}{family.outer_names.tokens}.weight", f"{decoder}.weight")
    available = {name for name in tensors.places if not name.endswith(_BUFFERS)}

    class_name = _class_name(config.family, None if is_mean else ours.get("task"))
    if ours and stored.get("architectures") == [class_name]:
        task, settings = ours.get("task"), dict(ours.get("settings", {}))
    else:  # not ours, or transformers has since given it another head
        is_mean = False
        task, settings = _recognize_head(stored, tensors, config.family, folder, source)
        if _lacks_head(weight_names.name_map(config, task, prefix), available):
            log.warning(
                "%s: its config names a head, but it has only an encoder's weights.", source
            )
            task, settings = None, {}
    is_modular = task == "embedding" and sentence_transformers.is_cross_encoder(folder)
    if is_mean:
        others = sentence_transformers.read_mean_head(folder)
    elif is_modular:
        config, settings, others = modular_reranker.read(folder, config)
    else:
        task, settings, others = _with_sentence_transformers(folder, stored, config, task, settings)
        if task and issubclass(TASKS[task].settings, Labelled):
            settings["labels"] = _labels(stored, settings.get("labels"), tensors)
    if task == "text-classification" and is_nli(settings["labels"]):
        settings.setdefault("pairs", True)

    own_names = {
        name.removeprefix(f"{OUR_KEY}."): weight_names.Stored((name,))
        for name in available
        if name.startswith(f"{OUR_KEY}.")
    }
    if not (
        own_names or is_mean
    ):  # so if the head was ever ours alone, transformers has replaced it
        settings |= {name: _THEIR_HEAD[name] for name in settings.keys() & _THEIR_HEAD}
    if settings.get("few_shot"):  # which version 1 stored under our own names, with no pooling
        settings["pooling"] = "mean"
    name_map = weight_names.name_map(config, None if is_mean else task, prefix) | own_names
    weights, unplaced = weight_names.gather(name_map, available, tensors.read, source)

    if f"{decoder}.weight" in unplaced and task == "fill-mask":
        tokens = weights["encoder/embeddings/tokens"]
        if not np.array_equal(tensors.read(f"{decoder}.weight"), tokens.read()):
            log.warning("%s: its masked-LM head is not tied to the embeddings.", source)
            unplaced += [n for k in weights if k[:5] == "head/" for n in weights[k].stored_as]
            weights = {name: weight for name, weight in weights.items() if name[:5] != "head/"}
            task = None
        else:
            unplaced = [name for name in unplaced if not name.startswith(decoder)]
    unplaced += [SETFIT_HEAD] if not ours and (folder / SETFIT_HEAD).exists() else []
    checkpoint = Checkpoint(
        source,
        config,
        vocabulary,
        weights | others,
        "regression" if is_modular else task,
        settings,
        tuple(unplaced),
        off_topic=tensors.notes.get(_OFF_TOPIC),
    )
    is_zero_shot = "zero_shot" in ours and is_nli(settings.get("labels", ()))
    return zero_shot.restored(checkpoint, ours["zero_shot"]) if is_zero_shot else checkpoint


def _lacks_head(name_map: weight_names.NameMap, available: Collection[str]) -> bool:
    head = [
        name for ours, stored in name_map.items() if ours[:5] == "head/" for name in stored.names
    ]
    is_ours = any(name.startswith(OUR_KEY) for name in available)
    return bool(head) and not is_ours and not any(name in available for name in head)


def read_vocabulary(folder: Path) -> Vocabulary:
    vocabulary = vocabularies.read(folder)
    is_lowered = sentence_transformers.lowers_case(folder)
    return dataclasses.replace(vocabulary, lowercase=True) if is_lowered else vocabulary


def _with_sentence_transformers(
    folder: Path, stored: Mapping[str, Any], config: EncoderConfig, task: str | None, settings: Any
) -> tuple[str | None, dict[str, Any], dict[str, Weight]]:
    """The task, its settings, and the weights in sub-folders."""
    if task == "embedding" and (folder / sentence_transformers.MODULES).exists():
        return task, *sentence_transformers.read_embedder(folder, config.max_length, settings)
    if tasks.head_of(task) == tasks.SEQUENCE:
        settings |= sentence_transformers.read_cross_encoder(folder, stored, config.max_length)
        activation = "identity" if task == "regression" else settings.pop("score_activation", None)
        require(
            activation in (None, "identity", "sigmoid"),
            f"{folder}: the activation {activation} is not supported for several labels.",
        )
        task = "multi-label-classification" if activation == "sigmoid" else task
    return task, settings, {}


def _class_name(family: str, task: str | None) -> str:
    return FAMILIES[family].class_prefix + tasks.head_of(task)


def _is_mean_head(ours: Mapping[str, Any]) -> bool:
    is_sequence = tasks.head_of(ours.get("task")) == tasks.SEQUENCE
    return is_sequence and ours.get("settings", {}).get("pooling") == "mean"


def _version_for(vocabulary: Vocabulary, has_mean_head: bool) -> int:
    if has_mean_head:
        return MEAN_HEAD_VERSION
    return TEMPLATE_VERSION if vocabulary.own_template or vocabulary.cuts_start else FORMAT_VERSION


def _output_count(tensors: TensorFiles) -> int:
    biases = [n for n in ("classifier.bias", "classifier.out_proj.bias") if n in tensors.places]
    return len(tensors.read(biases[0])) if biases else 0


def _recognize_head(
    stored: Mapping[str, Any], tensors: TensorFiles, family: str, folder: Path, source: str
) -> tuple[str | None, dict[str, Any]]:
    class_name = (stored.get("architectures") or [""])[0]
    # An embedder's weights may include a spare head, as gte-multilingual's do for sparse vectors.
    is_bare = class_name.endswith(tasks.NO_HEAD) or not _output_count(tensors)
    if (folder / sentence_transformers.MODULES).exists() and is_bare:
        return "embedding", {}
    headed = {name: spec for name, spec in TASKS.items() if spec.head != tasks.NO_HEAD}
    task = next((name for name, spec in headed.items() if class_name.endswith(spec.head)), None)
    if task is None and FAMILIES[family].head_names.masked_lm_bias in tensors.places:
        return "fill-mask", {}
    if task == "question-answering":
        return task, {"version_2_with_negative": _mentions_squad_2(folder, source)}
    if tasks.head_of(task) == tasks.SEQUENCE:
        by_problem = {spec.problem_type: name for name, spec in reversed(TASKS.items())}
        default = "regression" if _output_count(tensors) == 1 else "text-classification"
        task = by_problem.get(stored.get("problem_type") or "", default)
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
    noted = {"zero_shot": zero_shot.described(checkpoint)} if checkpoint.entailment else {}
    checkpoint = zero_shot.as_nli(checkpoint)
    config, task, settings = checkpoint.config, checkpoint.task, checkpoint.settings
    # Of a head that transformers lacks it is told nothing, or it would put a random one there.
    their_task = None if checkpoint.has_mean_head else task
    stored = {"architectures": [_class_name(config.family, their_task)]}
    stored |= configs.render(config, checkpoint.vocabulary)
    stored |= {} if checkpoint.has_mean_head else _describe_head(task, settings)
    version = _version_for(checkpoint.vocabulary, checkpoint.has_mean_head)
    ours = {"format_version": version, "task": task, "settings": dict(settings)} | noted

    prefix = "" if tasks.head_of(their_task) == tasks.NO_HEAD else FAMILIES[config.family].prefix
    is_apart = task == "embedding" or checkpoint.has_mean_head  # whose head lies in sub-folders
    weights = {n: w for n, w in checkpoint.weights.items() if not (is_apart and n[:5] == "head/")}
    if checkpoint.has_mean_head and not config.head_style.is_released_with_pooler:
        # It is unused, and transformers' bare model has no place for it.
        weights = {n: w for n, w in weights.items() if not n.startswith("encoder/pooler")}
    arrays = _stored_arrays(weights, weight_names.name_map(config, their_task, prefix), settings)
    with atomic.staged_files(folder) as scratch:
        notes = {_OFF_TOPIC: checkpoint.off_topic} if checkpoint.off_topic else {}
        tensor_files.write(arrays, scratch / WEIGHTS, notes)
        vocabularies.write(checkpoint.vocabulary, scratch, config.max_length)
        if task == "embedding":
            embedder = sentence_transformers.Embedder(dict(settings), dict(checkpoint.weights))
            sentence_transformers.write_embedder(embedder, config.hidden_size, scratch)
        elif checkpoint.has_mean_head:
            sentence_transformers.write_mean_head(checkpoint, scratch)
        sentence_transformers.supersede(scratch, os.listdir(folder))
        atomic.write_json(scratch / "config.json", stored | {OUR_KEY: ours})
        vocabularies.supersede(scratch, os.listdir(folder))


def _describe_head(task: str | None, settings: Mapping[str, Any]) -> dict[str, Any]:
    described: dict[str, Any] = {}
    problem_type = task and TASKS[task].problem_type
    if labels := ["score"] if problem_type == "regression" else settings.get("labels"):
        described["id2label"] = {str(index): str(label) for index, label in enumerate(labels)}
        described["label2id"] = {str(label): index for index, label in enumerate(labels)}
    if problem_type:
        described["problem_type"] = problem_type
    if problem_type == "regression":
        described |= sentence_transformers.describe_regressor(settings)
    return described


def _stored_arrays(
    weights: Mapping[str, Weight], name_map: weight_names.NameMap, settings: Mapping[str, Any]
) -> dict[str, np.ndarray]:
    # transformers has no such head. Under its names, it would load and give wrong answers.
    foreign_head = any(settings.get(name, usual) != usual for name, usual in _THEIR_HEAD.items())
    arrays: dict[str, np.ndarray] = {}
    for name, weight in weights.items():
        ours = name not in name_map or (foreign_head and name.startswith("head/"))
        stored = weight_names.Stored((f"{OUR_KEY}.{name}",)) if ours else name_map[name]
        arrays |= weight_names.scatter(stored, weight.read())
    return arrays
