"""Exports in int8 and bfloat16: their arithmetic, their checks and their scores."""

import json
import re
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_bert_zoo as zoo
from keras_bert_zoo.backend import arrays, cpu_features, onednn
from keras_bert_zoo.exporting import matrices, verify
from keras_bert_zoo.inference.input_columns import as_texts
from keras_bert_zoo.specs.serving import PRECISIONS
from keras_bert_zoo.specs.settings import TaggerSettings
from keras_bert_zoo.tasks.token_classification import EntityEvaluator
from tests import real_data, reference, resident
from tests.samples import SAMPLES, TEXTS, assert_same, model_for, quick_only

HERE = Path(__file__).parent
# oneDNN can be held to each older set than the best that this processor has.
_BETTER = {"AVX512_CORE": {"avx512_vnni"}, "AVX2": {"avx512f", "avx_vnni"}, "SSE41": {"avx2"}}
INSTRUCTIONS = ["ALL", *(name for name, flags in _BETTER.items() if flags & cpu_features.flags())]
pytestmark = [
    pytest.mark.skipif(not onednn.has_quantized_matmul(), reason="needs x86"),
    pytest.mark.integration,
]


@pytest.mark.parametrize("instructions", INSTRUCTIONS)
@pytest.mark.parametrize("tensorflow", quick_only(["dev", "server"], "dev", thorough=["server"]))
def test_int8s_sums_are_exact_whatever_the_processor_has(tensorflow, instructions):
    """The highest levels meet the largest weights, which is where 16 bits would saturate."""
    python = sys.executable if tensorflow == "dev" else reference.ROOT / ".venvs/server/bin/python"
    if not Path(python).exists():
        pytest.skip("needs TensorFlow 2.20: run tools/environment server")
    random = np.random.default_rng(0)
    kernel = random.normal(size=(71, 40))
    kernel[:, :4], kernel[::2, 4] = [1, -1, 0, 0.5], 9
    kernel *= np.logspace(0, -1, 40)
    whole, ranges, offsets = (
        v.numpy() for v in matrices.Int8Matrix(keras.Variable(kernel, dtype="float32")).stored
    )
    levels = np.vstack([np.full((2, 71), [[255], [0]]), random.integers(256, size=(94, 71))])
    given = {"levels": levels.astype(np.uint8), "stored": (whole, ranges, offsets)}
    variables = {"ONEDNN_MAX_CPU_ISA": instructions}.items()
    sums = resident.call(
        python, HERE / "int8_sums.py", given | {"module": onednn.__file__}, variables
    )
    assert np.abs(whole).max() == 127
    np.testing.assert_allclose(sums, (levels - 128) @ whole * (ranges / 127), atol=0.75)


@pytest.mark.parametrize("zero", [128, 16])
def test_an_int8_product_is_that_of_rounded_numbers_with_a_scale_for_each_row(zero):
    kernel = np.random.default_rng(0).normal(size=(24, 40)) * np.r_[0, np.logspace(-3, 1, 39)]
    matrix = matrices.Int8Matrix(keras.Variable(kernel.astype(np.float32)), zero=zero)
    product = tf.function(matrix.product, input_signature=[tf.TensorSpec([None, 24])])
    rounded, top = matrix.restored(*matrix.stored).numpy(), 255 - zero
    assert (np.abs(rounded - kernel) <= np.abs(kernel).max(axis=0) / 126).all()

    @settings(max_examples=40)
    @given(st.lists(st.sampled_from([0, 1e-6, 1, 1e6]), min_size=1, max_size=9), st.integers(0, 99))
    def holds(sizes, seed):
        steps = np.random.default_rng(seed).integers(2 - zero, top, (len(sizes), 24))
        steps[:, 0] = top
        rows = (steps + np.sign(steps) * (steps < top) * 0.3) * np.array(sizes)[:, None]
        expected = steps * np.array(sizes)[:, None] @ rounded
        gap = np.abs(product(rows.astype(np.float32)).numpy() - expected)
        assert (gap <= 2e-4 * np.abs(expected).max(axis=1, keepdims=True)).all()

    holds()


