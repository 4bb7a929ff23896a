"""SageMaker Ground Truth, Prodigy's yes and no, Label Studio's taxonomies, and `datasets`."""

import gzip
import json

import pyarrow as pa
import pytest

from keras_bert_zoo.errors import InputError
from keras_bert_zoo.readers import examples, sentences, tagged
from keras_bert_zoo.specs.data import ColumnMapping

TEXTS, LABELS = ["Zoë's tap drips.", "Two bills came.", "No heat."], ["repair", "billing", "repair"]
NAMES = ["repair", "billing"]


def pairs(found):
    return [(example.x["text"], example.y) for example in found if not example.flaw]


def job(text, value, kind, name="topic", **metadata):
    return {
        "source": text,
        name: value,
        f"{name}-metadata": {"type": f"groundtruth/{kind}", **metadata},
    }


def taxonomy(text, *paths):
    result = {"from_name": "topic", "type": "taxonomy", "value": {"taxonomy": list(paths)}}
    return {"data": {"text": text}, "annotations": [{"result": [result]}]}


def binary(text, label, answer):
    return {"text": text, "label": label, "answer": answer, "_view_id": "classification"}


ROWS = list(zip(TEXTS, LABELS, strict=True))
MANIFEST = [job(t, NAMES.index(n), "text-classification", **{"class-name": n}) for t, n in ROWS]
FILES = {
    "output.manifest": (MANIFEST, LABELS),
    "prodigy.jsonl": (
        [binary(t, "repair", "accept" if n == "repair" else "reject") for t, n in ROWS],
        ["repair", "not repair", "repair"],
    ),
    "studio.jsonl": ([taxonomy(t, ["Home", n]) for t, n in ROWS], [f"Home/{n}" for n in LABELS]),
}
SAVED_AS = {
    "plain": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: text.encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n\n")).encode(),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("form", SAVED_AS)
def test_an_export_gives_its_labels_names_however_it_was_saved(read, name, form):
    rows, labels = FILES[name]
    content = SAVED_AS[form]("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
    assert pairs(read(sentences.read_labelled, name, content)) == list(
        zip(TEXTS, labels, strict=True)
    )


def test_ground_truths_other_jobs_and_its_failures(read):
    failed = job("Lost.", None, "text-classification", **{"failure-reason": "ClientError"})
    chosen = {"text": "source", "label": "topic"}
    rows = [*MANIFEST, failed, {"source": "Not yet."}]
    assert pairs(read(sentences.read_labelled, "a.manifest", rows, chosen=chosen)) == ROWS
    assert read(sentences.read_labelled, "a.manifest", rows[-1:], False)[0].x == {
        "text": "Not yet."
    }

    names = {"class-map": {"0": "repair", "2": "urgent"}}
    rows = [job("a", [2, 0], "text-classification-multilabel", **names)]
    assert pairs(read(sentences.read_multi_labelled, "a.jsonl", rows)) == [
        ("a", ["urgent", "repair"])
    ]

    spans = {"annotations": {"entities": [{"label": "LOC", "startOffset": 3, "endOffset": 7}]}}
    (found,) = read(tagged.read_tagged, "a.manifest", [job("In Oslo", spans, "text-span")])
    assert found.y == [{"start": 3, "end": 7, "type": "LOC"}]

    chained = [
        MANIFEST[0] | job(TEXTS[0], 0, "text-classification", "mood", **{"class-name": "calm"})
    ]
    with pytest.raises(InputError, match="Choose one with --label_column"):
        read(sentences.read_labelled, "a.manifest", chained)


def test_a_reject_is_a_no_only_to_the_label_that_was_asked_about(read):
    rows, _ = FILES["prodigy.jsonl"]
    ignored = binary("Hm.", "repair", "ignore")
    found = read(sentences.read_labelled, "a.jsonl", [*rows, ignored])
    assert found[0].labels == ("not repair", "repair") and found[-1].flaw
    assert [e.y for e in read(sentences.read_multi_labelled, "a.jsonl", rows)] == [
        ["repair"],
        [],
        ["repair"],
    ]

    rows = [*rows, binary(TEXTS[1], "billing", "accept"), binary(TEXTS[0], "billing", "reject")]
    assert sorted(pairs(read(sentences.read_labelled, "a.jsonl", rows))) == sorted(ROWS)
    rows.append(binary(TEXTS[2], "urgent", "accept"))
    found = read(sentences.read_multi_labelled, "a.jsonl", rows)
    assert [e.y for e in found] == [["repair"], ["billing"], ["repair", "urgent"]]


def test_a_taxonomy_is_read_from_label_studios_other_forms(read):
    paths = [["Home", "Repair"], ["Office"]]
    expected = [("a", ["Home/Repair", "Office"])]
    assert pairs(read(sentences.read_multi_labelled, "a.json", [taxonomy("a", *paths)])) == expected
    cell = json.dumps([{"taxonomy": paths}]).replace('"', '""')
    found = read(
        sentences.read_multi_labelled,
        "a.csv",
        f'text,topic\na,"{cell}"\n',
        chosen={"label": "topic"},
    )
    assert pairs(found) == expected


def save_to_disk(folder):
    features = {"label": {"_type": "ClassLabel", "names": NAMES}}
    table = pa.table({"text": TEXTS, "label": list(map(NAMES.index, LABELS))})
    table = table.replace_schema_metadata(
        {"huggingface": json.dumps({"info": {"features": features}})}
    )
    shards = {"data-00000-of-00002.arrow": table[:2], "data-00001-of-00002.arrow": table[2:]}
    folder.mkdir(parents=True)
    for name, rows in (shards | {"cache-1f.arrow": table}).items():
        with pa.ipc.new_stream(folder / name, table.schema) as writer:
            writer.write_table(rows, max_chunksize=1)
    (folder / "state.json").write_text(
        json.dumps({"_data_files": [{"filename": n} for n in shards]})
    )
    (folder / "dataset_info.json").write_text(json.dumps({"features": features}))


def test_a_saved_dataset_is_read_by_its_split_and_a_cut_one_is_named(tmp_path):
    def read(path):
        return pairs(examples.stream(sentences.read_labelled, str(path), ColumnMapping(), True))

    for split in ("train", "test"):
        save_to_disk(tmp_path / split)
    (tmp_path / "dataset_dict.json").write_text('{"splits": ["train", "test"]}')
    with pytest.raises(InputError, match=f"Name one: {tmp_path}/train, {tmp_path}/test"):
        read(tmp_path)
    assert read(tmp_path / "train") == ROWS
    shard = tmp_path / "test/data-00000-of-00002.arrow"
    shard.write_bytes(shard.read_bytes()[:-20])
    with pytest.raises(InputError, match="a damaged or cut-off Arrow file"):
        read(tmp_path / "test")
