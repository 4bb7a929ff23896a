import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_bert_zoo as zoo
from tests.samples import SAMPLES, assert_same, model_for

# Adam and clipping both hide a gradient of the wrong scale, so plain SGD is among these.
OPTIMIZERS = {
    "sgd": lambda: keras.optimizers.SGD(0.05),
    "sgd, clipped": lambda: keras.optimizers.SGD(0.05, global_clipnorm=0.5),
    "adamw": lambda: zoo.AdamW(1e-3, 20, 2, global_clipnorm=0.5),
}


@pytest.fixture(scope="module")
def two():
    """One for all tests: a second strategy in a process would reuse the first's collective keys."""
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


def flat_weights(model):
    return np.concatenate([weight.ravel() for weight in model.get_weights()])


def train(task, folder, optimizer, strategy=None, epochs=7, **options):
    """Batches of 4 and 1: an uneven one, which leaves the second replica without a row."""
    keras.utils.set_random_seed(0)
    with (strategy or tf.distribute.get_strategy()).scope():
        model = model_for(task, folder, dropout_rate=0.0)
        model.compile(optimizer(), **options)
    start, norms = flat_weights(model), []
    note = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda _, logs: norms.append(logs["gradient_norm"])
    )
    _, x, y = SAMPLES[task]
    history = model.fit(
        x, y, 4, epochs, verbose=0, callbacks=[note], validation_data=(x, y), seed=0
    )
    return flat_weights(model) - start, norms, history.history


@pytest.mark.parametrize(
    ("task", "optimizer"),
    [
        *(("text-classification", name) for name in OPTIMIZERS),
        ("token-classification", "sgd"),
        ("fill-mask", "sgd"),
    ],
)
def test_two_replicas_take_the_same_steps_as_one(micro, two, task, optimizer):
    metrics = {"metrics": ["sparse_categorical_accuracy"]}
    moved, norms, history = train(task, micro(), OPTIMIZERS[optimizer], **metrics)
    moved_on_two, norms_on_two, history_on_two = train(
        task, micro(), OPTIMIZERS[optimizer], two, **metrics
    )
    assert np.abs(moved).max() > 1e-3
    assert np.abs(moved - moved_on_two).max() < 1e-5
    assert_same([norms_on_two, history_on_two], [norms, history], tolerance=1e-4)


@pytest.mark.parametrize(
    "clipping", [{}, {"global_clipnorm": 0.1}, {"clipnorm": 0.01}, {"clipvalue": 0.001}]
)
def test_a_step_is_keras_own_on_the_mean_loss(micro, clipping):
    _, x, y = SAMPLES["text-classification"]
    ours, stock = (model_for("text-classification", micro(), dropout_rate=0.0) for _ in range(2))
    stock.set_weights(ours.get_weights())
    weights = tf.constant([1.0, 2.0, 0.0, 0.5, 1.0])
    batch, targets = stock.preprocess(x, y)
    with tf.GradientTape() as tape:
        by_class = tf.gather([3.0, 1.0, 1.0], targets)
        loss = keras.losses.SparseCategoricalCrossentropy()(
            targets, stock(batch), weights * by_class
        )
    gradients = map(tf.convert_to_tensor, tape.gradient(loss, stock.trainable_variables))
    keras.optimizers.SGD(1.0, **clipping).apply(list(gradients), stock.trainable_variables)

    ours.compile(keras.optimizers.SGD(1.0, **clipping))
    history = ours.fit(x, y, verbose=0, sample_weight=weights, class_weight={"bad": 3})
    assert history.history["loss"] == pytest.approx([float(loss)], rel=1e-5)
    np.testing.assert_allclose(flat_weights(ours), flat_weights(stock), atol=1e-5)


@pytest.mark.parametrize("task", ["text-classification", "token-classification"])
def test_xla_takes_the_same_steps(micro, task):
    plain, compiled = (
        train(task, micro(), OPTIMIZERS["sgd"], epochs=2, jit_compile=xla)[0]
        for xla in (False, True)
    )
    np.testing.assert_allclose(compiled, plain, atol=1e-5)


def test_without_bias_correction_the_update_is_the_originals():
    kernel, bias = keras.Variable([[1.0, -2.0]]), keras.Variable([3.0])
    optimizer = zoo.AdamW(0.1, weight_decay=0.5, bias_correction=False)
    optimizer.apply([tf.constant([[0.2, 0.4]]), tf.constant([-0.1])], [kernel, bias])

    def update(gradient):
        return 0.1 * gradient / (np.sqrt(0.001 * gradient**2) + 1e-6)

    start = np.array([[1.0, -2.0]])
    np.testing.assert_allclose(
        kernel, start - 0.1 * (update(np.array([0.2, 0.4])) + 0.5 * start), rtol=1e-4
    )
    np.testing.assert_allclose(bias, [3.0 - 0.1 * update(-0.1)], rtol=1e-4)
