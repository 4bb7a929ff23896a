"""The LiteRT runtime, against the SavedModel and the Keras model."""

import concurrent.futures
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_bert_zoo as zoo
from keras_bert_zoo.backend import arrays, cpu_features, onednn, startup
from keras_bert_zoo.beam import ModelHandler
from keras_bert_zoo.exporting.litert import weights
from keras_bert_zoo.formats import litert_files
from keras_bert_zoo.inference.litert import interpreters
from keras_bert_zoo.prediction.predictor import Predictor
from keras_bert_zoo.prediction.runtimes.base import Request
from keras_bert_zoo.prediction.runtimes.opening import open_export
from keras_bert_zoo.specs.options import ModelOptions
from tests import micro_models
from tests.exporting.test_every_export import CASES, HOSTILE, WITHOUT_WARM_UP, columns_for
from tests.samples import SAMPLES, TEXTS, assert_same, model_for, quick_only

MANY = [" ".join(TEXTS[: 1 + n % 5] * (1 + n % 7)) + " [MASK]" * (n % 3) for n in range(40)]
integration = pytest.mark.integration


def both(version):
    return [open_export(str(version), engine=engine) for engine in ("litert", "tensorflow")]


def assert_same_replies(runtimes, signature, inputs, tolerance=2e-5):
    ours, saved = (arrays.to_python(r.call(Request(signature, inputs))) for r in runtimes)
    assert_same(ours, saved, tolerance)
    return ours


@given(st.lists(st.integers(1, 600), max_size=200), st.integers(1, 16))
def test_each_row_is_in_one_slice_of_bounded_size(lengths, workers):
    order = sorted(range(len(lengths)), key=lambda row: -lengths[row])
    slices = interpreters._slices(order, lengths, workers)
    assert arrays.flatten(slices) == order
    assert all(len(rows) == 1 or len(rows) * lengths[rows[0]] <= 512 for rows in slices)


@integration
@pytest.mark.parametrize(("task", "family"), CASES)
def test_every_signature_answers_as_the_saved_model_does(exports, task, family):
    model, version = exports(task, family)
    runtimes = both(version)
    assert runtimes[0].metadata() == runtimes[1].metadata()
    hostile = [text[:20_000] for text in HOSTILE] if model.settings.slides else HOSTILE
    for texts in [TEXTS[:1], TEXTS + hostile, MANY] + [[]] * (task != "multiple-choice"):
        for signature in ("serving_default", "tokenize"):
            assert_same_replies(runtimes, signature, columns_for(model, texts))
    for signature, inputs in WITHOUT_WARM_UP:
        if signature in runtimes[0].signatures:
            assert_same_replies(runtimes, signature, inputs)
    assert not runtimes[0]._saved_model
    batch = arrays.to_python(model.preprocess(columns_for(model, [TEXTS[1], "One [MASK]."])))
    assert_same_replies(runtimes, "token_ids", batch)


@integration
@pytest.mark.parametrize("task", quick_only(["regression", "embedding"], thorough=SAMPLES))
def test_tokenizers_gives_the_graphs_ids_and_offsets_for_any_text(exports, task):
    runtimes = both(exports(task)[1])
    pieces = st.sampled_from([" ", "\n", "[MASK]", "<mask>", "</s>", "é", "'s", "word " * 70])
    texts = st.lists(st.text(max_size=12) | pieces, max_size=8).map("".join)

    @settings(max_examples=150)
    @given(st.lists(st.tuples(texts, texts), min_size=1, max_size=3))
    def check(pairs):
        columns = dict(zip(("text", "text_pair"), zip(*pairs, strict=True), strict=True))
        inputs = {name: list(columns[name]) for name in runtimes[0].signatures["tokenize"]}
        assert_same_replies(runtimes, "tokenize", inputs)

    check()