@pytest.mark.parametrize(
    "task",
    quick_only(SAMPLES, "question-answering", thorough=set(SAMPLES) - {"question-answering"}),
)
def test_a_model_in_int8_answers_as_its_export_and_stays_as_it_was(exports, task):
    model, version = exports(task, precision="int8")
    x, exact = SAMPLES[task].x, zoo.Predictor(model)(SAMPLES[task].x)
    for runtime in ("tensorflow", "litert"):
        rounded = zoo.Predictor(model, precision="int8", runtime=runtime)(x)
        assert_same(rounded, zoo.Predictor(version, precision="int8", runtime=runtime)(x), 1e-3)
        assert rounded != exact
    assert_same(zoo.Predictor(model)(x), exact)
    with pytest.raises(zoo.InputError, match="its precision cannot be changed"):
        zoo.Predictor(version, precision="float32")


@pytest.mark.thorough
@pytest.mark.parametrize("runtime", ["tensorflow", "litert"])
def test_deberta_in_int8_is_near_its_model(exports, runtime):
    model, version = exports("text-classification", "deberta-v2", "int8")
    assert_same(
        [row["probabilities"] for row in zoo.Predictor(version, runtime=runtime)(TEXTS)],
        model.predict(TEXTS).tolist(),
        0.02,
    )


def table_in(printed):
    found = re.findall(r"^  (\w[\w ]*?) +(-?\d\.\d{4})? +(-?\d\.\d{4})$", printed, re.MULTILINE)
    return {name: (float(own or "nan"), float(served)) for name, own, served in found}


def write_examples(task, path):
    _, x, y = SAMPLES[task]
    name = {"token-classification": "entities", "question-answering": "answers"}.get(task, "label")
    path.write_text(json.dumps(arrays.transpose(x | ({name: y} if y else {}))))
    return path


@pytest.mark.parametrize(
    "task",
    quick_only(SAMPLES, "text-classification", thorough=["token-classification", "fill-mask"]),
)
def test_an_int8_export_is_compared_before_it_is_published_and_can_be_scored(
    micro, command, tmp_path, task
):
    bilstm = {"bilstm_layers": 1, "bilstm_size": 8} if task == "token-classification" else {}
    model, export = model_for(task, micro(), **bilstm), tmp_path / "export"
    model.save_pretrained(tmp_path / "model")
    file = write_examples(task, tmp_path / "rows.json")
    flags = {"export_dir": export, "precision": "int8", "eval_file": file}
    printed = command("export", model=tmp_path / "model", **flags)
    assert "smaller than float32, but slower" in printed.err
    assert printed.out.index("int8 export") < printed.out.index("Exported to")
    assert "any x86 processor" in printed.out

    reader = tf.train.load_checkpoint(str(export / "1/variables/variables"))
    shapes, dtypes = reader.get_variable_to_shape_map(), reader.get_variable_to_dtype_map()
    stored_matrices = [(shapes[key], dtypes[key]) for key in shapes if len(shapes[key]) == 2]
    assert sorted(shape for shape, dtype in stored_matrices if dtype != tf.int8) == [
        [2, 32],
        [512, 32],
    ]
    stored = sum(np.prod(shape) for shape, _ in stored_matrices)
    assert stored == sum(np.prod(weight.shape) for weight in model.weights if weight.ndim == 2)

    table = table_in(printed.out)
    if not SAMPLES[task].y:
        refusal = command("evaluate", model=export, eval_file=file, status=1).err
        if task == "embedding":
            assert table["least cosine"][1] >= 0.99 and 'no column "text_pair"' in refusal
        else:  # a random model's likeliest tokens are nearly tied, and their scores are not
            exact, rounded = (zoo.Predictor(side)(SAMPLES[task].x) for side in (model, export))
            pairs = list(zip(exact, rounded, strict=True))
            for a, b in pairs:
                np.testing.assert_allclose(a["scores"], b["scores"], rtol=0.02)
            are_equal = [[m[0] for m in a["ids"]] == [m[0] for m in b["ids"]] for a, b in pairs]
            assert table["equal answers"][1] == pytest.approx(np.mean(are_equal))
            assert table["equal answers"][1] >= 0.6 and "no labels to be scored" in refusal
        return
    metric, flags = (
        model.evaluator.metric_names[0],
        {"eval_file": file, "mistakes_file": tmp_path / "m.csv"},
    )
    sides = [{"model": tmp_path / "model"}, {"model": export}]
    sides += [sides[0] | {"precision": "int8"}]
    for side, shown in zip(sides, [*table[metric], table[metric][1]], strict=True):
        scores = json.loads(command("evaluate", **side, **flags).out)
        assert scores["examples"] == 5 and scores[metric] == pytest.approx(shown, abs=1e-4)


