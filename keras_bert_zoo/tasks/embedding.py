"""One vector for a text."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend import arrays, private
from keras_bert_zoo.batches import feeds
from keras_bert_zoo.batches.elements import Element
from keras_bert_zoo.errors import log, require
from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.inference import embedding_scoring
from keras_bert_zoo.inference.evaluator import Evaluator
from keras_bert_zoo.inference.example_spec import ExampleSpec, Specs, string_specs
from keras_bert_zoo.inference.predictions import (
    BatchPredictor,
    Features,
    Outputs,
    Prediction,
    column,
    matrix,
)
from keras_bert_zoo.layers import heads, parts
from keras_bert_zoo.metrics import ranking
from keras_bert_zoo.specs.settings import EmbedderSettings, Settings
from keras_bert_zoo.tasks.task import Task
from keras_bert_zoo.text.batch import Batch, is_given
from keras_bert_zoo.text.windows import Windows, side_by_side
from keras_bert_zoo.training import contrastive
from keras_bert_zoo.training.losses import IDENTITY
from keras_bert_zoo.training.objective import LossSums, Objective

_KINDS = ("text", "query", "passage")
_PAIRS = ExampleSpec(dict.fromkeys(embedding_scoring.ROLES, 1), [("text", "text_pair")])
_CORRELATIONS = ("spearman", "pearson")
_TEACHERS_TEMPERATURE = 2.0
_OWN_SEEDS = 2**12  # between the dropout of the queries and that of the passages


class _OneText(ExampleSpec):
    """The input's name chooses the prompt."""

    def names_in(self, x: Mapping[str, Any]) -> list[str]:
        return super().names_in(x)[:1]

    def signatures(self, settings: Settings) -> dict[str, Specs]:
        roles = _KINDS[1:] if settings.narrowed(EmbedderSettings).has_role_prompts else ()
        offered = {role: string_specs(role) for role in roles}
        return super().signatures(settings) | offered


class EmbeddingEvaluator(Evaluator):
    """Ranking metrics for pairs, and correlations for pairs with scores."""

    settings: EmbedderSettings

    report_names = ("modules.json", "1_Pooling/config.json")

    @property
    def metric_names(self) -> tuple[str, ...]:
        return (*ranking.NAMES, *_CORRELATIONS)

    def agreement(
        self, predictions: Sequence[Prediction], others: Sequence[Prediction]
    ) -> dict[str, float]:
        first, second = (
            keras.utils.normalize(np.array([*column(side, "embedding")]))
            for side in (predictions, others)
        )
        cosines = (first * second).sum(axis=1)
        return {"mean cosine": float(cosines.mean()), "least cosine": float(cosines.min())}

    def decisions(
        self, examples: arrays.ExampleColumns, predictions: Sequence[Prediction]
    ) -> Iterable[Any]:
        return embedding_scoring.decisions(examples, predictions)

    def metrics_for(self, examples: arrays.ExampleColumns) -> Sequence[str]:
        return ranking.NAMES if embedding_scoring.as_learnt(examples).y is None else _CORRELATIONS

    def baselines(
        self, examples: arrays.ExampleColumns, predictions: Sequence[Prediction]
    ) -> dict[str, Any]:
        is_search = self.metrics_for(examples) == ranking.NAMES
        return embedding_scoring.Retrieval(examples, predictions).baselines() if is_search else {}

    def predict_with(self, export: BatchPredictor, x: dict[str, list[Any]]) -> list[Prediction]:
        return embedding_scoring.embedded(export, x) if "text_pair" in x else export(x)

    def score(
        self, examples: arrays.ExampleColumns, predictions: Sequence[Prediction]
    ) -> dict[str, Any]:
        return embedding_scoring.scores(examples, predictions)


