"""`tools/benchmark xla-write` and `xla-run`, on the CPU."""

import re
import subprocess

import pytest

from tests import real_data, reference

pytestmark = [pytest.mark.traced, pytest.mark.thorough]


def benchmark(*arguments):
    command = [reference.ROOT / "tools/benchmark", *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_jax_gets_tensorflows_gradients_and_counts_under_half_the_padded_steps_flops(tmp_path):
    if not reference.PYTHON.exists():
        pytest.skip("needs JAX: run tools/environment reference")
    data = f"--data_dir={real_data.path('glue').parent}"
    chosen = ["--tasks=text-classification", "--families", "--batch_sizes=32", "--widths=128"]
    benchmark("xla-write", tmp_path, data, "--model=bert-tiny", "--pretraining_tokens=128", *chosen)
    printed = benchmark("xla-run", *tmp_path.iterdir(), "--rounds=1", "--peer_modes=eager")
    assert float(re.findall(r"within (\S+) of TensorFlow's", printed)[0]) < 1e-5
    flops = {name: float(count) for name, count in re.findall(r"(\S+): (\S+) GFLOP", printed)}
    assert flops["sst2-32"] < flops["sst2-32-padded"] / 2
    assert printed.count("| transformers, eager") == 5
