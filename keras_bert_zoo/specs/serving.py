"""The options of an export."""

from dataclasses import dataclass

from keras_bert_zoo.specs import checks
from keras_bert_zoo.specs.declaring import (
    Declared,
    setting,
)

PRECISIONS = ("float32", "bfloat16", "int8")
EXPORT_FORMATS = ("saved_model", "litert")
RUNTIMES = ("auto", "tensorflow", "litert")
RUNTIME_HELP = (
    "What runs the encoder: tensorflow, litert, or auto for the faster one that the model and "
    "this machine have."
)
DESCRIPTION_SIGNATURE = "description"  # by which a client of TF-Serving learns the task's settings
# These take serialized tf.train.Examples: for TF-Serving's Predict, Classify and Regress.
EXAMPLE_SIGNATURES = EXAMPLES, CLASSIFICATION, REGRESSION = (
    "examples",
    "classification",
    "regression",
)
# The signatures that do not go from texts to predictions.
AUXILIARY_SIGNATURES = ("tokenize", "token_ids", DESCRIPTION_SIGNATURE, *EXAMPLE_SIGNATURES)


@dataclass(frozen=True, kw_only=True)
class ServingOptions(Declared):
    """An export's precision, and its limits on a request."""

    section = "Serving"

    precision: str = setting(
        "float32",
        "The precision of the dense layers and the token table. int8 quantizes them.",
        checks.one_of(*PRECISIONS),
    )
    max_characters: int = setting(
        100_000,
        "The maximum number of characters read from one string. Token classification and "
        "question answering refuse a longer text, and other tasks truncate it.",
        checks.COUNT,
    )
    max_rows: int = setting(4096, "The maximum number of rows in one request.", checks.COUNT)
    max_request_characters: int | None = setting(
        None,
        "The maximum number of characters read in one request. By default 4,000,000, or what one "
        "row needs.",
        checks.COUNT,
    )
    max_request_windows: int | None = setting(
        None,
        "The maximum number of windows or choices in one request. By default 8,192, or what one "
        "row needs.",
        checks.COUNT,
    )
    max_reply_values: int | None = setting(
        None, "The maximum number of values in one response. By default 5,000,000.", checks.COUNT
    )
    slice_tokens: int = setting(
        1024,
        "The maximum number of tokens that go through the encoder at once, in each of two "
        "slices. Raise it for a GPU.",
        checks.COUNT,
    )
    warm_up: tuple[str, ...] = setting(
        (),
        "The signatures that get warm-up requests. Each keeps its own packed copy of the "
        "weights. By default all but description, those that take tf.train.Examples, and a token "
        "classifier's tokens and entity_threshold.",
    )


def method_signature(task_name: str | None) -> str | None:
    """Returns the task's signature for Classify or Regress, if it has one."""
    if task_name in ("text-classification", "multi-label-classification"):
        return CLASSIFICATION
    return REGRESSION if task_name == "regression" else None
