"""Raw text to answers: our exports in a `Session`, beside ONNX Runtime and OpenVINO."""

import random
import subprocess
from pathlib import Path
from typing import Any

from sides import check_agreement, in_turns
from workloads import BERT_ZOO, Bench

from keras_bert_zoo.formats.sources import locate

_PEERS = {
    "ONNX Runtime, float32": "float32",
    "ONNX Runtime, int8": "int8",
    "OpenVINO, bfloat16": "bfloat16",
    "OpenVINO, static int8": "int8",
}
_CALIBRATION_ROWS = 100
_TOLERANCES = {"float32": 1e-4, "bfloat16": 0.02, "int8": 0.1}


class ServingWorkloads(Bench):
    def _export(self, model: str, precision: str, *more: str) -> str:
        folder = self._scratch / f"export-{Path(model).name}-{precision}"
        if not folder.exists():
            flags = [f"--model={model}", f"--export_dir={folder}", f"--precision={precision}"]
            subprocess.check_output([*BERT_ZOO, "export", *flags, *more])
            size = sum(path.stat().st_size for path in folder.rglob("*"))
            print(f"The {precision} export has {size / 1e6:.0f} MB.")
        return str(folder / "1")

    def _race(self, job: dict[str, Any], warm_up: int, at_once: int = 1) -> None:
        job = job | {"kind": "answer", "warm_up": warm_up, "scratch": str(self._scratch)}
        sides = {
            self._ours(job | {"export": self._export(job["model"], own)}, f"ours, {own}"): own
            for own in self._options.precisions
        }
        if "int8" in self._options.precisions:
            alone = {"export": self._export(job["model"], "int8"), "threads": 1}
            sides[self._ours(job | alone, "ours, int8, one thread for each op")] = "int8"
        calibration = [row.x["text"] for row in self._glue("SST-2")[:_CALIBRATION_ROWS]]
        sides |= {
            self._peer(name, job | {"precision": own, "calibration": calibration}): own
            for name, own in _PEERS.items()
            if own in self._options.precisions
        }
        exact = next(side for side, precision in sides.items() if precision == "float32")
        for side, precision in sides.items():
            print(f"{side.name} loads and first answers in {side.checked['ready']:.1f} s.")
            if side is not exact:
                check_agreement(exact, side, _TOLERANCES[precision])
        in_turns(list(sides), (len(job["requests"]) - warm_up) // at_once, at_once)

    def _sentences(self) -> list[str]:
        return [row.x["text"] for row in self._glue("SST-2", "dev")]

    def _short_rows(self) -> list[list[str]]:
        return [[text] for text in self._sentences() if 8 <= len(text.split()) <= 16][:200]

    def _batches(self, model: str | None = None) -> dict[str, Any]:
        texts = self._sentences()
        requests = [texts[start : start + 32] for start in range(0, 32 * 14, 32)]
        return {"model": model or self._classifier, "requests": requests, "output": "probabilities"}

    def export_batch(self) -> None:
        """raw text to probabilities: 32 unsorted rows"""
        self._race(self._batches(), warm_up=2)

    def export_deberta(self) -> None:
        """nli-deberta-v3-xsmall on those rows, beside transformers"""
        model = self._classifier_on("nli-deberta-v3-xsmall")
        job: dict[str, Any] = self._batches(model) | {"kind": "answer", "warm_up": 2}
        float32, int8 = (
            self._ours(job | {"export": self._export(model, own)}, f"ours, {own}")
            for own in ("float32", "int8")
        )
        peer = self._peer("transformers", job)
        check_agreement(float32, peer)
        check_agreement(int8, peer, _TOLERANCES["int8"])
        in_turns([float32, int8, peer], len(job["requests"]) - 2)

    def off_topic(self) -> None:
        """all-MiniLM-L6-v2 in int8 with that output and without it: 32 rows, then one"""
        run = self._scratch / "router"
        flags = ["--task=text-classification", "--model=all-MiniLM-L6-v2", "--num_train_epochs=1"]
        flags += [f"--train_file={self._file_of(1000)}", f"--eval_file={self._file_of(872, 'dev')}"]
        subprocess.check_output([*BERT_ZOO, "finetune", *flags, f"--output_dir={run}"])
        models = {"without": self._classifier_on("all-MiniLM-L6-v2"), "with": str(run)}
        batches = self._batches(str(run))
        for requests, at_once in ((batches["requests"] * 6, 7), (self._short_rows() * 10, 100)):
            job = batches | {"kind": "answer", "requests": requests, "warm_up": 2 * at_once}
            sides = [
                self._ours(job | {"export": self._export(model, "int8")}, name)
                for name, model in models.items()
            ]
            in_turns(sides, len(requests) // at_once - 2, at_once)

    def export_memory(self) -> None:
        """the peak after those batches, with every signature warm"""
        job = self._batches() | {"kind": "answer", "warms_all": True, "warm_up": 14}
        for precision in self._options.precisions:
            side = self._ours(job | {"export": self._export(self._classifier, precision)})
            side.process.communicate()
            print(f"{precision}: {side.peak_bytes / 1e9:.2f} GB, {side.checked['ready']:.0f} s")

    def export_row(self) -> None:
        """raw text to probabilities: one short row"""
        job = {"model": self._classifier, "requests": self._short_rows(), "output": "probabilities"}
        self._race(job, warm_up=100, at_once=10)

    def export_embedder(self) -> None:
        """all-MiniLM-L6-v2 on 32 rows of mixed length, up to 256 tokens"""
        texts = random.Random(0).sample(self._paragraphs(), 32 * 14)
        requests = [texts[start : start + 32] for start in range(0, len(texts), 32)]
        job = {"model": str(locate("all-MiniLM-L6-v2")), "length": 256, "output": "embedding"}
        self._race(job | {"requests": requests}, warm_up=2)
