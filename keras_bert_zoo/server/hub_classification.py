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
from keras_bert_zoo.server.hub_requests import HubRequest, ranked
from keras_bert_zoo.server.json_bodies import Schema, parsed, texts_in
from keras_bert_zoo.server.models import Version
from keras_bert_zoo.specs.entailment import (
    SIGNATURE,
    Entailment,
    check_pairs,
    label_logits,
    labels_are_exclusive,
)
from keras_bert_zoo.specs.settings import RegressorSettings, SentenceSettings, Settings

_OF_THE_TEXT = ("labels", "off_topic", "words", "pair_words")

_FUNCTIONS = {"text-classification": "softmax", "multi-label-classification": "sigmoid"}


class _Classifying(Schema):
    top_k: PositiveInt | None = None
    function_to_apply: str | None = None
    explain: bool | None = None


class _ZeroShot(Schema):
    candidate_labels: list[Any]
    hypothesis_template: str | None = None
    multi_label: bool | None = None


async def classify(request: HubRequest) -> Any:
    if "candidate_labels" in request.parameters:
        return await _classify_zero_shot(request)
    parameters, export = parsed(_Classifying, request.parameters), request.version.export
    settings, function = request.version.settings(SentenceSettings), _function_of(request.version)
    require(
        parameters.function_to_apply in (None, function),
        f"This model's function_to_apply is {function}.",
    )
    check_pairs(settings, x := request.columns("text", "text_pair"))
    if parameters.explain:
        request.version.export.bounds.check_rows(len(x["text"]) * explanation.MOST_VARIANTS)
    rows = await request.call.predict(request.version, x)
    if parameters.explain:
        rows = await _explained(request.version, x, rows)

    def labels_of(row: Prediction) -> list[dict[str, Any]]:
        """Ranks the labels. Outputs about the whole text go with the best one."""
        if export.task_name == "regression":
            best, *others = ranked(["LABEL_0"], [row["score"]])
        else:
            best, *others = ranked(settings.labels, row["probabilities"])[: parameters.top_k]
        return [best | {name: row[name] for name in _OF_THE_TEXT if name in row}, *others]

    return request.marked(list(map(labels_of, rows)))


def _function_of(version: Version) -> str:
    """Returns transformers' name for what turns the model's logits into scores."""
    if function := _FUNCTIONS.get(str(version.export.task_name)):
        return function
    activation = version.settings(RegressorSettings).score_activation
    return "none" if activation == "identity" else activation


async def _explained(version: Version, x: Columns, rows: Sequence[Prediction]) -> list[Prediction]:
    explained = []
    for example, row in zip(arrays.transpose(x), rows, strict=True):
        occlusion = explanation.Occlusion(example, version.export.settings)
        predictions = list[Prediction]()
        for variants in occlusion.batches():
            predictions += await version.predict(variants)
        explained.append(row | occlusion.outputs(row, predictions))
    return explained


async def _hypotheses(
    version: Version, texts: Sequence[str], labels: Sequence[str], template: str
) -> list[str]:
    """Returns each label's hypothesis, once the pairs are known to be within the limits."""
    version.export.bounds.check_rows(len(texts) * len(labels))
    lengths = [len(template) + len(label) for label in labels]
    version.export.bounds.check_lengths([*map(len, texts)] * len(labels) + lengths * len(texts))
    hypotheses = Entailment((), template).hypotheses(labels)
    longest = max(hypotheses, key=lambda hypothesis: len(hypothesis.encode()))
    # A token has a byte or more, so a short one needs no trial.
    if len(longest.encode()) > version.settings(Settings).max_seq_length // 2:
        probe = Request(SIGNATURE, {"text": ["a"], "hypothesis": [longest]})
        require(
            not (await version.call(probe))["truncated"].any(),
            "A label's hypothesis leaves no room for the text. Shorten it or hypothesis_template.",
        )
    return hypotheses


async def _classify_zero_shot(request: HubRequest) -> Any:
    parameters, export = parsed(_ZeroShot, request.parameters), request.version.export
    require(
        SIGNATURE in export.signatures,
        "candidate_labels need an NLI model, and this one has labels of its own.",
    )
    labels, texts = (
        texts_in(parameters.candidate_labels, "candidate_labels"),
        texts_in(request.inputs, "inputs"),
    )
    template = parameters.hypothesis_template or export.description["hypothesis_template"]
    require(template.count("{}") == 1, "hypothesis_template must have one {} for the label.")
    require(len(template) <= export.options.max_characters, "hypothesis_template is too long.")
    hypotheses = await _hypotheses(request.version, texts, labels, template)
    pairs = {
        "text": [text for text in texts for _ in labels],
        "hypothesis": hypotheses * len(texts),
    }
    outputs = await request.version.call(Request(SIGNATURE, pairs))
    entailed, contradicted, are_cut = (
        outputs[n].reshape(len(texts), -1) for n in ("entailment", "contradiction", "truncated")
    )
    is_multi_label = (
        export.task_name == "multi-label-classification"
        if parameters.multi_label is None
        else parameters.multi_label
    )
    is_exclusive = labels_are_exclusive(is_multi_label, len(labels))
    logits = label_logits(entailed, contradicted, is_exclusive)
    if is_exclusive:
        scores = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))  # softmax
    else:
        scores = np.exp(-np.logaddexp(0, -logits))  # sigmoid
    # Without the labels, which are the client's text.
    request.call.answer = {"score": scores.max(axis=1), "truncated": are_cut.max(axis=1)}
    return request.one_or_all([ranked(labels, row) for row in scores])
