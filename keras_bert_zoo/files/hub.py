"""Fetches a model's files from the Hugging Face Hub, or finds them in its download cache."""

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
    *(f"*_{module}/config.json" for module in ("Pooling", "Dense", "LayerNorm", "Normalize")),
)
_DESCRIPTIONS = (
    *("config.json", "README.md", *TOKENIZER_FILES, *SENTENCE_TRANSFORMERS_FILES),
    "adapter_config.json",
)
_SETFIT_HEAD = "model_head.pkl"  # never opened. That it is there says what the model is
_MODULES_WITH_WEIGHTS = ("*_Dense", "*_LayerNorm")
# For a model and for each of those modules, in the order of preference.
_WEIGHTS = (
    ("model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors"),
    ("pytorch_model.bin", "pytorch_model.bin.index.json", "pytorch_model-*-of-*.bin"),
)


def _torch_files_needed(folder: Path) -> list[str]:
    """Returns the PyTorch files of the parts that lack safetensors. Many models have both."""
    safe, torch = _WEIGHTS
    parts = ["", *(f"{m.name}/" for kind in _MODULES_WITH_WEIGHTS for m in folder.glob(kind))]
    lacking = (part for part in parts if not any((folder / part / n).exists() for n in safe[:2]))
    return [part + name for part in lacking for name in torch]


def download_model(
    repository: str,
    revision: str | None = None,
    weights: bool = True,
    check_config: Callable[[Path], None] | None = None,
) -> Path:
    """Returns the local folder of a repository. Without a connection, the cached copy is used.

    `check_config` can refuse a model before its weights are fetched.
    """
    if check_config:
        config = _snapshot(repository, revision, ["config.json"]) / "config.json"
        with located(repository):
            check_config(config)
    of_modules = (f"{kind}/model.safetensors" for kind in _MODULES_WITH_WEIGHTS)
    with_weights = [*_WEIGHTS[0], *of_modules, _SETFIT_HEAD] if weights else []
    folder = _snapshot(repository, revision, [*_DESCRIPTIONS, *with_weights])
    torch_files = _torch_files_needed(folder) if weights else []
    return _snapshot(repository, revision, torch_files) if torch_files else folder


def _snapshot(repository: str, revision: str | None, patterns: list[str]) -> Path:
    import huggingface_hub.errors  # slow to import, and a folder does not need it
    import huggingface_hub.utils

    class Bar(huggingface_hub.utils.tqdm):
        """Shows only for a real download, not for a look into the cache."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"delay": 2, "leave": False})

    try:
        folder = huggingface_hub.snapshot_download(
            repository, revision=revision, allow_patterns=patterns, tqdm_class=Bar
        )
    except huggingface_hub.errors.IncompleteSnapshotError as error:
        # Another program, such as transformers, caches only the files that it reads.
        log.warning("%s The cached files are used, so an embedder may give other vectors.", error)
        folder = error.snapshot_path
    except huggingface_hub.errors.GatedRepoError:
        raise InputError(
            f"{repository}: this model is gated. Accept its terms on its page of the Hugging "
            "Face Hub, then run `hf auth login`, or set HF_TOKEN."
        ) from None
    except Exception as error:  # the client lets its HTTP library's many errors through
        at = f" at revision {revision}" if revision else ""
        raise InputError(
            f"{repository}: no such folder, and it could not be downloaded{at}: "
            f"{_cause(error.__cause__ or error)}. Check the name with `bert-zoo models`, or copy "
            "the model's config.json, weights and tokenizer files into a local folder and pass "
            "--model=FOLDER."
        ) from None
    return Path(str(folder))


def _cause(error: BaseException) -> str:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403, 404):
        return f"the Hub has no such model, or it is private (HTTP {status})"
    return str(error).strip().partition("\n")[0].rstrip(".")
