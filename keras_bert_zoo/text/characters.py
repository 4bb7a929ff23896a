"""What becomes of each Unicode code point, as integer tables.

The tables are read off the `tokenizers` package. Python's `unicodedata` would differ from it on
some hundred code points, and change with the Python version.
"""

import contextlib
import functools
import os
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tokenizers
from tokenizers import normalizers, pre_tokenizers

from keras_bert_zoo.errors import InputError
from keras_bert_zoo.files import atomic

CODE_POINTS = 0x110000
COUNT_BITS = 3
LETTER, SPACE, PUNCTUATION, NUMBER = range(4)
_TABLES_VERSION = 1

Tables = dict[str, np.ndarray]


def _text(points: np.ndarray) -> str:
    return points.astype("<u4").tobytes().decode("utf-32-le")


def _all_points() -> np.ndarray:
    return np.r_[0:0xD800, 0xE000:CODE_POINTS]  # surrogates are no characters


def _cached(name: str, derive: Callable[[], Tables]) -> Tables:
    """Deriving takes seconds, so the result is kept on disk where that is possible."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "keras_bert_zoo"
    path = cache / f"{name}-{_TABLES_VERSION}-tokenizers-{tokenizers.__version__}.npz"
    with (
        contextlib.suppress(OSError, ValueError, EOFError, zipfile.BadZipFile),
        np.load(path) as kept,
    ):
        return dict(kept)
    tables = derive()
    with contextlib.suppress(OSError, InputError), atomic.staged_files(cache) as scratch:
        np.savez(scratch / path.name, allow_pickle=False, **tables)
    return tables


@functools.cache
def replacements(lowercase: bool, strip_accents: bool, split_cjk: bool) -> Tables:
    """BERT's normalization, which turns each code point into none, one or a few.

    The low `COUNT_BITS` of `entries[point]` say how many. The other bits are the replacement itself
    if there is one, and otherwise where the replacements begin in `expansions`.
    """

    def derive() -> Tables:
        normalizer = normalizers.BertNormalizer(True, split_cjk, strip_accents, lowercase)
        fence = ord("|")  # normalization neither changes nor produces it
        points = np.setdiff1d(_all_points(), [fence])
        fenced = np.stack([points, np.full_like(points, fence)], axis=1)
        result = np.frombuffer(normalizer.normalize_str(_text(fenced)).encode("utf-32-le"), "<i4")
        ends = np.flatnonzero(result == fence)
        counts = np.diff(ends, prepend=-1) - 1
        expanded = np.where(counts > 1, counts, 0)
        payloads = np.where(counts == 1, result[ends - 1], np.cumsum(expanded) - expanded)
        entries = np.zeros(CODE_POINTS, np.int32)
        entries[points] = payloads << COUNT_BITS | counts
        entries[fence] = fence << COUNT_BITS | 1
        expansions = result[np.repeat(counts > 1, counts + 1) & (result != fence)]
        return {"entries": entries, "expansions": np.append(expansions, np.int32(0))}

    return _cached(f"replacements-{lowercase:d}{strip_accents:d}{split_cjk:d}", derive)


@functools.cache
def wordpiece_kinds() -> np.ndarray:
    """SPACE parts words, PUNCTUATION is a word on its own, and all else is LETTER."""

    def derive() -> Tables:
        points = _all_points()
        between_letters = np.stack([np.full_like(points, ord("a")), points], axis=1)
        kinds = np.full(CODE_POINTS, SPACE, np.uint8)
        splitter = pre_tokenizers.BertPreTokenizer()
        for _, (start, end) in splitter.pre_tokenize_str(_text(between_letters)):
            kinds[points[start // 2 : end // 2]] = PUNCTUATION if end - start == 1 else LETTER
        return {"kinds": kinds}

    return _cached("wordpiece-kinds", derive)["kinds"]


@functools.cache
def byte_bpe_kinds() -> np.ndarray:
    """The classes of GPT-2's splitting pattern. What is in none of them counts as PUNCTUATION."""

    def derive() -> Tables:
        points = _all_points()
        kinds = np.full(CODE_POINTS, PUNCTUATION, np.uint8)
        for kind, pattern in ((LETTER, r"\p{L}+"), (NUMBER, r"\p{N}+"), (SPACE, r"\s+")):
            matcher = pre_tokenizers.Split(tokenizers.Regex(pattern), "removed", invert=True)
            for _, (start, end) in matcher.pre_tokenize_str(_text(points)):
                kinds[points[start:end]] = kind
        return {"kinds": kinds}

    return _cached("byte-bpe-kinds", derive)["kinds"]
