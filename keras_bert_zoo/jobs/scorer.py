"""Answers a job's rows a group at a time, and counts those that went wrong."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from keras_bert_zoo.errors import log, require
from keras_bert_zoo.inference.predictions import Prediction
from keras_bert_zoo.jobs.inputs import Inputs, Layout, Piece
from keras_bert_zoo.readers.examples import Example, take
from keras_bert_zoo.serving.predictor import BATCHES_SORTED_TOGETHER, Predictor
from keras_bert_zoo.specs.commands import PredictOptions
from keras_bert_zoo.specs.data import ColumnMapping
from keras_bert_zoo.writers import input_columns, parquet, row_files

_LISTS_OF_TEXTS = ("tokens", "choices")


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
            f"which is past --max_error_share={max_error_share:g}. Raise that to go on "
            "without them.",
        )

    def report(self, output: object) -> None:
        rows, errors, cut = (f"{count:,}" for count in (self.rows, self.errors, self.truncated))
        if self.truncated:
            log.warning("%s of %s rows were cut at the length limit.", cut, rows)
        if self.errors:
            log.warning(
                "%s of %s rows have an error. The first: %s", errors, rows, self.first_error
            )
        if output:
            log.info("Wrote %s rows to %s. Errors: %s. Cut texts: %s.", rows, output, errors, cut)


def columns_for(predictor: Predictor, options: PredictOptions) -> ColumnMapping:
    columns = predictor.columns(options.data)
    return dataclasses.replace(columns, keeps_bad_rows=True, limits_length=not options.model.redact)


class Scorer:
    def __init__(self, predictor: Predictor, options: PredictOptions) -> None:
        self.predictor, self._options = predictor, options
        self.inputs = Inputs(predictor.reader, columns_for(predictor, options))

    def sample(self, layout: Layout) -> Prediction:
        """A prediction that shows which outputs the job's will have."""
        x = {name: ["a"] if name in _LISTS_OF_TEXTS else "a" for name in layout.input_names}
        return self.predictor([x])[0] if x else {}

    def groups(
        self, pieces: Sequence[Piece], layout: Layout, tally: Tally, count: Callable[[int], Any]
    ) -> Iterator[Group]:
        """Adds to the tally, and stops once that has too many errors for the whole job."""
        batch_size = self._options.eval_batch_size
        remaining = (example for piece in pieces for example in self.inputs.examples_in(piece))
        while examples := take(remaining, batch_size * BATCHES_SORTED_TOGETHER):
            good = [example for example in examples if not example.error]
            answers = iter(self.predictor.predictions_or_errors(good, batch_size, count))
            predictions = [
                {"error": e.error} if e.error else self._finished(e, next(answers), layout)
                for e in examples
            ]
            count(len(examples) - len(good))
            tally.add(Tally.of(predictions))
            tally.check(layout.records, self._options.output.max_error_share)
            yield Group(examples, predictions)

    def _finished(self, example: Example, prediction: Prediction, layout: Layout) -> Prediction:
        if "error" in prediction:
            return {"error": f"{example.where}: {prediction['error']}"}
        if "redacted" in prediction and self._options.output.keep_columns:
            kept = (cell for _, cell in self.kept_cells(example, layout))
            if not any(cell in example.x.values() for cell in kept):  # so the text is to be secret
                return prediction | {
                    "entities": [e | {"text": None} for e in prediction["entities"]]
                }
        return prediction

    def kept_cells(self, example: Example, layout: Layout) -> row_files.Cells:
        cells = input_columns.cells_as_text(example)
        if not self._options.output.keep_columns:
            return cells
        named = row_files.by_distinct_names(cells)
        return [(name, named.get(name)) for name in layout.kept.names]

    def parquet_writer(self, path: Path, layout: Layout) -> parquet.PredictionWriter:
        labels = getattr(self.predictor.runtime.settings, "labels", ())
        outputs = parquet.output_schema(self.sample(layout), labels)
        return parquet.PredictionWriter(path, layout.kept, outputs)
