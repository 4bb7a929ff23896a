"""A side's end of the conversation with the benchmark: a line of JSON each way.

The side gets a job, replies with outputs to check, and then works one turn for each further line.
"""

import itertools
import json
import re
import sys
import time
import timeit
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

Job = dict[str, Any]


def receive() -> Any:
    """Ends the process when there is nothing more to do."""
    line = sys.stdin.readline()
    return json.loads(line) if line else sys.exit()


def send(reply: Any) -> None:
    print(json.dumps(reply), flush=True)


def peak_bytes(pid: int | str = "self", field: str = "VmHWM") -> int:
    # Not getrusage, whose figure starts at that of the parent process.
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


class Turn:
    """Waits for the word to go, and reports the time from then on."""

    def __enter__(self) -> None:
        receive()
        self.began = time.perf_counter()

    def __exit__(self, *error: Any) -> None:
        if not any(error):
            send([time.perf_counter() - self.began, peak_bytes()])


def take(work: Callable[[Any], Any], inputs: Iterable[Any]) -> None:
    for given in inputs:
        with Turn():
            work(given)


def in_order(job: Job, inputs: Sequence[Any]) -> Iterator[Any]:
    """What each turn works on: the first few for the warm-up, then all of them in rounds."""
    yield from itertools.islice(itertools.cycle(inputs), job["warm_up"])
    yield from itertools.islice(itertools.cycle(inputs), job.get("turns", len(inputs)))


def matmul_rate(multiply: Callable[[], Any]) -> float:
    """The best FLOP/s of a product of [2048, 768] and [768, 3072]."""
    return 2 * 2048 * 768 * 3072 / min(timeit.repeat(multiply, number=1, repeat=20))


def serve(*kinds: Callable[[Job], None]) -> None:
    job = receive()
    {kind.__name__: kind for kind in kinds}[job["kind"]](job)
