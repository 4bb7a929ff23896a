"""`bert-zoo predict`: a prediction for each input row, streamed."""

import collections
import itertools
from collections.abc import Iterator

from keras_bert_zoo.errors import InputError, log, require
from keras_bert_zoo.files import atomic
from keras_bert_zoo.files.overwrite import OverwritePolicy
from keras_bert_zoo.inference.predictions import Prediction
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.readers.sets import DataSource
from keras_bert_zoo.serving.predictor import Predictor
from keras_bert_zoo.specs.commands import PredictOptions
from keras_bert_zoo.writers import embeddings, row_files


def _given_cells(example: Example) -> row_files.Cells:
    if example.row:
        return example.row.written
    inputs = [(name, x) for name, x in example.x.items() if name not in ("before", "after")]
    return ([("id", example.id)] if example.id else []) + inputs


def _predicted(
    predictor: Predictor, source: DataSource, batch_size: int, cut: collections.Counter[bool]
) -> Iterator[tuple[Example, Prediction]]:
    columns = predictor.columns(source.data)
    inputs, again = itertools.tee(source.inputs(predictor.reader, columns))
    for row, example in zip(predictor.predictions(inputs, batch_size), again, strict=True):
        cut[row["truncated"]] += 1
        yield example, row


def predict(options: PredictOptions) -> None:
    output_file, output_dir = options.output_file, options.output_dir
    batch_size = options.eval_batch_size
    overwrite_policy, source = OverwritePolicy.of(options), DataSource(options.data)
    task_name = source.task_name(options.model.task)
    if source.benchmark and not options.data.input_file:
        if not output_dir:
            raise InputError(
                "a benchmark's predictions go to a folder: give --input_file, or --dataset "
                "and --output_dir."
            )
        overwrite_policy.check_reports(output_dir, source.submission_names(options.model.task))
        with overwrite_policy.reports(output_dir) as scratch:
            Predictor.load(options.model, task_name).write_submission(source, scratch, batch_size)
        return

    overwrite_policy.spare_inputs(output_file or "/dev/stdout")
    counts = collections.Counter[bool]()  # of rows, by whether they were cut
    if output_file and (write_all := embeddings.WRITERS.get(output_file.suffix.lower())):
        require(not output_file.is_dir(), f"{output_file}: is a folder. Name a file to write.")
        with atomic.staged_files(output_file.resolve().parent) as scratch:
            predictor = Predictor.load(options.model, task_name)
            require(
                predictor.task_name == "embedding",
                f"{output_file}: this format is for embeddings. End the name in .jsonl or .csv.",
            )
            predicted = _predicted(predictor, source, batch_size, counts)
            write_all(predicted, scratch / output_file.resolve().name)
    else:
        kept_examples, rows = [], []
        with row_files.row_writer(output_file) as write:
            predictor = Predictor.load(options.model, task_name)
            for example, row in _predicted(predictor, source, batch_size, counts):
                write(predictor.public(row), _given_cells(example))
                if output_dir:  # whose files hold every row
                    kept_examples.append(example)
                    rows.append(row)
        if output_dir:
            with overwrite_policy.reports(output_dir) as scratch:
                predictor.write_reports(scratch, kept_examples, rows)
    total = f"{counts.total():,}"
    if counts[True]:
        log.warning("%s of %s rows were cut at the length limit.", f"{counts[True]:,}", total)
    if output_file:
        log.info("Wrote %s rows to %s.", total, output_file)
