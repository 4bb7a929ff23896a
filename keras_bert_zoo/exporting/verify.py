"""Checks an export as TF-Serving would find it, before it is published."""

import itertools
import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend import arrays, onednn, session
from keras_bert_zoo.errors import InputError, listing
from keras_bert_zoo.exporting.matrices import Matrix
from keras_bert_zoo.inference.litert.signatures import LiteRtSignatures
from keras_bert_zoo.layers.heads import NO_CHOICE
from keras_bert_zoo.specs.serving import EXAMPLE_SIGNATURES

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
# Of an output, as a share of its size. Each is a few times what rounding does to released models.
_TOLERANCES = {"float32": 1e-3, "bfloat16": 0.05, "int8": 0.2}
_STRAYS = 0.1  # the share that a lower precision may miss: rounding sends a few tokens far off


def _refuse(cause: str) -> InputError:
    return InputError(f"nothing was exported, because {cause}.")


def check_signature(name: str, tensors: Mapping[str, Any]) -> None:
    """Checks what the REST API demands of each input and output."""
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


def check_weights(version: Path, matrices: Sequence[Matrix]) -> None:
    """Checks each weight on disk.

    In a lower precision, one wrong weight could hide in the outputs.
    """
    reader = tf.train.load_checkpoint(str(version / "variables/variables"))
    keys = (f"matrices/{number}/.ATTRIBUTES/VARIABLE_VALUE" for number in itertools.count())
    for matrix in (stored for stored in matrices if stored.tolerance):
        if not matrix.is_faithful(*(reader.get_tensor(next(keys)) for _ in matrix.stored)):
            raise _refuse(f"the stored {matrix.name} is not the model's")


def check_in_fresh_process(
    version: Path,
    calls: Mapping[str, Any],
    expected: Mapping[str, Mapping[str, Any]],
    precision: str,
) -> dict[str, Any]:
    """Returns the export's replies to the calls, which are by signature."""
    if not (version / "variables").is_dir():
        raise _refuse("the SavedModel has no variables folder")
    requests = {name: _as_json(name, call) for name, call in calls.items()}
    report = _report_of_session(version, requests)
    available = SERVER_TEXT_OPS | set(report["core_ops"]) | {onednn.QUANTIZED_CONVOLUTION}
    if lacking := [
        op for op in report["ops"] if op not in available or op.startswith(_NEEDS_PYTHON_OR_XLA)
    ]:
        raise _refuse(f"TF-Serving cannot run {listing(lacking)}")
    for name, outputs in expected.items():
        check_reply(name, report["replies"][name], outputs, precision)
    return report["replies"]


def _as_json(signature: str, call: Mapping[str, tf.Tensor]) -> dict[str, Any]:
    if signature not in EXAMPLE_SIGNATURES:
        return arrays.to_python(call)
    return {name: [{"hex": row.hex()} for row in rows.numpy()] for name, rows in call.items()}


def check_litert(
    loaded: LiteRtSignatures,
    calls: Mapping[str, Any],
    expected: Mapping[str, Mapping[str, Any]],
    precision: str,
) -> None:
    for name in loaded.manifest.covered:
        reply = arrays.to_python(loaded.call(name, calls[name]))
        check_reply(name, reply, expected[name], precision, " in LiteRT")
        if "probabilities" in reply:  # which a tipped label does not excuse
            wanted = {"probabilities": expected[name]["probabilities"]}
            check_reply(name, reply, wanted, precision, " in LiteRT")


def check_reply(
    name: str, reply: Mapping[str, Any], outputs: Mapping[str, Any], precision: str, where: str = ""
) -> None:
    """Compares a signature's reply with the Keras model's `outputs`."""
    served = {key: np.array(value) for key, value in reply.items()}
    wrong = [key for key in outputs if not _agree(served[key], outputs[key], precision)]
    # Rounding may tip a close decision. The logits behind it are checked in `token_ids`.
    is_tipped = any(served[key].dtype.kind != "f" for key in wrong)
    if is_tipped and precision != "float32" and name not in ("tokenize", "token_ids"):
        wrong = [key for key in wrong if not _agree(served[key], served[key], precision)]
    if wrong:
        cause = "is not finite, or not the model's"
        raise _refuse(f'"{wrong[0]}" of the signature {name}{where} {cause}')


def _report_of_session(version: Path, calls: Mapping[str, Any]) -> dict[str, Any]:
    """The export's ops and replies, from a process that has nothing of this package."""
    finished = subprocess.run(
        [sys.executable, "-P", session.__file__, str(version)],
        input=json.dumps(calls),
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "-1"},  # whose TF32 would miss the tolerance
        capture_output=True,
        text=True,
        check=False,
    )
    if finished.returncode:
        lines = [line for line in finished.stderr.splitlines() if "Error" in line]
        reason = lines[-1][:300] if lines else f"exit status {finished.returncode}"
        raise _refuse(f"it fails in a Session, as it would in TF-Serving: {reason}")
    return json.loads(finished.stdout)


def _agree(served: np.ndarray, expected: Any, precision: str) -> bool:
    expected, tolerance = np.array(expected), _TOLERANCES[precision]
    if served.shape != expected.shape or expected.dtype.kind != "f":
        return np.array_equal(served, expected)
    # A lower precision errs on small values as much as on the large ones beside them.
    real = np.abs(expected[expected > NO_CHOICE])
    size = 1 if precision == "float32" else real.max(initial=1)
    far = np.count_nonzero(~np.isclose(served, expected, 1e-3, tolerance * size))
    allowed = _STRAYS * served.size * (precision != "float32")
    return bool(np.isfinite(served).all() and far <= allowed)
