"""`explain`: weighs each word by what the log-odds, or a regression's score, lose without it.

It needs only predictions, so it works alike on a model, an int8 export and a server.
"""

import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.backend.values import CHUNK_CHARACTERS
from keras_bert_zoo.errors import require
from keras_bert_zoo.inference.predictions import BatchPredictor, Prediction
from keras_bert_zoo.prediction.runtimes.base import Columns
from keras_bert_zoo.specs.settings import DOCUMENT_WINDOWS, Settings

MOST_VARIANTS = 64  # of one text. Past so many words, neighbours are left out together
_TASKS = ("text-classification", "multi-label-classification", "regression")
_OUTPUTS = {"text": "words", "text_pair": "pair_words"}
_USUAL_TOKENS = 512  # where a server does not say
_CHARACTERS_PER_TOKEN = 64  # far more than any text has
_LEAST_PROBABILITY, _STEP_BELOW_ONE = 1e-38, 2**-25  # of float32
_IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
_PUNCTUATION = "!-/:-@\\[-`{-~\xa1\xab\xbb\xbf\u2010-\u205e\u3001-\u303f\uff01-\uff0f\uff1a-\uff20"
_LETTERS = rf"[^\s{_IDEOGRAPHS}{_PUNCTUATION}]+"
_WORD = re.compile(rf"[{_IDEOGRAPHS}]|{_LETTERS}(?:['\u2019-]{_LETTERS})*")


def check(task: str | None) -> None:
    require(task in _TASKS, f"explain is for classifiers and regression, not for {task}.")


def _read_words(text: str, settings: Settings | None) -> list[tuple[int, int]]:
    """The spans of those that the model can have read, since each is a token at least."""
    settings = settings or Settings(max_seq_length=_USUAL_TOKENS)
    tokens, mode = settings.max_seq_length, settings.long_text
    tokens *= (settings.max_windows or DOCUMENT_WINDOWS) if mode == "windows" else 1
    reach = tokens * _CHARACTERS_PER_TOKEN
    spans = [word.span() for word in itertools.islice(_WORD.finditer(text, 0, reach), tokens)]
    if mode == "head_tail" and spans:
        rest = _WORD.finditer(text, max(spans[-1][1], len(text) - reach))
        spans += [word.span() for word in rest][-tokens:]
    return spans


def _log_odds(row: Prediction, label: int) -> float:
    """Unlike a probability, they still move when the model is sure."""
    chances = np.array(row["probabilities"], np.float64)
    if "label" in row:  # the others' probabilities hold what 1 - p has rounded away
        against = max(np.delete(chances, label).sum(), _LEAST_PROBABILITY)
    else:
        against = max(1 - chances[label], _STEP_BELOW_ONE)
    return float(np.log(max(chances[label], _LEAST_PROBABILITY) / against))


class Occlusion:
    """One example's variants, each without a word, and the weights that their scores give."""

    def __init__(self, x: dict[str, str], settings: Settings | None) -> None:
        self._x, self._runs = x, {}
        for name in filter(x.__contains__, _OUTPUTS):
            spans = _read_words(x[name], settings)
            count = min(len(spans), MOST_VARIANTS)
            bounds = [len(spans) * number // (count or 1) for number in range(count + 1)]
            self._runs[name] = [spans[start:end] for start, end in itertools.pairwise(bounds)]

    def batches(self) -> Iterator[Columns]:
        variants, size = self._variants(), 1 + sum(map(len, self._x.values()))
        at_once = min(max(CHUNK_CHARACTERS // size, 1), MOST_VARIANTS)
        while batch := list(itertools.islice(variants, at_once)):
            yield arrays.ExampleColumns.of(batch).x

    def _variants(self) -> Iterator[dict[str, str]]:
        for name, runs in self._runs.items():
            text = self._x[name]
            for run in runs:
                before, after = text[: run[0][0]], text[run[-1][1] :]
                # A space that is left over would be a token of its own in byte BPE.
                after = after.lstrip(" ") if not before or before[-1].isspace() else after
                yield self._x | {name: before + after if after else before.rstrip(" ")}

    def outputs(self, whole: Prediction, variants: Sequence[Prediction]) -> Prediction:
        label = int(np.argmax(whole["probabilities"])) if "probabilities" in whole else None

        def score(row: Prediction) -> float:
            return float(row["score"]) if label is None else _log_odds(row, label)

        losses = (score(whole) - score(variant) for variant in variants)
        return {
            _OUTPUTS[name]: [
                {
                    "text": self._x[name][start:end],
                    "start": start,
                    "end": end,
                    "weight": loss / len(run),
                }
                for run, loss in zip(runs, losses, strict=False)
                for start, end in run
            ]
            for name, runs in self._runs.items()
        }


def explaining(predict: BatchPredictor, settings: Settings | None, x: Columns) -> list[Prediction]:
    explained = []
    for example, whole in zip(arrays.transpose(x), predict(x), strict=True):
        occlusion = Occlusion(example, settings)
        predictions = [row for variants in occlusion.batches() for row in predict(variants)]
        explained.append(whole | occlusion.outputs(whole, predictions))
    return explained
