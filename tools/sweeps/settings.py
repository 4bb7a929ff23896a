"""The data sets and models on which the defaults are compared with a sweep."""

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

    @property
    def poolings(self) -> tuple[str | None, ...]:
        """A tagger and a span model have none."""
        return (None,) if self.task in (_TAGS, "question-answering") else ("cls", "mean")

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


def _articles(data: Path) -> list[dict[str, Any]]:
    names = ("train-v1.1-head", "dev-v1.1")
    files = (json.loads((data / f"squad/{name}.json").read_text("utf-8")) for name in names)
    return [article for file in files for article in file["data"]]


def _halved(examples: list[Example], most_scored: int) -> Splits:
    shuffled = random.Random(0).sample(examples, len(examples))
    return shuffled[len(examples) // 2 :], shuffled[: min(len(examples) // 2, most_scored)]


def question_topics(data: Path) -> Splits:
    """A SQuAD question has its article's title, of 59."""
    examples: list[Example] = [
        ({"text": asked["question"]}, article["title"])
        for article in _articles(data)
        for paragraph in article["paragraphs"]
        for asked in paragraph["qas"]
    ]
    return _halved(examples, 2000)


def paragraph_topics(data: Path) -> Splits:
    """So has a paragraph, of a third of the articles. Most have over 128 tokens."""
    examples: list[Example] = [
        ({"text": paragraph["context"]}, article["title"])
        for article in _articles(data)[::3]
        for paragraph in article["paragraphs"]
    ]
    return _halved(examples, 500)


def rare_tags(data: Path) -> Splits:
    """Each text is one to three queries or questions, with their intents and topics as tags.

    The nth of the 136 tags is drawn 1/n times as often as the first, as real tags are.
    """
    pairs = zip(banking77(data), question_topics(data), strict=True)
    training, scored = (queries + questions for queries, questions in pairs)
    draws = random.Random(0)
    tags = draws.sample(known := sorted({tag for _, tag in scored}), len(known))
    odds = [1 / rank for rank in range(1, len(tags) + 1)]

    def joined(examples: list[Example]) -> list[Example]:
        texts = {tag: [x["text"] for x, own in examples if own == tag] for tag in tags}
        groups = (dict.fromkeys(draws.choices(tags, odds, k=1 + row % 3)) for row in range(1500))
        return [
            ({"text": " ".join(draws.choice(texts[tag]) for tag in group)}, sorted(group))
            for group in groups
        ]

    return joined(training), joined(scored)


_ONE_LABEL, _SEVERAL = "text-classification", "multi-label-classification"
_TAGS = "token-classification"
_TINY_RATES, _MINILM_RATES = (2e-4, 6e-4, 1.5e-3), (5e-5, 1.5e-4, 4e-4)

SETTINGS = {
    "banking77-tiny": Setting(_ONE_LABEL, TINY, banking77, 10_000, _TINY_RATES, (3, 10)),
    "qqp-tiny": Setting(_ONE_LABEL, TINY, qqp, 3000, _TINY_RATES, (3, 10)),
    "stsb-tiny": Setting("regression", TINY, stsb, 2000, _TINY_RATES, (3, 10)),
    "squad-tiny": Setting("question-answering", TINY, squad, 600, _TINY_RATES, (4, 12)),
    "several-minilm": Setting(_SEVERAL, MINILM, joined_banking77, 200, _MINILM_RATES, (4, 16)),
    "wnut-minilm": Setting(_TAGS, MINILM, wnut, 500, _MINILM_RATES, (3, 10)),
    "sst2-distilbert": Setting(_ONE_LABEL, DISTILBERT, sst2, 100, (2e-5, 5e-5, 1.5e-4), (4, 16)),
    "wnut-tiny": Setting(_TAGS, TINY, wnut, 3394, _TINY_RATES, (3, 10)),
    "sst2-minilm": Setting(_ONE_LABEL, MINILM, sst2, 500, _MINILM_RATES, (3, 10)),
    # These three had no part in choosing the rules.
    "questions-tiny": Setting(_ONE_LABEL, TINY, question_topics, 1500, _TINY_RATES, (3, 10)),
    "paragraphs-tiny": Setting(_ONE_LABEL, TINY, paragraph_topics, 200, _TINY_RATES, (4, 12)),
    "rare-tags-tiny": Setting(_SEVERAL, TINY, rare_tags, 1000, _TINY_RATES, (4, 12)),
}
