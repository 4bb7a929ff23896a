"""Runs the steps that xla_write.py wrote, with JAX, and transformers' beside them.

It needs JAX, PyTorch and transformers, and neither TensorFlow nor this package. So it times our
program under JAX's XLA, and not TensorFlow's runtime. Batches are on the device beforehand.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

os.environ["JAX_ENABLE_X64"] = "1"  # for the seeds and the step's number
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # PyTorch needs memory too
os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # as in our commands

import jax
import numpy as np
from jax.extend import backend
from jax.interpreters import mlir
from xla_programs import Program, batches_in

_TOLERANCE = 1e-3


class Ours:
    def __init__(self, folder: Path) -> None:
        self.program, device = Program.load(folder), jax.devices()[0]
        self.batches = [jax.device_put(list(batch), device) for batch in batches_in(folder)]
        self.state = jax.device_put(self.program.first_state(folder), device)
        self._updated = [n for n, entry in enumerate(self.program.state) if "shape" in entry]
        if self.program.kind == "predict":
            self._updated = []
        text, began = self._in_place((folder / "program.mlir").read_text()), time.perf_counter()
        self.compiled = backend.get_backend().compile_and_load(text, [device])
        self.compile_seconds = time.perf_counter() - began

    def _in_place(self, text: str) -> str:
        """Lets each variable's new value take the old one's memory, as TensorFlow does."""
        with mlir.make_ir_context():
            ir, module = mlir.ir, mlir.ir.Module.parse(text)
            (main,) = (op for op in module.body.operations if op.name.value == "main")
            attributes: list[dict[str, Any]] = [{} for _ in main.arguments]
            first = len(main.type.results) - len(self._updated)
            for result, number in enumerate(self._updated, first):
                alias = ir.IntegerAttr.get(ir.IntegerType.get_signless(32), result)
                attributes[len(self.batches[0]) + number] = {"tf.aliasing_output": alias}
            main.arg_attrs = ir.ArrayAttr.get(list(map(ir.DictAttr.get, attributes)))
            return str(module)

    def __call__(self, batch: Sequence[Any]) -> list[Any]:
        results = self.compiled.execute([*batch, *self.state])
        for number, value in zip(self._updated[::-1], results[::-1], strict=False):
            self.state[number] = value
        return results

    @property
    def gigaflops(self) -> float:
        return self.compiled.cost_analysis()["flops"] / 1e9

    @property
    def peak_bytes(self) -> int:
        sizes = self.compiled.get_compiled_memory_stats()
        return sizes.argument_size_in_bytes + sizes.temp_size_in_bytes


def seconds_each(
    run: Callable[[Any], Any], batches: Sequence[Any], wait: Callable[[Any], Any], rounds: int
) -> tuple[float, float]:
    """Returns the time of the first pass, which may compile, and the median time of a step."""
    passes = []
    for _ in range(1 + rounds):
        began = time.perf_counter()
        for batch in batches:
            result = run(batch)
        wait(result)
        passes.append(time.perf_counter() - began)
    return passes[0], float(np.median(passes[1:])) / len(batches)


def agrees(ours: Ours) -> bool:
    results = [np.asarray(value, float) for value in ours(ours.batches[0])]
    actual = np.array([*results[:2], *map(np.linalg.norm, results[2:])])
    expected = np.array(ours.program.expected)
    # A gradient that is 0 in theory, such as that of the keys' bias, is only rounding.
    gap = (np.abs(actual - expected) / (np.abs(expected) + 1e-5)).max()
    print(f"{ours.program.name}: the loss and gradients are within {gap:.0e} of TensorFlow's.")
    return bool(gap <= _TOLERANCE)


def compare(ours: Ours, folder: Path, options: argparse.Namespace) -> None:
    from xla_peer import Peer  # PyTorch takes seconds to import

    program = ours.program
    _, own = seconds_each(ours, ours.batches, jax.block_until_ready, options.rounds)
    print(f"\n## {program.name}: {ours.gigaflops:.4g} GFLOP by XLA's count\n")
    print("| side | milliseconds | first pass or compiling | peak GB | against ours |")
    print("| --- | --- | --- | --- | --- |")

    def show(name: str, first: float, each: float, peak: int) -> None:
        size = f"{peak / 1e9:.2f}" if peak else ""
        print(f"| {name} | {1000 * each:.3g} | {first:.1f} s | {size} | {each / own:.2f} |")

    show("ours", ours.compile_seconds, own, ours.peak_bytes)
    for mode in options.peer_modes:
        for order in ("as given",) if program.kind == "pretrain" else ("as given", "grouped"):
            peer = Peer(program, batches_in(folder), mode == "compiled", order == "grouped")
            times = seconds_each(peer, peer.batches, peer.wait, options.rounds)
            show(f"transformers, {mode}, {order}", *times, peer.peak_bytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="one for each program")
    parser.add_argument("--rounds", type=int, default=5, help="timed passes over the batches")
    modes = ("eager", "compiled")
    parser.add_argument("--peer_modes", nargs="*", choices=modes, default=modes)
    options, agreed = parser.parse_args(), []
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    for folder in options.folders:
        ours = Ours(folder)
        if ours.program.kind == "check":
            agreed.append(agrees(ours))
        elif ours.program.kind == "count":
            print(f"\n{ours.program.name}: {ours.gigaflops:.4g} GFLOP by XLA's count")
        else:
            compare(ours, folder, options)
    if not all(agreed):
        sys.exit("Some steps differ from TensorFlow's.")


if __name__ == "__main__":
    main()
