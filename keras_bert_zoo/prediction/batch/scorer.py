"""Answers a job's rows a group at a time, and counts those that went wrong."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any, NamedTuple, Self

from keras_bert_zoo.errors import log, require
from keras_bert_zoo.inference.input_columns import LIST_COUNTS
from keras_bert_zoo.inference.predictions import Prediction
from keras_bert_zoo.prediction.batch.inputs import Inputs, Layout, Piece
from keras_bert_zoo.prediction.predictor import BATCHES_SORTED_TOGETHER, Predictor
from keras_bert_zoo.prediction.writers import input_columns, parquet, row_files
from keras_bert_zoo.readers.examples import Example, take
from keras_bert_zoo.specs.commands import PredictOptions
from keras_bert_zoo.specs.data import ColumnMapping


class Group(NamedTuple):
    examples: Sequence[Example]
    predictions: Sequence[Prediction]


@dataclasses.dataclass
class Tally:
    rows: int = 0
    errors: int = 0
    truncated: int = 0
    first_error: str | None = None

    @classmethod
    def of(cls, predictions: Sequence[Prediction]) -> Self:
        errors = [row["error"] for row in predictions if "error" in row]
        cut = sum(row.get("truncated", False) for row in predictions)
        return cls(len(predictions), len(errors), cut, errors[0] if errors else None)

    def add(self, other: "Tally") -> None:
        self.rows += other.rows
        self.errors += other.errors
        self.truncated += other.truncated
        self.first_error = self.first_error or other.first_error

    def check(self, total: int, max_error_share: float) -> None:
        require(
            self.errors <= max_error_share * total,
            f"{self.first_error} Of {total:,} rows, at least {self.errors:,} cannot be answered, "
            f"which is past --max_error_share={max_error_share:g}. Raise that to continue without "
            "them.",
        )

    def report(self, output: object) -> None:
        rows, errors, cut = (f"{count:,}" for count in (self.rows, self.errors, self.truncated))
        if self.truncated:
            log.warning("%s of %s rows were truncated at the length limit.", cut, rows)
        if self.errors:
            log.warning(
                "%s of %s rows have an error. The first: %s", errors, rows, self.first_error
            )
        if output:
            log.info(
                "Wrote %s rows to %s. Errors: %s. Truncated texts: %s.", rows, output, errors, cut
            )


def columns_for(predictor: Predictor, options: PredictOptions) -> ColumnMapping:
    columns = predictor.columns(options.data)
    return dataclasses.replace(columns, keeps_bad_rows=True, limits_length=not options.model.redact)


def _unless_short(example: Example) -> Example:
    """Marks a short row as bad: after an unquoted line break, its cells may hold the text's end."""
    if not (example.row and example.row.is_short):
        return example
    return example._replace(
        error=f"{example.where}: fewer cells than columns, so a kept column may hold a part of a "
        "text. Put quotes around a text that holds a line break, and give each row all its cells."
    )


def _without_cells_if_bad(example: Example, prediction: Prediction) -> Example:
    """A bad row's text may lie in any of its cells."""
    return Example({}, None, example.where) if "error" in prediction else example


class Scorer:
    def __init__(self, predictor: Predictor, options: PredictOptions) -> None:
        self.predictor, self._options = predictor, options
        self.inputs = Inputs(predictor.reader, columns_for(predictor, options))

    def sample(self, layout: Layout) -> Prediction:
        """A prediction that shows which outputs the job's will have."""
        x = {name: ["a"] if name in LIST_COUNTS else "a" for name in layout.input_names}
        return self.predictor([x])[0] if x else {}

    def groups(
        self, pieces: Sequence[Piece], layout: Layout, tally: Tally, count: Callable[[int], Any]
    ) -> Iterator[Group]:
        """Adds to the tally, and stops once that has too many errors for the whole job."""
        batch_size = self._options.eval_batch_size
        remaining = (example for piece in pieces for example in self.inputs.examples_in(piece))
        while examples := take(remaining, batch_size * BATCHES_SORTED_TOGETHER):
            if self._options.model.redact and layout.kept.names:
                examples = list(map(_unless_short, examples))
            good = [example for example in examples if not example.error]
            answers = iter(self.predictor.predictions_or_errors(good, batch_size, count))
            predictions = [
                {"error": e.error} if e.error else self._finished(e, next(answers), layout)
                for e in examples
            ]
            count(len(examples) - len(good))
            tally.add(Tally.of(predictions))
            tally.check(layout.records, self._options.output.max_error_share)
            if self._options.model.redact:
                examples = list(map(_without_cells_if_bad, examples, predictions))
            yield Group(examples, predictions)
        self.predictor.runtime.check_unchanged()

    def _finished(self, example: Example, prediction: Prediction, layout: Layout) -> Prediction:
        if "error" in prediction:
            return {"error": f"{example.where}: {prediction['error']}"}
        if self._options.model.redact and (text := example.x.get("text")):
            kept = self.kept(input_columns.cells_as_text(example), layout)
            is_text_kept = any(cell == text for _, cell in kept)
            for entity in prediction["entities"] if is_text_kept else ():
                entity["text"] = text[entity["start"] : entity["end"]]
        return prediction

    def kept(self, cells: row_files.Cells, layout: Layout) -> row_files.Cells:
        if self._options.kept_columns is None:
            return cells
        named = row_files.by_distinct_names(cells)
        return [(name, named.get(name)) for name in layout.kept.names]

    def parquet_writer(self, stream: IO[bytes], layout: Layout) -> parquet.PredictionWriter:
        if own := self.predictor.own_export:
            outputs = parquet.own_schema(own.outputs)
        else:
            settings = self.predictor.runtime.settings
            labels = settings.labels if settings else ()
            outputs = parquet.output_schema(self.sample(layout), labels)
        return parquet.PredictionWriter(stream, layout.kept, outputs)
