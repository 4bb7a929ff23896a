"""Runs a batch through a .tflite graph, in slices of like length, with one on each core."""

import functools
import math
import queue
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.environment import Environment, LogSeverity
from ai_edge_litert.options import CpuOptions, Options
from ai_edge_litert.tensor_buffer import TensorBuffer

from keras_bert_zoo.backend import cpu_features, startup
from keras_bert_zoo.files import atomic
from keras_bert_zoo.formats.litert_files import GraphOutput

Arrays = dict[str, np.ndarray]
_MOST_AT_ONCE = 16  # slices. With more cores than that, each slice gets several
_MOST_THREADS = 8  # for a lone slice, whose ops are too short for more
_SLICE_TOKENS = 192
_LEAST_SHARE = 40  # tokens, under which sharing each op beats reading the weights once more
_ALIGNMENT = 64


@functools.cache
def _environment() -> Environment:
    return Environment.create(min_logger_severity=LogSeverity.ERROR)


def _aligned(shape: Sequence[int], dtype: str) -> np.ndarray:
    """LiteRT would write into an aligned copy of any other array."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(size + _ALIGNMENT, np.uint8)
    start = -room.ctypes.data % _ALIGNMENT
    return room[start : start + size].view(dtype).reshape(shape)


class _Interpreter:
    """For one thread at a time. All share the weights that the first has packed into a file."""

    def __init__(self, model: Path, outputs: Sequence[GraphOutput], threads: int) -> None:
        cpu = CpuOptions(threads, xnnpack_weight_cache_path=str(model.with_suffix(".packed")))
        self._model = CompiledModel.from_file(
            str(model), environment=_environment(), options=Options(cpu_options=cpu)
        )
        signature = self._model.get_signature_by_index(0)
        self._inputs, self._output_names = signature["inputs"], signature["outputs"]
        self._outputs, self._size = outputs, (0, 0)
        self._has_places = any(-1 in output.shape for output in outputs)

    def run(self, batch: Arrays) -> Arrays:
        batch = batch | {"capacity": np.empty(sum(batch["lengths"].tolist()), np.int32)}
        for index, name in enumerate(self._inputs):
            self._model.resize_input_tensor(index, batch[name].shape)
        buffers: list[Any] = self._model.create_input_buffers(0)
        for name, buffer in zip(self._inputs, buffers, strict=True):
            buffer.write(batch[name])
        size = _size_of(batch) if self._has_places else (len(batch["lengths"]), 0)
        if size != self._size:
            self._allocate_outputs(size)
        self._model.run_by_index(0, buffers, self._destinations)
        return {name: values.copy() for name, values in self._results.items()}

    def _allocate_outputs(self, size: tuple[int, int]) -> None:
        self._size = size
        self._results = {o.name: _aligned(o.shape_for(*size), o.dtype) for o in self._outputs}
        in_order = (self._results[name] for name in self._output_names)
        self._destinations = list(map(TensorBuffer.create_from_host_memory, in_order))


def _size_of(batch: Arrays) -> tuple[int, int]:
    """Returns the rows, and the places in a row that may have an output."""
    rows, places = batch.get("positions", batch["input_ids"]).shape
    return rows, places


class _Lane:
    """An interpreter for each core, and one on several cores for a request of one slice."""

    def __init__(self, make: Callable[[int], _Interpreter]) -> None:
        cores = cpu_features.usable_cores()
        self.width = min(cores, _MOST_AT_ONCE)
        self._idle = queue.LifoQueue[_Interpreter]()
        for _ in range(self.width):
            self._idle.put(make(cores // self.width))
        self._threaded, self._is_taken = make(min(cores, _MOST_THREADS)), threading.Lock()
        self.threads = ThreadPoolExecutor(self.width, "litert")

    def run(self, batch: Arrays, is_alone: bool) -> Arrays:
        if is_alone and self._idle.qsize() == self.width and self._is_taken.acquire(blocking=False):
            try:
                return self._threaded.run(batch)
            finally:
                self._is_taken.release()
        interpreter = self._idle.get()
        try:
            return interpreter.run(batch)
        finally:
            self._idle.put(interpreter)


class Interpreters:
    def __init__(
        self,
        write_model: Callable[[Path], None],
        outputs: Sequence[GraphOutput],
        lanes: int = 1,
    ) -> None:
        """A batch waits for none in another lane."""
        self.outputs = outputs
        self.values_in_a_row = sum(math.prod(output.shape_for(1, 1)) for output in outputs)
        with (
            tempfile.TemporaryDirectory() as folder,
            atomic.errors_named(tempfile.gettempdir(), instead_of=folder),
        ):
            write_model(model := Path(folder, "model.tflite"))  # it stays mapped, and so readable
            make = functools.partial(_Interpreter, model, outputs)
            with startup.silenced_stderr():  # XNNPACK announces itself, whatever the log level
                self._lanes = [_Lane(make) for _ in range(lanes)]

    def run(self, batch: Arrays, lane: int = 0) -> Arrays:
        """`batch` has a `Batch`'s fields. Outputs are 0 for padding, and for a row of length 0."""
        runner, lengths = self._lanes[lane], batch["lengths"].tolist()
        if lengths == [batch["input_ids"].shape[1]]:  # one row, with nothing to cut or to sort
            return runner.run(batch, is_alone=True)
        order = sorted(filter(lengths.__getitem__, range(len(lengths))), key=lambda r: -lengths[r])
        slices = _slices(order, lengths, runner.width)
        outputs = {o.name: np.zeros(o.shape_for(*_size_of(batch)), o.dtype) for o in self.outputs}

        def run_slice(rows: list[int]) -> None:
            part = _rows_of(batch, rows, lengths[rows[0]])
            for name, values in runner.run(part, len(slices) == 1).items():
                whole = outputs[name]
                if whole.ndim == 3:
                    whole[rows, : values.shape[1]] = values[:, : whole.shape[1]]
                else:
                    whole[rows] = values

        list((runner.threads.map if len(slices) > 1 else map)(run_slice, slices))
        return outputs


def _slices(order: Sequence[int], lengths: Sequence[int], workers: int) -> list[list[int]]:
    """Cuts the rows, longest first, into slices that the workers can share evenly."""
    left = sum(lengths)
    count = max(min(workers, left // _LEAST_SHARE), 1)
    count *= -(-left // (count * _SLICE_TOKENS))
    slices, tokens, share = list[list[int]](), 0, 0.0
    for row in order:
        is_full = slices and (len(slices[-1]) + 1) * lengths[slices[-1][0]] > 2 * _SLICE_TOKENS
        if is_full or tokens + lengths[row] / 2 > share:
            share, tokens = left / max(count - len(slices), 1), 0
            slices.append([])
        slices[-1].append(row)
        tokens, left = tokens + lengths[row], left - lengths[row]
    return slices


def _rows_of(batch: Mapping[str, np.ndarray], rows: list[int], width: int) -> Arrays:
    part = {name: batch[name][rows, :width] for name in ("input_ids", "segment_ids")}
    part["lengths"] = batch["lengths"][rows]
    if "positions" in batch:  # which are padded with 0, as only a row's first can really be
        positions = np.pad(batch["positions"][rows], [(0, 0), (0, 1)])
        part["positions"] = positions[:, : 1 + np.count_nonzero(positions[:, 1:], axis=1).max()]
    return part
