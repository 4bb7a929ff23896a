"""Finds where the tokens of whole texts end, with an export's `tokenize` signature."""

import re
from collections.abc import Sequence

import numpy as np

from keras_bert_zoo.prediction.runtimes.base import Request
from keras_bert_zoo.server.models import Version
from keras_bert_zoo.specs.settings import Settings

_PIECES_AT_ONCE = 256


async def token_ends(version: Version, texts: Sequence[str]) -> list[np.ndarray]:
    """Returns the offset after each token of each text, without special tokens and prompts.

    The signature gives one window, so a text goes in pieces that are short enough to fit one.
    """
    export = version.export
    size = max(version.settings(Settings).max_seq_length // 2, 1)
    up_to_a_space = re.compile(rf".{{1,{size}}}(?=\s|\Z)|.{{1,{size}}}", re.DOTALL)
    pieces = [
        (row, piece)
        for row, text in enumerate(texts)
        for piece in up_to_a_space.finditer(text, 0, export.options.max_characters)
    ]
    by_text = [[np.empty(0, np.int32)] for _ in texts]
    count = min(_PIECES_AT_ONCE, export.options.max_rows)
    for batch in (pieces[start : start + count] for start in range(0, len(pieces), count)):
        inputs = {name: [""] * len(batch) for name in export.signatures["tokenize"]}
        inputs["text"] = [piece[0] for _, piece in batch]
        all_ends = (await version.call(Request("tokenize", inputs)))["ends"]
        for (row, piece), ends in zip(batch, all_ends.reshape(len(batch), -1), strict=True):
            by_text[row].append(piece.start() + ends[ends > 0])
    return list(map(np.concatenate, by_text))
