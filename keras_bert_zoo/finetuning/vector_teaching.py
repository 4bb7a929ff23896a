"""An embedder as the teacher: its student learns to give the same vector for each text."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.batches.elements import Element
from keras_bert_zoo.errors import require
from keras_bert_zoo.finetuning.trainable import TrainableModel
from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.inference.embedding_scoring import ROLES
from keras_bert_zoo.specs.settings import EmbedderSettings
from keras_bert_zoo.training.objective import LossSums, Objective

# With these, a student tells a query from a passage, and shortens its vector, as its teacher does.
_INHERITED = ("normalize", "prompt", "query_prompt", "passage_prompt", "prompts", "truncate_dim")


def _width(checkpoint: Checkpoint) -> int:
    layers = checkpoint.settings.get("dense_layers")
    return layers[-1]["units"] if layers else checkpoint.config.hidden_size


def student_settings(student: Checkpoint, teacher: Checkpoint) -> dict[str, Any]:
    """Returns the pooling of a plain encoder, and a dense layer if the widths differ."""
    settings: dict[str, Any] = {} if student.task == "embedding" else {"pooling": "mean"}
    if _width(student) != _width(teacher):
        layer = {"units": _width(teacher), "activation": "identity", "has_bias": True}
        settings["dense_layers"] = (layer | {"adds_input": False},)
    return settings


def prepare_student(student: TrainableModel, teacher: Checkpoint) -> None:
    settings, width = student.settings.narrowed(EmbedderSettings), _width(teacher)
    require(
        student.head.width == width,
        f"the teacher's vectors have {width} values, and the student's {student.head.width}. "
        "`bert-zoo finetune --teacher` adds a dense layer between the two widths.",
    )
    require(
        not settings.matryoshka_dims or "matryoshka_dims" not in student.given_settings,
        "a student gives its teacher's vectors, so leave out matryoshka_dims.",
    )
    theirs = {
        name: teacher.settings.get(name, getattr(EmbedderSettings, name)) for name in _INHERITED
    }
    student.derive_settings(**{n: theirs[n] for n in theirs.keys() - student.given_settings})


def single_texts(sets: Sequence[arrays.ExampleColumns]) -> list[arrays.ExampleColumns]:
    """Returns each column apart, under the name that chooses its prompt. Scores are not read."""
    return [
        arrays.ExampleColumns({ROLES[name] if "text_pair" in rows.x else name: column})
        for rows in sets
        for name, column in rows.x.items()
        if name in ROLES or "text_pair" not in rows.x
    ]


def objective(student: TrainableModel) -> Objective:
    """The squared distance over the teacher's squared length. For unit vectors, 2 - 2 cos."""

    def measure(element: Element, seed: Any, global_counts: Any) -> LossSums:
        batch, targets, weights = element
        distances = tf.reduce_sum(tf.square(student.logits(batch, seed) - targets), axis=1)
        losses = tf.math.divide_no_nan(distances, tf.reduce_sum(tf.square(targets), axis=1))
        real = batch.real_rows()
        rows = tf.reduce_sum(real)
        total = tf.reduce_sum(losses * weights * real)
        return LossSums({"loss": total, "items": rows, "rows": rows}, ())

    return Objective(measure)
