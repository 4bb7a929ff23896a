"""Raw text to answers: our exports behind `zoo.Predictor`, beside ONNX Runtime and OpenVINO."""

import itertools
import random
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from sides import Side, check_agreement, in_turns
from workloads import BERT_ZOO, Bench

from keras_bert_zoo.formats.sources import locate, read_checkpoint

Requests = list[list[Any]]
# Each with its precision.
_OURS: dict[str, tuple[str, dict[str, Any]]] = {
    "ours, int8": ("int8", {}),
    "ours, float32": ("float32", {}),
    "our SavedModel, int8": ("int8", {"runtime": "tensorflow", "threads": 1}),
    "our SavedModel, bfloat16": ("bfloat16", {}),
    "our SavedModel, float32": ("float32", {"runtime": "tensorflow"}),
}
_PEERS = {
    "OpenVINO, static int8": "int8",
    "ONNX Runtime, int8": "int8",
    "OpenVINO, bfloat16": "bfloat16",
    "ONNX Runtime, float32": "float32",
}
_CALIBRATION_ROWS, _ROUNDS = 100, 4  # and one more round to warm up
_TOLERANCES = {"float32": 1e-4, "bfloat16": 0.02, "int8": 0.1}
_WIDER_FOR_LOGITS = 30


def _requests(rows: list[Any], size: int, in_a_round: int) -> Requests:
    return [rows[n * size : (n + 1) * size] for n in range(in_a_round * (1 + _ROUNDS))]


