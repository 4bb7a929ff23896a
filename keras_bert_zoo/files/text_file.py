"""Opens a file as lines of text or as JSON, whatever its encoding, line ends or compression."""

import contextlib
import copy
import functools
import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import chardet

from keras_bert_zoo.errors import InputError, require

MAX_LINE_LENGTH = 64 * 2**20
MAX_JSON_BYTES = 2**30
RECORDS_BETWEEN_MARKS = 4096
_HEAD_LINES, _HEAD_CHARACTERS = 200, 2**20
_SURE_OF_ENCODING = 0.25  # chardet's confidence. It has more for sound text with mojibake of old
_BAD_BYTE = re.compile(r"[\ud800-\udfff]")  # what decoding leaves in the place of one


class Mark(NamedTuple):
    """A place from which a file can be read, without all that comes before."""

    record: int = 0  # how many come before it
    line: int = 1
    position: int = 0  # as `TextIOWrapper.tell` gives it


_BEGINNING = Mark()


class Span(NamedTuple):
    """A file's records from `start` up to `end`, and the last mark before them."""

    start: int = 0
    end: int | None = None
    mark: Mark = _BEGINNING

    def of(self, records_from_mark: Iterable[Any]) -> Iterator[Any]:
        end = None if self.end is None else self.end - self.mark.record
        return itertools.islice(records_from_mark, self.start - self.mark.record, end)


WHOLE = Span()


