"""Makes a flat row of what Label Studio, Prodigy, spaCy and SageMaker Ground Truth export.

doccano's rows are flat already.
"""

from typing import Any

REJECTED = "the answer reject"
_VERDICTS = {"reject": REJECTED, "ignore": "the answer ignore"}


def flattened(value: Any, suffix: str) -> tuple[Any, str | None]:
    """The row, and why its labels are not to be learnt from, if they are not."""
    match value:
        case [str(text), dict(labels)]:  # spaCy's pairs
            return {"text": text, **labels}, None
        case {"data": dict(data)} if "text" not in value:
            return _label_studio(value, data)
        case {"text": _, "answer": str(verdict)} if value.keys() & {"spans", "accept", "label"}:
            return value, _VERDICTS.get(verdict)  # Prodigy's
        case {"source": str()} if suffix == ".manifest" or _labelling_jobs(value):
            return _ground_truth(value)
    return value, None


def taxonomy_labels(paths: list[Any]) -> list[str]:
    """Label Studio gives each choice as its path from the root."""
    return ["/".join(map(str, path)) if isinstance(path, list) else str(path) for path in paths]


def _label_studio(task: dict[str, Any], data: dict[str, Any]) -> tuple[Any, str | None]:
    """Returns the annotation that is marked as ground truth, or else the first."""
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
            case {"choices": list(labels)} | {"taxonomy": list(labels)}:
                labels = taxonomy_labels(labels)
                fields[str(result.get("from_name", "label"))] = labels
                fields["labels"] = [*fields.get("labels", ()), *labels]
            case {"rating": score} | {"number": score}:
                fields[str(result.get("from_name", "score"))] = fields["score"] = score
    return row | data | fields, None


def _labelling_jobs(row: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Returns the metadata of each Ground Truth job, by the attribute that holds its labels."""
    return {
        name.removesuffix("-metadata"): metadata
        for name, metadata in row.items()
        if name.endswith("-metadata")
        and isinstance(metadata, dict)
        and str(metadata.get("type")).startswith("groundtruth/")
    }


def _ground_truth(row: dict[str, Any]) -> tuple[Any, str | None]:
    """The text is `source`. Of chained jobs, none is the `label` until the user names one."""
    named = {name: _named(row.get(name), job) for name, job in _labelling_jobs(row).items()}
    usual = {"text": row["source"]}
    if len(named) == 1:
        (usual["label"],) = named.values()
    flat = row | named | {name: value for name, value in usual.items() if name not in row}
    return flat, None if any(labels is not None for labels in named.values()) else "no labels yet"


def _named(labels: Any, metadata: dict[str, Any]) -> Any:
    """Returns a job's labels with their classes' names in the place of their numbers."""
    match labels, metadata:
        case _, {"failure-reason": _}:
            return None
        case {"annotations": {"entities": entities}}, _:
            return [
                {"start": e.get("startOffset"), "end": e.get("endOffset"), "type": e.get("label")}
                for e in _objects_in(entities)
            ]
        case list(numbers), {"class-map": dict(names)}:
            return [names.get(str(number), number) for number in numbers]
    return metadata.get("class-name", labels)


def _objects_in(values: Any) -> list[dict[str, Any]]:
    return [v for v in values if isinstance(v, dict)] if isinstance(values, list) else []
