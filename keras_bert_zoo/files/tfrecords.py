"""The frames of a TFRecord file: each record's length and content, with a checksum after both.

TensorFlow's own reader takes seconds to import, cannot begin in the middle of a file, and ends at
the first damaged record without giving its number.
"""

import contextlib
import functools
import gzip
import io
import re
import struct
import zlib
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

import google_crc32c

from keras_bert_zoo.errors import InputError
from keras_bert_zoo.files.text_file import InputFile, Mark

# Also as shards: train.tfrecord-00000-of-00004, and TFX's data_tfrecord-00000-of-00004.gz.
NAME = re.compile(r"(?i).*[._]tfrecords?(-\d{5}-of-\d{5})?(\.gz)?")
_HEADER, _CHECKSUM = struct.Struct("<QI"), struct.Struct("<I")
_LENGTH_BYTES, _LONGEST_RECORD = 8, 2**31  # past which protobuf reads no message
_GZIP_ERRORS = (EOFError, zlib.error, gzip.BadGzipFile)
FRAME_BYTES = _HEADER.size + _CHECKSUM.size


def _checksum(content: bytes) -> int:
    """The format's masked CRC-32C."""
    crc = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@functools.lru_cache(4096)  # since records' lengths repeat
def _length_in(header: bytes) -> int | None:
    if len(header) < _HEADER.size:
        return None
    length, checksum = _HEADER.unpack(header)
    is_sound = checksum == _checksum(header[:_LENGTH_BYTES]) and length <= _LONGEST_RECORD
    return length if is_sound else None


@contextlib.contextmanager
def _opened(file: InputFile) -> Iterator[Any]:
    """A plain file may begin with gzip's two bytes too, so the checksum decides."""
    with file.open() as raw:
        is_plain = _length_in(raw.peek(_HEADER.size)[: _HEADER.size]) is not None
        yield raw if is_plain else io.BufferedReader(gzip.GzipFile(fileobj=raw), 2**16)


def is_tfrecord(file: InputFile) -> bool:
    """Goes by the name, or else by the first checksum."""
    with contextlib.suppress(OSError, *_GZIP_ERRORS), _opened(file) as stream:
        is_named = NAME.fullmatch(PurePosixPath(file.name).name)
        return bool(is_named) or _length_in(stream.read(_HEADER.size)) is not None
    return False


def records(file: InputFile, start: Mark) -> Iterator[tuple[int, bytes | None]]:
    """Yields each record's length, and its content, or None if that is damaged."""
    number = start.record + 1
    with contextlib.suppress(*_GZIP_ERRORS), _opened(file) as stream:
        stream.seek(start.position)
        while (length := _length_in(header := stream.read(_HEADER.size))) is not None:
            content, checksum = stream.read(length), stream.read(_CHECKSUM.size)
            if len(checksum) < _CHECKSUM.size:
                break
            yield length, content if checksum == _CHECKSUM.pack(_checksum(content)) else None
            number += 1
        if not header:
            return
    raise InputError(
        f"{file}: record {number}: the file is damaged or cut off here, so no later record can be "
        "found. Copy or write it again, plain or with gzip."
    )


def framed(content: bytes) -> bytes:
    length = len(content).to_bytes(_LENGTH_BYTES, "little")
    return length + _CHECKSUM.pack(_checksum(length)) + content + _CHECKSUM.pack(_checksum(content))
