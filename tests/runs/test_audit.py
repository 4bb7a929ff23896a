import csv
import random

import pytest

from tests import real_data
from tests.samples import write_rows

pytestmark = pytest.mark.integration


def suspects(command, folder, rows, model):
    file = write_rows(folder / "train.csv", rows)
    command("audit", model=model, train_file=file, output_file=folder / "suspects.csv")
    assert (folder / "suspects.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    with (folder / "suspects.csv").open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def test_it_finds_130_of_150_flipped_labels_in_banking77(command, tmp_path):
    rows, rng = (
        random.Random(0).sample(real_data.labelled_rows("banking77/train.csv"), 3000),
        random.Random(2),
    )
    rows, labels = (
        [[" ".join(text.split()), label] for text, label in rows],
        sorted({label for _, label in rows}),
    )
    flipped = {place + 2: rows[place][1] for place in rng.sample(range(3000), 150)}  # by line
    for line, right in flipped.items():
        rows[line - 2][1] = rng.choice([label for label in labels if label != right])
    first = suspects(command, tmp_path, rows, "all-MiniLM-L6-v2")[:150]
    found = [row for row in first if int(row["line"]) in flipped]
    mended = sum(row["suggested_label"] == flipped[int(row["line"])] for row in found)
    print(f"{len(found)} found, and {mended} of them get their own label back")
    assert len(found) >= 130 and mended >= 100


def test_equal_texts_with_other_labels_are_listed_and_a_formula_stays_text(command, nano, tmp_path):
    rows = [(f"{label} {label} {label} {n}", label) for n in range(10) for label in ("good", "bad")]
    rows += [("=good good good", "good"), ("=GOOD  good good", "bad"), ("far", "rare")]
    listed = {int(row["line"]): row for row in suspects(command, tmp_path, rows, nano.model)}
    assert {22, 23} <= listed.keys() and 24 not in listed
    assert (listed[23]["text"], listed[23]["suggested_label"]) == ("'=GOOD  good good", "good")
    assert listed[23]["note"].endswith("train.csv:22 has the same text as good")
    scores = [float(row["score"]) for row in listed.values()]
    assert scores == sorted(scores, reverse=True)
