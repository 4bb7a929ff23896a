"""What becomes of each Unicode code point, as integer tables.

The tables are read off the `tokenizers` package. Python's `unicodedata` would differ from it on
some hundred code points, and change with the Python version.
"""

import contextlib
import functools
import os
import tempfile
import unicodedata
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece
import tokenizers
from sentencepiece import sentencepiece_model_pb2
from tokenizers import normalizers, pre_tokenizers

from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.files import atomic

CODE_POINTS = 0x110000
COUNT_BITS = 5
LETTER, SPACE, PUNCTUATION, NUMBER, SYMBOL, EMOJI = range(6)
JOINS_NOTHING, EXTENDS, PREPENDS, CONTROL = range(4)  # within a grapheme
_TABLES_VERSION = 3
# Pictographs, what modifies them, private use, and the blocks of arrows, shapes and dingbats.
_EMOJI = (
    r"[\p{Extended_Pictographic}\p{Emoji_Modifier}\x{FE0E}\x{FE0F}\x{20E3}\x{E0020}-\x{E007F}\p{Co}"
    r"[\p{So}&&[\x{2190}-\x{2BFF}\x{1F000}-\x{1FBFF}]]]+"
)
# U+FFFD stands for a damaged letter, and ASCII's symbols end a word in every tokenizer.
_SYMBOLS = r"[\p{So}\p{Sm}\p{Sc}&&[^\x00-\x7F\x{FFFD}]]+"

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


def _each(normalizer: Any, points: np.ndarray, before: str = "", after: str = "") -> list[str]:
    """Returns what a normalizer makes of each code point on its own, or between those two."""
    fence = "\n|\n" if before or after else "|\u2502\u2503|"  # which stays, and joins nothing
    joined = (after + fence + before).join(_text(points))
    return normalizer.normalize_str(before + joined + after).split(fence)


def entries_for(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """An entry for each replacement, and the `expansions` that the entries point into.

    The low `COUNT_BITS` of an entry count the code points. The other bits are the code point if
    there is one, and otherwise where they begin in `expansions`.
    """
    counts = np.fromiter(map(len, texts), np.int32, len(texts))
    require(
        counts.max(initial=0) < 2**COUNT_BITS,
        "the tokenizer's normalizer replaces one character by more than is supported.",
    )
    points = np.frombuffer(("".join(texts) + "\0").encode("utf-32-le"), "<i4")
    expanded = np.where(counts > 1, counts, 0)
    firsts = points[np.cumsum(counts) - counts]
    payloads = np.where(counts == 1, firsts, np.cumsum(expanded) - expanded)
    expansions = points[np.append(np.repeat(counts > 1, counts), True)]
    return (payloads << COUNT_BITS | counts).astype(np.int32), expansions


def _replacements_by(normalizer: Any) -> Tables:
    entries, points = np.zeros(CODE_POINTS, np.int32), _all_points()
    entries[points], expansions = entries_for(_each(normalizer, points))
    return {"entries": entries, "expansions": expansions}


@functools.cache
def replacements(lowercase: bool, strip_accents: bool, split_cjk: bool) -> Tables:
    """BERT's normalization, as `entries` by code point and their `expansions`."""
    normalizer = normalizers.BertNormalizer(True, split_cjk, strip_accents, lowercase)
    name = f"replacements-{lowercase:d}{strip_accents:d}{split_cjk:d}"
    return _cached(name, lambda: _replacements_by(normalizer))


@functools.cache
def lower_case() -> Tables:
    return _cached("lower-case", lambda: _replacements_by(normalizers.Lowercase()))


@functools.cache
def compositions() -> Tables:
    """NFD's replacements, the combining `classes`, the `pairs` that make `composites`, and whether
    NFC `may_change` a text that holds a code point."""

    def derive() -> Tables:
        apart, together = normalizers.NFD().normalize_str, normalizers.NFC().normalize_str
        tables, classes = _replacements_by(normalizers.NFD()), np.zeros(CODE_POINTS, np.uint8)
        for mark in filter(unicodedata.combining, _text(_all_points())):
            between = f"\u0345{mark}\u0334"  # the last and the first of all marks
            if apart(mark) == mark and apart(between)[0] != "\u0345":  # so `tokenizers` knows it
                classes[ord(mark)] = unicodedata.combining(mark)
        may_change, pairs = classes > 0, {}
        unchanged = _all_points() << COUNT_BITS | 1
        for letter in _text(_all_points()[tables["entries"][_all_points()] != unchanged]):
            parts, is_made = apart(letter), together(letter) == letter
            may_change[ord(parts[-1] if is_made else letter)] = True
            if is_made:
                pairs[ord(together(parts[:-1])) << 21 | ord(parts[-1])] = ord(letter)
        made = {"pairs": np.array([*pairs]), "composites": np.array([*pairs.values()])}
        return tables | made | {"classes": classes, "may_change": may_change}

    return _cached("compositions", derive)


@functools.cache
def grapheme_kinds() -> np.ndarray:
    """Seen by what a charsmap's rule swallows, since it replaces a short grapheme whole."""

    def derive() -> Tables:
        with tempfile.TemporaryDirectory() as folder:
            (rules := Path(folder, "rules.tsv")).write_text("61\t62\n600\t62\n")
            sentencepiece.set_min_log_level(2)
            made = sentencepiece.SentencePieceNormalizer(rule_tsv=str(rules))
        parse = sentencepiece_model_pb2.NormalizerSpec.FromString  # type: ignore[attr-defined]
        probe = normalizers.Precompiled(
            parse(made.serialized_normalizer_spec()).precompiled_charsmap
        )
        kinds, points = np.full(CODE_POINTS, JOINS_NOTHING, np.uint8), _all_points()
        short = points[points < 0x10000]
        kinds[short[[text != "b" for text in _each(probe, short, before="\u0600")]]] = CONTROL
        kinds[points[[text == "b" for text in _each(probe, points, before="a")]]] = EXTENDS
        stays_apart = [text[-1] == "b" for text in _each(probe, points, after="a\u0301")]
        kinds[[0x600, *points[~np.array(stays_apart)]]] = PREPENDS
        return {"kinds": kinds}

    return _cached("grapheme-kinds", derive)["kinds"]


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


def _kinds_by(patterns: Mapping[int, str]) -> Tables:
    """A later pattern overrules an earlier one. What matches none counts as PUNCTUATION."""
    points, kinds = _all_points(), np.full(CODE_POINTS, PUNCTUATION, np.uint8)
    for kind, pattern in patterns.items():
        matcher = pre_tokenizers.Split(tokenizers.Regex(pattern), "removed", invert=True)
        for _, (start, end) in matcher.pre_tokenize_str(_text(points)):
            kinds[points[start:end]] = kind
    return {"kinds": kinds}


@functools.cache
def byte_bpe_kinds() -> np.ndarray:
    """The classes of GPT-2's splitting pattern."""
    patterns = {LETTER: r"\p{L}+", NUMBER: r"\p{N}+", SPACE: r"\s+"}
    return _cached("byte-bpe-kinds", lambda: _kinds_by(patterns))["kinds"]


@functools.cache
def symbol_kinds() -> np.ndarray:
    """EMOJI, other SYMBOLs, and LETTER for all else that does not end a word by itself."""
    patterns = {LETTER: r"[^\s\p{P}[\p{S}&&[\x00-\x7F]]]+", SYMBOL: _SYMBOLS, EMOJI: _EMOJI}
    return _cached("symbol-kinds", lambda: _kinds_by(patterns))["kinds"]
