"""`--dtype=auto`."""

import json
import signal

import pytest

from keras_bert_zoo.backend import cpu_features, strategies
from keras_bert_zoo.runs.devices import Devices
from keras_bert_zoo.specs.commands import FinetuneOptions

BF16 = "mixed_bfloat16"


@pytest.mark.parametrize(
    ("gpus", "cpu_flag", "hidden_size", "expected"),
    [
        ([], "avx512_bf16", 768, BF16),
        ([], "amx_bf16", 768, BF16),
        ([], "avx512_bf16", 128, "float32"),
        ([], "avx2", 768, "float32"),
        ([(9, 0), (8, 0)], "avx2", 128, BF16),
        ([(9, 0), (7, 5)], "avx512_bf16", 768, "float32"),
    ],
)
def test_it_is_bfloat16_where_that_is_faster(
    monkeypatch, tmp_path, gpus, cpu_flag, hidden_size, expected
):
    monkeypatch.setattr(strategies, "gpu_capabilities", lambda: gpus)
    monkeypatch.setattr(cpu_features, "flags", lambda: {cpu_flag})
    options = FinetuneOptions(output_dir=str(tmp_path))
    assert Devices(options.running).with_dtype(options, hidden_size).running.dtype == expected


@pytest.mark.traced
@pytest.mark.integration
@pytest.mark.parametrize("name", ["finetune", "pretrain"])
def test_it_is_stored_and_the_run_keeps_it_on_another_machine(
    command, nano, monkeypatch, tmp_path, at_step, name
):
    (rows := tmp_path / "rows.csv").write_text("text,label\ngood food,a\nbad food,b\n")
    flags = {
        "finetune": {"task": "text-classification", "train_file": rows, "num_train_epochs": 3},
        "pretrain": {"input_file": nano.records, "num_train_steps": 3},
    }[name] | {"model": nano.model, "output_dir": (run := tmp_path / "run")}
    monkeypatch.setattr(strategies, "gpu_capabilities", lambda: [(9, 0)])
    at_step[1] = lambda: signal.raise_signal(signal.SIGTERM)
    assert f"computes in {BF16}" in command(name, **flags, status=143).err
    monkeypatch.setattr(strategies, "gpu_capabilities", list)
    assert "Resuming" in command(name, **flags).err
    assert "finished already" in command(name, **flags).err
    assert f"--dtype={BF16}" in (run / "run.flags").read_text()
    command(name, **flags, overwrite_output_dir=True)
    assert json.loads((run / "run.json").read_text())["dtype"] == "float32"
