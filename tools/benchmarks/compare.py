"""Times fine-tuning steps here and in transformers, on the same text and float32 weights.

Each side has a process of its own, and they take turns step by step, so that a change in the
machine's speed reaches both. The data folder has GLUE's layout, with SST-2/ and MRPC/ in it.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from keras_bert_zoo.cli import startup

BATCH_SIZE = 32
WARM_UP_STEPS = 2
WORKLOADS = ("sst2", "mrpc")


class Side:
    def __init__(self, python: str, script: str, model: str, batches: list[Any]) -> None:
        command = [python, str(Path(__file__).with_name(script))]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.checked = self.ask({"model": model, "batches": batches})
        self.seconds: list[float] = []

    def ask(self, request: Any) -> Any:
        assert self.process.stdin and self.process.stdout
        print(json.dumps(request), file=self.process.stdin, flush=True)
        if not (reply := self.process.stdout.readline()):
            sys.exit(f"{self.process.args!r} failed.")
        return json.loads(reply)

    def step(self) -> None:
        time.sleep(0.3)  # until the other side's threads have stopped spinning
        began = time.perf_counter()
        self.peak_bytes = self.ask("step")
        self.seconds.append(time.perf_counter() - began)


def shuffled_batches(workload: str, data_dir: Path, count: int) -> list[Any]:
    from keras_bert_zoo.data import benchmarks, examples

    rows = benchmarks.find(f"glue/{workload}").read("train", data_dir)
    chosen = random.Random(0).sample(rows, count * BATCH_SIZE)
    parts = (examples.unzip(chosen[index::count]) for index in range(count))
    return [{"x": x, "y": list(map(int, y))} for x, y in parts]


def spread(values: list[float]) -> str:
    low, median, high = statistics.quantiles(values, n=4)
    return f"{median:.2f} ({low:.2f} to {high:.2f})"


def compare(workload: str, model: str, options: argparse.Namespace) -> None:
    batches = shuffled_batches(workload, options.data_dir, WARM_UP_STEPS + options.steps)
    ours = Side(sys.executable, "ours.py", model, batches)
    peer = Side(options.peer_python, "peer_transformers.py", model, batches)
    difference = np.abs(np.subtract(ours.checked["logits"], peer.checked["logits"])).max()
    if difference > 1e-4:
        sys.exit(f"The two sides' logits differ by {difference:.1e}.")
    for _ in batches:
        ours.step()
        peer.step()

    share = peer.checked["real_share"]
    print(f"\n{workload}: {share:.0%} of positions are real; logits agree to {difference:.0e}")
    print("| side | seconds per step, median (quartiles) | first step | peak memory |")
    print("| --- | --- | --- | --- |")
    for name, side in (("keras-bert-zoo", ours), ("transformers", peer)):
        side.process.communicate()
        timed = spread(side.seconds[WARM_UP_STEPS:])
        print(f"| {name} | {timed} | {side.seconds[0]:.1f} s | {side.peak_bytes / 1e9:.2f} GB |")
    mine, theirs = ours.seconds[WARM_UP_STEPS:], peer.seconds[WARM_UP_STEPS:]
    ratios = [slow / fast for slow, fast in zip(theirs, mine, strict=True)]
    print(f"Speed-up: {sum(theirs) / sum(mine):.2f} in all; per step {spread(ratios)}")


def main() -> None:
    parser = argparse.ArgumentParser("tools/benchmark", description=__doc__)
    data = os.environ.get("BERT_ZOO_DATA")
    parser.add_argument(
        "--data_dir", type=Path, default=data and Path(data) / "glue", required=not data
    )
    parser.add_argument("--model", default="bert-base-uncased")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--steps", type=int, default=10, help="timed steps per side")
    parser.add_argument("--peer_python", required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()

    startup.load_tensorflow()
    import keras_bert_zoo as zoo

    with tempfile.TemporaryDirectory() as folder:  # so that both sides get the same random head
        zoo.TextClassifier.from_pretrained(options.model, labels=[0, 1]).save_pretrained(folder)
        for workload in options.workloads:
            compare(workload, folder, options)


if __name__ == "__main__":
    main()
