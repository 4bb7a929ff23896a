"""A server's key, which is kept in a file so that it shows in no process list or shell history."""

import re
from pathlib import Path

from keras_bert_zoo.errors import require


def read(path: Path) -> str:
    key = path.expanduser().read_text("utf-8-sig", "replace").strip()
    require(
        re.fullmatch(r"[!-~]+", key),
        f"{path}: must hold one key, of ASCII characters without spaces. `openssl rand -hex 32` "
        "makes one.",
    )
    return key
