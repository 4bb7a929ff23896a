"""Finds the files of a table that is a folder: a warehouse's parts, or a saved `datasets` split."""

import itertools
import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from urllib.parse import unquote

from keras_bert_zoo.errors import InputError, listing, require
from keras_bert_zoo.files import tfrecords, urls
from keras_bert_zoo.files.storage import Folder

Partition = dict[str, int | str | None]  # the columns that a file's folders state, by name

_KEY_AND_VALUE = re.compile(r"[^=]+=.*")
_PART = re.compile(
    r"""(?x)
    .*\.(parquet|arrow)
    | part-([mr]-)?\d{5}.*  # Spark's and Hadoop's
    | part-\d+\.(?!txt|ann).+  # pyarrow's
    | \d{6}_\d+(\.gz)?  # Hive's
    | \d{8}_\d{6}_\d{5}_.+  # Athena's
    """
)
_MARKER = re.compile(r"_(SUCCESS|(common_)?metadata|(committed|started)_.*|temporary|manifest\..*)")
_TRANSACTION_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


def is_part(name: str) -> bool:
    """Whether a file is named as one of a table's many, of which some may have no rows."""
    path = PurePosixPath(name)
    is_in_partition = path.suffix != ".txt" and _KEY_AND_VALUE.fullmatch(path.parent.name)
    is_named = _PART.fullmatch(path.name) or tfrecords.NAME.fullmatch(path.name)
    return bool(is_named or is_in_partition)


def is_marker(name: str) -> bool:
    """Whether it is, or lies in, what a warehouse leaves beside a table's parts."""
    return any(map(_MARKER.fullmatch, PurePosixPath(name).parts))


def parts_in(name: str) -> list[str] | None:
    """Returns None for a file, and for a folder that is not one table."""
    folder, prefix = Folder.at(name), name.rstrip("/")
    names = folder.names()
    for log in _TRANSACTION_LOGS.keys() & names:
        raise InputError(
            f"{name}: is a {_TRANSACTION_LOGS[log]} table, whose files also hold rows that were "
            "deleted or replaced. Write its current rows as plain Parquet."
        )
    if "dataset_dict.json" in names:
        splits = [f"{prefix}/{split}" for split in folder.read_json("dataset_dict.json")["splits"]]
        require(len(splits) == 1, f"{name}: holds several splits. Name one: {listing(splits)}.")
        return parts_in(splits[0])
    if "state.json" in names and (saved := folder.peek_json("state.json").get("_data_files")):
        return [f"{prefix}/{entry['filename']}" for entry in saved]

    parts = []
    for inner in (inner for inner in names if inner[0] not in "._" or "=" in inner):
        path = f"{prefix}/{inner}"
        if _is_partition(path) and (within := parts_in(path)) is not None:
            parts += within
        elif is_part(path) and not urls.is_folder(path):
            parts.append(path)
        else:
            return None
    return parts if parts or _is_partition(prefix) else None


def _is_partition(name: str) -> bool:
    return bool(_KEY_AND_VALUE.fullmatch(PurePosixPath(name).name)) and urls.is_folder(name)


def partitions_of(names: Sequence[str]) -> list[Partition]:
    """Returns each file's keys, from the folders such as `day=2026-01-02` directly above it.

    A key is an integer only if all its values are written as one, so that `007` stays text.
    """
    partitions = list(map(_partition_as_text, names))
    for key in {key for partition in partitions for key in partition}:
        stated = [partition for partition in partitions if partition.get(key) is not None]
        if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", str(partition[key])) for partition in stated):
            for partition in stated:
                partition[key] = int(str(partition[key]))
    return partitions


def _partition_as_text(name: str) -> Partition:
    upwards = reversed(PurePosixPath(name).parent.parts)
    folders = list(itertools.takewhile(_KEY_AND_VALUE.fullmatch, upwards))[::-1]
    if not folders:
        return {}
    import pyarrow as pa  # slow to import, and few inputs need it
    from pyarrow import dataset

    keys = list(dict.fromkeys(unquote(folder.partition("=")[0]) for folder in folders))
    partitioning = dataset.HivePartitioning(pa.schema((key, pa.string()) for key in keys))
    try:
        values = dataset.get_partition_keys(partitioning.parse("/".join(folders) + "/"))
    except pa.ArrowInvalid as error:
        raise InputError(f"{name}: its folders' keys cannot be read ({error!s:.100}).") from None
    return {key: values[key] for key in keys}
