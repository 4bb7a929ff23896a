"""A regression that learns from pairs of a query and its passage, with no labels."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import keras
import tensorflow as tf

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.errors import require
from keras_bert_zoo.finetuning import reranker_rows
from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.inference.embedding_scoring import ROLES
from keras_bert_zoo.inference.input_columns import with_pair_names
from keras_bert_zoo.readers.examples import Example, group_of, hold_out, unzip
from keras_bert_zoo.tasks.regression import TextRegressor


@keras.saving.register_keras_serializable("keras_bert_zoo")
class Reranker(TextRegressor):
    """A cross-encoder, which scores how well a passage answers a query. It is a regression.

    Args:
        tokenizer: A `Tokenizer`. `from_pretrained` makes it and the encoder from a model's name.
        encoder: An `Encoder`, which gets a new head.
        **settings: Those of `TextRegressor`.

    Inputs:
        x: `{"query": ..., "passage": ...}`, and to `fit` perhaps a `negative`.
        y: None where each passage is right for its query, and wrong ones are then mined with BM25.
            Or else each pair's relevance.

    Returns:
        From `predict`, an array with a score for each pair.

    >>> model = zoo.Reranker.from_pretrained("cross-encoder/ms-marco-MiniLM-L6-v2")
    >>> x = {"query": ["When?", "How to pay?"], "passage": ["At nine.", "By card."]}
    >>> history = model.fit(x, verbose=0)
    >>> model.evaluate(x, verbose=0, return_dict=True)["mrr"]
    1.0
    """

    has_plain_rows = True

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, **overrides: Any) -> Self:
        return super().from_checkpoint(checkpoint, **{"pairs": True} | overrides)

    def fit(self, x: Any = None, y: Any = None, *arguments: Any, **options: Any) -> Any:
        if y is None and x is not None and not isinstance(x, tf.data.Dataset):
            require(
                options.get("sample_weight") is None,
                "pairs with no y get rows of their own, so leave out sample_weight.",
            )
            pairs = _pairs(x)
            if (share := options.pop("validation_split", 0)) and not options.get("validation_data"):
                pairs, held_out = hold_out(pairs, share, 0, map(group_of, pairs))
                scored = reranker_rows.for_scoring(held_out, reranker_rows.passages_in(pairs))
                options["validation_data"] = unzip(scored)
            x, y = unzip(reranker_rows.for_training(pairs))
            if "score_activation" not in self.given_settings:
                self.derive_settings(score_activation="sigmoid")
        if isinstance(options.get("validation_data"), Mapping):
            options["validation_data"] = (options["validation_data"],)
        return super().fit(x, y, *arguments, **options)

    def held_out(self, x: Any, y: Any, sample_weight: Any, batch_size: int | None) -> Any:
        if y is None and sample_weight is None and not isinstance(x, tf.data.Dataset):
            x, y = unzip(reranker_rows.for_scoring(_pairs(x)))
        return super().held_out(x, y, sample_weight, batch_size)


def _pairs(x: Any) -> Sequence[Example]:
    given = arrays.ExampleColumns.of(x).x
    columns = {
        **with_pair_names(given),
        **({"negative": given["negative"]} if "negative" in given else {}),
    }
    require(
        "text_pair" in columns and len(columns["text"]), "a reranker needs queries and passages."
    )
    columns = {name: columns[name] for name in ROLES if name in columns}
    for name, column in columns.items():
        arrays.check_texts(name, column, 1)
    return [Example(row, None, "x", group=row["text"]) for row in arrays.transpose(columns)]
