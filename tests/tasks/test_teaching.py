import json

import keras
import numpy as np
import pandas
import pytest
import tensorflow as tf
from scipy import special

import keras_bert_zoo as zoo
from tests.samples import PAIRS, SAMPLES, TEXTS, model_for
from tests.training.trials import flat_weights

pytestmark = [pytest.mark.eager, pytest.mark.integration]
TAUGHT = [*SAMPLES][:5]


def first_loss(model, *data, **how):
    model.compile(keras.optimizers.SGD(0.0))
    return model.fit(*data, verbose=0, **how).history["loss"][0]


@pytest.mark.parametrize("task", TAUGHT[:2])
def test_fit_takes_soft_labels_as_rows_dicts_and_datasets(nano, task):
    model = model_for(task, nano.model, dropout_rate=0.0, initializer_range=1.0)
    soft, given = np.random.default_rng(0).dirichlet([1, 1, 1], 5), model.predict(TEXTS)
    if task == "text-classification":
        expected = -(soft * np.log(given)).sum(axis=1).mean()
    else:
        expected = -(soft * np.log(given) + (1 - soft) * np.log1p(-given)).mean()
    dicts = [dict(zip(model.labels[::-1], row[::-1], strict=True)) for row in soft]
    for data in (
        (TEXTS, soft),
        (TEXTS, dicts),
        [tf.data.Dataset.from_tensor_slices((TEXTS, soft))],
    ):
        assert first_loss(model, *data) == pytest.approx(expected, 1e-4)
    assert model.evaluate(TEXTS, soft)[0] == pytest.approx(expected, 1e-4)
    with pytest.raises(zoo.InputError, match=r"y\[0\] must hold probabilities"):
        model.fit(TEXTS, soft + 1)


@pytest.mark.parametrize("task", TAUGHT)
def test_a_copy_of_the_teacher_has_only_the_right_answers_to_learn(nano, task):
    """So its step is none without them, and with them half of an untaught model's."""
    _, x, y = SAMPLES[task]
    short = {"max_seq_length": 24, "doc_stride": 8} if task in TAUGHT[3:] else {}
    teacher = model_for(task, nano.model, dropout_rate=0.0, **short)

    def step(*data, **how):
        student = type(teacher).from_checkpoint(teacher.to_checkpoint())
        student.compile(keras.optimizers.SGD(1.0))
        student.fit(*data, batch_size=99, verbose=0, **how)
        return flat_weights(student) - flat_weights(teacher)

    teacher.configure(**{"tag_unit": "word"} if task == "token-classification" else {})
    assert np.abs(step(unlabelled=x, teacher=teacher)).max() < 1e-6
    plain = step(x, y)
    assert np.abs(plain).max() > 0.01
    np.testing.assert_allclose(step(x, y, teacher=teacher), plain / 2, atol=1e-5)


def test_a_sentences_teacher_may_have_another_tokenizer_and_order_of_labels(nano, micro):
    how = {"labels": ["so-so", "bad", "good"], "initializer_range": 1.0}
    teacher = model_for("text-classification", micro("roberta"), **how)
    student = model_for("text-classification", nano.model, dropout_rate=0.0, initializer_range=1.0)
    expected = (
        -special.xlogy(teacher.predict(TEXTS)[:, [1, 2, 0]], student.predict(TEXTS)).sum() / 5
    )
    assert first_loss(student, TEXTS, teacher=teacher) == pytest.approx(expected, 1e-4)


def test_a_teacher_that_does_not_fit_is_refused(nano, micro):
    for task, teacher, message in [
        ("token-classification", model_for("token-classification", micro()), "another tokenizer"),
        ("regression", model_for("text-classification", nano.model), "not for regression"),
        ("regression", nano.model, "a teacher must be trained for"),
        (TAUGHT[0], model_for(TAUGHT[0], nano.model, labels=["a", "b"]), "has the labels a, b"),
    ]:
        with pytest.raises(zoo.InputError, match=message):
            model_for(task, nano.model).fit(TEXTS, teacher=teacher)
    with pytest.raises(zoo.InputError, match="need a teacher"):
        model_for("regression", nano.model).fit(unlabelled=TEXTS)


def test_num_layers_keeps_the_lower_layers(micro):
    whole, lower = (model_for("regression", micro(), **how) for how in ({}, {"num_layers": 1}))
    names = {
        name for name in whole.named_weights if name[:8] == "encoder/" and "pooler" not in name
    }
    kept = names & lower.named_weights.keys()
    assert {name.split("/")[1] for name in names - kept} == {"block_1"}
    for name in kept:
        np.testing.assert_array_equal(lower.named_weights[name], whole.named_weights[name])


def test_an_embedders_student_learns_its_vectors_for_queries_and_for_passages(nano, micro):
    prompts = {"query_prompt": "we go ", "passage_prompt": "there is "}
    teacher = model_for("embedding", nano.model, dropout_rate=0.0, **prompts)
    keras.utils.set_random_seed(5)
    start = zoo.Pretrainer.from_architecture("1-16-2", teacher.tokenizer, dropout_rate=0.0)
    student = zoo.TextEmbedder.from_checkpoint(start.to_checkpoint())

    def distances():
        roles = ({"query": PAIRS["text"]}, {"passage": PAIRS["text_pair"]}, ["good people"])
        each = [student.predict(x, verbose=0) - teacher.predict(x, verbose=0) for x in roles]
        return np.square(np.concatenate(each)).sum(axis=1)

    loss = first_loss(student, PAIRS, teacher=teacher, unlabelled=["good people"])
    assert student.settings.query_prompt == "we go " and student.settings.normalize
    assert loss == pytest.approx(distances().mean(), 1e-4) and loss > 1
    student.compile(learning_rate=3e-2)
    student.fit(PAIRS, teacher=teacher, unlabelled=["good people"], epochs=20, verbose=0)
    assert distances().max() < 0.2
    with pytest.raises(zoo.InputError, match="have 16 values, and the student's 32"):
        model_for("embedding", micro()).fit(PAIRS, teacher=teacher)


def test_a_narrower_student_gets_a_dense_layer_into_its_teachers_space(
    command, nano, micro, tmp_path
):
    (teacher := model_for("embedding", micro())).save_pretrained(tmp_path / "teacher")
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS))
    pandas.DataFrame(PAIRS).to_csv(tmp_path / "pairs.csv", index=False)
    flags = {"unlabelled_file": tmp_path / "texts.txt", "eval_file": tmp_path / "pairs.csv"}
    flags |= {
        "teacher": tmp_path / "teacher",
        "learning_rate": 1e-2,
        "output_dir": tmp_path / "run",
    }
    printed = command("finetune", model=nano.model, **flags)
    assert "ndcg_at_10" in json.loads(printed.out)["teacher"]
    cosines = (zoo.load(tmp_path / "run").predict(TEXTS) * teacher.predict(TEXTS)).sum(axis=1)
    assert cosines.min() > 0.8
