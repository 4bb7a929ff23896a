"""A request in the form that `huggingface_hub.InferenceClient` sends."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.errors import require
from keras_bert_zoo.inference.predictions import Prediction
from keras_bert_zoo.prediction.runtimes.base import Columns
from keras_bert_zoo.server.calls import Call
from keras_bert_zoo.server.json_bodies import texts_in
from keras_bert_zoo.server.models import Version


class HubRequest(NamedTuple):
    call: Call
    version: Version
    inputs: Any
    parameters: Any

    def columns(self, *names: str) -> Columns:
        """Returns the columns of one example or a list: texts, or objects with these names."""
        rows = self.inputs if isinstance(self.inputs, list) else [self.inputs]
        self.version.export.bounds.check_rows(len(rows))
        if names[0] == "text" and not (rows and isinstance(rows[0], dict)):
            return {"text": texts_in(rows, "inputs")}
        require(
            rows and all(isinstance(row, dict) and row.keys() == {*names} for row in rows),
            f"inputs must be an object with {' and '.join(names)}, or a list of such objects.",
        )
        return self.version.export.checked(arrays.ExampleColumns.of(rows).x)

    async def predictions(self, *names: str) -> list[Prediction]:
        return await self.call.predict(self.version, self.columns(*names))

    def marked(self, answers: Sequence[Any]) -> Sequence[Any]:
        """Adds `truncated` to each object in the answer of a row that was cut."""
        rows = zip(answers, self.call.answer["truncated"], strict=True)
        return [_marked(answer) if is_cut else answer for answer, is_cut in rows]

    def one_or_all(self, answers: Sequence[Any]) -> Any:
        answers = self.marked(answers)
        return answers if isinstance(self.inputs, list) else answers[0]


def _marked(answer: Any) -> Any:
    if isinstance(answer, dict):
        return answer | {"truncated": True}
    return list(map(_marked, answer)) if isinstance(answer, list) else answer


def ranked(labels: Sequence[Any], scores: Sequence[float]) -> list[dict[str, Any]]:
    pairs = sorted(zip(labels, scores, strict=True), key=lambda pair: -pair[1])
    return [{"label": str(label), "score": float(score)} for label, score in pairs]
