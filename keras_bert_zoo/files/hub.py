"""Fetches a model's files from the Hugging Face Hub, or finds them in its download cache."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from keras_bert_zoo.errors import InputError, located, log

TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
)
SENTENCE_TRANSFORMERS_FILES = (
    "modules.json",
    "config_sentence_transformers.json",
    "sentence_*_config.json",
    *(f"*_{module}/config.json" for module in ("Pooling", "Dense", "Normalize")),
)
_DESCRIPTIONS = (
    *("config.json", "README.md", *TOKENIZER_FILES, *SENTENCE_TRANSFORMERS_FILES),
    "adapter_config.json",
)
_SETFIT_HEAD = "model_head.pkl"  # never opened. That it is there says what the model is
# For a model and for each of its Dense modules, in the order of preference.
_WEIGHTS = (
    ("model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors"),
    ("pytorch_model.bin", "pytorch_model.bin.index.json", "pytorch_model-*-of-*.bin"),
)


def _torch_files_needed(folder: Path) -> list[str]:
    """Where safetensors are lacking. Many models have both, and one is enough."""
    safe, torch = _WEIGHTS
    parts = ["", *(f"{module.name}/" for module in folder.glob("*_Dense"))]
    lacking = (part for part in parts if not any((folder / part / n).exists() for n in safe[:2]))
    return [part + name for part in lacking for name in torch]


def download_model(
    repository: str,
    revision: str | None = None,
    weights: bool = True,
    check_config: Callable[[Path], None] | None = None,
) -> Path:
    """The local folder of a repository. Without a connection, the cached copy is used.

    `check_config` can refuse a model before its weights are fetched.
    """
    import huggingface_hub.errors
    import huggingface_hub.utils  # slow to import, and a folder does not need it

    class Bar(huggingface_hub.utils.tqdm):
        """Shows only for a real download, not for a look into the cache."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"delay": 2, "leave": False})

    wanted = [
        *_DESCRIPTIONS,
        *([*_WEIGHTS[0], "*_Dense/model.safetensors", _SETFIT_HEAD] if weights else []),
    ]

    def fetch(offline: bool, patterns: list[str] = wanted) -> Path:
        folder = huggingface_hub.snapshot_download(
            repository,
            revision=revision,
            allow_patterns=patterns,
            local_files_only=offline,
            tqdm_class=Bar,
        )
        return Path(str(folder))

    try:
        if check_config:
            config = fetch(False, ["config.json"]) / "config.json"
            with located(repository):
                check_config(config)
        folder = fetch(offline=False)
        others = _torch_files_needed(folder) if weights else []
        return fetch(False, others) if others else folder
    except InputError:
        raise
    except Exception as error:  # the client lets its HTTP library's many errors through
        failure = error.__cause__ or error  # and it wraps some
        is_gated = any(
            isinstance(e, huggingface_hub.errors.GatedRepoError) for e in (error, failure)
        )
    status = getattr(getattr(failure, "response", None), "status_code", None)
    # The client's own fallback takes a cached copy only if it has every file that we asked for.
    try:
        needed = ["config.json", "model*.safetensors"] if weights else ["tokenizer_config.json"]
        folder = fetch(True, needed)  # another program may have cached only what it reads
        if weights and _WEIGHTS[1][0] in (others := _torch_files_needed(folder)):
            fetch(True, others)
    except (OSError, ValueError):
        if is_gated:
            raise InputError(
                f"{repository}: this model is gated. Accept its terms on its page of the Hugging "
                "Face Hub, then run `hf auth login`, or set HF_TOKEN."
            ) from None
        at = f" at revision {revision}" if revision else ""
        cause = re.split(r"[.:]\s|\n", str(failure).strip())[0]
        if status in (401, 403, 404):
            cause = f"the Hub has no such model, or it is private (HTTP {status})"
        raise InputError(
            f"{repository}: no such folder, and it could not be downloaded{at}: {cause}. Check the "
            "name with `bert-zoo models`, or copy the model's config.json, weights and "
            "tokenizer files into a local folder and pass --model=FOLDER."
        ) from None
    log.warning("%s: the Hub did not answer, so the cached copy is used.", repository)
    try:
        fetch(True, list(SENTENCE_TRANSFORMERS_FILES))
    except OSError as error:
        log.warning("%s An embedder may give other vectors without them.", error)
    return folder
