"""Small requests that could cost a server gigabytes or minutes."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import keras_bert_zoo as zoo
from tests import real_data

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not Path("/proc/self").exists(), reason="reads memory use from /proc"),
]
_ASKING = """
import json, os, re, sys, time
import tensorflow as tf
from keras_bert_zoo.backend.startup import SERVER_ENVIRONMENT
from keras_bert_zoo.backend.session import LoadedExport
os.environ.update(SERVER_ENVIRONMENT)
export = LoadedExport(sys.argv[1])
for request in json.load(sys.stdin):
    began = time.time()
    try:
        outcome = len(export.call("serving_default", request)["truncated"])
    except tf.errors.InvalidArgumentError as error:
        outcome = re.search(r"it may have [\\d,]+ (\\w+)", error.message)[1]
    peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
    print(json.dumps([outcome, peak, round(time.time() - began, 1)]))
"""


def choices(rows, crowded=1):
    lists = [["yes"] * 128] * crowded + [["yes", "no"] + [""] * 126] * (rows - crowded)
    counts = [128] * crowded + [2] * (rows - crowded)
    return {"context": ["a " * 500] + ["a"] * (rows - 1), "choices": lists, "choice_count": counts}


def masks(rows):
    return {"text": ["[MASK] " * 64] * rows}


def contexts(rows, characters, text=None):
    text = text or " ".join(dict.fromkeys(row["context"] for row in real_data.squad("dev-v1.1")))
    return {"question": ["Who won?"] * rows, "context": [text[:characters]] * rows}


REQUESTS = {
    "multiple-choice": lambda: [
        (choices(256), 256),
        (choices(4096, 4096), "windows"),
        (choices(4000), 4000),
    ],
    "fill-mask": lambda: [(masks(256), 256), (masks(4097), "rows")],
    "question-answering": lambda: [
        (contexts(256, 100_000), "characters"),
        (contexts(256, 15_000), 256),
        (contexts(256, 15_000, "!" * 15_000), "windows"),  # the worst: a token for each character
    ],
}


@pytest.mark.parametrize("task", REQUESTS)
def test_a_costly_request_is_answered_or_refused_in_bounded_memory(tmp_path, task):
    version = zoo.export(zoo.load("bert-tiny", task), tmp_path)
    requests, expected = zip(*REQUESTS[task](), strict=True)
    command = [sys.executable, "-c", _ASKING, version]
    printed = subprocess.check_output(command, input=json.dumps(requests), text=True)
    print(task, printed)
    outcomes, peaks, _ = zip(*map(json.loads, printed.splitlines()), strict=True)
    assert outcomes == expected and max(peaks[:2]) < 1.6e9 and max(peaks) < 2e9
