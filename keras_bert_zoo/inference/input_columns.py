"""A task's inputs as Python columns, and the form that a signature takes them in."""

from collections.abc import Mapping
from typing import Any

ENTITY_THRESHOLD = "entity_threshold"  # a token classifier's optional input, and its signature
LIST_COUNTS = {"tokens": "token_count", "choices": "choice_count"}  # for the inputs that are lists


def with_pair_names(x: Mapping[str, Any]) -> Mapping[str, Any]:
    """A task of pairs also takes `query` and `passage`, or one list of pairs."""
    if "text_pair" in x:
        return x
    if "text" not in x and {"query", "passage"} <= x.keys():
        return {"text": x["query"], "text_pair": x["passage"]}
    texts = x.get("text")
    is_pair = (isinstance(row, list) and len(row) == 2 for row in texts or ())
    if texts and all(is_pair):
        return {"text": [row[0] for row in texts], "text_pair": [row[1] for row in texts]}
    return x


def as_request(x: Mapping[str, list[Any]]) -> dict[str, list[Any]]:
    """Python columns in the form that a signature takes, which has no lists of unequal length."""
    request = dict(x)
    for name in LIST_COUNTS.keys() & x.keys():
        request[LIST_COUNTS[name]] = counts = list(map(len, x[name]))
        width = max(counts, default=0) or 1  # TF-Serving cannot tell an empty list's type
        request[name] = [row + [""] * (width - len(row)) for row in x[name]]
    if "tokens" in x:  # which need have no text around them
        request = dict.fromkeys(("before", "after"), [""] * len(x["tokens"])) | request
    return request


def as_texts(x: Mapping[str, list[Any]]) -> list[str]:
    """Returns a token classifier's inputs as texts. Words are joined by spaces."""
    return [" ".join(words) for words in x["tokens"]] if "tokens" in x else x["text"]


def feature_names(name: str, trained_columns: Mapping[str, str]) -> list[str]:
    """Returns the features of a `tf.train.Example` that may hold an input, in the order tried.

    As in a table, the column that the model was trained on comes before the input's own name.
    """
    return list(dict.fromkeys((trained_columns.get(name, name), name)))
