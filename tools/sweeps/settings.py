"""The data sets and models on which the default schedule is compared with a sweep."""

import csv
import json
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

TINY, MINILM, DISTILBERT = "bert-tiny", "all-MiniLM-L6-v2", "distilbert-base-uncased"

Example = tuple[dict[str, Any], Any]  # the inputs by name, and the label
Splits = tuple[list[Example], list[Example]]  # to train on, and to score


class Setting(NamedTuple):
    task: str
    model: str
    read: Callable[[Path], Splits]  # from the folder of public data sets
    rows: int  # of the training split, drawn at random
    rates: tuple[float, ...]  # of the sweep
    epochs: tuple[int, ...]

    def splits(self, data: Path) -> Splits:
        training, scored = self.read(data)
        return random.Random(0).sample(training, self.rows), scored


def _table(path: Path) -> list[list[str]]:
    dialect: Any = {"delimiter": "\t", "quoting": csv.QUOTE_NONE} if path.suffix == ".tsv" else {}
    with path.open(newline="", encoding="utf-8") as stream:
        return list(csv.reader(stream, **dialect))[1:]


def _labelled(path: Path) -> list[Example]:
    return [({"text": text}, label) for text, label in _table(path)]


def banking77(data: Path) -> Splits:
    return _labelled(data / "banking77/train.csv"), _labelled(data / "banking77/test.csv")


def joined_banking77(data: Path) -> Splits:
    """Each text is one or two queries, of a fifth of the intents, and has the labels of both."""
    training, scored = banking77(data)
    intents, draws = sorted({label for _, label in scored})[::5], random.Random(0)

    def joined(examples: list[Example]) -> list[Example]:
        queries = [(x["text"], label) for x, label in examples if label in intents]
        groups = (zip(*draws.sample(queries, 1 + row % 2), strict=True) for row in range(800))
        return [({"text": " ".join(texts)}, sorted(set(labels))) for texts, labels in groups]

    return joined(training), joined(scored)


def sst2(data: Path) -> Splits:
    return _labelled(data / "glue/SST-2/train.tsv"), _labelled(data / "glue/SST-2/dev.tsv")


def qqp(data: Path) -> Splits:
    rows = _table(data / "glue/QQP/train-sample-noheader.tsv")
    examples = [({"text": row[3], "text_pair": row[4]}, row[5]) for row in rows]
    return examples[3000:], examples[:3000]


def stsb(data: Path) -> Splits:
    def read(split: str) -> list[Example]:
        rows = _table(data / f"glue/STS-B/{split}.tsv")
        return [({"text": row[7], "text_pair": row[8]}, float(row[9])) for row in rows]

    return read("train"), read("dev")


def wnut(data: Path) -> Splits:
    def read(split: str) -> list[Example]:
        text = (data / f"wnut17/{split}.conll").read_text("utf-8").replace("\n\t\n", "\n\n")
        blocks = (block.split("\n") for block in text.strip().split("\n\n"))
        columns = (zip(*(line.split("\t") for line in block), strict=True) for block in blocks)
        return [({"tokens": list(words)}, list(tags)) for words, tags in columns]

    return read("train"), read("dev")


def squad(data: Path) -> Splits:
    def read(name: str) -> list[Example]:
        return [
            ({"question": asked["question"], "context": paragraph["context"]}, _answers(asked))
            for article in json.loads((data / f"squad/{name}.json").read_text("utf-8"))["data"]
            for paragraph in article["paragraphs"]
            for asked in paragraph["qas"]
        ]

    return read("train-v1.1-head"), read("dev-v1.1")[::10]


def _answers(asked: dict[str, Any]) -> dict[str, list[Any]]:
    return {key: [answer[key] for answer in asked["answers"]] for key in ("text", "answer_start")}


_ONE_LABEL, _TAGS = "text-classification", "token-classification"
_TINY_RATES, _MINILM_RATES = (2e-4, 6e-4, 1.5e-3), (5e-5, 1.5e-4, 4e-4)

SETTINGS = {
    "banking77-tiny": Setting(_ONE_LABEL, TINY, banking77, 10_000, _TINY_RATES, (3, 10)),
    "qqp-tiny": Setting(_ONE_LABEL, TINY, qqp, 3000, _TINY_RATES, (3, 10)),
    "stsb-tiny": Setting("regression", TINY, stsb, 2000, _TINY_RATES, (3, 10)),
    "squad-tiny": Setting("question-answering", TINY, squad, 600, _TINY_RATES, (4, 12)),
    "several-minilm": Setting(
        "multi-label-classification", MINILM, joined_banking77, 200, _MINILM_RATES, (4, 16)
    ),
    "wnut-minilm": Setting(_TAGS, MINILM, wnut, 500, _MINILM_RATES, (3, 10)),
    "sst2-distilbert": Setting(_ONE_LABEL, DISTILBERT, sst2, 100, (2e-5, 5e-5, 1.5e-4), (4, 16)),
    # These two had no part in choosing the rule.
    "wnut-tiny": Setting(_TAGS, TINY, wnut, 3394, _TINY_RATES, (3, 10)),
    "sst2-minilm": Setting(_ONE_LABEL, MINILM, sst2, 500, _MINILM_RATES, (3, 10)),
}