class InputFile:
    """`name` is what messages call it: a pipe or a URL, where `path` is a copy of that."""

    partition: Mapping[str, Any] = {}  # the columns that its folders' names state for all its rows
    class_names: Mapping[str, tuple[str, ...]] = {}  # by column, where its data set states them
    usual_columns: Mapping[str, str] = {}  # by role, where its data set states them
    is_part = False  # of a table, and so it may have no rows
    is_confidential = False  # so no message quotes its content

    def __init__(self, path: Path, encoding: str | None = None, name: str | None = None) -> None:
        self.path, self.name, self._given_encoding = path, name or str(path), encoding
        # The ending that tells the format: `.csv` for `Train.CSV.gz`.
        self.suffix = Path(self.name.lower().removesuffix(".gz")).suffix

    def __str__(self) -> str:
        return self.name

    def inner(self, path: Path) -> "InputFile":
        """A file in this folder."""
        inner = InputFile(path, self._given_encoding)
        inner.is_confidential = self.is_confidential
        return inner

    def unless_confidential(self, words: str) -> str:
        """Returns the words of a message that show the file's content, if it may be shown."""
        return "" if self.is_confidential else words

    def open(self) -> io.BufferedReader:
        return self.path.open("rb")

    @contextlib.contextmanager
    def _bytes(self) -> Iterator[Any]:
        try:
            with self.open() as raw:
                yield gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{self}: the gzip data is damaged or truncated ({error}).") from None
        except FileNotFoundError:
            raise InputError(f"{self}: no such file. Check the path.") from None
        except IsADirectoryError:
            raise InputError(f"{self}: is a folder. Name a file in it, or use a glob.") from None

    @functools.cached_property
    def encoding(self) -> str:
        if self._given_encoding:
            return self._given_encoding
        with self._bytes() as stream:
            start = stream.read(chardet.DEFAULT_MAX_BYTES + 1)  # all that chardet looks at
        detected = chardet.detect(start, encoding_era=chardet.EncodingEra.MODERN_WEB)
        require(
            detected["encoding"] or detected["mime_type"] == "application/octet-stream",
            f"{self}: is not text but {detected['mime_type']}, or a damaged xlsx workbook. Save it "
            "as plain text, CSV or JSON Lines. If it is text, give --encoding.",
        )
        # chardet names none for a text with many control characters, and a start may be all ASCII.
        guess = "utf-8" if detected["encoding"] in (None, "ascii") else str(detected["encoding"])
        if not guess.lower().startswith("utf") and detected["confidence"] < _SURE_OF_ENCODING:
            self._refuse_if_garbled(start, guess)
        return guess

    def _refuse_if_garbled(self, start: bytes, guess: str) -> None:
        """One damaged byte makes UTF-8 pass for an older encoding, which garbles every accent."""
        from ftfy import badness  # slow to import, and few files get here

        # ftfy knows only the mojibake of Western encodings.
        plain, valid = (len(start.decode(name, "ignore").encode()) for name in ("ascii", "utf-8"))
        is_mostly_utf8 = valid - plain > 4 * (len(start) - valid)
        if is_mostly_utf8 or badness.is_bad(start.decode(guess, "replace")):
            as_utf8 = copy.copy(self)
            as_utf8.encoding = "utf-8"
            for number, line in enumerate(as_utf8.lines(passes_bad_bytes=True), 1):
                require(
                    not has_bad_bytes(line),
                    f"{self}:{number}: bytes that are not valid UTF-8, and as {guess} the file is "
                    "garbled. Fix the line, or give --encoding.",
                )

    @property
    def is_unicode(self) -> bool:
        return self.encoding.lower().startswith("utf")

    def describe_encoding(self) -> str:
        """Names the encoding, and unless that is Unicode shows a word by which to check it."""
        if self.is_unicode:
            return self.encoding.upper().removesuffix("-SIG")
        pattern = re.compile(r'[A-Za-z]{0,20}[^\x00-\x7f\s][^\s,;|"]{0,20}')
        matches = (pattern.search(line) for line in self.lines() if not line.isascii())
        word = next(filter(None, matches), None)
        advice = "" if self._given_encoding else " (if that is garbled, give --encoding)"
        return (
            self.encoding + self.unless_confidential(f' as in "{word[0]}"' if word else "") + advice
        )

    @contextlib.contextmanager
    def _text(self, newline: str | None = None) -> Iterator[io.TextIOWrapper]:
        with self._bytes() as stream:
            yield io.TextIOWrapper(stream, self.encoding, "surrogateescape", newline)

    def head(self) -> list[str]:
        """The first lines, to tell the format by. The last one may be cut."""
        with self._text() as stream, contextlib.suppress(UnicodeError):
            text = stream.read(_HEAD_CHARACTERS).removeprefix("\ufeff")
            return list(itertools.islice(io.StringIO(text), _HEAD_LINES))
        return list(itertools.islice(self.lines(), _HEAD_LINES))  # which names the bad line

    def lines(
        self,
        limit: int = MAX_LINE_LENGTH,
        as_saved: bool = False,
        start: Mark = _BEGINNING,
        passes_bad_bytes: bool = False,
    ) -> Iterator[str]:
        """Yields the lines. Each line end becomes `\n`, unless `as_saved`."""
        number = start.line
        with self._text("" if as_saved else None) as stream:
            stream.seek(start.position)
            try:
                while line := stream.readline(limit + 1):
                    if len(line) > limit:
                        raise InputError(f"{self}:{number}: a line past {limit:,} characters.")
                    if not passes_bad_bytes and has_bad_bytes(line):
                        raise self.bad_bytes_error(number)
                    yield line.removeprefix("\ufeff") if number == 1 else line
                    number += 1
            except UnicodeError:
                raise self.bad_bytes_error(number) from None

    def bad_bytes_error(self, line: int) -> InputError:
        return InputError(
            f"{self}:{line}: bytes that are not valid {self.encoding.upper()}. Fix the line. If "
            "the file is text in another encoding, give that: --encoding=cp1252."
        )

    def marks(self, first_lines: Iterable[int]) -> tuple[int, list[Mark]]:
        """The number of records, and marks among them, given the line on which each begins."""
        count, chosen = 0, []
        for count, line in enumerate(first_lines, 1):
            if count % RECORDS_BETWEEN_MARKS == 1:
                chosen.append((count - 1, line))
        marks, number = [], 1
        with self._text() as stream:
            for record, line in chosen:
                for _ in range(line - number):
                    stream.readline()  # since iterating would disable `tell`
                marks.append(Mark(record, number := line, stream.tell()))
        return count, marks

    def whole(self, as_saved: bool = False) -> str:
        """Reads the file as one text."""
        lines, size = [], 0
        for line in self.lines(as_saved=as_saved):
            lines.append(line)
            size += len(line)
            require(size <= MAX_LINE_LENGTH, f"{self}: past {MAX_LINE_LENGTH:,} characters.")
        return "".join(lines)

    def is_past(self, size: int) -> bool:
        """Whether the unpacked file has more than `size` bytes. None of it is held."""
        with self._bytes() as stream:
            stream.seek(size)
            return bool(stream.read(1))

    def json(self) -> Any:
        is_large = self.is_past(MAX_JSON_BYTES)
        require(not is_large, f"{self}: a JSON file past 1 GB. Save it as JSON Lines.")
        text = "".join(self.lines(MAX_JSON_BYTES))
        require(text and not text.isspace(), f"{self}: the file is empty.")
        return self.parse_json(text)

    def json_object(self) -> dict[str, Any]:
        value = self.json()
        require(isinstance(value, dict), f"{self}: expected a JSON object.")
        return value

    def parse_json(self, text: str, first_line: int = 1) -> Any:
        try:
            return _DECODER.decode(text)
        except json.JSONDecodeError as error:
            line = first_line + min(error.lineno - 1, text.rstrip().count("\n"))
            raise InputError(f"{self}:{line}: not valid JSON: {error.msg}.") from None
        except (RecursionError, ValueError):
            raise InputError(f"{self}:{first_line}: JSON too deeply nested or too large.") from None


def has_bad_bytes(text: str) -> bool:
    return not text.isascii() and bool(_BAD_BYTE.search(text))


# NaN is how Python writes a value that is missing.
_DECODER = json.JSONDecoder(parse_constant=lambda name: None if name == "NaN" else float(name))


def read_json_object(path: Path) -> dict[str, Any]:
    return InputFile(path).json_object()


def optional_json_object(path: Path) -> dict[str, Any]:
    return read_json_object(path) if path.exists() else {}
