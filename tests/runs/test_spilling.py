"""A run whose rows are on disk ends exactly as one that holds them."""

import json
import subprocess
import sys
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.files import spill
from tests.samples import TO_LEARN, quick_only

pytestmark = pytest.mark.integration

LABEL_COLUMNS = {"question-answering": "answers", "token-classification": "entities"}


@pytest.fixture
def both_ways(command, tmp_path, monkeypatch):
    """Fine-tunes and evaluates, in chunks whose widths differ, and compares all that is written."""
    chunks = arrays.ExampleColumns.chunks
    monkeypatch.setattr(arrays.ExampleColumns, "chunks", lambda rows, size=3: chunks(rows, size))

    def run(rows, **flags):
        (file := tmp_path / "rows.jsonl").write_text("".join(json.dumps(r) + "\n" for r in rows))
        flags |= {"train_file": file, "train_batch_size": 4, "num_train_epochs": 2}
        flags |= {"unlabelled_file": file} if "teacher" in flags else {}
        has_mistakes, found = flags["task"] not in ("fill-mask", "embedding"), []
        for most in (spill.MOST_HELD_BYTES, 0):
            monkeypatch.setattr(spill, "MOST_HELD_BYTES", most)
            folder = tmp_path / str(most)
            command("finetune", **flags, held_out_share=0.3, output_dir=folder)
            mistakes = {"mistakes_file": folder / "mistakes.jsonl"} if has_mistakes else {}
            scores = command("evaluate", model=folder, eval_file=file, **mistakes).out
            files = [p for p in folder.glob("*.*") if p.suffix not in (".md", ".flags")]
            found.append({p.name: p.read_bytes() for p in files if p.name != "run.json"})
            found[-1]["scores"] = scores
        assert "model.safetensors" in found[0] and found[0] == found[1]

    return run


def rows_for(task):
    sample, column = TO_LEARN[task], LABEL_COLUMNS.get(task, "label")
    return arrays.transpose(sample.x | ({column: sample.y} if sample.y else {})) * 3


@pytest.mark.eager
@pytest.mark.parametrize(
    "task", quick_only(TO_LEARN, "token-classification", "multi-label-classification")
)
def test_each_task(both_ways, nano, task):
    both_ways(rows_for(task), task=task, model=nano.model)


@pytest.mark.slow
def test_tagged_words(both_ways, nano):
    rows = [{"tokens": ["we", "go"] * n, "tags": ["B-PER", "O"] * n} for n in range(1, 12)]
    both_ways(rows, task="token-classification", model=nano.model)


@pytest.mark.slow
def test_a_student_of_windows_that_is_calibrated(both_ways, command, nano, tmp_path):
    task = "text-classification"
    both_ways(rows_for(task), task=task, model=nano.model)
    (tmp_path / "0").rename(tmp_path / "teacher")
    how = {"long_text": "windows", "max_seq_length": 8, "calibrate": True}
    how |= {"teacher": tmp_path / "teacher", "overwrite_output_dir": True}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spill, "MOST_HELD_BYTES", 2**23)
        both_ways(rows_for(task), task=task, model=nano.model, **how)


@given(st.lists(st.text() | st.binary(max_size=9) | st.none(), min_size=1), st.slices(20))
def test_a_spilled_sequence_reads_as_its_list(items, part):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spill, "MOST_HELD_BYTES", 0)
        kept = spill.materialize(items)
    lazy, plain = spill.mapped(repr, spill.joined(kept, items)), list(map(repr, items * 2))
    assert isinstance(kept, spill.Lazy)
    assert (list(lazy), lazy[part], lazy[-1]) == (plain, plain[part], plain[-1])
    distinct = list(dict.fromkeys(plain))
    assert spill.numbered(lazy).tolist() == list(map(distinct.index, plain))


def test_what_is_spilled_is_not_held(monkeypatch):
    monkeypatch.setattr(spill, "MOST_HELD_BYTES", 2**16)
    spill.materialize([b"for the imports" * 9999])
    tracemalloc.start()
    try:
        kept = spill.materialize(f"{number:01000}" for number in range(50_000))
        assert sum(map(int, kept)) == sum(range(50_000))
        assert tracemalloc.get_traced_memory()[1] < 5e6  # of 50 MB
    finally:
        tracemalloc.stop()


def test_a_process_that_has_just_spilled_ends_cleanly_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    program = (
        "from keras_bert_zoo.files import spill; print(len(spill.materialize([b'a' * 10**7])))"
    )
    for _ in range(5):  # it is a race
        assert subprocess.check_output([sys.executable, "-c", program]) == b"1\n"
    assert not list(tmp_path.iterdir())
