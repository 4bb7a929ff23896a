"""The benchmark's end of the conversation: processes that take turns, and their figures."""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import turns


class Side:
    """The first `job["warm_up"]` turns compile and fill caches, and are not counted."""

    def __init__(self, name: str, python: str, script: str, job: dict[str, Any]) -> None:
        self.name, self.warm_up = name, job.get("warm_up", 0)
        self.process = subprocess.Popen(
            [python, str(Path(__file__).with_name(script))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.checked = self._ask(job)
        self.peak_bytes = 0
        self.first_seconds = [self._turn() for _ in range(self.warm_up)]
        self.seconds: list[float] = []

    def _ask(self, request: Any) -> Any:
        assert self.process.stdin and self.process.stdout
        print(json.dumps(request), file=self.process.stdin, flush=True)
        if not (reply := self.process.stdout.readline()):
            sys.exit(f"The process of {self.name} failed.")
        return json.loads(reply)

    def _turn(self) -> float:
        seconds, self.peak_bytes = self._ask("go")
        return seconds

    def work(self, count: int) -> None:
        time.sleep(0.3)  # until the last side's threads have stopped spinning
        self.seconds += [self._turn() for _ in range(count)]


def check_agreement(ours: Side, peer: Side, tolerance: float = 1e-4) -> None:
    gap = np.abs(np.subtract(ours.checked["outputs"], peer.checked["outputs"])).max()
    if gap > tolerance:
        sys.exit(f"The outputs of {ours.name} and of {peer.name} differ by {gap:.1e}.")
    print(f"The outputs of {ours.name} and of {peer.name} agree to {gap:.0e}.")


def in_turns(
    sides: Sequence[Side], rounds: int, turns_at_once: int = 1, unlisted: Sequence[Side] = ()
) -> None:
    """So that a change in the machine's speed reaches all of them."""
    for _ in range(rounds):
        for side in (*sides, *unlisted):
            side.work(turns_at_once)
    for side in (*sides, *unlisted):
        side.process.communicate()
    print("\n| side | seconds: median (quartiles) | first call | peak memory | against ours |")
    print("| --- | --- | --- | --- | --- |")
    for side in sides:
        print(
            f"| {side.name} | {spread(side.seconds)} | {side.first_seconds[0]:.1f} s "
            f"| {side.peak_bytes / 1e9:.2f} GB | {sum(side.seconds) / sum(sides[0].seconds):.2f} |"
        )


def spread(values: np.typing.ArrayLike) -> str:
    low, median, high = np.quantile(np.asarray(values), [0.25, 0.5, 0.75])
    return f"{median:.3g} ({low:.3g} to {high:.3g})"


def processes_in_turns(commands: Mapping[str, Sequence[Any]], runs: int) -> list[str]:
    """Ours comes first. Returns what each printed in its last run."""
    finished = [[whole_process(n, *c) for n, c in commands.items()] for _ in range(runs)]
    seconds = np.array([[taken for taken, _ in run] for run in finished]).T
    for name, own in zip(commands, seconds, strict=True):
        print(f"{name}: {spread(own)} s, {own.sum() / seconds[0].sum():.2f} against ours")
    return [printed for _, printed in finished[-1]]


def whole_process(name: str, *command: Any) -> tuple[float, str]:
    """Its seconds, start-up included, and what it printed. Its processes' peaks are added up."""
    began, peaks, libraries = time.perf_counter(), dict[int, int](), dict[int, int]()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(list(map(str, command)), stdout=output, stderr=log)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error, OSError, IndexError):  # it may just have ended
                for member in (process, *process.children(recursive=True)):
                    peaks[member.pid] = turns.peak_bytes(member.pid)
                    libraries[member.pid] = turns.peak_bytes(member.pid, "RssFile")
            time.sleep(0.2)
        seconds = time.perf_counter() - began
        if process.returncode:
            log.seek(0)
            sys.exit(f"{log.read()}{name} failed.")
        added = sum(peaks.values())
        once = added - sum(libraries.values()) + max(libraries.values())
        shared = f", or {once / 1e9:.2f} GB with shared libraries counted once" * (len(peaks) > 1)
        print(f"{name}: {seconds:.1f} s, peak {added / 1e9:.2f} GB{shared}")
        output.seek(0)
        return seconds, output.read()
