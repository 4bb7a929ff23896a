"""A side's end of the conversation with the benchmark: a line of JSON each way.

The side gets a job, replies with outputs to check, and then works one turn for each further line.
"""

import itertools
import json
import re
import sys
import time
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
    yield from itertools.islice(itertools.cycle(inputs), job["turns"])


def time_answers(job: Job, load: Callable[[], Callable[[list[str]], Any]]) -> None:
    """No request is timed twice, since a server meets new shapes all the time."""
    began = time.perf_counter()
    ask = load()
    send({"outputs": ask(job["requests"][0]).tolist(), "ready": time.perf_counter() - began})
    take(ask, job["requests"])


def time_matmuls(multiply: Callable[[Any, Any], Any], draw: Callable[[list[int]], Any]) -> None:
    """Each turn is a run of plain products, of the size that a feed-forward layer has."""
    rows, inputs, units, count = 2048, 768, 3072, 12
    left, right = draw([rows, inputs]), draw([inputs, units])
    send({"flops": 2 * rows * inputs * units * count})
    while True:
        with Turn():
            for _ in range(count):
                multiply(left, right)


def serve(*kinds: Callable[[Job], None]) -> None:
    job = receive()
    {kind.__name__: kind for kind in kinds}[job["kind"]](job)
    receive()  # a process that is ending would slow the other sides' last turns
