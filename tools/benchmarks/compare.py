"""Times this package and its peers on the same real text, weights and cores.

Each side has a process of its own. The data folder has glue, banking77, squad and corpus.
`tools/benchmark xla-write` and `xla-run` time the compiled steps on an accelerator instead.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from http_workloads import HttpWorkloads
from index_workloads import IndexWorkloads
from job_workloads import JobWorkloads
from search_workloads import SearchWorkloads
from serving_workloads import ServingWorkloads
from workloads import Workloads

_GROUPS = (
    Workloads,
    SearchWorkloads,
    IndexWorkloads,
    ServingWorkloads,
    HttpWorkloads,
    JobWorkloads,
)
KINDS = {name: kind for kind in _GROUPS for name in vars(kind) if name[0] != "_"}
# For ONNX Runtime, infinity and the Hub's client. OpenVINO's are turned off where it is imported.
NO_USAGE_REPORTS = dict.fromkeys(
    ("ORT_DISABLE_TELEMETRY", "DO_NOT_TRACK", "HF_HUB_DISABLE_TELEMETRY"), "1"
)


def main() -> None:
    parser = argparse.ArgumentParser("tools/benchmark", description=__doc__)
    data = os.environ.get("BERT_ZOO_DATA")
    parser.add_argument("--data_dir", type=Path, default=data, required=not data)
    parser.add_argument("--model", default="bert-base-uncased")
    parser.add_argument(
        "--student", help="for the workload of that name: a model that --model taught"
    )
    parser.add_argument("--texts", type=Path, help="for that too: 640 or more, one on each line")
    parser.add_argument("--workloads", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--batches", type=int, default=3, help="distinct ones, when training")
    parser.add_argument("--rounds", type=int, default=2, help="timed passes over them")
    parser.add_argument("--runs", type=int, default=2, help="of each whole process")
    kinds, advice = ("int8", "bfloat16", "float32"), "leave out what the CPU lacks"
    parser.add_argument("--precisions", nargs="+", choices=kinds, default=kinds, help=advice)
    parser.add_argument("--scratch_dir", type=Path, help="keeps the exports and peers' models")
    parser.add_argument("--peer_python", required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    os.environ.update(NO_USAGE_REPORTS)  # which each side's process inherits
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    with tempfile.TemporaryDirectory() as folder:
        (scratch := (options.scratch_dir or Path(folder)).resolve()).mkdir(exist_ok=True)
        for name in options.workloads:
            workload = getattr(KINDS[name](options, scratch), name)
            print(f"\n## {name}: {workload.__doc__}\n")
            workload()


if __name__ == "__main__":
    main()
