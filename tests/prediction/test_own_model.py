"""An export of a user's own model, in `predict`, in jobs and on Beam."""

import json

import apache_beam as beam
import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from apache_beam.ml.inference.base import RunInference
from apache_beam.testing.util import assert_that, equal_to
from pyarrow import parquet

import keras_bert_zoo as zoo
from keras_bert_zoo.backend import arrays
from keras_bert_zoo.beam import ModelHandler
from keras_bert_zoo.prediction.runtimes.base import Request
from tests import tfrecords
from tests.samples import TEXTS, assert_same

pytestmark = pytest.mark.integration

X = {
    "review": TEXTS,
    "price": [0.5, -2.0, 3.25, 0.0, 10.0],
    "shop": [0, 2, 1, 1, 0],
    "place": [[n, 0.5] for n in np.arange(5.0).tolist()],
}


@pytest.fixture(scope="module")
def own(nano, tmp_path_factory):
    """The export, and the Keras model's predictions."""
    inputs = {
        "review": keras.Input((), dtype="string", name="review"),
        "price": keras.Input((1,), name="price"),
        "shop": keras.Input((), dtype="int32", name="shop"),
        "place": keras.Input((2,), name="place"),
    }
    batch = zoo.Tokenizer.from_pretrained(nano.model)(inputs["review"])
    pooled = zoo.Encoder.from_pretrained(nano.model)(batch)["pooled_output"]
    shop = keras.layers.Embedding(3, 2)(inputs["shop"])
    joined = keras.layers.concatenate([pooled, shop, inputs["price"], inputs["place"]])
    heads = {"stars": keras.layers.Dense(1), "topic": keras.layers.Dense(3, "softmax")}
    model = keras.Model(inputs, {name: head(joined) for name, head in heads.items()})
    x = {name: tf.constant(column) for name, column in X.items()}
    outputs = arrays.to_python(model(x | {"price": x["price"][:, None]}))
    return zoo.export(model, tmp_path_factory.mktemp("own")), outputs


def outputs_in(rows):
    return {name: [row[name] for row in rows] for name in ("stars", "topic")}


def test_columns_go_to_the_inputs_of_their_names_from_any_table(own, command, tmp_path):
    export, expected = own
    table = pd.DataFrame(X | {"id": range(5)})
    table.to_csv(tmp_path / "in.csv", index=False)
    table.to_parquet(tmp_path / "in.parquet")
    tfrecords.write(tmp_path / "in.tfrecord", arrays.transpose(X | {"id": range(5)}))
    for path in tmp_path.glob("in.*"):
        printed = command("predict", model=export, input_file=path).out
        rows = list(map(json.loads, printed.splitlines()))
        assert_same(outputs_in(rows), expected)
        assert [int(row["id"]) for row in rows] == list(range(5))
    for name, more in (("here", {}), ("beam", {"beam_runner": "FnApiRunner"})):
        command("predict", model=export, input_file=path, output_dir=tmp_path / name, **more)
        assert_same(outputs_in(parquet.read_table(tmp_path / name).to_pylist()), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"price": "dear"}, '"dear" in "price" is not a finite number'),
        ({"price": 1e99}, '"price" must hold float32 values in the shape [1]'),
        ({"shop": 1.5}, '"shop" must hold one int32'),
        ({"shop": 2**40}, '"shop" must hold one int32'),
        ({"place": [1]}, '"place" must hold float32 values in the shape [2]'),
        ({"shop": None}, '"shop" is missing or null'),
    ],
)
def test_a_value_that_an_input_cannot_hold_is_that_rows_error(
    own, command, tmp_path, change, message
):
    row = arrays.transpose(X)[0]
    (path := tmp_path / "in.jsonl").write_text(f"{json.dumps(row)}\n{json.dumps(row | change)}")
    printed = command("predict", model=own[0], input_file=path, max_error_share=0.5).out
    good, bad = map(json.loads, printed.splitlines())
    assert "stars" in good and bad["error"] == f"{path}:2: {message}."


def test_a_missing_column_and_a_flag_of_no_use_are_named(own, command, tmp_path):
    (path := tmp_path / "in.csv").write_text("review,price,place\na,1,2\n")
    flags = {"model": own[0], "input_file": path, "status": 1}
    assert 'no column "shop"' in command("predict", **flags).err
    assert "no use for --text_column" in command("predict", **flags, text_column="review").err


def test_the_model_handler_and_the_examples_signature_take_the_same_rows(own):
    export, expected = own
    rows, predictor = arrays.transpose(X), zoo.Predictor(export)
    request = Request("examples", {"examples": list(map(tfrecords.example, rows))})
    outputs = predictor.runtime.call(request)
    assert_same({name: outputs[name] for name in expected}, expected)
    with beam.Pipeline("FnApiRunner") as pipeline:
        results = pipeline | beam.Create(rows) | RunInference(ModelHandler(str(export)))
        stars = results | beam.Map(lambda result: round(result.inference["stars"][0], 3))
        assert_that(stars, equal_to([round(value, 3) for (value,) in expected["stars"]]))