def test_words_get_the_tags_of_the_entities_that_an_earlier_export_finds():
    labels = ["O", "B-LOC", "I-LOC", "E-LOC", "S-LOC"]
    found = [(3, 16, "LOC"), (19, 20, "LOC"), (21, 25, "LOC")]  # the second begins inside a word
    entities = [{"start": s, "end": e, "type": kind, "score": 0.5} for s, e, kind in found]

    def export(x):
        assert as_texts(x) == ["In New York City (a) Oslo."]
        return [{"entities": entities}]

    evaluator = EntityEvaluator(TaggerSettings(labels=tuple(labels)))
    (row,) = evaluator.predict_with(
        export, {"tokens": [["In", "New", "York", "City", "(a)", "Oslo."]]}
    )
    assert row["tags"] == ["O", "B-LOC", "I-LOC", "E-LOC", "O", "S-LOC"]


@pytest.mark.parametrize("precision", quick_only(["int8", "bfloat16"], "int8"))
def test_one_wrong_weight_stops_the_export(nano, tmp_path, monkeypatch, precision):
    plain = matrices.Matrix.__init__

    def with_a_slip(self, weight, *arguments, **options):
        plain(self, weight, *arguments, **options)
        with tf.init_scope():
            values = self.stored[0].numpy()
            values[1, 5] = -np.abs(values[:, 5]).max() if values[1, 5] > 0 else values[:, 5].max()
            if "contract" in self.name:
                self.stored[0].assign(values)

    monkeypatch.setattr(matrices.Matrix, "__init__", with_a_slip)
    with pytest.raises(zoo.InputError, match=r"the stored .*contract/kernel is not the model's"):
        zoo.export(model_for("embedding", nano.model), tmp_path, precision=precision)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("precision", "rounded", "wrong"),
    [("float32", 0.002, 0.01), ("bfloat16", 0.1, 0.3), ("int8", 0.4, 1.2)],
)
def test_each_precision_has_its_own_tolerance(precision, rounded, wrong):
    logits = np.array([[4.0, -3.0, -1e9]])
    assert verify._agree(logits + rounded, logits, precision)
    assert not verify._agree(logits + wrong, logits, precision)


def test_a_lower_precision_may_send_a_few_tokens_astray_but_not_many_or_to_nan():
    logits, tokens = np.ones((1, 20, 5)), np.arange(20)[:, None]
    assert verify._agree(logits + (tokens < 2), logits, "int8")
    assert not verify._agree(logits + (tokens < 3), logits, "int8")
    assert not verify._agree(logits + (tokens < 1), logits, "float32")
    assert not verify._agree(np.where(tokens < 1, np.nan, logits), logits, "int8")


