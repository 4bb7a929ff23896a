"""Finds users' files and opens them as text, whatever their encoding, line ends or compression."""

import codecs
import contextlib
import glob
import gzip
import hashlib
import io
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from keras_bert_zoo.errors import InputError, require

MAX_LINE_LENGTH = 64 * 2**20
_BLOCK = 2**20
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_BINARY_FORMATS = {
    b"PK\x03\x04": "a zip archive or a damaged xlsx workbook",
    b"\xd0\xcf\x11\xe0": "an xls workbook",
    b"PAR1": "a Parquet file",
    b"BZh91AY&SY": "packed with bzip2",
    b"\xfd7zXZ": "packed with xz",
    b"%PDF-": "a PDF",
}


def split_patterns(patterns: str) -> list[str]:
    return [patterns] if Path(patterns).exists() else patterns.split(",")


def find_files(patterns: str) -> list[Path]:
    """The files that a path, a glob, or several of them joined by commas name."""
    found = []
    for pattern in split_patterns(patterns):
        path = Path(pattern).expanduser()
        matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))
        require(matches, f"{pattern}: no such file. Check the path.")
        found += matches
    for path in found:
        require(not path.is_dir(), f"{path}: is a folder. Name a file in it, or use a glob.")
        require(path.is_file(), f"{path}: is not a regular file. Save the input to one first.")
    return found


def suffix_of(path: Path) -> str:
    """The ending that tells the format: `.csv` for `Train.CSV.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def stays_inside(name: str) -> bool:
    """Whether a stored file name leads to a place within its folder."""
    return bool(Path(name).parts) and not Path(name).is_absolute() and ".." not in Path(name).parts


def digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextlib.contextmanager
def _open_bytes(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as stream:
            yield gzip.GzipFile(fileobj=stream) if stream.peek(2)[:2] == b"\x1f\x8b" else stream
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}: the gzip data is damaged or cut off ({error}).") from None
    except FileNotFoundError:
        raise InputError(f"{path}: no such file. Check the path.") from None


def detect_encoding(path: Path) -> str:
    """UTF-8, UTF-16 or UTF-32 where the bytes say so, and otherwise Windows-1252."""
    with _open_bytes(path) as stream:
        block = stream.read(_BLOCK)
        for magic, kind in _BINARY_FORMATS.items():
            require(
                not block.startswith(magic),
                f"{path}: is {kind}. Save it as plain text, CSV or JSON Lines.",
            )
        for mark, encoding in _MARKS.items():
            if block.startswith(mark):
                return encoding
        if block.count(0) > len(block) / 4:
            return "utf-16-le" if block[1::2].count(0) > block[::2].count(0) else "utf-16-be"
        decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        valid = invalid = 0
        while block:
            text = decoder.decode(block, final=len(block) < _BLOCK)
            readable = len(text.encode("utf-8", "ignore").decode("utf-8"))
            invalid += len(text) - readable
            valid += readable - len(text.encode("ascii", "ignore"))
            block = stream.read(_BLOCK)
    # UTF-8 with a few bad bytes is damaged UTF-8: as Windows-1252, every accent would be misread.
    return "cp1252" if invalid > 20 * valid else "utf-8-sig"


def encoding_name(encoding: str) -> str:
    return "Windows-1252" if encoding == "cp1252" else encoding.removesuffix("-sig").upper()


def read_lines(
    path: Path, encoding: str | None = None, limit: int = MAX_LINE_LENGTH
) -> Iterator[str]:
    """The file's lines, each ending in `\\n` if it had any line end."""
    encoding = encoding or detect_encoding(path)
    name = encoding_name(encoding)
    with _open_bytes(path) as raw:
        stream: IO[str] = io.TextIOWrapper(raw, encoding=encoding, errors="surrogateescape")
        number = 0
        try:
            while line := stream.readline(limit + 1):
                if len(line) > limit:
                    raise InputError(f"{path}:{number + 1}: a line past {limit:,} characters.")
                if not line.isascii():
                    line.encode("utf-8")  # fails on the stand-in for a bad byte
                number += 1
                yield line
        except UnicodeError:
            raise InputError(
                f"{path}:{number + 1}: bytes that are not valid {name}. Save the file as UTF-8."
            ) from None


def parse_json(text: str, path: Path, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = first_line + min(error.lineno - 1, text.rstrip().count("\n"))
        raise InputError(f"{path}:{line}: not valid JSON: {error.msg}.") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}:{first_line}: JSON too deeply nested or too large.") from None


def read_json(path: Path) -> Any:
    text = "".join(read_lines(path, limit=2**31))
    require(text.strip(), f"{path}: the file is empty.")
    return parse_json(text, path)


def read_json_object(path: Path) -> dict[str, Any]:
    value = read_json(path)
    require(isinstance(value, dict), f"{path}: expected a JSON object.")
    return value
