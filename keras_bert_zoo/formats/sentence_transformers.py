"""What sentence-transformers' files say of an embedder, a cross-encoder or a head on the mean, and
the way back.

A key is obeyed, or known to leave the result alone, or refused.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_bert_zoo.errors import InputError, listing, located, require
from keras_bert_zoo.files import atomic, text_file
from keras_bert_zoo.formats import adaptation, tensor_files
from keras_bert_zoo.formats.checkpoint import Checkpoint, Weight
from keras_bert_zoo.specs.settings import EmbedderSettings

MODULES, MODEL_CONFIG = "modules.json", "config_sentence_transformers.json"
_TRANSFORMER_CONFIGS = [
    f"sentence_{name}_config.json"
    for name in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
]
_MODES = {"mean": "pooling_mode_mean_tokens", "cls": "pooling_mode_cls_token"}
_ACTIVATIONS = {
    "identity": "linear.Identity",
    **{name.lower(): f"activation.{name}" for name in ("Tanh", "Sigmoid", "ReLU", "GELU", "SiLU")},
}
_DENSE_WEIGHTS = {
    "dense_{}/kernel": "linear.weight",
    "dense_{}/bias": "linear.bias",
    "residual_{}/kernel": "residual.weight",
}
_HEAD_WEIGHTS = {"head/logits/kernel": "linear.weight", "head/logits/bias": "linear.bias"}
_LINKS = {"text-classification": "softmax", "multi-label-classification": "sigmoid"}
_MODEL_OPTIONS = ("model_args", "model_kwargs")  # for transformers' from_pretrained
_HARMLESS_OPTIONS = {"add_pooling_layer", "safe_serialization", "use_safetensors"}
_ON_THE_VECTOR = dict.fromkeys(("module_input_name", "module_output_name"), "sentence_embedding")


class Embedder(NamedTuple):
    settings: dict[str, Any]
    weights: dict[str, Weight]


def _checked(path: Path, known: Collection[str], fixed: Mapping[str, Any] = {}) -> dict[str, Any]:
    """The file's content. Any key but the `known` is empty, or has its `fixed` value."""
    stored = text_file.optional_json_object(path)
    for key, value in stored.items():
        is_obeyed = key in known or not value or value == fixed.get(key)
        require(is_obeyed, f"{path}: {key} is {value!r:.80}, which is not supported.")
    return stored


def modules_in(folder: Path, order: str) -> list[tuple[str, Path]]:
    listed = text_file.InputFile(folder / MODULES).json()
    with located(folder / MODULES):
        try:
            modules = [(entry["type"], entry["path"]) for entry in listed]
            if not all(isinstance(text, str) for entry in modules for text in entry):
                raise TypeError
            kinds = [re.sub(r"^sentence_transformers\..*\.", "", kind) for kind, _ in modules]
        except (LookupError, TypeError):
            raise InputError("each module needs a type and a path, both as texts.") from None
        for kind in kinds:
            require(kind in re.findall(r"\w+", order), f"the {kind} module is not supported.")
        is_in_order = re.fullmatch(order, " ".join(kinds))
        require(is_in_order, f"the modules {listing(kinds, 9)} are not supported in this order.")
        require(
            not modules[0][1], f'a Transformer in the folder "{modules[0][1]}" is not supported.'
        )
    return [
        (kind, folder / Path(path).name) for kind, (_, path) in zip(kinds, modules, strict=True)
    ]


def _transformer_config(folder: Path) -> Path:
    paths = [folder / name for name in _TRANSFORMER_CONFIGS]
    return next(filter(Path.exists, paths), paths[0])


def lowers_case(folder: Path) -> bool:
    stored = text_file.optional_json_object(_transformer_config(folder))
    return (folder / MODULES).exists() and bool(stored.get("do_lower_case"))


