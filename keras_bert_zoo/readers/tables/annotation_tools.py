"""Makes a flat row of what Label Studio, Prodigy and spaCy export. doccano's rows are flat."""

from typing import Any

_VERDICTS = {"reject": "the answer reject", "ignore": "the answer ignore"}


def flattened(value: Any) -> tuple[Any, str | None]:
    """The row, and why its labels are not to be learnt from, if they are not."""
    match value:
        case [str(text), dict(labels)]:  # spaCy's pairs
            return {"text": text, **labels}, None
        case {"data": dict(data)} if "text" not in value:
            return _label_studio(value, data)
        case {"text": _, "answer": str(verdict)} if value.keys() & {"spans", "accept", "label"}:
            return value, _VERDICTS.get(verdict)  # Prodigy's
    return value, None


def _label_studio(task: dict[str, Any], data: dict[str, Any]) -> tuple[Any, str | None]:
    """Of several annotations, the one that is marked as the truth, or else the first."""
    row = {"id": task["id"]} if "id" in task else {}
    every = _objects_in(task.get("annotations") or task.get("completions"))
    done = [annotation for annotation in every if not annotation.get("was_cancelled")]
    if not done:
        return row | data, "no labels yet"
    chosen = max(done, key=lambda annotation: bool(annotation.get("ground_truth")))
    fields: dict[str, Any] = {"entities": []}
    for result in _objects_in(chosen.get("result")):
        match result.get("value"):
            case {"start": _, "labels": _} as span:
                fields["entities"].append(span)
                fields[str(result.get("from_name", "entities"))] = fields["entities"]
            case {"choices": list(labels)}:
                fields[str(result.get("from_name", "label"))] = labels
                fields["labels"] = [*fields.get("labels", ()), *labels]
            case {"rating": score} | {"number": score}:
                fields[str(result.get("from_name", "score"))] = fields["score"] = score
    return row | data | fields, None


def _objects_in(values: Any) -> list[dict[str, Any]]:
    return [v for v in values if isinstance(v, dict)] if isinstance(values, list) else []