@integration
@pytest.mark.parametrize(
    "family", quick_only(micro_models.FAMILIES, "bert", thorough=["modernbert", "deberta-v2"])
)
def test_a_model_that_was_not_exported_runs_in_litert_too(micro, family):
    model = model_for("token-classification", micro(family))
    predictor = zoo.Predictor(model, runtime="litert")
    assert predictor.runtime.engine == "litert"
    assert_same(predictor(MANY), zoo.Predictor(model)(MANY), 1e-4)


@pytest.mark.thorough
def test_an_ensemble_runs_in_litert_and_int8_takes_it_by_default(nano):
    members = [model_for("text-classification", nano.model) for _ in range(2)]
    ensemble = zoo.Ensemble(members)
    rows, quantized = zoo.Predictor(ensemble)(MANY), zoo.Predictor(ensemble, precision="int8")
    assert quantized.runtime.engine == "litert"
    assert_same(*([row["probabilities"] for row in side] for side in (quantized(MANY), rows)), 0.02)


@pytest.mark.thorough
@pytest.mark.parametrize("task", ["embedding", "text-classification"])
def test_in_int8_a_row_does_not_depend_on_its_neighbours_or_on_other_threads(exports, task):
    predictor = zoo.Predictor(exports(task, None, "int8")[1])
    alone = [predictor([text])[0] for text in MANY]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        for size, rows in enumerate(pool.map(lambda n: predictor(MANY[:n]), range(len(MANY)))):
            assert_same(rows, alone[:size], 2e-3)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"text": ["a"] * 4097}, "may have 4,096 rows. Send it in parts, or export with a higher"),
        ({"text": ["é" * 100_000] * 41}, "may have 4,000,000 characters"),
        ({"text": ["a"], "text_pair": []}, "must have equal numbers of rows"),
    ],
)
def test_the_limits_are_the_exports(exports, inputs, message):
    signature = "text_pair" if "text_pair" in inputs else "serving_default"
    for runtime in both(exports("text-classification")[1]):
        with pytest.raises(zoo.InputError, match=message):
            runtime.call(Request(signature, inputs))


@pytest.mark.thorough
def test_a_classifier_is_run_without_tensorflow_and_in_silence(exports, tmp_path):
    (tmp_path / "rows.csv").write_text("text\nGood food\n")
    version = exports("text-classification")[1]
    program = f"""
import sys, keras_bert_zoo as zoo
import keras_bert_zoo.commands.serve
from keras_bert_zoo.cli import main
zoo.Predictor("{version}")(["Good food"])
assert not main.run(["predict", "--model={version}", "--input_file={tmp_path}/rows.csv"])
assert not {{"tensorflow", "keras"}} & sys.modules.keys()"""
    finished = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "label" in json.loads(finished.stdout), finished.stderr
    assert finished.returncode == 0 and len(finished.stderr.splitlines()) == 1


@pytest.mark.thorough
@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_the_weights_are_stored_once(exports, precision):
    version = exports("text-classification", None, precision)[1]
    manifest = litert_files.Manifest.read(version)
    assert {weight.file.split("/")[0] for weight in manifest.weights} == {"variables"}


@pytest.mark.thorough
def test_a_damaged_file_is_named(exports, tmp_path):
    source = exports("text-classification")[1]
    weight = litert_files.Manifest.read(source).weights[0]
    for name, place in (
        (weight.file, weight.start),
        (litert_files.GRAPH, 900),
        (litert_files.TOKENIZER, 900),
    ):
        version = shutil.copytree(source, tmp_path / name.replace("/", "_"))
        content = bytearray((version / name).read_bytes())
        content[place] ^= 1
        for damaged in (content, content[:-9]):
            (version / name).write_bytes(damaged)
            with pytest.raises(zoo.InputError, match=f"damaged or truncated \\({name}"):
                zoo.Predictor(version)


