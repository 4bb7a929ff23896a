"""Reads the rows of xlsx workbooks and Parquet files, streamed."""

import contextlib
import itertools
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

from keras_bert_zoo.errors import InputError, log, require
from keras_bert_zoo.files import headers
from keras_bert_zoo.files.headers import Header, NumberedCells, Wanted
from keras_bert_zoo.files.plain import InputFile

MAX_WORKBOOK_BYTES = 4 * 2**30  # unpacked


def kind_of(file: InputFile) -> str | None:
    """By the content: "Parquet", "xlsx", or None for anything else."""
    with contextlib.suppress(OSError, zipfile.BadZipFile), file.path.open("rb") as stream:
        magic = stream.read(4)
        if magic == b"PAR1":
            return "Parquet"
        if magic == b"PK\x03\x04" and "xl/workbook.xml" in zipfile.ZipFile(stream).namelist():
            return "xlsx"
    return None


@contextlib.contextmanager
def _parsing(file: InputFile, kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # both libraries pass on their parsers' many errors
        raise InputError(f"{file}: a damaged or cut-off {kind} file ({error!s:.100}).") from None


def parquet_objects(file: InputFile) -> Iterator[tuple[str, dict[str, Any]]]:
    import pyarrow.parquet  # slow to import, and few inputs need it

    with _parsing(file, "Parquet"), pyarrow.parquet.ParquetFile(file.path) as opened:
        rows = (row for batch in opened.iter_batches(1024) for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            yield f"{file}: row {number}", {name: _plain(value) for name, value in row.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, float) and value != value:  # how pandas may store a missing value
        return None
    return value.decode(errors="replace") if isinstance(value, bytes) else value


class Workbook:
    """Iterates over the records of the first sheet that has the wanted columns."""

    def __init__(self, file: InputFile, wanted: Wanted, names: Sequence[str] = ()) -> None:
        self.file = file
        with zipfile.ZipFile(file.path) as archive:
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
        found, sample = None if names else headers_of[self.sheet], samples[self.sheet]
        self.header = found or Header("", sample[0][0], list(names), len(names))

    def describe(self) -> str:
        return "xlsx"

    def __iter__(self) -> Iterator[NumberedCells]:
        with self._opened() as book:
            yield from (r for r in self._records(book[self.sheet]) if r[0] >= self.header.line)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Any]:
        import openpyxl

        with _parsing(self.file, "xlsx"), self.file.path.open("rb") as stream:
            with warnings.catch_warnings(action="ignore"):  # about styles
                book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            yield book

    @staticmethod
    def _records(sheet: Any) -> Iterator[NumberedCells]:
        sheet.reset_dimensions()  # which some programs state wrongly
        rows = (list(map(_written, values)) for values in sheet.iter_rows(values_only=True))
        return itertools.dropwhile(lambda record: not headers.filled(record[1]), enumerate(rows, 1))


def _written(value: Any) -> str:
    from openpyxl.utils.escape import unescape

    return "" if value is None else unescape(str(value)).replace("\r\n", "\n")
