"""How a task declares its outputs. Unpadding, batching and Parquet's schema follow from that."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

OFF_TOPIC_THRESHOLD = 0.95  # above which a text counts as out of distribution


class Output(NamedTuple):
    """One output of `decode` and of an export, as a single example has it."""

    dtype: Literal["string", "float32", "int32", "bool"]
    rank: int = 0
    length: str | None = None  # if it is padded, the output that says how many entries are real
    pads_to_longest: bool = False  # whether it is as wide as the batch's longest example
    is_hidden: bool = False  # whether a prediction leaves it out, once it has served as a length
    is_vector: bool = False  # which stays a NumPy array: Python's floats take eight times the room
    field_of: str | None = None  # a list of records in a prediction, with a field for this output


TEXT, SCORE, INTEGER = Output("string"), Output("float32"), Output("int32")
VECTOR = Output("float32", 1, is_vector=True)
HIDDEN_LENGTH = Output("int32", is_hidden=True)


def ragged(entry: Output, length: str, field_of: str | None = None) -> Output:
    """Declares a list of such entries, whose length differs from example to example."""
    return Output(entry.dtype, entry.rank + 1, length, pads_to_longest=True, field_of=field_of)


def records_in(outputs: Iterable[tuple[str, Output]]) -> dict[str, dict[str, str]]:
    """Returns each list of records, with its outputs by field: `entity_type` gives `type`."""
    records: dict[str, dict[str, str]] = {}
    for name, output in outputs:
        if output.field_of:
            records.setdefault(output.field_of, {})[name.partition("_")[2]] = name
    return records
