"""The public data sets under BERT_ZOO_DATA, read without the package's own readers."""

import csv
import json
import os
import random
from pathlib import Path

import pytest


def is_there():
    return bool(os.environ.get("BERT_ZOO_DATA"))


def path(name):
    if not is_there():
        pytest.skip("needs the public data sets: set BERT_ZOO_DATA")
    return Path(os.environ["BERT_ZOO_DATA"]) / name


def squad(name, sample=None):
    rows = [
        {"context": paragraph["context"], **{k: qa[k] for k in ("id", "question", "answers")}}
        for article in json.loads(path(f"squad/{name}.json").read_text())["data"]
        for paragraph in article["paragraphs"]
        for qa in paragraph["qas"]
    ]
    return random.Random(0).sample(rows, sample) if sample else rows


def wnut_rows(split):
    """Each sentence's words and its tags."""
    blocks = path(f"wnut17/{split}.conll").read_text().replace("\n\t\n", "\n\n").strip()
    sentences = ([line.split("\t") for line in block.split("\n")] for block in blocks.split("\n\n"))
    return [[list(column) for column in zip(*lines, strict=True)] for lines in sentences]


def wnut_sentences(split):
    return [words for words, _ in wnut_rows(split)]


def banking_texts(split):
    with path(f"banking77/{split}.csv").open(newline="") as stream:
        return [row["text"] for row in csv.DictReader(stream)]


def labelled_rows(name):
    """Of a file whose two columns are the text and the label."""
    dialect = {"delimiter": "\t", "quoting": csv.QUOTE_NONE} if name.endswith(".tsv") else {}
    with path(name).open(newline="") as stream:
        return list(csv.reader(stream, **dialect))[1:]


def all_texts():
    """Every line of every file, and every string of the JSON files."""

    def strings(value):
        if isinstance(value, dict):
            value = list(value.values())
        if isinstance(value, list):
            return [text for item in value for text in strings(item)]
        return [value] if isinstance(value, str) else []

    texts = []
    for file in sorted(filter(Path.is_file, path("").rglob("*"))):
        content = file.read_bytes().decode()
        if file.suffix == ".json":
            texts += strings(json.loads(content))
        elif file.suffix == ".jsonl":
            texts += strings([json.loads(line) for line in content.split("\n") if line])
        else:
            texts += content.split("\n")
    return list(dict.fromkeys(texts))
