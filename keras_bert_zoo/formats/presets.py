"""keras-nlp presets, in and out. They carry an encoder and its tokenizer; in, a classifier too."""

import dataclasses
import functools
import inspect
from pathlib import Path
from typing import Any

import numpy as np

from keras_bert_zoo.backend import private
from keras_bert_zoo.errors import InputError, listing, log, require
from keras_bert_zoo.families import FAMILIES
from keras_bert_zoo.families.family import Family
from keras_bert_zoo.files import atomic, text_file
from keras_bert_zoo.formats import vocabularies
from keras_bert_zoo.formats.checkpoint import Checkpoint, Weight
from keras_bert_zoo.specs.encoder import EncoderConfig
from keras_bert_zoo.specs.vocabulary import BYTE_BPE, Vocabulary

_SIZES = {
    "vocab_size": "vocabulary_size",
    "num_layers": "num_layers",
    "num_heads": "num_heads",
    "hidden_size": "hidden_dim",
    "intermediate_size": "intermediate_dim",
    "dropout_rate": "dropout",
}
_POSITIONS, _SEGMENTS = "encoder/embeddings/positions", "encoder/embeddings/segments"
_CLASSIFIERS, _HEAD_WEIGHTS = ("TextClassifier", "Classifier"), "task.weights.h5"


def _models() -> Any:
    import keras_nlp  # slow to import, and only presets need it

    return keras_nlp.models


def _variables(backbone: Any) -> dict[str, list[Any]]:
    """The backbone's variables, by the name of the weight that they make up here."""
    has_segments = hasattr(backbone, "segment_embedding")  # and then also a pooler
    tables = backbone if has_segments else backbone.embeddings
    variables = {
        "encoder/embeddings/tokens": [tables.token_embedding.embeddings],
        _POSITIONS: [tables.position_embedding.position_embeddings],
    }
    layers = {"embeddings/norm": [backbone.embeddings_layer_norm]}
    if has_segments:
        variables[_SEGMENTS] = [backbone.segment_embedding.embeddings]
        layers["pooler"] = [backbone.pooled_dense]
    for index, block in enumerate(backbone.transformer_layers):
        parts = private.keras_nlp_parts(block)
        layers |= {f"block_{index}/{part}": group for part, group in parts.items()}
    for name, group in layers.items():
        for kind in ("gamma", "beta") if name.endswith("norm") else ("kernel", "bias"):
            variables[f"encoder/{name}/{kind}"] = [getattr(layer, kind) for layer in group]
    return variables


def _joined(name: str, variables: list[Any], hidden_size: int) -> np.ndarray:
    """keras-nlp keeps an axis for the heads."""
    arrays = [np.asarray(variable, np.float32) for variable in variables]
    if "/attention/" in name:
        shape = (hidden_size, hidden_size) if name.endswith("kernel") else (hidden_size,)
        arrays = [array.reshape(shape) for array in arrays]
    return np.concatenate(arrays, axis=-1)


def _family(folder: Path) -> Family:
    class_name = text_file.read_json_object(folder / "config.json")["class_name"]
    families = {f"{f.class_prefix}Backbone": f for f in FAMILIES.values() if f.keras_nlp_fixes}
    require(class_name in families, f"{folder}: {class_name} is not one of {listing(families)}.")
    return families[class_name]


def read_vocabulary(folder: Path) -> Vocabulary:
    assets = folder / "assets/tokenizer"
    vocabularies.check_sizes(assets.glob("*"))
    if _family(folder).vocabulary_kind == BYTE_BPE:
        ids = text_file.read_json_object(assets / "vocabulary.json")
        merges = [line.strip() for line in text_file.InputFile(assets / "merges.txt").lines()]
        merges = [merge for merge in merges if merge and not merge.startswith("#version")]
        return vocabularies.build(sorted(ids, key=ids.__getitem__), merges)
    tokens = [line.rstrip("\n") for line in text_file.InputFile(assets / "vocabulary.txt").lines()]
    options = text_file.read_json_object(folder / "tokenizer.json")["config"]
    return vocabularies.build(tokens, options={"do_lower_case": options["lowercase"]})


