"""Tells the tables that are not text by their content."""

import contextlib
import zipfile
from collections.abc import Iterator

from keras_bert_zoo.errors import InputError
from keras_bert_zoo.files import tfrecords
from keras_bert_zoo.files.text_file import InputFile


def kind_of(file: InputFile) -> str | None:
    """Parquet, Arrow, xlsx, TFRecord, or None for anything else."""
    with contextlib.suppress(OSError, zipfile.BadZipFile), file.open() as stream:
        magic = stream.read(4)
        if magic == b"PAR1":
            return "Parquet"
        if magic == b"\xff\xff\xff\xff":
            return "Arrow"
        if magic == b"PK\x03\x04" and "xl/workbook.xml" in zipfile.ZipFile(stream).namelist():
            return "xlsx"
    return "TFRecord" if tfrecords.is_tfrecord(file) else None


@contextlib.contextmanager
def parsing(file: InputFile, kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # both libraries pass on their parsers' many errors
        if isinstance(error.__cause__, InputError):  # which openpyxl wraps
            raise error.__cause__ from None
        cause = file.unless_confidential(f" ({error!s:.100})")
        raise InputError(f"{file}: a damaged or cut-off {kind} file{cause}.") from None
