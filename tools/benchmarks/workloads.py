"""What is timed. This process never loads TensorFlow, so that it adds to nobody's memory."""

import argparse
import json
import os
import random
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sides import Side, check_agreement, in_turns, processes_in_turns, spread, whole_process

from keras_bert_zoo.files.text_file import InputFile
from keras_bert_zoo.formats.sources import locate
from keras_bert_zoo.pretraining.corpus import Corpus
from keras_bert_zoo.readers import examples, sentences
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.specs.data import ColumnMapping

BERT_ZOO = (sys.executable, "-m", "keras_bert_zoo")
_GLUE_COLUMNS = {
    "SST-2": {"text": "sentence"},
    "MRPC": {"text": "#1 String", "text_pair": "#2 String", "label": "Quality"},
}
_TANH_GELU = 0.05  # keras-nlp has only that form, so its logits agree less
_BFLOAT16 = 0.05


class Bench:
    """What all workloads draw on. A workload is a public method."""

    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self._options, self._scratch = options, scratch
        self._whole_peer = (options.peer_python, Path(__file__).with_name("peer_programs.py"))

    def _classifier_on(self, model: str, has_preset: bool = False) -> str:
        """So that all sides get one random head."""
        folder = self._scratch / f"classifier-{Path(model).name}"
        if not folder.exists():
            job = {"kind": "classifier", "model": model, "folder": str(folder)}
            self._ours(job | {"has_preset": has_preset}).process.communicate()
        return str(folder)

    @property
    def _classifier(self) -> str:
        return self._classifier_on(self._options.model, has_preset=True)

    def _ours(self, job: dict[str, Any], name: str = "keras-bert-zoo") -> Side:
        script = "ours_predictor.py" if job["kind"] == "answer" else "ours.py"
        return Side(name, sys.executable, script, job)

    def _peer(self, name: str, job: dict[str, Any]) -> Side:
        script = f"peer_{name.split(',')[0].lower().replace('-', '_').replace(' ', '_')}.py"
        return Side(name, self._options.peer_python, script, job)

    def _glue(self, task: str, split: str = "train") -> list[Example]:
        path = self._options.data_dir / f"glue/{task}/{split}.tsv"
        return list(
            sentences.read_labelled(
                InputFile(path), ColumnMapping(chosen=_GLUE_COLUMNS[task], bare_tabs=True), True
            )
        )

    def _file_of(self, count: int, split: str = "train") -> Path:
        """Of SST-2's rows, which repeat past the last."""
        rows, path = self._glue("SST-2", split), self._scratch / f"{split}-{count}.jsonl"
        chosen = (rows[index % len(rows)] for index in range(count))
        path.write_text("".join(json.dumps(row.x | {"label": row.y}) + "\n" for row in chosen))
        return path

    def _paragraphs(self) -> list[str]:
        corpus = Corpus(str(self._options.data_dir / "corpus"))
        return [paragraph for document in corpus for paragraph in document]


