"""Answers the requests that wait together, within a budget of tokens, and with no timer.

A request goes in parts, each of which joins the end of the queue once the last is answered. So a
large request takes turns with the others, and the rest of it is dropped if its client leaves.
"""

import asyncio
import itertools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from keras_bert_zoo.errors import InputError, RefusedRows
from keras_bert_zoo.prediction.runtimes.base import Request, SignatureRuntime
from keras_bert_zoo.specs import entailment
from keras_bert_zoo.specs.serving import AUXILIARY_SIGNATURES
from keras_bert_zoo.specs.tasks import OUTPUTS

Arrays = dict[str, np.ndarray]
LANES = 2  # one for batches, and one for the rows that alone are past the budget
_CHARACTERS_IN_A_TOKEN = 4
_LENGTH_OF = {name: str(output.length) for name, output in OUTPUTS if output.pads_to_longest}


class _Part(NamedTuple):
    signature: str
    inputs: Arrays
    tokens: int
    kind: Any  # equal for the parts that can share a batch
    outputs: "Future[Arrays]"


def _rows_in(arrays: Mapping[str, np.ndarray]) -> int:
    return len(next(iter(arrays.values())))


def _rows_of(arrays: Arrays, start: int, end: int) -> Arrays:
    return {name: array[start:end] for name, array in arrays.items()}


def _as_if_alone(outputs: Arrays) -> Arrays:
    """Removes the padding that only the batch's other requests needed."""
    for name, length in _LENGTH_OF.items():
        if name in outputs and length in outputs:
            outputs[name] = outputs[name][:, : outputs[length].max(initial=1)]
    return outputs


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenates the parts' rows, padded as an export pads them."""
    shape = [sum(map(len, parts)), *np.max([part.shape for part in parts], axis=0)[1:]]
    whole, start = np.full(shape, b"" if parts[0].dtype == object else 0, parts[0].dtype), 0
    for part in parts:
        whole[(slice(start, start + len(part)), *map(slice, part.shape[1:]))] = part
        start += len(part)
    return whole


class _Lane:
    """A queue, and threads that each take from its front as much as fits in one batch."""

    def __init__(
        self, call: Callable[[str, Arrays], Arrays], budget: int, most_rows: int, threads: int
    ) -> None:
        self._call, self._budget, self._most_rows = call, budget, most_rows
        self._waiting: list[_Part] = []
        self._lock, self._threads = threading.Lock(), ThreadPoolExecutor(threads)

    def submit(self, part: _Part) -> "asyncio.Future[Arrays]":
        with self._lock:
            self._waiting = [other for other in self._waiting if not other.outputs.cancelled()]
            self._waiting.append(part)
        self._threads.submit(lambda: self._answer(self._next_batch()))
        return asyncio.wrap_future(part.outputs)

    def _next_batch(self) -> list[_Part]:
        batch, others, tokens, rows = list[_Part](), [], 0, 0
        with self._lock:
            for part in self._waiting:
                size = _rows_in(part.inputs)
                fits = tokens + part.tokens <= self._budget and rows + size <= self._most_rows
                if batch and not (fits and part.kind == batch[0].kind):
                    others.append(part)
                elif part.outputs.set_running_or_notify_cancel():
                    batch.append(part)
                    tokens, rows = tokens + part.tokens, rows + size
            self._waiting = others
        return batch

    def _answer(self, batch: Sequence[_Part]) -> None:
        if not batch:  # an earlier turn has taken the part that this one was for
            return
        try:
            inputs = {n: np.concatenate([p.inputs[n] for p in batch]) for n in batch[0].inputs}
            outputs = self._call(batch[0].signature, inputs)
        except Exception as error:
            if len(batch) == 1:
                batch[0].outputs.set_exception(error)
            for part in batch if len(batch) > 1 else ():  # so that only the guilty one fails
                self._answer([part])
            return
        if len(batch) == 1:
            batch[0].outputs.set_result(outputs)
            return
        ends = itertools.accumulate((_rows_in(part.inputs) for part in batch), initial=0)
        for part, bounds in zip(batch, itertools.pairwise(ends), strict=True):
            part.outputs.set_result(_as_if_alone(_rows_of(outputs, *bounds)))


