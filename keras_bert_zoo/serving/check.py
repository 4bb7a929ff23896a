"""Checks an export as TF-Serving would find it, before it is published."""

import json
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert_zoo.errors import InputError, listing
from keras_bert_zoo.serving import session

# The tensorflow-text ops that servers from 2.14 to 2.20 have, less those that need ICU's data.
SERVER_TEXT_OPS = frozenset(
    """
    ConstrainedSequence FastBertNormalize FastWordpieceTokenizeWithOffsets FindSourceOffsets
    MaxSpanningTree PhraseTokenize RegexSplitWithOffsets RougeL SentenceFragments
    SentenceFragmentsV2 SentencepieceDetokenizeOp SentencepieceIdToStringOp SentencepieceOp
    SentencepieceStringToIdOp SentencepieceTokenizeOp SentencepieceTokenizeWithOffsetsOp
    SentencepieceVocabSizeOp SplitMergeTokenizeWithOffsets TFText>BoiseTagsToOffsets
    TFText>ByteSplitByOffsets TFText>ByteSplitWithOffsets TFText>FastSentencepieceDetokenize
    TFText>FastSentencepieceTokenize TFText>FastWordpieceDetokenize TFText>NgramsStringJoin
    TFText>OffsetsToBoiseTags TFText>PhraseDetokenize TFText>WhitespaceTokenizeWithOffsetsV2
    TokenizerFromLogits UnicodeScriptTokenizeWithOffsets WhitespaceTokenizeWithOffsets
    WordpieceTokenizeWithOffsets
    """.split()  # noqa: SIM905
)
_NEEDS_PYTHON_OR_XLA = ("PyFunc", "EagerPyFunc", "Xla")
_REST_TYPES = (tf.string, tf.bool, tf.float32, tf.float64, tf.int32, tf.int64)
_TOLERANCE = 1e-3  # far above the rounding of another kernel, far below a wrong weight


def _refuse(cause: str) -> InputError:
    return InputError(f"nothing was exported, because {cause}.")


def check_signature(name: str, tensors: Mapping[str, Any]) -> None:
    """What the REST API and the server's batching demand of each input and output."""
    for key, tensor in tensors.items():
        what = f'"{key}" of the signature {name}'
        if not isinstance(tensor, tf.Tensor | tf.TensorSpec):
            raise _refuse(f"{what} is not a dense tensor")
        if tensor.dtype not in _REST_TYPES:
            raise _refuse(f"{what} is {tensor.dtype.name}, which the REST API cannot carry")
        if not tensor.shape.rank or tensor.shape[0] is not None:
            raise _refuse(f"{what} does not have the batch as its first dimension")
        if key.endswith("_bytes"):
            raise _refuse(f"{what} would be sent as base64, because of its name")


def check_in_fresh_process(
    version: Path, calls: Mapping[str, Any], expected: Mapping[str, Mapping[str, Any]]
) -> dict[str, Any]:
    """Returns the export's replies to the calls, which are by signature."""
    if not (version / "variables").is_dir():
        raise _refuse("the SavedModel has no variables folder")
    finished = subprocess.run(
        [sys.executable, "-P", session.__file__, str(version)],
        input=json.dumps(calls),
        capture_output=True,
        text=True,
        check=False,
    )
    if finished.returncode:
        lines = [line for line in finished.stderr.splitlines() if "Error" in line]
        reason = lines[-1][:300] if lines else f"exit status {finished.returncode}"
        raise _refuse(f"it fails in a Session, as it would in the server: {reason}")
    report = json.loads(finished.stdout)
    available = SERVER_TEXT_OPS | set(report["core_ops"])
    if lacking := [
        op for op in report["ops"] if op not in available or op.startswith(_NEEDS_PYTHON_OR_XLA)
    ]:
        raise _refuse(f"TF-Serving cannot run {listing(lacking)}")
    for name, outputs in expected.items():
        for key, value in outputs.items():
            if not _agree(np.array(report["replies"][name][key]), np.array(value)):
                raise _refuse(f'"{key}" of the signature {name} is not finite, or not the model\'s')
    return report["replies"]


def _agree(served: np.ndarray, expected: np.ndarray) -> bool:
    if served.shape != expected.shape or expected.dtype.kind != "f":
        return np.array_equal(served, expected)
    return bool(np.isfinite(served).all()) and np.allclose(served, expected, _TOLERANCE, _TOLERANCE)
