"""SentencePiece's op, which TF-Serving has, set up to do nothing but split words."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf
import tensorflow_text as tf_text
from sentencepiece import sentencepiece_model_pb2

from keras_bert_zoo.backend import private
from keras_bert_zoo.backend.startup import silenced_stderr


def tokenizer(model_type: str, scored_pieces: Iterable[tuple[str, float]]) -> Any:
    """Makes a SentencePiece op. Id 0 is the unknown piece that it demands, and ours follow."""
    model = sentencepiece_model_pb2.ModelProto()  # type: ignore[attr-defined]
    model.trainer_spec.model_type = model_type
    model.normalizer_spec.name = "identity"
    model.normalizer_spec.add_dummy_prefix = False
    model.normalizer_spec.remove_extra_whitespaces = False
    model.pieces.add(piece="no such piece", type=model.SentencePiece.UNKNOWN)
    for piece, score in scored_pieces:
        model.pieces.add(piece=piece, score=score)
    with silenced_stderr():  # it announces that it does not normalize
        made = tf_text.SentencepieceTokenizer(serialized := model.SerializeToString())
        if tf.__version__ < "2.22":
            private.name_sentencepiece_model(made, serialized)
    return made
