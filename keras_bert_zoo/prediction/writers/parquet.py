"""Writes predictions as Parquet, each beside its input's columns."""

import functools
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any, Self

import pyarrow as pa
from pyarrow import parquet

from keras_bert_zoo.errors import InputError
from keras_bert_zoo.formats.interfaces import ArraySpec
from keras_bert_zoo.inference.predictions import Prediction
from keras_bert_zoo.prediction.writers import input_columns, row_files
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.specs.outputs import Output
from keras_bert_zoo.specs.tasks import OUTPUTS, RECORDS

_WORD = {"text": pa.string(), "start": pa.int32(), "end": pa.int32(), "weight": pa.float32()}
_GROUP_BYTES = 16 * 2**20


def _arrow_type(output: Output) -> pa.DataType:
    if output.rank:
        return pa.list_(_arrow_type(output._replace(rank=output.rank - 1)))
    return pa.type_for_alias(output.dtype)


def _output_types() -> dict[str, pa.DataType]:
    """Returns the declared types. A few rows may not show them, and a job's parts must agree."""
    types = {name: _arrow_type(output) for name, output in OUTPUTS}
    for list_name, fields in RECORDS.items():
        record = {field: types[name].value_type for field, name in fields.items()}
        types[list_name] = pa.list_(pa.struct(record))
    # `Predictor` adds these to a task's outputs.
    types |= dict.fromkeys(("words", "pair_words"), pa.list_(pa.struct(_WORD)))
    return types | dict.fromkeys(("redacted", "error"), pa.string())


def output_schema(sample: Prediction, labels: Sequence[Any]) -> pa.Schema:
    """Returns the schema of predictions like this one. `labels` name its probabilities."""
    noted = (
        {"labels": json.dumps(list(map(str, labels)))}
        if "probabilities" in sample and labels
        else None
    )
    types = _output_types()
    fields = (
        pa.field(name, types[name], metadata=noted if name == "probabilities" else None)
        for name in (*sample, "error")
    )
    return pa.schema(fields, noted)


def own_schema(specs: Mapping[str, ArraySpec]) -> pa.Schema:
    """Returns the schema of a user's own model's predictions."""
    types = {}
    for name, (dtype, shape) in specs.items():
        types[name] = pa.string() if dtype.kind == "O" else pa.from_numpy_dtype(dtype)
        for _ in shape[1:]:
            types[name] = pa.list_(types[name])
    return pa.schema(types | {"error": pa.string()})


class PredictionWriter:
    def __init__(self, stream: IO[bytes], inputs: pa.Schema, outputs: pa.Schema) -> None:
        """The stream is Python's, whose errors name their cause."""
        self._inputs, self._outputs = inputs, outputs
        names = row_files.apart_from(inputs.names, outputs.names)
        fields = [*inputs, *map(pa.Field.with_name, outputs, names)]
        self._schema = pa.schema(fields, outputs.metadata)
        self._writer = parquet.ParquetWriter(stream, self._schema)
        self._waiting: list[pa.Table] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with self._writer:
            if not kind:
                self._flush()

    def add(self, examples: Sequence[Example], predictions: Sequence[Prediction]) -> None:
        outputs = [
            input_columns.array_of([row.get(field.name) for row in predictions], field.type)
            for field in self._outputs
        ]
        columns = [*self._input_columns(examples), *outputs]
        self._waiting.append(pa.Table.from_arrays(columns, schema=self._schema))
        if sum(table.nbytes for table in self._waiting) >= _GROUP_BYTES:
            self._flush()

    def note(self, metadata: Mapping[str, str]) -> None:
        """Adds metadata to the file's footer."""
        self._writer.add_key_value_metadata(dict(metadata))

    def _flush(self) -> None:
        if self._waiting:
            self._writer.write_table(pa.concat_tables(self._waiting))
        self._waiting = []

    def _input_columns(self, examples: Sequence[Example]) -> Iterator[pa.ChunkedArray]:
        runs = [_Run(list(run)) for _, run in itertools.groupby(examples, _batch_identity)]
        for field in self._inputs:
            try:
                yield pa.chunked_array([run.column(field) for run in runs], field.type)
            except pa.ArrowException as error:
                raise InputError(
                    f'{examples[0].where}: from here on, "{field.name}" does not fit {field.type} '
                    f"({error!s:.100}). Give it one type, or leave it out with --keep_columns."
                ) from None


def _batch_identity(example: Example) -> int | None:
    return id(example.row.stored[0]) if example.row and example.row.stored else None


class _Run:
    """Consecutive rows of one record batch, which keep their stored types, or of no batch."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self._examples = examples
        stored = examples[0].row and examples[0].row.stored
        self._batch = stored[0].slice(stored[1], len(examples)) if stored else None

    @functools.cached_property
    def _cells(self) -> list[dict[str, Any]]:
        return [row_files.by_distinct_names(input_columns.cells_of(e)) for e in self._examples]

    def column(self, field: pa.Field) -> pa.Array:
        if self._batch is None or field.name not in self._batch.schema.names:
            return input_columns.array_of([row.get(field.name) for row in self._cells], field.type)
        column = self._batch[field.name]
        if column.type != field.type and field.type == pa.string():
            return input_columns.array_of(column.to_pylist(), field.type)
        return column.cast(field.type)