def read(folder: Path, source: str) -> Checkpoint:
    family, vocabulary = _family(folder), read_vocabulary(folder)
    task = text_file.optional_json_object(folder / "task.json")
    is_classifier = task.get("class_name") in [
        family.class_prefix + ending for ending in _CLASSIFIERS
    ]
    require(
        not is_classifier or (folder / _HEAD_WEIGHTS).exists(),
        f"{source}: its task.json names a classifier, but there is no {_HEAD_WEIGHTS}.",
    )
    try:
        loader = _models().TextClassifier if is_classifier else _models().Backbone
        loaded = loader.from_preset(str(folder.resolve()))
        backbone = loaded.backbone if is_classifier else loaded
    except (OSError, ValueError, KeyError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{source}: keras-nlp cannot load this preset: {reason}") from error
    usual = EncoderConfig(family.model_type, **{**family.usual, **(family.keras_nlp_fixes or {})})
    skipped = usual.first_position
    config = usual.override(
        max_positions=backbone.max_sequence_length + skipped,
        num_segments=getattr(backbone, "num_segments", usual.num_segments),
        **{ours: getattr(backbone, theirs) for ours, theirs in _SIZES.items()},
    )
    weights = {
        name: Weight(functools.partial(_joined, name, group, config.hidden_size), (group[0].path,))
        for name, group in _variables(backbone).items()
    }
    stored = weights[_POSITIONS]
    growth = [(skipped, 0), (0, 0)]
    weights[_POSITIONS] = stored._replace(read=lambda: np.pad(stored.read(), growth))
    if config.num_segments and _SEGMENTS not in weights:  # it is folded into the positions
        weights[_SEGMENTS] = Weight(lambda: np.zeros((1, config.hidden_size), np.float32), ())
    if is_classifier:
        name, settings = _head_settings(loaded, config, source)
        return Checkpoint(source, config, vocabulary, weights | _head(loaded), name, settings)
    unplaced = tuple(path.name for path in folder.glob(_HEAD_WEIGHTS))
    return Checkpoint(source, config, vocabulary, weights, unplaced=unplaced)


def _head(classifier: Any) -> dict[str, Weight]:
    """BERT's pooler is in its backbone, and the other families' in the classifier."""
    layers = {"head/logits": classifier.output_dense}
    if hasattr(classifier, "pooled_dense"):
        layers["encoder/pooler"] = classifier.pooled_dense
    return {
        f"{name}/{variable.name}": Weight(
            functools.partial(np.asarray, variable, np.float32), (variable.path,)
        )
        for name, layer in layers.items()
        for variable in layer.weights
    }


def _head_settings(
    classifier: Any, config: EncoderConfig, source: str
) -> tuple[str, dict[str, Any]]:
    """The task, and its settings."""
    stored = classifier.get_config()
    activation, count = stored["activation"], stored["num_classes"]
    require(
        stored.get("hidden_dim", config.hidden_size) == config.hidden_size,
        f"{source}: a classifier whose hidden_dim is not its backbone's is not supported.",
    )
    require(
        activation in ("linear", "sigmoid", "softmax"),
        f"{source}: a classifier with the activation {activation} is not supported.",
    )
    length = getattr(classifier.preprocessor, "sequence_length", config.max_length)
    settings: dict[str, Any] = {"max_seq_length": min(length, config.max_length)}
    if count == 1:
        scale = "sigmoid" if activation == "sigmoid" else "identity"
        return "regression", settings | {"score_activation": scale}
    task = "multi-label-classification" if activation == "sigmoid" else "text-classification"
    return task, settings | {"labels": list(range(count))}


def write(checkpoint: Checkpoint, folder: Path) -> None:
    config, weights = checkpoint.config, dict(checkpoint.weights)
    family = FAMILIES[config.family]
    require(not config.causal, f"{checkpoint.source}: keras-nlp has no left-to-right BERT.")
    require(
        not checkpoint.has_mean_head,
        f"{checkpoint.source}: a keras-nlp preset cannot hold a head with mean pooling. Train "
        "with --pooling=cls.",
    )
    require(
        family.keras_nlp_fixes and checkpoint.vocabulary.kind == family.vocabulary_kind,
        f"{checkpoint.source}: keras-nlp has no {config.family} model with this kind of tokenizer.",
    )
    for name, fixed in (family.keras_nlp_fixes or {}).items():
        if (actual := getattr(config, name)) != fixed:
            log.warning(
                "keras-nlp's %s is always %s, and this model's is %s. Outputs will differ there.",
                *(name, fixed, actual),
            )
    sizes = {theirs: getattr(config, ours) for ours, theirs in _SIZES.items()}
    backbone_class = getattr(_models(), f"{family.class_prefix}Backbone")
    has_segments = "num_segments" in inspect.signature(backbone_class.__init__).parameters
    sizes |= {"num_segments": config.num_segments} if has_segments else {}
    backbone = backbone_class(max_sequence_length=config.max_length, **sizes)
    if config.num_segments and not has_segments:  # one row, added to every token, can be folded in
        folded = weights[_POSITIONS].read()[config.first_position :] + weights[_SEGMENTS].read()[0]
        weights[_POSITIONS] = Weight(lambda: folded, ())
        del weights[_SEGMENTS]

    for name, variables in _variables(backbone).items():
        if name not in weights:
            log.warning("The preset's %s is random, since the model has none.", name)
            continue
        arrays = np.split(weights.pop(name).read(), len(variables), axis=-1)
        for variable, array in zip(variables, arrays, strict=True):
            variable.assign(array.reshape(variable.shape))
    if dropped := [name for weight in weights.values() for name in weight.stored_as]:
        log.warning("A preset has no place for the head. Dropped: %s.", listing(dropped))
    with atomic.staged_files(folder) as scratch:
        backbone.save_to_preset(str(scratch))
        _tokenizer(checkpoint.vocabulary, family).save_to_preset(str(scratch))


def _tokenizer(vocabulary: Vocabulary, family: Family) -> Any:
    tokenizer_class = getattr(_models(), f"{family.class_prefix}Tokenizer")
    if vocabulary.is_byte_bpe:
        kept = vocabularies.build(vocabulary.tokens, vocabulary.merges)
        tokenizer = tokenizer_class(vocabulary=vocabulary.ids, merges=list(vocabulary.merges or ()))
    else:
        kept = vocabularies.build(vocabulary.tokens, None, {"do_lower_case": vocabulary.lowercase})
        tokenizer = tokenizer_class(
            vocabulary=list(vocabulary.tokens),
            lowercase=vocabulary.lowercase,
            strip_accents=vocabulary.strip_accents,
        )
    if dataclasses.replace(kept, whole_tokens=vocabulary.whole_tokens) != vocabulary:
        log.warning("A preset cannot hold all of this tokenizer's options, so ids may differ.")
    return tokenizer
