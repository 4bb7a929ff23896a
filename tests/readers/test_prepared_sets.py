"""`--dataset` on sets that tensorflow-datasets builds here."""

import json

import numpy as np
import pytest

from keras_bert_zoo.readers.sets import DataSource, reader_for
from keras_bert_zoo.specs.data import DataOptions

pytestmark = pytest.mark.integration


@pytest.fixture
def tfds(monkeypatch):
    import tensorflow_datasets

    monkeypatch.setattr(tensorflow_datasets.core.utils.gcs_utils, "_is_gcs_disabled", True)
    return tensorflow_datasets


@pytest.fixture
def build(tfds, tmp_path):
    def built(name, features, splits, **options):
        tfds.dataset_builders.store_as_tfds_dataset(
            name=name,
            version="1.0.0",
            features=tfds.features.FeaturesDict(features),
            split_datasets={split: list(enumerate(rows)) for split, rows in splits.items()},
            data_dir=tmp_path / "sets",
            disable_shuffling=True,
            **options,
        )
        return {"dataset": name, "data_dir": tmp_path / "sets"}

    return built


def training_set(flags, task):
    data = DataOptions(**flags)
    return DataSource(data).training_set(reader_for(task), data.columns())


@pytest.mark.parametrize("file_format", ["tfrecord", "array_record"])
def test_class_labels_give_the_names_and_an_image_is_passed_over(tfds, build, file_format):
    features = {
        "review": {"body": tfds.features.Text()},
        "mood": tfds.features.ClassLabel(names=["glad", "cross"]),
        "photo": tfds.features.Image(shape=(1, 1, 3)),
    }
    photo = np.zeros((1, 1, 3), np.uint8)
    rows = [{"review": {"body": f"Zoë {n}"}, "mood": n, "photo": photo} for n in (1, 0, -1)]
    flags = build("reviews", features, {"train": rows}, file_format=file_format)
    found = training_set(flags, "text-classification")
    assert [(e.x["text"], e.y) for e in found] == [("Zoë 1", "cross"), ("Zoë 0", "glad")]
    assert found[0].labels == ("glad", "cross")


def test_the_supervised_keys_choose_among_several_texts(tfds, build):
    features = {name: tfds.features.Text() for name in ("title", "body", "topic")}
    flags = build("keyed", features, {"train": [{"title": "a", "body": "b", "topic": "c"}]})
    path = flags["data_dir"] / "keyed/1.0.0/dataset_info.json"
    keys = {"supervisedKeys": {"input": "body", "output": "topic"}}
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))
    (found,) = training_set(flags, "text-classification")
    assert (found.x, found.y) == ({"text": "b"}, "c")


def test_sequences_are_lists_however_short(tfds, build):
    tags = tfds.features.Sequence(tfds.features.ClassLabel(names=["O", "B-LOC"]))
    features = {"tokens": tfds.features.Sequence(tfds.features.Text()), "ner_tags": tags}
    flags = build("places", features, {"train": [{"tokens": ["Oslo"], "ner_tags": [1]}]})
    (found,) = training_set(flags, "token-classification")
    assert (found.x["tokens"], found.y) == (["Oslo"], ["B-LOC"])


def test_a_set_trains_scores_and_predicts_and_its_test_split_chooses_nothing(
    tfds, build, command, nano, tmp_path
):
    features = {name: tfds.features.Text() for name in ("title", "body")}
    features["label"] = tfds.features.ClassLabel(names=["glad", "cross"])
    rows = [
        {"title": "we", "body": f"{'bad' if n % 2 else 'good'} {n}", "label": n % 2}
        for n in range(27)
    ]
    flags = build("news", features, {"train": rows[:20], "test": rows[20:]})
    run = tmp_path / "run"
    training = {"task": "text-classification", "num_train_epochs": 1, "output_dir": run}
    printed = command("finetune", model=nano.model, **flags, **training, status=1).err
    assert 'news train:1: no column "text"' in printed and "--text_column" in printed
    trained = command("finetune", model=nano.model, **flags, **training, text_column="body")
    assert json.loads(trained.out)["examples"] == 2
    assert json.loads(command("evaluate", model=run, **flags).out)["examples"] == 7
    predicted = list(map(json.loads, command("predict", model=run, **flags).out.splitlines()))
    assert [row["body"] for row in predicted] == [row["body"] for row in rows[20:]]
    assert {row["label"] for row in predicted} <= {"glad", "cross"}


def test_a_mistyped_name_gets_a_suggestion(tfds, command, nano, tmp_path):
    printed = command("evaluate", model=nano.model, dataset="glue/sst3", status=1).err
    assert "glue/sst2" in printed