@pytest.mark.thorough
def test_auto_leaves_to_tensorflow_what_litert_lacks_or_a_gpu_is_for(exports, monkeypatch):
    float32, int8, bfloat16 = (
        exports("text-classification", None, own)[1] for own in ("float32", "int8", "bfloat16")
    )
    engines = [zoo.Predictor(version).runtime.engine for version in (float32, int8, bfloat16)]
    assert engines == ["litert", "litert", "tensorflow"]
    with pytest.raises(zoo.InputError, match="has no files for LiteRT"):
        zoo.Predictor(bfloat16, runtime="litert")
    with pytest.raises(zoo.InputError, match="runtime must be one of"):
        zoo.Predictor(float32, runtime="onnx")
    with pytest.raises(zoo.InputError, match="a server chooses its own runtime"):
        zoo.Predictor("http://127.0.0.1:1/v1/models/m", runtime="litert")
    monkeypatch.setattr(startup, "has_gpu", lambda: True)
    assert [zoo.Predictor(v).runtime.engine for v in (float32, int8)] == ["tensorflow", "litert"]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("flags", "for_int8"),
    [({"avx2"}, "tensorflow"), ({"avx2", "avx_vnni"}, "litert"), ({"asimd"}, "litert")],
)
def test_without_vnni_int8_jobs_stay_in_tensorflow(exports, monkeypatch, flags, for_int8):
    float32, int8 = (str(exports("text-classification", None, p)[1]) for p in ("float32", "int8"))
    monkeypatch.setattr(cpu_features, "flags", flags.copy)
    jobs = [Predictor.load(ModelOptions(sources=[source]), None) for source in (float32, int8)]
    predictors = [*jobs, ModelHandler(int8).load_model(), Predictor(int8)]
    assert [p.runtime.engine for p in predictors] == ["litert", for_int8, for_int8, "litert"]


@pytest.mark.thorough
def test_a_graph_that_is_not_the_models_is_not_published(nano, tmp_path, monkeypatch):
    product = weights.WeightInputs.product
    monkeypatch.setattr(weights.WeightInputs, "product", lambda *given: 1 + 9 * product(*given))
    with pytest.raises(zoo.InputError, match="in LiteRT is not finite, or not the model's"):
        zoo.export(model_for("embedding", nano.model), tmp_path)
    assert not list(tmp_path.glob("[0-9]*"))


@pytest.mark.thorough
def test_int8_is_exported_and_run_where_tensorflow_lacks_its_op(
    exports, nano, tmp_path, monkeypatch, caplog
):
    model, from_x86 = exports("text-classification", None, "int8")
    monkeypatch.setattr(onednn, "QUANTIZED_CONVOLUTION", "_NotInThisBuild")  # as on ARM
    monkeypatch.setattr(onednn, "has_quantized_matmul", onednn.has_quantized_matmul.__wrapped__)
    assert len(zoo.Predictor(from_x86)(TEXTS)) == len(TEXTS)
    with pytest.raises(zoo.InputError, match="only TensorFlow's builds for x86"):
        zoo.Predictor(from_x86, runtime="tensorflow")
    model = model_for("embedding", nano.model)
    version = zoo.export(model, tmp_path, precision="int8")
    assert "multiplies in float32" in caplog.text
    for runtime in ("litert", "tensorflow"):
        vectors = [row["embedding"] for row in zoo.Predictor(version, runtime=runtime)(TEXTS)]
        assert (np.sum(vectors * model.predict(TEXTS, verbose=0), axis=1) > 0.99).all()


@pytest.mark.thorough
def test_a_subclass_with_an_op_that_litert_lacks_is_exported_without_it(nano, tmp_path, caplog):
    class Bounded(zoo.TextRegressor):
        def logits(self, *arguments, **options):
            return tf.math.asinh(tf.math.lgamma(super().logits(*arguments, **options) + 5))

    model = Bounded.from_pretrained(nano.model)
    predictor = zoo.Predictor(zoo.export(model, tmp_path))
    assert predictor.runtime.engine == "tensorflow" and "an op that LiteRT lacks" in caplog.text
    assert_same(predictor(TEXTS), zoo.Predictor(model)(TEXTS))