def _print_race(sides: list[Side], kinds: Mapping[str, Requests]) -> None:
    """Ratios are of total times, without each kind's first round."""
    print(f"\n| side | {' | '.join(kinds)} | ready in | peak GB |")
    print("| --- " * (len(kinds) + 3) + "|")
    ends = list(itertools.accumulate(map(len, kinds.values()), initial=0))
    timed = {
        side.name: [
            side.seconds[a + (b - a) // (1 + _ROUNDS) : b] for a, b in itertools.pairwise(ends)
        ]
        for side in sides
    }
    for side in sides:
        medians = " | ".join(f"{1000 * np.median(own):.3g}" for own in timed[side.name])
        ready, peak = side.checked["ready"], side.peak_bytes / 1e9
        print(f"| {side.name} | {medians} | {ready:.1f} s | {peak:.2f} |")
    totals = {name: np.array(list(map(sum, by_kind))) for name, by_kind in timed.items()}
    fastest = np.min([totals[name] for name in _PEERS if name in totals], axis=0)
    for ours, theirs, what in (
        ("ours, int8", fastest, "the fastest peer"),
        ("ours, float32", totals.get("ONNX Runtime, float32"), "ONNX Runtime's"),
    ):
        if ours in totals:
            ratios = " | ".join(f"{ratio:.2f}" for ratio in theirs / totals[ours])
            print(f"| {ours}: times as fast as {what} | {ratios} | | |")


def _take_turns(sides: list[Side], kinds: Mapping[str, Requests]) -> None:
    for of_kind in kinds.values():
        for _, side in itertools.product(range(1 + _ROUNDS), sides):
            side.work(len(of_kind) // (1 + _ROUNDS))
    for side in sides:
        side.process.communicate()
    _print_race(sides, kinds)


class ServingWorkloads(Bench):
    def _export(self, model: str, precision: str, *more: str) -> str:
        folder = self._scratch / f"export-{Path(model).name}-{precision}"
        if not folder.exists():
            flags = [f"--model={model}", f"--export_dir={folder}", f"--precision={precision}"]
            subprocess.check_output([*BERT_ZOO, "export", *flags, *more])
            size = sum(path.stat().st_size for path in folder.rglob("*"))
            print(f"The {precision} export has {size / 1e6:.0f} MB.")
        return str(folder / "1")

    def _answering(self, job: dict[str, Any], kinds: Mapping[str, Requests]) -> dict[str, Any]:
        return job | {
            "kind": "answer",
            "requests": [request for of_kind in kinds.values() for request in of_kind],
            "scratch": str(self._scratch),
            "name": Path(job["model"]).name,
            "calibration": [row.x["text"] for row in self._glue("SST-2")[:_CALIBRATION_ROWS]],
        }

    def _race(self, job: dict[str, Any], kinds: Mapping[str, Requests]) -> None:
        """Prints each side's median milliseconds for each kind of request."""
        job = self._answering(job, kinds)
        flags, wanted = job.get("export_flags", ()), self._options.precisions
        sides = {
            self._ours(job | more | {"export": self._export(job["model"], own, *flags)}, name): own
            for name, (own, more) in _OURS.items()
            if own in wanted
        }
        for name, own in _PEERS.items():
            sides |= {self._peer(name, job | {"precision": own}): own} if own in wanted else {}
        exact = next(side for side, precision in sides.items() if precision == "float32")
        for side, precision in sides.items():
            # The peers stop at a tagger's probabilities, and do not make entities of them.
            if side is not exact and job["output"] != "entities":
                scale = _WIDER_FOR_LOGITS if job["output"] == "score" else 1
                check_agreement(exact, side, scale * _TOLERANCES[precision])
        _take_turns(list(sides), kinds)

    def _mixed_paragraphs(self) -> list[str]:
        return random.Random(0).sample(self._paragraphs(), 32 * 14)

    def _of_all_sizes(self) -> dict[str, Requests]:
        sentences = self._sentences()
        paragraphs = [text for text in self._mixed_paragraphs() if 60 <= len(text.split()) <= 120]
        return {
            "32 rows": _requests(sentences, 32, 2),
            "8 rows": _requests(sentences[::-1], 8, 6),
            "one row": _requests([text for (text,) in self._short_rows()], 1, 40),
            "one paragraph": _requests(paragraphs, 1, 8),
            "16 paragraphs": _requests(paragraphs[::-1], 16, 1),
        }

    def _sentences(self) -> list[str]:
        return [row.x["text"] for row in self._glue("SST-2", "dev")]

    def _short_rows(self) -> list[list[str]]:
        return [[text] for text in self._sentences() if 8 <= len(text.split()) <= 16][:200]

    def _batches(self, model: str | None = None) -> dict[str, Any]:
        texts = self._sentences()
        requests = [texts[start : start + 32] for start in range(0, 32 * 14, 32)]
        return {"model": model or self._classifier, "requests": requests, "output": "probabilities"}

    def export_classifier(self) -> None:
        """raw text to probabilities: unsorted SST-2 rows, and paragraphs of 60 to 120 words"""
        self._race({"model": self._classifier, "output": "probabilities"}, self._of_all_sizes())

    def export_minilm(self) -> None:
        """the same for a classifier on all-MiniLM-L6-v2"""
        model = self._classifier_on("all-MiniLM-L6-v2")
        self._race({"model": model, "output": "probabilities"}, self._of_all_sizes())

    def student(self) -> None:
        """our int8 export of --student, beside the peers' int8 of its teacher, --model"""
        student = self._options.student or self._classifier_on("all-MiniLM-L6-v2")
        job = {"model": self._options.model, "output": "entities"}
        if read_checkpoint(student).task != "token-classification":
            # transformers has no mean-pooled head, and its own costs the same.
            job = {"model": self._classifier_on(self._options.model), "output": "probabilities"}
        texts = self._options.texts.read_text().splitlines() if self._options.texts else None
        texts = texts or self._sentences()
        kinds = {
            "32 rows": _requests(texts, 32, 4),
            "8 rows": _requests(texts[::-1], 8, 8),
            "one row": _requests(texts, 1, 40),
        }
        job = self._answering(job, kinds)
        sides = [self._ours(job | {"export": self._export(student, "int8")}, "ours, int8")]
        for name in (name for name, precision in _PEERS.items() if precision == "int8"):
            sides.append(self._peer(name, job | {"precision": "int8"}))
        _take_turns(sides, kinds)

    def export_deberta(self) -> None:
        """nli-deberta-v3-xsmall on 32 unsorted SST-2 rows, beside transformers"""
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
        """the SavedModel's peak after batches of 32 rows, with every signature warm"""
        job = self._batches() | {"kind": "answer", "warms_all": True, "warm_up": 14}
        job["runtime"] = "tensorflow"
        for precision in self._options.precisions:
            side = self._ours(job | {"export": self._export(self._classifier, precision)})
            side.process.communicate()
            print(f"{precision}: {side.peak_bytes / 1e9:.2f} GB, {side.checked['ready']:.0f} s")

    def export_embedder(self) -> None:
        """all-MiniLM-L6-v2 embeds paragraphs of mixed length, up to 256 tokens"""
        job = {"model": str(locate("all-MiniLM-L6-v2")), "length": 256, "output": "embedding"}
        self._race(job, {"32 paragraphs": _requests(self._mixed_paragraphs(), 32, 2)})

    def export_reranker(self) -> None:
        """ms-marco-MiniLM-L6-v2 scores paragraphs of mixed length for a query"""
        pairs = [["who founded the city", text] for text in self._mixed_paragraphs()]
        job = {"model": str(locate("cross-encoder/ms-marco-MiniLM-L6-v2")), "output": "score"}
        self._race(job | {"export_flags": ["--pairs"]}, {"20 pairs": _requests(pairs, 20, 2)})

    def export_tagger(self) -> None:
        """bert-base-NER finds entities"""
        kinds = self._of_all_sizes()
        job = {"model": self._saved_anew("dslim/bert-base-NER"), "output": "entities"}
        self._race(job, {name: kinds[name] for name in ("32 rows", "one row", "one paragraph")})

    def _saved_anew(self, model: str) -> str:
        """So that it has a tokenizer.json, which the peers read."""
        folder = self._scratch / Path(model).name
        if not folder.exists():
            flags = [f"--model={model}", f"--output_dir={folder}"]
            subprocess.check_output([*BERT_ZOO, "convert", *flags])
        return str(folder)
