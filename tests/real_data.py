"""The public data sets under BERT_ZOO_DATA, read without the package's own readers."""

import json
import os
import random
from pathlib import Path

import pytest


def path(name):
    folder = os.environ.get("BERT_ZOO_DATA")
    if not folder:
        pytest.skip("needs the public data sets: set BERT_ZOO_DATA")
    return Path(folder) / name


def squad(name, sample=None):
    rows = [
        {"context": paragraph["context"], **{k: qa[k] for k in ("id", "question", "answers")}}
        for article in json.loads(path(f"squad/{name}.json").read_text())["data"]
        for paragraph in article["paragraphs"]
        for qa in paragraph["qas"]
    ]
    return random.Random(0).sample(rows, sample) if sample else rows


def wnut_sentences(split):
    blocks = path(f"wnut17/{split}.conll").read_text().replace("\n\t\n", "\n\n").strip()
    return [[line.split("\t")[0] for line in block.split("\n")] for block in blocks.split("\n\n")]