def stated_length(folder: Path, most: int, task: str, output: str, name: str) -> int:
    text = {"text": {"method": "forward", "method_output_name": output}}
    fixed = {"transformer_task": task, "modality_config": text, "module_output_name": name}
    known = ("max_seq_length", "do_lower_case", "unpad_inputs", *_MODEL_OPTIONS)
    stored = _checked(path := _transformer_config(folder), known, fixed)
    for key in _MODEL_OPTIONS:
        options = stored.get(key) or {}
        is_harmless = isinstance(options, dict) and options.keys() <= _HARMLESS_OPTIONS
        require(is_harmless, f"{path}: {key} is {options!r:.80}, which is not supported.")
    tokenizers = text_file.optional_json_object(folder / "tokenizer_config.json")
    stated = stored.get("max_seq_length") or tokenizers.get("model_max_length") or most
    require(isinstance(stated, int | float), f"{folder}: the length {stated!r:.40} is no number.")
    return int(min(stated, most))  # some count RoBERTa's two unused positions


def _activation(path: object, where: Path) -> str:
    name = str(path).rpartition(".")[2].lower()
    is_known = str(path).startswith("torch.") and name in _ACTIVATIONS
    require(is_known, f"{where}: the activation {path} is not supported.")
    return name


def model_config(folder: Path, kind: str, *known: str) -> dict[str, Any]:
    """Reads the config, with the default prompt's text as `prompt`."""
    path, harmless = folder / MODEL_CONFIG, ("__version__", "prompts", "similarity_fn_name")
    stored = _checked(path, (*harmless, "default_prompt_name", *known), {"model_type": kind})
    prompts, name = stored.get("prompts") or {}, stored.get("default_prompt_name")
    require(isinstance(prompts, dict), f"{path}: prompts must be texts by their names.")
    require(not name or name in prompts, f'{path}: default_prompt_name "{name}" is no prompt\'s.')
    return stored | {
        "prompts": {n: p for n, p in prompts.items() if p},
        "prompt": prompts.get(name),
    }


def read_embedder(folder: Path, max_length: int, ours: Mapping[str, Any]) -> Embedder:
    """`ours` are the settings that we stored, if any. These files have the last word over them."""
    stored = model_config(folder, "SentenceTransformer", "truncate_dim")
    modules = modules_in(folder, "Transformer Pooling( Dense| Dropout)*( Normalize)?")
    for kind, path in modules:
        if kind in ("Pooling", "Dense"):
            check_is_there(path, folder)
    length = stated_length(
        folder, max_length, "feature-extraction", "last_hidden_state", "token_embeddings"
    )
    settings = {**ours, **read_pooling(modules[1][1] / "config.json"), "max_seq_length": length}
    settings |= {"prompt": stored["prompt"] or "", "prompts": stored["prompts"] or None}
    settings |= {"query_prompt": None, "passage_prompt": None}  # which are among the prompts
    settings["normalize"] = modules[-1][0] == "Normalize"
    if settings["normalize"]:
        _checked(modules[-1][1] / "config.json", (), _ON_THE_VECTOR)
    cut = stored.get("truncate_dim")
    cuts_last = settings["normalize"] and cut != ours.get("dimensions")
    settings["dimensions"], settings["truncate_dim"] = (None, cut) if cuts_last else (cut, None)

    dense = [path for kind, path in modules if kind == "Dense"]
    dense_layers = [read_dense(path, number) for number, path in enumerate(dense)]
    settings["dense_layers"] = tuple(layer.settings for layer in dense_layers)
    return Embedder(settings, {n: w for layer in dense_layers for n, w in layer.weights.items()})


def check_is_there(module: Path, folder: Path) -> None:
    require(
        (module / "config.json").exists(),
        f"{folder}: {MODULES} names {module.name}, but {module.name}/config.json is missing. Copy "
        "or download the model with its sub-folders.",
    )


def read_pooling(path: Path) -> dict[str, Any]:
    flags = {
        k: on for k, on in text_file.read_json_object(path).items() if k[:13] == "pooling_mode_"
    }
    sizes = ("embedding_dimension", "word_embedding_dimension")
    stored = _checked(path, (*flags, *sizes, "pooling_mode", "include_prompt"))
    short = {key: name for name, key in _MODES.items()}
    modes = stored.get("pooling_mode") or [short.get(key, key) for key in flags if flags[key]]
    # A mode that the embedder lacks keeps its name, and the embedder refuses it.
    pooling = modes if isinstance(modes, str) else "+".join(modes) or "mean"
    return {"pooling": pooling, "pools_prompt": bool(stored.get("include_prompt", True))}


