"""Runs a comparison of the papers over several seeds, and writes its table with the spread.

Each row is pre-trained, scored on held-out documents and, given --finetune, fine-tuned. Every step
is a `bert-zoo` run under --output_dir, so the same command resumes, and rows share what is alike.
"""

import argparse
import contextlib
import hashlib
import io
import json
import math
import shlex
import statistics
import sys
import time
from pathlib import Path
from typing import Any

from studies import STUDIES, Row

from keras_bert_zoo.cli import main as bert_zoo
from keras_bert_zoo.errors import InputError
from keras_bert_zoo.files import atomic
from keras_bert_zoo.pretraining.corpus import Corpus

_SECONDS = "seconds.json"
_TIMED_SHARES = (0.02, 0.2)  # of the steps, for two trials whose difference has no start-up in it


class Ablation:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        texts = (json.dumps(document) for document in Corpus(options.input_file))
        digest = hashlib.sha256()
        for text in texts:
            digest.update(text.encode())
        self.corpus_digest = digest.hexdigest()

    def run(self, command: str, result: str, *arguments: str, **flags: Any) -> Path:
        """In a folder that is named for the flags. `result` is the file that it writes last."""
        given = [*(f"--{name}={value}" for name, value in flags.items()), *arguments]
        name = hashlib.sha256(json.dumps([self.corpus_digest, given]).encode()).hexdigest()[:10]
        folder: Path = self.options.output_dir / command / name
        if not (folder / result).exists():
            print(f"\nbert-zoo {command} {shlex.join(given)}", file=sys.stderr)
            began = time.process_time()
            with contextlib.redirect_stdout(io.StringIO()):
                status = bert_zoo.run([command, *given, f"--output_dir={folder}"])
            if status:
                sys.exit(status)
            atomic.write_json(folder / _SECONDS, time.process_time() - began)
        return folder

    def prepared(self, packing: str, **others: Any) -> Path:
        """All hold out the same documents."""
        options = self.options
        tokenizer = options.tokenizer or self.run(
            "vocab", "vocab.txt", input_file=options.input_file, vocab_size=options.vocab_size
        )
        flags = {"input_file": options.input_file, "tokenizer": tokenizer, "packing": packing}
        flags |= {
            "max_seq_length": options.max_seq_length,
            "held_out_share": options.held_out_share,
        }
        return self.run("prepare", "records.json", **flags, **others)

    def records(self, row: Row) -> tuple[str, str]:
        """For training, and held out."""
        # Ten copies either way, so that the masks alone differ, and the same held-out records.
        training = self.prepared(row.packing, masking=row.masking, dupe_factor=10)
        held_out = self.prepared(row.packing) / "held_out"
        shards = sorted(map(str, training.glob("*.tfrecord")))
        if row.half_of_data and len(shards) < 2:
            sys.exit("Half of the data takes a corpus of two shards: 2 million characters or more.")
        return ",".join(shards[: len(shards) // 2] if row.half_of_data else shards), str(held_out)

    def architecture(self, row: Row) -> str:
        sizes = map(int, self.options.architecture.split("-"))
        layers, width, heads = (max(round(n * f), 1) for n, f in zip(sizes, row.size, strict=True))
        return f"{layers}-{round(width / heads) * heads}-{heads}"

    def pretrained(self, row: Row, steps: float, seed: int) -> Path:
        options, (training, held_out) = self.options, self.records(row)
        first = row.first_batch and max(round(row.first_batch * options.train_batch_size), 1)
        return self.run(
            "pretrain",
            "config.json",
            *row.flags,
            *[f"--first_train_batch_size={first}"] * bool(first),
            *shlex.split(options.pretrain),
            architecture=self.architecture(row),
            objective=row.objective,
            input_file=training,
            eval_file=held_out,
            train_batch_size=options.train_batch_size,
            gradient_accumulation_steps=row.batch,
            num_train_steps=max(round(steps), 1),
            learning_rate=options.learning_rate * row.rate,
            seed=seed,
        )

    def seconds_per_step(self, row: Row) -> float:
        few, more = (math.ceil(share * self.options.num_train_steps) for share in _TIMED_SHARES)
        self.pretrained(row, 1, 0)  # which pays for what a process does only once
        less, longer = (_seconds(self.pretrained(row, steps, 0)) for steps in (few, more))
        if longer <= less or more == few:
            sys.exit("The steps are too few to be timed. Raise --num_train_steps.")
        return (longer - less) / (more - few)

    def timed(self, row: Row, baseline: Row, seed: int) -> tuple[Path, dict[str, float]]:
        """All such rows are scored on the same records, with the same masks."""
        budget = (row.time or 1) * self.seconds_per_step(baseline) * self.options.num_train_steps
        model = self.pretrained(row, steps := budget / self.seconds_per_step(row), seed)
        common = self.prepared("doc_sentences", masking="static", dupe_factor=5) / "held_out"
        loss = _metrics(self.run("evaluate", "metrics.json", model=model, eval_file=common))["loss"]
        return model, {"steps": round(steps), "CPU seconds": _seconds(model), "loss": loss}

    def scores(self, row: Row, baseline: Row, seed: int) -> dict[str, float]:
        options = self.options
        if row.time:
            model, scores = self.timed(row, baseline, seed)
        else:
            model = self.pretrained(row, options.num_train_steps * row.steps / row.batch, seed)
            scores = {"perplexity": _metrics(model)["masked_lm_perplexity"]}
        if options.finetune:
            flags = (*shlex.split(options.finetune), *row.finetuning)
            if any("bilstm" in flag for flag in row.finetuning):
                flags += (f"--bilstm_size={self.architecture(row).split('-')[1]}",)
            tuned = _metrics(self.run("finetune", "config.json", *flags, model=model, seed=seed))
            if options.metric not in tuned:
                sys.exit(f"--metric: the task has no {options.metric}.")
            scores[options.metric] = tuned[options.metric]
        return scores

    def table(self, study: str) -> str:
        seeds, lines = self.options.seeds, []
        for row in STUDIES[study]:
            if row.finetuning and not self.options.finetune:
                sys.exit(f"{study} needs --finetune, with a task that has a token or a span head.")
        for row in STUDIES[study]:
            found = [self.scores(row, STUDIES[study][0], seed) for seed in seeds]
            cells = (spread([scores[name] for scores in found]) for name in found[0])
            lines.append([row.name or self.architecture(row), *cells])
        header = [study, *found[0]]
        table = (f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *lines))
        note = f"The mean ± the standard deviation over {len(seeds)} seeds."
        if "perplexity" in header:
            note += " Perplexities compare only within one objective and input format."
        return "\n".join([*table, "", note, ""])


def _metrics(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "metrics.json").read_text())


