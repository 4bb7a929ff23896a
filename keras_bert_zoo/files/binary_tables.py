"""Reads the rows of xlsx workbooks and Parquet files, streamed."""

import contextlib
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_bert_zoo.errors import InputError, log, require
from keras_bert_zoo.files.delimited import Record

MAX_WORKBOOK_BYTES = 4 * 2**30  # unpacked


def kind_of(path: Path) -> str | None:
    """By the content: "Parquet", "xlsx", or None for anything else."""
    with contextlib.suppress(FileNotFoundError, zipfile.BadZipFile), path.open("rb") as stream:
        magic = stream.read(4)
        if magic == b"PAR1":
            return "Parquet"
        if magic == b"PK\x03\x04" and "xl/workbook.xml" in zipfile.ZipFile(stream).namelist():
            return "xlsx"
    return None


@contextlib.contextmanager
def _parsing(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # both libraries pass on their parsers' many errors
        raise InputError(
            f"{path}: the {kind} file is damaged or cut off ({error!s:.100})."
        ) from None


def parquet_objects(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    import pyarrow.parquet  # slow to import, and few inputs need it

    with _parsing(path, "Parquet"), pyarrow.parquet.ParquetFile(path) as opened:
        rows = (row for batch in opened.iter_batches(1024) for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            yield f"{path}: row {number}", {name: _plain(value) for name, value in row.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, float) and value != value:  # how pandas may store a missing value
        return None
    return value.decode(errors="replace") if isinstance(value, bytes) else value


class Workbook:
    """Iterates over the records of the sheet that has any, with each cell as text."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
        require(size <= MAX_WORKBOOK_BYTES, f"{path}: unpacks to more than 4 GB. Save it as CSV.")
        with self._opened() as book:
            visible = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
            filled = [sheet.title for sheet in visible if next(self._records(sheet), None)]
        require(filled, f"{path}: the file is empty.")
        if len(filled) > 1:
            log.warning('%s: of its %d sheets, only "%s" is read.', path, len(filled), filled[0])
        self.sheet = filled[0]

    def __iter__(self) -> Iterator[Record]:
        with self._opened() as book:
            yield from self._records(book[self.sheet])

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Any]:
        import openpyxl

        with _parsing(self.path, "xlsx"), self.path.open("rb") as stream:
            with warnings.catch_warnings(action="ignore"):  # about styles
                book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            yield book

    @staticmethod
    def _records(sheet: Any) -> Iterator[Record]:
        sheet.reset_dimensions()  # which some programs state wrongly
        for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
            cells = ["" if value is None else _written(value) for value in values]
            if any(cell.strip() for cell in cells):
                yield number, cells


def _written(value: Any) -> str:
    from openpyxl.utils.escape import unescape

    return unescape(str(value)).replace("\r\n", "\n")
