import datetime
import decimal
import random

import pyarrow as pa
import pytest
from pyarrow import parquet

from tests import toy
from tests.samples import model_for


def warehouse(count, seed=0):
    """With the types that a round trip through Python would change."""
    rng, keys = random.Random(seed), range(count)
    return pa.table(
        {
            "key": pa.array([2**60 + key for key in keys], pa.uint64()),
            "text": [" ".join(rng.choices(toy.WORDS, k=rng.randint(1, 12))) for _ in keys],
            "seen": pa.array([10**18 + key for key in keys], pa.timestamp("ns", "Europe/Oslo")),
            "day": [datetime.date(2026, 1, 1 + key % 28) for key in keys],
            "price": pa.array([decimal.Decimal(key) / 100 for key in keys], pa.decimal128(9, 2)),
            "hash": [b"\xff" + key.to_bytes(3) for key in keys],
            "shop": pa.array([f"s{key % 3}" for key in keys]).dictionary_encode(),
            "extra": [{"sizes": [key, None], "rate": float("inf")} for key in keys],
        }
    )


@pytest.fixture
def table(tmp_path):
    """300 rows in two files of several row groups, beside an empty one."""
    rows = warehouse(300)
    (tmp_path / "in").mkdir()
    for name, part in (("a", rows[:130]), ("b", rows[:0]), ("c", rows[130:])):
        parquet.write_table(part, tmp_path / f"in/{name}.parquet", row_group_size=50)
    (tmp_path / "in/_SUCCESS").touch()
    return rows


@pytest.fixture(scope="session")
def saved(nano, tmp_path_factory):
    root = tmp_path_factory.mktemp("saved")

    def folder(task="text-classification"):
        if not (root / task).exists():
            model_for(task, nano.model).save_pretrained(root / task)
        return root / task

    return folder