@keras.saving.register_keras_serializable("keras_bert_zoo")
class TextEmbedder(Task[np.ndarray]):
    """Turns a text into a vector, for search and similarity.

    Args:
        tokenizer: A `Tokenizer`. `from_pretrained` makes it and the encoder from a model's name.
        encoder: An `Encoder`, which gets a new head.
        **settings: `pooling`, `normalize`, `prompt`, `dimensions` and `max_seq_length`, as the
            flags of those names. A sentence-transformers folder brings its own.

    Inputs:
        x: To `predict`, texts; or `{"query": ...}` or `{"passage": ...}`, each with its own
            prompt. To `fit`, queries as `text` with their passages as `text_pair`, and perhaps a
            `negative`.
        y: None, or a score for each pair.

    Returns:
        From `predict`, an array of [examples, width].

    >>> model = zoo.TextEmbedder.from_pretrained("bert-tiny", pooling="mean", normalize=True)
    >>> x = {"text": ["A cat", "A car"], "text_pair": ["A kitten", "A van"]}
    >>> history = model.fit(x, verbose=0)
    >>> model.predict(["A cat", "A kitten"]).shape
    (2, 128)
    """

    settings: EmbedderSettings
    task_name = "embedding"
    example_spec = _OneText(
        dict.fromkeys(_KINDS, 1),
        [(kind,) for kind in _KINDS],
        dict.fromkeys(_KINDS, _PAIRS.sample["text"]),
    )
    link = IDENTITY
    needs_labels = False
    has_plain_rows = True
    raw_output = "embedding"
    scoring = embedding_scoring.PairScoring
    works_untrained = True
    evaluator_class = EmbeddingEvaluator

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, **overrides: Any) -> Self:
        if checkpoint.task is None and "pooling" not in overrides:
            log.warning("%s has no modules.json, so it is pooled by the mean.", checkpoint.source)
        return super().from_checkpoint(checkpoint, **overrides)

    def make_head(self) -> heads.Head:
        return heads.PoolingHead(self.encoder.config, self.settings.dense_layers)

    def check_settings(self, settings: EmbedderSettings) -> None:
        widths = [
            self.encoder.config.hidden_size,
            *(layer["units"] for layer in settings.dense_layers),
        ]
        require(
            (settings.dimensions or 0) <= widths[-1],
            f"dimensions is {settings.dimensions}, but this model's vectors have {widths[-1]}.",
        )
        longest = max(settings.matryoshka_dims, default=0)
        require(
            longest <= widths[-1],
            f"matryoshka_dims has {longest}, but this model's vectors have {widths[-1]}.",
        )
        if named := (settings.prompts or {}).get(settings.prompt):
            log.warning(
                'prompt is a text, not a name. The one called "%s" is %r.', settings.prompt, named
            )

    # From a text to its vector.

    def windows(self, features: Features) -> Windows:
        if "text_pair" in features:
            return self._pair_windows(features)
        ((kind, texts),) = features.items()
        prompt = self.settings.prompt_for(kind)
        windows = super().windows({"text": prompt + texts if prompt else texts})
        if not self.settings.pools_prompt:
            skipped = tf.fill([tf.size(texts), 1], self._skipped(kind))
            windows = windows._replace(batch=windows.batch._replace(positions=skipped))
        starts, ends = (tf.maximum(at - len(prompt), 0) for at in (windows.starts, windows.ends))
        return windows._replace(starts=starts, ends=ends)

    def _skipped(self, kind: str) -> int:
        """The tokens that the pooling leaves out."""
        if self.settings.pools_prompt or not (prompt := self.settings.prompt_for(kind)):
            return 0
        return 1 + self._token_count(prompt)

    def _token_count(self, text: str) -> int:
        with tf.init_scope():
            return len(self.tokenizer.tokenize([text])[0]) if text else 0

    def logits(self, batch: Any, seed: tf.Tensor | None = None) -> tf.Tensor:
        batch, settings = Batch.of(batch), self.settings
        if batch.lengths.shape.rank == 2:
            return self._pair_vectors(batch, seed)
        skipped = batch.positions[:, 0] if is_given(batch.positions) else None
        if skipped is None and not settings.pools_prompt:
            skipped = tf.fill(tf.shape(batch.lengths), self._skipped("text"))
        options = {"seed": seed, "settings": settings, "skipped": skipped}
        vectors = self.head(batch, encoder=self.encoder, **options)
        return settings.shortened(vectors, functools.partial(tf.math.l2_normalize, axis=1))

    def decode(self, features: Features, windows: Windows, logits: tf.Tensor) -> Outputs:
        return {"embedding": logits, "token_count": windows.batch.lengths}

    def format_predictions(self, rows: Sequence[Prediction]) -> np.ndarray:
        cut = self.settings.dimensions or self.settings.truncate_dim or self.head.width
        return matrix(rows, "embedding", min(cut, self.head.width))

    # Pairs: a batch is [rows, texts, width].

    def adapt(self, rows: arrays.ExampleColumns) -> None:
        for name in self.training_spec(rows.x).names_in(rows.x):
            arrays.check_texts(name, rows.x[name], 1)
        require(
            rows.y is None or "negative" not in rows.x,
            "an embedder learns from negatives or from scores. Give one of the two, not both.",
        )

    def checked_examples(self, x: Any, y: Any = None, weights: Any = None) -> arrays.ExampleColumns:
        columns = arrays.ExampleColumns.of(x, y, weights)
        rows = super().checked_examples(*columns)
        if embedding_scoring.RELEVANCE not in columns.x or "text_pair" not in rows.x:
            return rows
        return rows._replace(
            x=rows.x | {embedding_scoring.RELEVANCE: columns.x[embedding_scoring.RELEVANCE]}
        )

    def feed(self, x: Any, y: Any, sample_weight: Any, order: feeds.Order) -> feeds.Feed:
        is_graded = (
            not isinstance(x, tf.data.Dataset)
            and embedding_scoring.RELEVANCE in self.checked_examples(x).x
        )
        require(not is_graded, "relevance is for evaluate. To learn from scores, give them as y.")
        return super().feed(x, y, sample_weight, order)

    def training_spec(self, x: Mapping[str, Any]) -> ExampleSpec:
        return _PAIRS if "text_pair" in x else self.example_spec

    def _pair_windows(self, features: Features) -> Windows:
        each = [
            self.windows({embedding_scoring.ROLES[name]: texts}) for name, texts in features.items()
        ]
        if "negative" in features:
            is_blank = tf.strings.strip(features["negative"]) == ""
            lengths = tf.where(is_blank, 0, each[2].batch.lengths)
            each[2] = each[2]._replace(batch=each[2].batch._replace(lengths=lengths))
        return side_by_side(each)

    def _pair_vectors(self, batch: Batch, seed: tf.Tensor | None) -> tf.Tensor:
        def vectors(columns: slice, seed: tf.Tensor | None) -> tf.Tensor:
            lengths = batch.lengths[:, columns]
            flat = batch.map_tokens(
                lambda tokens: tf.reshape(tokens[:, columns], [-1, tf.shape(tokens)[2]])
            )
            flat = flat._replace(lengths=tf.reshape(lengths, [-1]))
            if not self.settings.pools_prompt:
                is_query = tf.range(tf.shape(batch.lengths)[1])[columns] == 0
                skipped = tf.where(is_query, self._skipped("query"), self._skipped("passage"))
                flat = flat._replace(positions=tf.tile(skipped, tf.shape(lengths)[:1])[:, None])
            flat_vectors = self.logits(flat if is_given(batch.capacity) else flat.trimmed(), seed)
            return tf.reshape(
                flat_vectors, [*tf.unstack(tf.shape(lengths), 2), flat_vectors.shape[1]]
            )

        if is_given(batch.capacity):
            return vectors(slice(None), seed)
        # Apart, so that attention does not pad short queries to the passages' width.
        passages = vectors(slice(1, None), parts.next_seed(seed, _OWN_SEEDS))
        return tf.concat([vectors(slice(1), seed), passages], axis=1)

    def encode_labels(self, rows: arrays.ExampleColumns, strict: bool) -> tf.Tensor:
        return tf.constant(arrays.numbers(rows.y or []))

    def encode_symbolic_labels(self, y: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.cast(y, tf.float32), [-1, 1])

    def soft_targets(self, windows: Windows, logits: tf.Tensor) -> tf.Tensor:
        """Takes a reranker's logits for each row's passage and its negative."""
        return tf.nn.softmax(logits / _TEACHERS_TEMPERATURE)

    def objective(self, class_weights: Mapping[Any, float] | None = None) -> Objective:
        require(
            not self.item_loss(class_weights).custom and private.compiled_metrics(self) is None,
            "an embedder's loss and scores compare the rows of a batch, so compile takes neither.",
        )

        # A text has one key as a query and as a passage, whatever its prompt.
        query, passage = (
            self._token_count(self.settings.prompt_for(k).strip()) for k in _KINDS[1:]
        )

        def measure(element: Element, seed: Any, global_counts: Any) -> LossSums:
            batch = element.batch
            require(
                batch.lengths.shape.rank == 2,
                "an embedder needs text and text_pair: it is trained and scored on pairs.",
            )
            present = tf.cast(batch.lengths > 0, tf.float32)
            is_query = tf.range(tf.shape(batch.lengths)[1]) == 0
            keys = contrastive.keys_of(batch, 1 + tf.where(is_query, query, passage))
            compared = (self.logits(batch, seed), keys, present)
            pairs = contrastive.Pairs(*compared, element.weights, element.targets)
            return LossSums(
                contrastive.sums_over_replicas(pairs, self.settings.matryoshka_dims), ()
            )

        return Objective(measure, compares_rows=True)
