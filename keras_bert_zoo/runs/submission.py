"""Writes the files that a benchmark's official scorer or its leaderboard takes."""

from collections.abc import Sequence
from pathlib import Path

from keras_bert_zoo.files import atomic
from keras_bert_zoo.inference.predictions import Prediction
from keras_bert_zoo.prediction.predictor import Predictor
from keras_bert_zoo.prediction.writers import row_files
from keras_bert_zoo.readers.examples import Example, ids_of
from keras_bert_zoo.readers.sets import DataSource


def write_reports(
    predictor: Predictor,
    folder: Path,
    examples: Sequence[Example],
    predictions: Sequence[Prediction],
) -> None:
    """Writes the task's files for an official scorer, such as SQuAD's predictions.json."""
    for name, content in predictor.evaluator.reports(ids_of(examples), predictions).items():
        atomic.write_json(folder / name, content)


def write_submission(
    predictor: Predictor, source: DataSource, folder: Path, batch_size: int
) -> None:
    assert source.benchmark
    for split, examples in source.submitted():
        predictions = list(predictor.predictions(examples, batch_size))
        with row_files.row_writer(folder / f"{split}.jsonl") as write:
            for prediction in predictions:
                write(predictor.public(prediction))
        for name, text in source.benchmark.submission(split, predictions).items():
            atomic.write_text(folder / name, text)
        write_reports(predictor, folder, examples, predictions)