def read_dense(folder: Path, number: int, output: str = "sentence_embedding") -> Embedder:
    path, known = folder / "config.json", ("in_features", "out_features", "bias", "use_residual")
    fixed = _ON_THE_VECTOR | {"module_output_name": output}
    stored = _checked(path, (*known, "activation_function"), fixed)
    require(stored.get("out_features"), f"{path}: there is no out_features.")
    layer = {
        "units": stored["out_features"],
        "activation": _activation(stored.get("activation_function", "torch.nn.Tanh"), path),
        "has_bias": stored.get("bias", True),
        "adds_input": stored.get("use_residual", False),
    }
    is_projected = layer["adds_input"] and stored.get("in_features") != layer["units"]
    tensors, weights = tensor_files.TensorFiles(folder, str(folder)), {}
    needed = zip(_DENSE_WEIGHTS.items(), (True, layer["has_bias"], is_projected), strict=True)
    for ours, theirs in (names for names, is_needed in needed if is_needed):
        weights[f"head/{ours.format(number)}"] = read_weight(tensors, theirs, folder)
    return Embedder(layer, weights)


def read_weight(tensors: tensor_files.TensorFiles, name: str, folder: Path) -> Weight:
    require(name in tensors.places, f"{folder}: the weights lack {name}.")
    return Weight(lambda: tensors.read(name).T, (f"{folder.name}/{name}",))


def write_embedder(embedder: Embedder, hidden_size: int, folder: Path) -> None:
    settings = {**vars(EmbedderSettings()), **embedder.settings}
    kinds = ["Dense"] * len(settings["dense_layers"])
    paths = _write_modules(
        [*kinds, *["Normalize"] * settings["normalize"]], settings, hidden_size, folder
    )
    for number, layer in enumerate(settings["dense_layers"]):
        held = {
            theirs: embedder.weights.get(f"head/{ours.format(number)}")
            for ours, theirs in _DENSE_WEIGHTS.items()
        }
        _write_dense(layer, held, paths[number])

    prompts = EmbedderSettings(**adaptation.hashable(settings)).all_prompts
    prompt = settings["prompt"]
    name = next(
        (name for name in prompts if prompts[name] == prompt), "default" if prompt else None
    )
    stored = {"prompts": prompts | ({name: prompt} if name else {}), "default_prompt_name": name}
    if cut := settings["dimensions"] or settings["truncate_dim"]:
        stored["truncate_dim"] = cut
    atomic.write_json(folder / MODEL_CONFIG, stored)


def _write_modules(
    last_kinds: Sequence[str], settings: Mapping[str, Any], hidden_size: int, folder: Path
) -> list[Path]:
    """The transformer, the pooling, and the list of all. Gives the folders of the last ones."""
    kinds = ["Transformer", "Pooling", *last_kinds]
    paths = [f"{index}_{kind}" if index else "" for index, kind in enumerate(kinds)]
    modules = [
        {"idx": i, "name": str(i), "path": paths[i], "type": f"sentence_transformers.models.{kind}"}
        for i, kind in enumerate(kinds)
    ]
    atomic.write_json(folder / MODULES, modules)
    modes = {key: name == settings["pooling"] for name, key in _MODES.items()}
    modes |= {} if settings.get("pools_prompt", True) else {"include_prompt": False}
    atomic.write_json(
        folder / paths[1] / "config.json", {"word_embedding_dimension": hidden_size, **modes}
    )
    length = {"max_seq_length": settings["max_seq_length"]}
    atomic.write_json(folder / _TRANSFORMER_CONFIGS[0], length)
    return [folder / path for path in paths[2:]]


def write_mean_head(checkpoint: Checkpoint, folder: Path) -> None:
    """Writes the model as an embedder whose vector is the probabilities, or the score."""
    settings, size = checkpoint.settings, checkpoint.config.hidden_size
    _, path = _write_modules(["Normalize", "Dense"], settings, size, folder)
    activation = _LINKS.get(str(checkpoint.task)) or settings.get("score_activation", "identity")
    units = len(settings.get("labels", ())) or 1
    layer = {"units": units, "has_bias": True, "activation": activation, "adds_input": False}
    held = {theirs: checkpoint.weights[ours] for ours, theirs in _HEAD_WEIGHTS.items()}
    _write_dense(layer, held, path)