class Batcher:
    def __init__(self, export: SignatureRuntime, note_batch: Callable[[int], None]) -> None:
        self._export, self._budget = export, export.options.slice_tokens

        def lane(number: int) -> _Lane:
            # It does not refer to `self`, since that cycle would keep an old version in memory.
            def call(signature: str, inputs: Arrays) -> Arrays:
                outputs = export.call(Request(signature, inputs), number)
                note_batch(_rows_in(inputs))
                return outputs

            return _Lane(call, self._budget, export.options.max_rows, export.calls_at_once)

        self._batches, self._long_rows = map(lane, range(LANES))

    async def call(self, request: Request) -> Arrays:
        """Returns the export's outputs, as if the request had been its only one."""
        signature, specs = request.signature, self._export.signatures[request.signature]
        inputs = {
            name: np.asarray(request.inputs[name], spec.dtype) for name, spec in specs.items()
        }
        self._check_size(inputs)
        is_shared = self._export.task_name and signature not in AUXILIARY_SIGNATURES
        kind = (signature, [a.shape[1:] for a in inputs.values()]) if is_shared else object()
        answered: list[Arrays] = []
        row_size = 0
        for start, end, tokens in self._parts(signature, inputs):
            lane = self._batches if tokens <= self._budget else self._long_rows
            part = _Part(signature, _rows_of(inputs, start, end), tokens, kind, Future())
            try:
                answered.append(await lane.submit(part))
            except RefusedRows as error:
                rows = f"row {start}" if end == start + 1 else f"rows {start} to {end - 1}"
                raise InputError(f"{error} This is about {rows}.") from None
            if end - start == _rows_in(inputs):
                return answered[0]
            row_size = max(row_size, sum(output[:1].size for output in answered[-1].values()))
            self._export.bounds.check_reply(row_size * _rows_in(inputs))
        return {name: _joined([outputs[name] for outputs in answered]) for name in answered[0]}

    def _check_size(self, inputs: Arrays) -> None:
        """The export sees only parts, so its limits on a whole request are checked here."""
        self._export.bounds.check_columns(inputs)
        texts = (text for array in inputs.values() if array.dtype == object for text in array.flat)
        self._export.bounds.check_lengths(map(len, texts))

    def _parts(self, signature: str, inputs: Arrays) -> Iterator[tuple[int, int, int]]:
        """Yields the start, the end and the tokens of each run of rows within the budget."""
        # A zero-shot classifier reads a text once for each label.
        slots = 0 if signature == entailment.SIGNATURE else self._export.description.get("slots")
        costs = [self._tokens_in(row) * (slots or 1) for row in zip(*inputs.values(), strict=True)]
        # What these pad with is not known here.
        is_split = self._export.task_name and signature != "tokenize"
        start = tokens = 0
        for end, cost in enumerate(costs):
            if is_split and tokens and tokens + cost > self._budget:
                yield start, end, tokens
                start, tokens = end, 0
            tokens += cost
        yield start, len(costs), tokens

    def _tokens_in(self, row: Sequence[Any]) -> int:
        """Estimates them from the length, since tokenizing twice would slow short requests."""
        settings = self._export.settings
        texts = [value for value in row if isinstance(value, str | bytes)]
        lists = [value for value in row if isinstance(value, np.ndarray)]  # of choices, or of ids
        if lists and lists[0].dtype != object:
            return 1 + lists[0].size
        windows = max(map(len, lists), default=1) or 1
        size = sum(len(text) if text.isascii() else 2 * len(text) for text in texts)
        size += sum(len(choice) for choices in lists for choice in choices.flat) // windows
        tokens = 2 + size // _CHARACTERS_IN_A_TOKEN
        if settings and not settings.slides and settings.long_text != "windows":
            tokens = min(tokens, settings.max_seq_length)
        return windows * tokens
