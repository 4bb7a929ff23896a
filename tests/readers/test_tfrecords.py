import gzip
import itertools
import tracemalloc

import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_bert_zoo.errors import InputError
from keras_bert_zoo.files.text_file import InputFile, Span
from keras_bert_zoo.pretraining import record_sets
from keras_bert_zoo.pretraining.corpus import Corpus
from keras_bert_zoo.readers import examples
from keras_bert_zoo.readers.sets import reader_for
from keras_bert_zoo.readers.tables.table import Table
from keras_bert_zoo.specs.data import ColumnMapping
from tests import tfrecords

ROWS = [{"text": f"Zoë {number}", "label": number % 2} for number in range(5)]
FRAME = 16 + len(tfrecords.example(ROWS[0]))
BY_TASK = {
    "text-classification": [*ROWS, {"text": "No label", "label": None}],
    "multi-label-classification": [{"text": "a", "labels": list("xy"[:n])} for n in range(3)],
    "regression": [{"sentence1": "a", "sentence2": "b", "score": 0.25}],
    "token-classification": [
        {"tokens": ["Oslo"], "tags": ["B-LOC"]},
        {"tokens": ["In", "Oslo"], "tags": ["O", "B-LOC"]},
    ],
    "multiple-choice": [{"context": "c", "choices": ["a", "b"], "label": 1}],
    "embedding": [{"query": "q", "passage": "p"}],
}


def found_in(path, task="text-classification", **columns):
    found = examples.stream(reader_for(task), str(path), ColumnMapping(**columns), True)
    return [(e.x, e.y, e.error) for e in found]


@pytest.mark.parametrize("task", BY_TASK)
def test_each_task_reads_records_as_it_reads_json_lines(read, tmp_path, task):
    expected = [(e.x, e.y, None) for e in read(reader_for(task), "a.jsonl", BY_TASK[task])]
    for name in ("a.tfrecord", "a.tfrecords.gz", "train-00000-of-00001", "unnamed.gz"):
        assert found_in(tfrecords.write(tmp_path / name, BY_TASK[task]), task) == expected


def test_answers_are_named_as_tensorflow_datasets_names_them(tmp_path):
    asked = {"question": "Where?", "context": "In Oslo."}
    rows = [
        asked | {"answers/text": t, "answers/answer_start": s} for t, s in (("Oslo", 3), ([], []))
    ]
    found = found_in(tfrecords.write(tmp_path / "a.tfrecord", rows), "question-answering")
    assert [y for _, y, _ in found] == [
        {"text": ["Oslo"], "answer_start": [3]},
        {"text": [], "answer_start": []},
    ]


def test_shards_are_one_table_as_a_folder_or_a_glob(tmp_path):
    whole = found_in(tfrecords.write(tmp_path / "a.tfrecord", ROWS))
    folder = tfrecords.write_shards(tmp_path / "Split-train", ROWS, 4)
    assert found_in(folder) == found_in(folder / "*.gz") == whole


def test_a_plain_file_that_begins_as_gzip_does_is_read(tmp_path):
    rows = ({"text": "a" * size, "label": 0} for size in itertools.count(35_500))
    row = next(row for row in rows if len(tfrecords.example(row)) == 0x8B1F)
    path = tfrecords.write(tmp_path / "a.tfrecord", [row])
    assert path.read_bytes()[:2] == gzip.compress(b"")[:2]
    assert found_in(path) == [({"text": row["text"]}, "0", None)]


@settings(max_examples=60)
@given(st.integers(0, 5 * FRAME - 1), st.booleans())
def test_any_damage_is_named_by_its_file_and_record(tmp_path_factory, place, is_cut):
    path = tfrecords.write(tmp_path_factory.getbasetemp() / "damaged.tfrecord", ROWS)
    content = bytearray(path.read_bytes())
    content[place] ^= 0x10
    path.write_bytes(content[: place + (place % FRAME == 0)] if is_cut else content)
    with pytest.raises(
        InputError, match=f"damaged.tfrecord: record {place // FRAME + 1}: .*damaged"
    ):
        found_in(path)


def test_a_job_goes_on_past_a_record_whose_content_is_damaged(tmp_path):
    path = tfrecords.write(tmp_path / "a.tfrecord", ROWS)
    path.write_bytes(path.read_bytes().replace(b" 2", b" 7"))
    errors = [error for _, _, error in found_in(path, keeps_bad_rows=True)]
    assert list(map(bool, errors)) == [False, False, True, False, False]


def test_a_cut_gzip_file_and_other_messages_are_refused(tmp_path):
    path = tfrecords.write(tmp_path / "a.tfrecord.gz", ROWS * 1000)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match=r"a.tfrecord.gz: record \d+: the file is damaged or cut"):
        found_in(path)
    with tf.io.TFRecordWriter(str(path := tmp_path / "b.tfrecord")) as writer:
        writer.write(b"a plain text")
    with pytest.raises(InputError, match=r"record 1: is not a tf\.train\.Example"):
        found_in(path)


@pytest.mark.integration
@pytest.mark.parametrize("name", ["a.tfrecord", "a.tfrecord.gz"])
def test_any_span_can_be_read_alone_and_the_whole_in_flat_memory(tmp_path, name):
    path = tfrecords.write(tmp_path / name, ({"text": f"{n:<999}"} for n in range(9000)))
    table = Table(InputFile(path), [["text"]])
    count, marks = table.marks()
    rows = table.rows_in(Span(8200, 8202, marks[-1]))
    assert count == 9000 and marks[-1].record > 8000
    assert [(row.where[-4:], int(row.cells["text"])) for row in rows] == [
        ("8201", 8200),
        ("8202", 8201),
    ]
    tracemalloc.start()
    assert sum(1 for _ in table) == 9000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**6


def test_records_of_texts_are_a_corpus_and_not_prepared_records(tmp_path, nano):
    folder = tfrecords.write_shards(tmp_path / "corpus", ROWS, 3)
    assert list(Corpus(str(folder))) == [[row["text"]] for row in ROWS]
    assert not record_sets.are_records(f"{folder}/*") and record_sets.are_records(str(nano.records))