def read_mean_head(folder: Path) -> dict[str, Weight]:
    """The weights of what `write_mean_head` wrote."""
    require(
        (folder / MODULES).exists(),
        f"{folder}: lacks {MODULES}, which lists its head. Copy or download the whole folder.",
    )
    modules = modules_in(folder, "Transformer Pooling Normalize Dense")
    for _, path in modules[1::2]:
        check_is_there(path, folder)
    pooling = read_pooling(modules[1][1] / "config.json")["pooling"]
    require(pooling == "mean", f"{modules[1][1]}: the head needs mean pooling, and not {pooling}.")
    path = modules[-1][1]
    tensors = tensor_files.TensorFiles(path, str(path))
    return {ours: read_weight(tensors, theirs, path) for ours, theirs in _HEAD_WEIGHTS.items()}


def _write_dense(layer: Mapping[str, Any], held: Mapping[str, Weight | None], folder: Path) -> None:
    arrays = {
        name: np.ascontiguousarray(weight.read().T) for name, weight in held.items() if weight
    }
    stored = {
        "in_features": arrays["linear.weight"].shape[1],
        "out_features": layer["units"],
        "bias": layer["has_bias"],
        "activation_function": _class_path(layer["activation"]),
    }
    residual = {"use_residual": True} if layer["adds_input"] else {}
    atomic.write_json(folder / "config.json", stored | residual)
    tensor_files.write(arrays, folder / tensor_files.WEIGHTS)


def _class_path(activation: str) -> str:
    known = _ACTIVATIONS | {"softmax": "activation.Softmax"}  # which only a classifier ends with
    return f"torch.nn.modules.{known[activation]}"


def is_cross_encoder(folder: Path) -> bool:
    return text_file.optional_json_object(folder / MODEL_CONFIG).get("model_type") == "CrossEncoder"


def stated_activation(folder: Path, otherwise: str) -> str | None:
    """Returns a cross-encoder's last activation, or None for a classifier's softmax."""
    stored = model_config(folder, "CrossEncoder", "activation_fn", "keep_in_fp32_modules")
    require(
        not stored["prompt"],
        f"{folder / MODEL_CONFIG}: a cross-encoder's default_prompt_name is not supported.",
    )
    return _unless_softmax(stored.get("activation_fn") or otherwise, folder)


def _unless_softmax(path: object, folder: Path) -> str | None:
    return None if not path or str(path).endswith(".Softmax") else _activation(path, folder)


def read_cross_encoder(folder: Path, config: Mapping[str, Any], max_length: int) -> dict[str, Any]:
    """Returns its `score_activation`, if stated, and its length. `config` is config.json's."""
    older = config.get("sbert_ce_default_activation_function")
    stated = (config.get("sentence_transformers") or {}).get("activation_fn", older)
    settings: dict[str, Any] = {}
    if is_cross_encoder(folder):
        usual = "sigmoid" if len(config.get("id2label") or "12") == 1 else "identity"
        activation = stated_activation(folder, stated or _class_path(usual))
        modules_in(folder, "Transformer")
        length = stated_length(folder, max_length, "sequence-classification", "logits", "scores")
        settings["max_seq_length"] = length
    else:
        activation = _unless_softmax(stated, folder)
    return settings | ({"score_activation": activation} if activation else {})


def describe_regressor(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns keys for config.json, without which sentence-transformers applies a sigmoid."""
    path = _class_path(settings.get("score_activation", "identity"))
    return {"sentence_transformers": {"activation_fn": path}}


def supersede(folder: Path, present: Collection[str]) -> None:
    """For a model that is to move in beside the `present` files: empties those that would still be
    obeyed."""
    for name in {MODEL_CONFIG, *_TRANSFORMER_CONFIGS} & {*present}:
        if not (folder / name).exists():
            atomic.write_json(folder / name, {})
