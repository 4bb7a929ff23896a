"""Fetches a model's files from the Hugging Face Hub, or finds them in its download cache."""

import re
from pathlib import Path
from typing import Any

from keras_bert_zoo.errors import InputError, log

TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
)
# No pickle is fetched, since none is ever loaded.
_WANTED = [
    "config.json",
    "model.safetensors",
    "model.safetensors.index.json",
    "model-*-of-*.safetensors",
    *TOKENIZER_FILES,
    "README.md",
    "modules.json",
    "sentence_bert_config.json",
    "*_Pooling/config.json",
]


def download_model(repository: str, revision: str | None = None, weights: bool = True) -> Path:
    """The local folder of a repository. Without a connection, the cached copy is used."""
    import huggingface_hub.utils  # slow to import, and a folder does not need it

    class Bar(huggingface_hub.utils.tqdm):
        """Shows only for a real download, not for a look into the cache."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"delay": 2, "leave": False})

    wanted = [name for name in _WANTED if weights or "safetensors" not in name]

    def fetch(offline: bool) -> Path:
        folder = huggingface_hub.snapshot_download(
            repository,
            revision=revision,
            allow_patterns=wanted,
            local_files_only=offline,
            tqdm_class=Bar,
        )
        return Path(str(folder))

    try:
        return fetch(offline=False)
    except Exception as error:  # the client lets its HTTP library's many errors through
        failure = error.__cause__ or error  # and it wraps some
    status = getattr(getattr(failure, "response", None), "status_code", None)
    try:
        folder = fetch(offline=True)
    except (OSError, ValueError):
        at = f" at revision {revision}" if revision else ""
        cause = re.split(r"[.:]\s|\n", str(failure).strip())[0]
        if status in (401, 403, 404):
            cause = f"the Hub has no such model, or it is private (HTTP {status})"
        raise InputError(
            f"{repository}: no such folder, and it could not be downloaded{at}: {cause}. Check the "
            "name with `bert-zoo models`, or copy the model's config.json, model.safetensors and "
            "tokenizer files into a local folder and pass --model=FOLDER."
        ) from None
    log.warning("%s: the Hub did not answer, so the cached copy is used.", repository)
    return folder