def _seconds(folder: Path) -> float:
    return json.loads((folder / _SECONDS).read_text())


def spread(values: list[float]) -> str:
    digits = 1 if statistics.mean(values) > 20 else 3
    return f"{statistics.mean(values):.{digits}f} ± {statistics.stdev(values):.{digits}f}"


def main() -> None:
    parser = argparse.ArgumentParser(
        "tools/ablate", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("studies", nargs="+", choices=STUDIES)
    add("--input_file", required=True, help="the corpus")
    add("--output_dir", type=Path, required=True, help="for the runs, and STUDY.md")
    add("--seeds", type=int, nargs="+", default=[1, 2, 3], help="two or more")
    add("--architecture", default="4-192-3", help="the baseline's layers-hidden-heads")
    add("--tokenizer", help="in place of a learnt vocabulary")
    add("--vocab_size", type=int, default=8000, help="of a learnt vocabulary")
    add("--max_seq_length", type=int, default=128, help="of the records")
    add("--held_out_share", type=float, default=0.02, help="of the documents")
    add("--num_train_steps", type=int, default=10_000, help="of the baseline")
    add("--train_batch_size", type=int, default=32, help="of the baseline")
    add("--learning_rate", type=float, default=1e-4, help="of the baseline")
    add("--pretrain", default="", help="more flags for `bert-zoo pretrain`, as one argument")
    add("--finetune", default="", help="the task and data flags for `bert-zoo finetune`, likewise")
    add("--metric", default="f1", help="the fine-tuning score to show")
    options = parser.parse_args()
    if len(set(options.seeds)) < 2:
        parser.error("a spread takes two seeds or more")
    if (
        not all(part.isdigit() for part in options.architecture.split("-"))
        or options.architecture.count("-") != 2
    ):
        parser.error("--architecture is layers-hidden-heads, such as 12-768-12")
    try:
        ablation = Ablation(options)
    except InputError as error:
        sys.exit(f"Error: {error}")
    for study in options.studies:
        table = ablation.table(study)
        atomic.write_text(options.output_dir / f"{study}.md", table)
        print(table, flush=True)


if __name__ == "__main__":
    main()