class Workloads(Bench):
    def _training_job(self, rows: Sequence[Example], size: int, **changes: Any) -> dict[str, Any]:
        parts = (examples.unzip(rows[i : i + size]) for i in range(0, len(rows), size))
        batches = [{"x": x, "y": list(map(int, y))} for x, y in parts]
        job = {"kind": "finetune", "batches": batches, "length": 128}
        job["model"] = changes.get("model") or self._classifier
        # A first pass over them all, in which XLA compiles for each width and allocators grow.
        counts = {"warm_up": len(batches), "turns": len(batches) * self._options.rounds}
        return job | counts | changes

    def _long_rows(self, count: int, copies: int = 1) -> list[Example]:
        texts = [text for text in self._paragraphs() if len(text.split()) > 128][:count]
        return [Example({"text": text * copies}, n % 2, "") for n, text in enumerate(texts)]

    def _finetune(
        self,
        rows: Sequence[Example],
        size: int,
        more: Sequence[Side] = (),
        unlisted: Sequence[Side] = (),
    ) -> Side:
        job = self._training_job(rows, size)
        ours, torch = self._ours(job), self._peer("transformers", job)
        xla = self._peer("keras-nlp", job)
        check_agreement(ours, torch)
        check_agreement(ours, xla, _TANH_GELU)
        print(f"{torch.checked['real_share']:.0%} of the positions are real.")
        in_turns([ours, torch, xla, *more], job["turns"], unlisted=unlisted)
        return ours

    def _sample(self, task: str) -> list[Example]:
        return random.Random(0).sample(self._glue(task), 32 * self._options.batches)

    def sst2(self) -> None:
        """a fine-tuning step on shuffled batches of 32"""
        rows = self._sample("SST-2")
        others = [row.x["text"] for row in self._glue("SST-2")]
        job = self._training_job(rows, 32, grouped_among=others)
        self._finetune(rows, 32, [self._peer("transformers, grouped by length", job)])

    def mrpc(self) -> None:
        """a fine-tuning step on shuffled batches of 32 pairs"""
        self._finetune(self._sample("MRPC"), 32)

    def full_rows(self) -> None:
        """a fine-tuning step on 16 full rows of 128"""
        job = {"kind": "matmul", "warm_up": 1}
        plain = {"TensorFlow": self._ours(job), "PyTorch": self._peer("transformers", job)}
        rows = self._long_rows(16 * self._options.batches)
        ours = self._finetune(rows, 16, unlisted=list(plain.values()))
        useful = ours.checked["flops"] / np.array(ours.seconds) / 1e9
        print(f"\nOur useful GFLOP/s: {spread(useful)}")
        for name, side in plain.items():
            rates = side.checked["flops"] / np.array(side.seconds) / 1e9
            share = np.median(useful) / np.median(rates)
            print(f"A plain matmul in {name}: {spread(rates)}, of which ours is {share:.0%}")

    def bfloat16(self) -> None:
        """the mixed_bfloat16 step, and transformers' under autocast: SST-2, then 16 full rows"""
        grouped = {"grouped_among": [row.x["text"] for row in self._glue("SST-2")]}
        long_rows = self._long_rows(16 * self._options.batches)
        for rows, size, order in ((self._sample("SST-2"), 32, grouped), (long_rows, 16, {})):
            plain = self._training_job(rows, size)
            job: dict[str, Any] = plain | {"dtype": "mixed_bfloat16"}
            sides = [self._ours(job, "ours, mixed_bfloat16"), self._ours(plain, "ours, float32")]
            check_agreement(sides[0], sides[1], _BFLOAT16)
            if "bfloat16" in self._options.precisions:  # PyTorch's stand-in takes minutes a step
                name = "transformers, autocast" + ", grouped by length" * bool(order)
                sides.append(self._peer(name, job | order))
                if not order:  # grouped batches have other rows
                    check_agreement(sides[0], sides[2], _BFLOAT16)
            in_turns(sides, job["turns"])

    def lora(self) -> None:
        """the step with adapters of rank 8 beside the full one: on SST-2, then on 16 full rows"""
        long_rows = self._long_rows(16 * self._options.batches)
        for rows, size in ((self._sample("SST-2"), 32), (long_rows, 16)):
            job = self._training_job(rows, size)
            sides = [self._ours(job | {"overrides": {"lora_rank": 8}}, "LoRA"), self._ours(job)]
            check_agreement(sides[0], sides[1])
            in_turns(sides, job["turns"])

    def families(self) -> None:
        """the SST-2 step for ModernBERT-base, then for xlm-roberta-base"""
        for name in ("ModernBERT-base", "xlm-roberta-base"):
            job = self._training_job(self._sample("SST-2"), 32, model=self._classifier_on(name))
            ours, torch = self._ours(job), self._peer("transformers", job)
            check_agreement(ours, torch)
            in_turns([ours, torch], job["turns"])

    def deberta(self) -> None:
        """the SST-2 step for nli-deberta-v3-xsmall"""
        model = self._classifier_on("nli-deberta-v3-xsmall")
        job = self._training_job(self._sample("SST-2"), 32, model=model)
        ours, torch = self._ours(job), self._peer("transformers", job)
        check_agreement(ours, torch)
        in_turns([ours, torch], job["turns"])

    def long_text(self) -> None:
        """ModernBERT-base classifies one text of 4,096 tokens"""
        text, model = " ".join(self._paragraphs()[:200]), self._classifier_on("ModernBERT-base")
        job = {"kind": "forward", "model": model, "text": text, "length": 4096, "warm_up": 1}
        sides = [self._ours(job), self._peer("transformers", job)]
        check_agreement(sides[0], sides[1])
        in_turns(sides, 2 * self._options.rounds)
        for side in sides:
            above = (side.peak_bytes - side.checked["start_bytes"]) / 1e9
            print(f"{side.name}: {above:.2f} GB above its imports, weights included.")

    def pretraining(self) -> None:
        """a step of masked LM and next sentence on 16 records of length 128"""
        corpus, records = (
            self._options.data_dir / "corpus/wikiextractor-doc.txt",
            self._scratch / "r",
        )
        flags = [f"--input_file={corpus}", f"--tokenizer={self._options.model}"]
        subprocess.check_output([*BERT_ZOO, "prepare", *flags, f"--output_dir={records}"])
        turns, source = self._options.batches * self._options.rounds, locate(self._options.model)
        job = {"kind": "pretrain", "model": self._options.model, "warm_up": 1, "turns": turns}
        ours = self._ours(job | {"records": str(records), "size": 16})
        torch = self._peer(
            "transformers", job | {"batches": ours.checked["batches"], "source": str(source)}
        )
        check_agreement(ours, torch)
        in_turns([ours, torch], turns)

    def predict(self) -> None:
        """a whole process that answers 10,000 rows"""
        path, model = self._file_of(10_000), self._classifier
        commands: dict[str, list[Any]] = {
            "keras-bert-zoo": [*BERT_ZOO, "predict", f"--model={model}", f"--input_file={path}"],
            "transformers, sorted": [*self._whole_peer, "predict", model, path],
        }
        commands["keras-bert-zoo, int8"] = [*commands["keras-bert-zoo"], "--precision=int8"]
        mine, theirs, _ = processes_in_turns(commands, self._options.runs)
        pairs = zip(*(map(json.loads, text.splitlines()) for text in (mine, theirs)), strict=True)
        gap = max(abs(a["probabilities"][0] - b["probabilities"][0]) for a, b in pairs)
        if gap > 1e-4:
            sys.exit(f"The probabilities differ by {gap:.1e}.")
        print(f"The probabilities agree to {gap:.0e}.")

    def tiny(self) -> None:
        """a whole process that trains and scores bert-tiny: 3 epochs on 14,000 SST-2 rows"""
        train, test = self._file_of(14_000), self._file_of(872, "dev")
        flags = ["--task=text-classification", "--model=bert-tiny", "--num_train_epochs=3"]
        flags += [f"--train_file={train}", f"--eval_file={test}", "--learning_rate=1e-4"]
        flags += [f"--output_dir={self._scratch / 'tiny'}", "--nosolve_head"]  # as the peer
        paths = [locate("bert-tiny"), train, test, self._scratch / "peer"]
        commands = {
            "keras-bert-zoo": [*BERT_ZOO, "finetune", *flags, "--overwrite_output_dir"],
            "transformers": [*self._whole_peer, "finetune", *paths],
        }
        mine, theirs = processes_in_turns(commands, self._options.runs)
        accuracies = " and ".join(f"{json.loads(text)['accuracy']:.4f}" for text in (mine, theirs))
        print(f"The accuracies are {accuracies}.")

    def tokenizer(self) -> None:
        """ids and offsets over the corpus: WordPiece, then the unigram"""
        texts = self._paragraphs()
        print(f"{sum(len(text.encode()) for text in texts) / 1e6:.1f} MB of text.")
        for name in (self._options.model, "xlm-roberta-base"):
            folder = str(locate(name, weights=False))
            job = {"kind": "tokenize", "model": folder, "texts": texts, "warm_up": 1}
            ours, peer = self._ours(job), self._peer("transformers, by tokenizers", job)
            check_agreement(ours, peer, 0)
            in_turns([ours, peer], 10 * self._options.rounds)

    def scaling(self) -> None:
        """bert-tiny on 0.2 and on 2 million rows: 200 steps, then evaluate and predict"""
        for count in (200_000, 2_000_000):
            path, run = self._file_of(count), self._scratch / f"run-{count}"
            flags = ["--task=text-classification", "--model=bert-tiny", f"--train_file={path}"]
            flags += [f"--num_train_epochs={6400 / count}", f"--held_out_share={1000 / count}"]
            commands = {
                "finetune": [*flags, f"--output_dir={run}"],
                "evaluate": [f"--model={run}", f"--eval_file={path}", "--eval_batch_size=256"],
                "predict": [f"--model={run}", f"--input_file={path}", f"--output_file={run}/a.csv"],
            }
            for name, flags in commands.items():
                whole_process(f"{name}, {count:,} rows", *BERT_ZOO, name, *flags)

    def prepare(self) -> None:
        """`prepare` on the corpus, repeated to 30 MB and to 300 MB"""
        documents = ("\n".join(lines) for lines in Corpus(str(self._options.data_dir / "corpus")))
        once, path = ("\n\n".join(documents) + "\n\n").encode(), self._scratch / "corpus.txt"
        for megabytes in (30, 300):
            with path.open("wb") as stream:
                stream.writelines([once] * round(megabytes * 1e6 / len(once)))
            flags = [f"--input_file={path}", "--tokenizer=bert-tiny", "--overwrite_output_dir"]
            size = path.stat().st_size / 1e6
            seconds, _ = whole_process(
                f"{size:.0f} MB", *BERT_ZOO, "prepare", *flags, f"--output_dir={self._scratch}/p"
            )
            print(f"{size / seconds / len(os.sched_getaffinity(0)):.2f} MB a second per core.")

    def memory(self) -> None:
        """the peak of a fine-tuning step on full rows, with and without recomputation"""
        for size, length in ((32, 128), (8, 512)):
            for recompute in (False, True):
                rows = self._long_rows(size, copies=length // 128)
                job = self._training_job(rows, size, length=length, recompute=recompute, turns=0)
                side = self._ours(job | {"is_checked": False})
                side.process.communicate()
                described = f"{size} rows of {length}, recomputation {'on' if recompute else 'off'}"
                print(f"{described}: {side.peak_bytes / 1e9:.2f} GB")