def test_an_older_processor_is_warned_of(nano, tmp_path, monkeypatch, caplog):
    for flags, warnings in (({"avx512_vnni", "avx512_bf16"}, 0), ({"avx2"}, 1)):
        monkeypatch.setattr(cpu_features, "flags", flags.copy)
        for precision in PRECISIONS:
            cpu_features.check(precision, 768)
        assert len(caplog.records) == warnings
    assert "slower than float32" in caplog.text
    model = model_for("embedding", nano.model)
    with pytest.raises(zoo.InputError, match="precision must be"):
        zoo.export(model, tmp_path, precision="int4")
    assert len(model.predict(TEXTS)) == 5


def squad_file(path):
    path.write_text(json.dumps(real_data.squad("dev-v1.1", 1000)))
    return {"eval_file": path}


def wnut_file(path):
    """WNUT's people and places are tags that this model has."""
    tagged = real_data.path("wnut17/test.conll").read_text()
    tagged = tagged.replace("-person\n", "-PER\n").replace("-location\n", "-LOC\n")
    tagged = re.sub(r"-(corporation|group)\n", "-ORG\n", tagged)
    path.with_suffix(".conll").write_text(re.sub(r"-(product|creative-work)\n", "-MISC\n", tagged))
    return {"eval_file": path.with_suffix(".conll")}


def sst2_file(path):
    rows = real_data.labelled_rows("glue/SST-2/dev.tsv")
    names = {"0": "NEGATIVE", "1": "POSITIVE"}
    path.write_text(json.dumps([{"text": text, "label": names[y]} for text, y in rows]))
    return {"eval_file": path}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "data", "metric"),
    [
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", sst2_file, "accuracy"),
        ("dslim/bert-base-NER", wnut_file, "f1"),
        ("distilbert/distilbert-base-cased-distilled-squad", squad_file, "f1"),
    ],
    ids=["sst2", "wnut", "squad"],
)
def test_int8_loses_at_most_half_a_point(command, tmp_path, model, data, metric):
    flags = {"export_dir": tmp_path / "export", **data(tmp_path / "rows.json")}
    table = table_in(command("export", model=model, precision="int8", **flags).out)
    size = sum(path.stat().st_size for path in (tmp_path / "export").rglob("*"))
    print(model, table, f"{size / 1e6:.0f} MB")
    assert table[metric][1] >= table[metric][0] - 0.005 and size < 145e6


@pytest.mark.slow
def test_int8_loses_at_most_a_point_on_pairs(command, tmp_path):
    model = zoo.load("cross-encoder/nli-MiniLM2-L6-H768")
    _, first, second, right = zip(*real_data.labelled_rows("glue/RTE/dev.tsv"), strict=True)
    x = {"text": first, "text_pair": second}
    (tmp_path / "rows.json").write_text(json.dumps(arrays.transpose(x)))
    version = zoo.export(model, tmp_path / "export", precision="int8")
    lines = command("predict", model=version, input_file=tmp_path / "rows.json").out.splitlines()
    own = np.take(model.labels, model.predict(x).argmax(axis=1))
    served = np.array([json.loads(line)["label"] for line in lines])
    entails = np.array(right) == "entailment"
    accuracies = [np.mean((labels == "entailment") == entails) for labels in (own, served)]
    print("RTE", accuracies, "equal answers", np.mean(own == served))
    assert accuracies[1] >= accuracies[0] - 0.01


@pytest.mark.slow
@pytest.mark.parametrize("model", ["all-MiniLM-L6-v2", "all-mpnet-base-v2"])
def test_int8_embeddings_keep_their_direction(command, tmp_path, model):
    texts = real_data.banking_texts("test")[::30]
    texts += [row["context"] for row in real_data.squad("dev-v1.1", 30)]
    (tmp_path / "rows.json").write_text(json.dumps([{"text": text} for text in texts]))
    flags = {"export_dir": tmp_path / "export", "eval_file": tmp_path / "rows.json"}
    table = table_in(command("export", model=model, precision="int8", **flags).out)
    print(model, table)
    assert table["least cosine"][1] >= 0.99
