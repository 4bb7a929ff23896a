"""Gives a prediction for each example, from a model, an ensemble, an export or a server."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from keras_bert_zoo import progress
from keras_bert_zoo.backend import arrays, startup
from keras_bert_zoo.errors import InputError, listing, require
from keras_bert_zoo.exporting import versions
from keras_bert_zoo.files import api_keys, atomic, spill, urls
from keras_bert_zoo.inference.evaluator import Evaluator
from keras_bert_zoo.inference.predictions import Prediction, public
from keras_bert_zoo.readers.examples import Example, Reader, ids_of, take, unzip
from keras_bert_zoo.readers.sets import DataSource, reader_for
from keras_bert_zoo.serving.remote_runtime import RemoteExport
from keras_bert_zoo.serving.runtime import Runtime
from keras_bert_zoo.serving.saved_model_runtime import LocalExport
from keras_bert_zoo.specs.options import ColumnMapping, DataOptions, ModelOptions
from keras_bert_zoo.writers import row_files

_BATCHES_SORTED_TOGETHER = 16


def _model_runtime() -> ModuleType:
    """Imported late, since it brings Keras."""
    startup.require_backend()
    from keras_bert_zoo.serving import model_runtime

    return model_runtime


class Predictor:
    """Gives finished rows, as `bert-zoo predict` writes them, from wherever a model is.

    For an export or a server it imports no Keras.

    Args:
        source: A task's model or an `Ensemble`; a model's name or folder, or a list of them for an
            ensemble; an export's folder; or a model's URL in TF-Serving or `bert-zoo serve`, such
            as `http://localhost:8501/v1/models/reviews`.
        task: Another task than the checkpoint's own, such as "embedding".
        revision: The branch, tag or commit of a model that is downloaded.
        precision: "int8" or "bfloat16", to have a model compute as such an export would.
        api_key_file: A file with the server's key.
        **overrides: Those of `from_pretrained`, for a model that is loaded here.

    >>> predictor = zoo.Predictor("bert-tiny", top_k=2)
    >>> sorted(predictor(["It is [MASK] today."])[0])
    ['ids', 'mask_count', 'scores', 'tokens', 'truncated']
    """

    def __init__(
        self,
        source: Any,
        *,
        task: str | None = None,
        revision: str | None = None,
        precision: str | None = None,
        api_key_file: str | os.PathLike[str] | None = None,
        **overrides: Any,
    ) -> None:
        sources = list(source) if isinstance(source, list | tuple) else [source]
        names = [os.fspath(s) for s in sources if isinstance(s, str | os.PathLike)]
        require(
            not api_key_file or any(map(urls.is_http, names)),
            "api_key_file is for a model that is a server's URL.",
        )
        self.runtime: Runtime
        if names and len(names) == len(sources) and not any(map(versions.is_exported, names)):
            self.runtime = _model_runtime().ModelRuntime.load(
                names, task, revision, precision, **overrides
            )
            return
        require(
            len(sources) == 1,
            "an ensemble is made of models' names or folders. An export cannot be part of one.",
        )
        if not names:
            self.runtime = _model_runtime().ModelRuntime(sources[0], precision)
        elif urls.is_http(names[0]):
            api_key = api_keys.read(Path(api_key_file)) if api_key_file else None
            self.runtime = RemoteExport(names[0], api_key)
        else:
            self.runtime = LocalExport(Path(names[0]).expanduser())
        changes = [*overrides, *["revision"] * bool(revision)]
        changes += ["precision"] * (precision not in (None, self.runtime.precision))
        require(not changes, f"{self.runtime.name}: its {listing(changes)} cannot be changed here.")
        require(task in (None, self.runtime.task_name), f"{self.runtime.name}: is not {task}.")

    def __call__(self, x: Any, batch_size: int = 64) -> list[dict[str, Any]]:
        """Answers each example.

        Args:
            x: Texts; or the task's inputs by name, as a dict of lists or a list of dicts.
            batch_size: The examples in one batch, or in one request to a server.

        Returns:
            A dict of plain Python values for each example, in their order.

        >>> model = zoo.TextClassifier.from_pretrained("bert-tiny", labels=["ham", "spam"])
        >>> sorted(zoo.Predictor(model)(["Claim your prize"])[0])
        ['label', 'probabilities', 'score', 'truncated']
        """
        require(batch_size > 0, f"batch_size must be a positive whole number, not {batch_size}.")
        if not arrays.ExampleColumns.of(x := arrays.to_python(x)).size:
            return []
        examples = (Example(row, None, "") for row in arrays.transpose(self.runtime.checked(x)))
        return list(map(self.public, self.predictions(examples, batch_size)))

    # For the commands.

    @classmethod
    def load(cls, model: ModelOptions, task_name: str | None) -> Self:
        """Of what --model names."""
        return cls(
            model.sources or model.source,
            task=task_name,
            revision=model.revision,
            precision=model.precision,
            api_key_file=model.api_key_file,
            **model.overrides,
        )

    @property
    def task_name(self) -> str:
        if not self.runtime.task_name:
            raise InputError(f"{self.runtime.name}: holds a model that is not one of the tasks.")
        return self.runtime.task_name

    @property
    def reader(self) -> Reader:
        return reader_for(self.task_name)

    @property
    def evaluator(self) -> Evaluator:
        task, settings = self.task_name, self.runtime.settings
        require(
            settings,
            f"{self.runtime.name}: TF-Serving does not say what the model's labels and settings "
            "are. Give the export's folder.",
        )
        return _model_runtime().evaluator_for(task, settings)

    def public(self, prediction: Prediction) -> Prediction:
        return public(prediction, self.runtime.private_outputs)

    def columns(self, data: DataOptions) -> ColumnMapping:
        """The columns that the flags choose, or else those that the model was trained on."""
        data.check_for(self.task_name)
        settings = self.runtime.settings
        return data.columns(
            remembered=getattr(settings, "columns", {}),
            needs_pair=getattr(settings, "pairs", False),
            known_labels=tuple(getattr(settings, "labels", ())),
        )

    def predictions(self, examples: Iterable[Example], batch_size: int) -> Iterator[Prediction]:
        """In the examples' order. Rows of like length share a batch, since attention is padded."""
        remaining = iter(examples)
        with progress.bar("Predicting") as bar:
            while group := take(remaining, batch_size * _BATCHES_SORTED_TOGETHER):
                order = sorted(range(len(group)), key=lambda place: _size(group[place]))
                by_place: dict[int, Prediction] = {}
                for start in range(0, len(order), batch_size):
                    places = order[start : start + batch_size]
                    x, _ = unzip([group[place] for place in places])
                    by_place.update(zip(places, self.runtime.predict_batch(x), strict=True))
                    bar.update(len(places))
                yield from (by_place[place] for place in range(len(group)))

    def predictions_to_score(
        self, examples: Sequence[Example], batch_size: int
    ) -> Sequence[Prediction]:
        """In the form that the evaluator scores, though they come as a signature gives them."""
        evaluator, predict = self.evaluator, self.runtime.predict_batch
        chunks = arrays.ExampleColumns(unzip(examples)[0]).chunks(batch_size)
        by_chunk = (evaluator.predict_with(predict, chunk.x) for chunk in chunks)
        predictions = itertools.chain.from_iterable(by_chunk)
        return spill.kept(progress.counted(predictions, "Evaluating", total=len(examples)))

    def write_reports(
        self, folder: Path, examples: Sequence[Example], predictions: Sequence[Prediction]
    ) -> None:
        for name, content in self.evaluator.reports(ids_of(examples), predictions).items():
            atomic.write_json(folder / name, content)

    def write_submission(self, source: DataSource, folder: Path, batch_size: int) -> None:
        """The files that a benchmark's leaderboard wants."""
        assert source.benchmark
        for split, examples in source.submitted():
            predictions = list(self.predictions(examples, batch_size))
            with row_files.row_writer(folder / f"{split}.jsonl") as write:
                for prediction in predictions:
                    write(self.public(prediction))
            for name, text in source.benchmark.submission(split, predictions).items():
                atomic.write_text(folder / name, text)
            self.write_reports(folder, examples, predictions)


def _size(example: Example) -> int:
    return sum(len(value) for value in example.x.values() if isinstance(value, str | list))
