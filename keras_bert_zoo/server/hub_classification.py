"""`POST /models/NAME` for a classifier or a regression, also with explanations or new labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import PositiveInt

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.errors import require
from keras_bert_zoo.inference.predictions import Prediction
from keras_bert_zoo.prediction import explanation
from keras_bert_zoo.prediction.runtimes.base import Columns, Request
from keras_bert_zoo.server.calls import Schema, parsed, texts_in
from keras_bert_zoo.server.hub_requests import Asked, ranked
from keras_bert_zoo.server.models import Version
from keras_bert_zoo.specs.entailment import SIGNATURE, Entailment, check_pairs

_OF_THE_TEXT = ("off_topic", "words", "pair_words")

_FUNCTIONS = {"text-classification": "softmax", "multi-label-classification": "sigmoid"}


class _Classifying(Schema):
    top_k: PositiveInt | None = None
    function_to_apply: str | None = None
    explain: bool | None = None


class _ZeroShot(Schema):
    candidate_labels: list[Any]
    hypothesis_template: str | None = None
    multi_label: bool | None = None


async def classify(asked: Asked) -> Any:
    if "candidate_labels" in asked.parameters:
        return await _classify_zero_shot(asked)
    how, export = parsed(_Classifying, asked.parameters), asked.version.export
    own = _FUNCTIONS.get(str(export.task_name)) or export.settings.score_activation
    own = "none" if own == "identity" else own
    require(how.function_to_apply in (None, own), f"This model's function_to_apply is {own}.")
    check_pairs(export.settings, x := asked.columns("text", "text_pair"))
    rows = await asked.version.predict(x)
    if how.explain:
        rows = await _explained(asked.version, x, rows)

    def labels_of(row: Prediction) -> list[dict[str, Any]]:
        """What is said of the text as a whole goes with its best label."""
        if export.task_name == "regression":
            best, *others = ranked(["LABEL_0"], [row["score"]])
        else:
            best, *others = ranked(export.settings.labels, row["probabilities"])[: how.top_k]
        return [best | {name: row[name] for name in _OF_THE_TEXT if name in row}, *others]

    return list(map(labels_of, rows))


async def _explained(version: Version, x: Columns, rows: Sequence[Prediction]) -> list[Prediction]:
    explained = []
    version.batcher.check_rows(len(rows) * explanation.MOST_VARIANTS)
    for example, row in zip(arrays.transpose(x), rows, strict=True):
        occlusion = explanation.Occlusion(example, version.export.settings)
        predictions = list[Prediction]()
        for variants in occlusion.batches():
            predictions += await version.predict(variants)
        explained.append(row | occlusion.outputs(row, predictions))
    return explained


async def _classify_zero_shot(asked: Asked) -> Any:
    how, export = parsed(_ZeroShot, asked.parameters), asked.version.export
    require(
        SIGNATURE in export.signatures,
        "candidate_labels need an NLI model, and this one has labels of its own.",
    )
    labels, texts = (
        texts_in(how.candidate_labels, "candidate_labels"),
        texts_in(asked.inputs, "inputs"),
    )
    asked.version.batcher.check_rows(len(texts) * len(labels))
    template = how.hypothesis_template or export.description["hypothesis_template"]
    require(template.count("{}") == 1, "hypothesis_template must have one {} for the label.")
    require(len(template) <= export.options.max_characters, "hypothesis_template is too long.")
    hypotheses = Entailment((), template).hypotheses(labels)
    pairs = {
        "text": [text for text in texts for _ in labels],
        "hypothesis": hypotheses * len(texts),
    }
    outputs = await asked.version.call(Request(SIGNATURE, pairs))
    entailed, contradicted = (
        outputs[n].reshape(len(texts), -1) for n in ("entailment", "contradiction")
    )
    is_multi_label = (
        export.task_name == "multi-label-classification"
        if how.multi_label is None
        else how.multi_label
    )
    if is_multi_label or len(labels) == 1:
        scores = np.exp(entailed - np.logaddexp(entailed, contradicted))
    else:
        scores = np.exp(entailed - np.logaddexp.reduce(entailed, axis=1, keepdims=True))
    return asked.one_or_all([ranked(labels, row) for row in scores])
