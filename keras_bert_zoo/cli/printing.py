"""Results, on standard output."""

import json
from collections.abc import Mapping
from typing import Any


def print_metrics(metrics: Mapping[str, Any]) -> None:
    """metrics.json without the scores of each label, which can run to hundreds of lines."""

    def short(scores: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: short(value) if isinstance(value, Mapping) else value
            for name, value in scores.items()
            if name not in ("per_label", "format_version")
        }

    print(json.dumps(short(metrics), indent=2, ensure_ascii=False))
