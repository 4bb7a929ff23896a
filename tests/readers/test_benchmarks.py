import json
import os

import pytest

from keras_bert_zoo.readers import benchmarks
from tests import real_data

SIZES = {
    "cola": (8551, 1043, 1063),
    "sst2": (67349, 872, 1821),
    "mrpc": (3668, 408, 1725),
    "qqp": (1, 1, 1),
    "stsb": (5749, 1500, 1379),
    "mnli": (6, 5, 5, 5, 5),
    "qnli": (5, 5463, 5463),
    "rte": (2490, 277, 3000),
    "wnli": (635, 71, 146),
}


@pytest.fixture
def tfds_from(monkeypatch, tmp_path):
    """Lets tensorflow-datasets really prepare a set, with its downloads answered by local files."""
    import tensorflow_datasets as tfds

    # It reads TFDS_DATA_DIR on import, so setting that now would leave toy sets in the home folder.
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "prepared"))
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)

    def answer_with(files):
        for method in ("download", "download_and_extract"):
            monkeypatch.setattr(tfds.download.DownloadManager, method, lambda *_: files)

    return answer_with


def assert_same_examples(name, folder):
    benchmark = benchmarks.find(name)
    for split in benchmark.splits:
        both = (
            benchmark.read(split, source, not split.startswith("test")) for source in (None, folder)
        )
        prepared, local = (
            [(e.x, pytest.approx(e.y) if isinstance(e.y, float) else e.y) for e in part]
            for part in both
        )
        if not name.startswith("glue"):  # these have no index to restore the order by
            prepared, local = sorted(prepared, key=str), sorted(local, key=str)
        assert local and [(x, getattr(y, "expected", y)) for x, y in prepared] == local


@pytest.mark.integration
@pytest.mark.parametrize("name", SIZES)
def test_glues_files_give_their_published_row_counts(name):
    benchmark = benchmarks.find(f"glue/{name}")
    splits = [benchmark.read(s, real_data.path("glue"), s[:4] != "test") for s in benchmark.splits]
    assert tuple(map(len, splits)) == SIZES[name]
    assert not any(example.flaw for split in splits for example in split)


@pytest.mark.integration
def test_mrpc_through_tensorflow_datasets_is_mrpc_from_its_files(tfds_from, tmp_path):
    folder = real_data.path("glue/MRPC")
    train, dev = (
        (folder / f"{name}.tsv").read_bytes().splitlines(True) for name in ("train", "dev")
    )
    (tmp_path / "all").write_bytes(b"".join(train + dev[1:]))
    (tmp_path / "ids").write_bytes(b"\n".join(b"\t".join(row.split(b"\t")[1:3]) for row in dev[1:]))
    tfds_from({"train": tmp_path / "all", "dev_ids": tmp_path / "ids", "test": folder / "test.tsv"})
    assert_same_examples("glue/mrpc", folder)


@pytest.mark.integration
@pytest.mark.parametrize("name", [name for name in SIZES if name != "mrpc"])
def test_the_other_glue_tasks_are_the_same_both_ways(tfds_from, tmp_path, name):
    folder = benchmarks.find(f"glue/{name}").folder
    (tmp_path / folder).mkdir()
    for file in real_data.path(f"glue/{folder}").glob("*.tsv"):
        (tmp_path / folder / file.name).write_bytes(
            b"".join(file.read_bytes().splitlines(True)[:30])
        )
    tfds_from(os.fspath(tmp_path))
    assert_same_examples(f"glue/{name}", tmp_path)


@pytest.mark.integration
@pytest.mark.parametrize("version", ["v1.1", "v2.0"])
def test_squad_is_the_same_both_ways(tfds_from, tmp_path, version):
    article = json.loads(real_data.path(f"squad/dev-{version}.json").read_text())["data"][0]
    files = {split: tmp_path / f"{split}-{version}.json" for split in ("train", "dev")}
    for file, paragraphs in zip(files.values(), (slice(3), slice(3, 6)), strict=True):
        file.write_text(
            json.dumps({"data": [article | {"paragraphs": article["paragraphs"][paragraphs]}]})
        )
    tfds_from(files)
    assert_same_examples(f"squad/{version}", tmp_path)


def test_conll_is_the_same_both_ways(tfds_from, tmp_path):
    sentence = "Ana NNP B-NP B-PER\nLima NNP I-NP I-PER\nleft VBD B-VP O\n\n"
    for name in ("train", "valid", "test"):
        (tmp_path / f"{name}.txt").write_text(f"-DOCSTART- -X- -X- O\n\n{sentence}")
    tfds_from(tmp_path)
    assert_same_examples("conll2003", tmp_path)
    (prepared,) = benchmarks.find("conll2003").read("dev", tmp_path / "prepared")
    assert prepared.y == ["B-PER", "I-PER", "O"]
