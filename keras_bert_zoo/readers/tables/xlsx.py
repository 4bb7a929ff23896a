"""Reads the rows of xlsx workbooks, streamed."""

import contextlib
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from typing import IO, Any

from keras_bert_zoo.errors import InputError, log, require
from keras_bert_zoo.files.text_file import MAX_LINE_LENGTH, InputFile
from keras_bert_zoo.readers.tables import headers
from keras_bert_zoo.readers.tables.binary_formats import parsing
from keras_bert_zoo.readers.tables.headers import Header, NumberedCells, Wanted

MAX_WORKBOOK_BYTES = 4 * 2**30  # unpacked
MAX_ROWS = 2**20  # as in Excel
_MOST_TAGS_AT_ONCE = 500_000  # Excel's widest row has about 100,000
_BLOCK = 2**14
_RECORD_END = re.compile(rb"</(\w+:)?(row|si)>|<(\w+:)?row\b")  # `si` is a shared string


class _BoundedPart(io.RawIOBase):
    """Stops the XML parser before it holds too much: a row, a string, or a part read whole."""

    def __init__(self, stream: IO[bytes], file: InputFile) -> None:
        self._stream, self._file, self._bytes, self._tags = stream, file, 0, 0

    def read(self, size: int = -1) -> bytes:
        is_whole = size < 0
        data = self._stream.read(MAX_LINE_LENGTH + 1 if is_whole else min(size, _BLOCK))
        if not is_whole and _RECORD_END.search(data):
            self._bytes = self._tags = 0
        self._bytes, self._tags = self._bytes + len(data), self._tags + data.count(b"<")
        require(
            self._bytes <= MAX_LINE_LENGTH and self._tags <= _MOST_TAGS_AT_ONCE,
            f"{self._file}: a row or a cell in {self._stream.name}, or that part as a whole, is "
            f"past {MAX_LINE_LENGTH:,} bytes or {_MOST_TAGS_AT_ONCE:,} tags. Save it as CSV.",
        )
        return data

    def close(self) -> None:
        self._stream.close()


class _BoundedArchive(zipfile.ZipFile):
    def __init__(self, stream: IO[bytes], file: InputFile) -> None:
        super().__init__(stream)
        self._input = file

    def open(self, *arguments: Any, **options: Any) -> Any:
        return _BoundedPart(super().open(*arguments, **options), self._input)


class Workbook:
    """Iterates over the records of the first sheet that has the wanted columns."""

    def __init__(self, file: InputFile, wanted: Wanted, names: Sequence[str] = ()) -> None:
        self.file = file
        with file.open() as stream, zipfile.ZipFile(stream) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
        require(size <= MAX_WORKBOOK_BYTES, f"{file}: unpacks to more than 4 GB. Save it as CSV.")
        with self._opened() as book:
            visible = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
            samples = {s.title: list(itertools.islice(self._records(s), 50)) for s in visible}
        filled = [title for title, sample in samples.items() if sample]
        require(filled, f"{file}: the file is empty.")
        headers_of = {title: headers.find({"": samples[title]}, wanted) for title in filled}
        self.sheet = max(filled, key=lambda title: getattr(headers_of[title], "held", 0))
        if len(filled) > 1:
            log.warning('%s: of its %d sheets, only "%s" is read.', file, len(filled), self.sheet)
        header, sample = None if names else headers_of[self.sheet], samples[self.sheet]
        self.header = header or Header("", sample[0][0], list(names), len(names))

    def describe(self) -> str:
        return "xlsx"

    def __iter__(self) -> Iterator[NumberedCells]:
        with self._opened() as book:
            yield from (r for r in self._records(book[self.sheet]) if r[0] >= self.header.line)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Any]:
        from openpyxl.reader.excel import ExcelReader  # slow to import, and few inputs need it

        with parsing(self.file, "xlsx"), self.file.open() as stream:
            reader = ExcelReader(stream, read_only=True, data_only=True, keep_links=False)
            reader.archive = _BoundedArchive(stream, self.file)
            with warnings.catch_warnings(action="ignore"):  # about styles
                reader.read()
            yield reader.wb

    def _records(self, sheet: Any) -> Iterator[NumberedCells]:
        """Yields the rows, from the first that is not blank."""
        sheet.reset_dimensions()  # which some programs state wrongly
        has_begun = False
        for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
            if line > MAX_ROWS:
                raise InputError(f"{self.file}: a sheet past {MAX_ROWS:,} rows. Save it as CSV.")
            cells = ["" if value is None else _written(value) for value in values]
            if has_begun := has_begun or headers.filled(cells) > 0:
                yield line, cells


def _written(value: Any) -> str:
    from openpyxl.utils.escape import unescape

    return unescape(str(value)).replace("\r\n", "\n")
