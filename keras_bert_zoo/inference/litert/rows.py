"""Turns texts into a batch with `tokenizers`, for a model whose rows are one window each.

The ids, offsets and limits are those of the export's own graph, which needs TensorFlow.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import tokenizers

from keras_bert_zoo.backend.values import encodable
from keras_bert_zoo.specs.request_bounds import RequestBounds
from keras_bert_zoo.specs.settings import EmbedderSettings, Settings
from keras_bert_zoo.specs.vocabulary import FIRST, SECOND, Vocabulary
from keras_bert_zoo.text import truncation

_WORTH_THREADS = 1000  # characters


class Framing(NamedTuple):
    """What is needed of a vocabulary beside its tokenizer.json."""

    templates: Sequence[Sequence[tuple[int | str, int]]]  # a `Template`, with special tokens' ids
    pad_id: int
    cuts_start: bool

    @classmethod
    def of(cls, vocabulary: Vocabulary) -> Self:
        ids: dict[str, int | str] = {**vocabulary.ids, FIRST: FIRST, SECOND: SECOND}
        templates = [[(ids[t], segment) for t, segment in parts] for parts in vocabulary.template]
        return cls(templates, vocabulary.ids[vocabulary.pad_token], vocabulary.cuts_start)


class RowTokenizer:
    def __init__(
        self, path: Path, framing: Framing, settings: Settings, bounds: RequestBounds
    ) -> None:
        self._tokenizer = tokenizers.Tokenizer.from_file(str(path))
        self._framing, self._settings, self._bounds = framing, settings, bounds

    def batch(self, inputs: Mapping[str, Any], has_offsets: bool = False) -> dict[str, np.ndarray]:
        """Returns the outputs of the signature `tokenize`, but for the offsets unless asked."""
        columns, are_cut = self._admitted(inputs)
        prompt = ""
        if isinstance(self._settings, EmbedderSettings):
            prompt = self._settings.prompt_for(next(iter(inputs)))
            columns = [[prompt + text for text in columns[0]]]
        template = self._framing.templates[len(columns) - 1]
        room = self._settings.max_seq_length - len(template) + len(columns)
        rows, truncated = [], []
        encodings = (self._encodings(texts, has_offsets) for texts in columns)
        for is_cut, *texts in zip(are_cut, *encodings, strict=True):
            counts = list(map(len, texts))
            kept = truncation.kept_of_pair(counts[0], sum(counts[1:]), room)
            rows.append(self._framed(template, texts, kept, has_offsets))
            truncated.append(is_cut or sum(counts) > room)
        return self._padded(rows, has_offsets, len(prompt)) | {
            "truncated": np.array(truncated, bool)
        }

    def _admitted(self, inputs: Mapping[str, Any]) -> tuple[list[list[str]], list[bool]]:
        """Returns each input's texts within `max_characters`, and which rows that has cut."""
        whole = [[_as_text(text) for text in inputs[name]] for name in sorted(inputs)]
        self._bounds.check_columns(inputs)
        self._bounds.check_windows(len(whole[0]))
        self._bounds.check_lengths(len(text) for texts in whole for text in texts)
        size = self._bounds.options.max_characters
        part = slice(-size, None) if self._framing.cuts_start else slice(size)
        are_cut = [max(map(len, row)) > size for row in zip(*whole, strict=True)]
        return [[text[part] for text in texts] for texts in whole], are_cut

    def _encodings(self, texts: list[str], has_offsets: bool) -> list[tokenizers.Encoding]:
        if not self._framing.cuts_start:
            texts = truncation.starts(texts, self._settings.max_seq_length, self._count_within)
        tokenizer = self._tokenizer
        if len(texts) == 1 or sum(map(len, texts)) < _WORTH_THREADS:
            return [tokenizer.encode(text, add_special_tokens=False) for text in texts]
        encode = tokenizer.encode_batch if has_offsets else tokenizer.encode_batch_fast
        return encode(texts, add_special_tokens=False)

    def _count_within(self, texts: list[str], characters: int) -> list[int]:
        encodings = self._tokenizer.encode_batch(texts, add_special_tokens=False)
        return [sum(end <= characters for _, end in encoding.offsets) for encoding in encodings]

    def _framed(
        self, template: Any, texts: Sequence[Any], counts: Sequence[int], has_offsets: bool
    ) -> tuple[list[int], list[int], list[tuple[int, int]]]:
        """Returns one row's ids, segments and offsets."""
        ids, segments, offsets = list[int](), list[int](), list[tuple[int, int]]()
        for token, segment in template:
            if isinstance(token, int):
                ids.append(token)
                offsets.append((0, 0))
            else:
                text, count = texts[token == SECOND], counts[token == SECOND]
                begin = len(text) - count if self._framing.cuts_start else 0
                ids += text.ids[begin : begin + count]
                offsets += text.offsets[begin : begin + count] if has_offsets else ()
            segments += [segment] * (len(ids) - len(segments))
        return ids, segments, offsets

    def _padded(
        self, rows: Sequence[Any], has_offsets: bool, skipped: int
    ) -> dict[str, np.ndarray]:
        lengths = [len(row[0]) for row in rows]
        shape = (len(rows), max(lengths, default=1))
        ids, segments = np.full(shape, self._framing.pad_id, np.int32), np.zeros(shape, np.int32)
        for number, length in enumerate(lengths):
            ids[number, :length], segments[number, :length], _ = rows[number]
        batch = {"input_ids": ids, "segment_ids": segments, "lengths": np.array(lengths, np.int32)}
        if has_offsets:
            offsets = np.zeros((*shape, 2), np.int32)
            for number, length in enumerate(lengths):
                offsets[number, :length] = rows[number][2]
            batch["starts"], batch["ends"] = np.maximum(offsets - skipped, 0).transpose(2, 0, 1)
        return batch


def _as_text(text: str | bytes) -> str:
    return text.decode(errors="replace") if isinstance(text, bytes) else encodable(text)
