"""The same numbers as transformers, for checkpoints that come in and for those that go out."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_bert_zoo as zoo
from keras_bert_zoo.families import FAMILIES
from keras_bert_zoo.formats import weight_names
from keras_bert_zoo.formats.catalog import MODELS
from keras_bert_zoo.specs.settings import Labelled
from keras_bert_zoo.specs.tasks import TASKS
from tests import micro_models, real_data, reference
from tests.samples import SAMPLES, TEXTS, model_for, quick_only

HEADS = {task: spec.head.removesuffix("Model") for task, spec in TASKS.items()}
PAIRS = {"text": TEXTS, "text_pair": TEXTS[::-1]}
SMALL = {
    MODELS["bert-tiny"].repository: "fill-mask",
    "sentence-transformers/all-MiniLM-L6-v2": "embedding",
    "cross-encoder/nli-deberta-v3-xsmall": "text-classification",
}
LARGE = {
    "google-bert/bert-base-uncased": "fill-mask",
    "google-bert/bert-base-cased": "fill-mask",
    "google-bert/bert-base-multilingual-cased": "fill-mask",
    "FacebookAI/roberta-base": "fill-mask",
    "distilbert/distilroberta-base": "fill-mask",
    "distilbert/distilbert-base-uncased": "fill-mask",
    "dslim/bert-base-NER": "token-classification",
    "deepset/roberta-base-squad2": "question-answering",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": "text-classification",
    "distilbert/distilbert-base-cased-distilled-squad": "question-answering",
    "sentence-transformers/all-mpnet-base-v2": "embedding",
}
BIASES = dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias", "pooler_bias"), True)
VARIANTS = {
    "bert": ("token-classification", {"causal": True, "activation": "gelu_tanh"}),
    "deberta-v2": ("regression", {"num_layers": 1, "farthest_distance": 20}),
    "modernbert": ("regression", {"summary": "cls", "pooler_activation": "silu", **BIASES}),
}


def gap(ours, theirs):
    """The largest difference; relative, for large values."""
    return (np.abs(np.subtract(ours, theirs)) / np.maximum(np.abs(theirs), 1)).max()


def compare(model, reply, inputs=PAIRS, thinned=1):
    batch = model.tokenizer(inputs)
    assert batch["input_ids"].numpy().tolist() == reply["input_ids"]
    hidden = gap(
        [state[::thinned] for state in model.encoder.encode(batch).states], reply["hidden"]
    )
    if model.task_name == "multiple-choice":
        batch = {name: value[None] for name, value in batch.items()}
    logits = model.logits(batch).numpy()
    if logits.ndim == 3:
        logits = logits[tf.sequence_mask(batch["lengths"])][::thinned]
    return hidden, gap(
        logits[:, ::7] if model.task_name == "fill-mask" else logits, reply["logits"]
    )


@pytest.mark.integration
@pytest.mark.parametrize(
    "checkpoints", [SMALL, pytest.param(LARGE, marks=pytest.mark.slow)], ids=["small", "large"]
)
def test_released_checkpoints_give_transformers_outputs(checkpoints):
    jobs = [
        {"model": name, "head": HEADS[task], "inputs": PAIRS} for name, task in checkpoints.items()
    ]
    named = {entry.repository: entry.config for entry in MODELS.values()}
    for (name, task), reply in zip(
        checkpoints.items(), reference.ask("outputs", jobs=jobs), strict=True
    ):
        model = zoo.load(name)
        assert model.task_name == task
        assert model.encoder.config == named.get(name, model.encoder.config)
        assert model.labels == (reply["labels"] if isinstance(model.settings, Labelled) else [])
        hidden, logits = compare(model, reply)
        print(f"{name}: hidden states {hidden:.1e}, head {logits:.1e}")
        assert hidden < 1e-4 and logits < (1e-5 if task == "embedding" else 1e-4)


@pytest.mark.integration
@pytest.mark.parametrize(
    "family",
    quick_only(
        micro_models.FAMILIES,
        "bert",
        "roberta",
        "distilbert",
        "mpnet",
        "electra",
        "modernbert",
        "deberta-v2",
        "gte",
        "nomic_bert",
    ),
)
def test_every_head_loads_in_transformers_with_the_same_logits(micro, tmp_path, family):
    lacking = ("question-answering", "multiple-choice") if family in ("gte", "nomic_bert") else ()
    models = {task: model_for(task, micro(family)) for task in SAMPLES if task not in lacking}
    if family in VARIANTS:
        task, changes = VARIANTS[family]
        models["variant"] = model_for(task, micro(family), **changes)
    for name, model in models.items():
        model.save_pretrained(tmp_path / name)
    jobs = [{"model": n, "head": HEADS[m.task_name], "inputs": PAIRS} for n, m in models.items()]
    replies = reference.ask("outputs", jobs=jobs, **{name: tmp_path / name for name in models})
    for (name, model), reply in zip(models.items(), replies, strict=True):
        # transformers gives every bare model a pooler, which an embedder does not use.
        assert [n for n in reply["missing"] if not n.startswith("pooler.")] == [], name
        assert reply["unexpected"] == [], name
        assert max(compare(model, reply)) < 1e-4, name


@pytest.mark.integration
@pytest.mark.parametrize("family", ["bert", "mpnet", "modernbert", "deberta-v2"])
def test_hidden_states_and_attentions_are_transformers(micro, family):
    job = {"model": str(micro(family)), "head": "", "inputs": {"text": TEXTS}, "attends": True}
    (reply,) = reference.ask("outputs", jobs=[job])
    encoder, tokenizer = (c.from_pretrained(micro(family)) for c in (zoo.Encoder, zoo.Tokenizer))
    asked = {"output_hidden_states": True, "output_attentions": True}
    found, mask = encoder(tokenizer(TEXTS), **asked), tf.sequence_mask(tokenizer(TEXTS)["lengths"])
    assert gap([state[mask] for state in found["hidden_states"]], reply["hidden"]) < 1e-4
    assert gap(found["attentions"], reply["attentions"]) < 1e-5
    assert encoder(tokenizer(TEXTS)).keys() == {"sequence_output", "pooled_output"}
    symbolic = encoder(tokenizer(keras.Input((), dtype="string")), **asked)
    tf.nest.assert_same_structure(symbolic, found, check_types=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "length"), [("xlm-roberta-base", 0), ("ModernBERT-base", 0), ("ModernBERT-base", 2048)]
)
def test_where_float32_is_too_coarse_we_are_about_as_exact_as_transformers(name, length):
    """These have channels so large that rounding alone moves others by more than 1e-4."""
    model, inputs, thinned = zoo.load(name, max_seq_length=length or 128), PAIRS, 1
    if length:
        text = " ".join(dict.fromkeys(row["context"] for row in real_data.squad("dev-v1.1")[:900]))
        end = int(model.tokenizer.tokenize_with_offsets([text])[2][0, length - 3])
        inputs, thinned = {"text": [text[:end], text[:700]]}, 32
    job = {"model": MODELS[name].repository, "head": "ForMaskedLM", "inputs": inputs}
    jobs = [job | {"thinned": thinned, "dtype": dtype} for dtype in ("float32", "float64")]
    rounded, exact = reference.ask("outputs", jobs=jobs)
    assert len(exact["input_ids"][0]) == length or not length
    ours = compare(model, exact, inputs, thinned)
    theirs = [gap(rounded[part], exact[part]) for part in ("hidden", "logits")]
    apart = compare(model, rounded, inputs, thinned)
    print(f"states and head, from float64: ours {ours}, theirs {theirs}; from each other {apart}")
    assert all(own < max(2 * other, 1e-4) for own, other in zip(ours, theirs, strict=True))


@pytest.mark.integration
@pytest.mark.eager
@pytest.mark.parametrize(
    "family",
    [
        "bert-tiny",
        "xlm-roberta",
        "mpnet",
        "electra",
        "modernbert",
        "deberta-v2",
        "gte",
        "nomic_bert",
    ],
)
def test_gradients_and_ten_steps_of_the_recipe_are_those_of_transformers(micro, tmp_path, family):
    source = family if family in MODELS else micro(family)
    model = zoo.TextClassifier.from_pretrained(source, labels=[0, 1, 2], dropout_rate=0.0)
    model.save_pretrained(tmp_path)
    labels = [0, 2, 1, 1, 0]
    job = {"model": "ours", "head": HEADS[model.task_name], "inputs": PAIRS}
    (reply,) = reference.ask("outputs", jobs=[job | {"labels": labels, "steps": 10}], ours=tmp_path)
    batch, config = model.preprocess(PAIRS), model.encoder.config
    name_map = weight_names.name_map(config, model.task_name, FAMILIES[config.family].prefix)

    def pairs(arrays, theirs):
        for ours, array in arrays.items():
            array = tf.convert_to_tensor(array).numpy()
            array = array[np.unique(batch["input_ids"])] if ours.endswith("/tokens") else array
            for name, part in weight_names.scatter(name_map[ours], array).items():
                if not name.endswith(("key.bias", ".k.bias")):  # which softmax ignores
                    yield name, part, np.array(theirs[name])

    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(
            tf.nn.sparse_softmax_cross_entropy_with_logits(labels, model.logits(batch))
        )
    gradients = tape.gradient(loss, model.named_weights)
    errors = {
        n: np.abs(a - b).max() / np.abs(b).max() for n, a, b in pairs(gradients, reply["gradients"])
    }
    print("largest gradient error, of its tensor's scale", max(errors.values()))
    assert max(errors.values()) < 1e-4, errors

    model.compile(learning_rate=1e-3, weight_decay=0.1, warmup_proportion=0.2, solve_head=False)
    model.fit(PAIRS, labels, epochs=10, verbose=0)
    for name, ours, theirs in pairs(model.named_weights, reply["weights"]):
        np.testing.assert_allclose(ours, theirs, atol=2e-5, err_msg=name)
