"""A tag for each word, and the entities that the tags make."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import keras
import tensorflow as tf

from keras_bert_zoo.backend import arrays, as_tensors
from keras_bert_zoo.errors import InputError, listing, log, require
from keras_bert_zoo.files import spill
from keras_bert_zoo.files.text_file import InputFile
from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.inference import entity_decoding, tagger_examples
from keras_bert_zoo.inference.evaluator import Evaluator
from keras_bert_zoo.inference.input_columns import ENTITY_THRESHOLD
from keras_bert_zoo.inference.predictions import (
    BatchPredictor,
    Features,
    Mistake,
    Outputs,
    Prediction,
    column,
)
from keras_bert_zoo.layers import heads
from keras_bert_zoo.metrics import entities
from keras_bert_zoo.readers import tagged
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.readers.spans import parse_entities, type_of
from keras_bert_zoo.specs.data import ColumnMapping
from keras_bert_zoo.specs.labels import UNKNOWN, index_of
from keras_bert_zoo.specs.settings import TaggerSettings
from keras_bert_zoo.tasks.task import Task
from keras_bert_zoo.text import ragged, symbols
from keras_bert_zoo.text.batch import NO_TARGET, Batch
from keras_bert_zoo.text.pieces import Pieces
from keras_bert_zoo.text.windows import Runs, Windows, join, slide
from keras_bert_zoo.training.losses import Items

_MOST_CUT_SHARE = 0.01  # of the spans, under which words are tagged
_scheme_of = functools.lru_cache(maxsize=16)(entities.Scheme)


class _Placed(NamedTuple):
    words: entity_decoding.Words
    places: tf.Tensor  # [words, 2]: the window and position of each; position 0 if it is not read


class EntityEvaluator(Evaluator):
    """Scores whole entities, as conlleval does."""

    settings: TaggerSettings

    report_names = ("confusion.png",)

    @property
    def metric_names(self) -> tuple[str, ...]:
        return ("f1", "precision", "recall", "macro_f1", "accuracy")

    @property
    def scheme(self) -> entities.Scheme:
        return _scheme_of(self.label_index.names)

    def in_own_scheme(self, tags: Sequence[Any]) -> list[Any]:
        """A sentence's, in the model's scheme if they are not."""
        is_known = UNKNOWN not in map(self.label_index.find, tags)
        return list(tags) if is_known else self.scheme.respelled(list(map(str, tags)))

    def each_label(self, y: Sequence[Any]) -> Iterable[Any]:
        """An entity counts as its first tag."""
        scheme = self.scheme
        for row in y:
            row = arrays.transpose(row) if isinstance(row, Mapping) else row
            if row and isinstance(row[0], Mapping | list):
                yield from (scheme.tags_for(kind)[1] or f"B-{kind}" for kind in map(type_of, row))
            else:
                yield from self.in_own_scheme(row)

    def score(
        self, examples: arrays.ExampleColumns, predictions: Sequence[Prediction]
    ) -> dict[str, Any]:
        if "tokens" in examples.x:
            gold = spill.mapped(self._written, examples.y or [])
            return entities.score_tags(gold, column(predictions, "tags"), examples.groups())
        predicted = (map(_entity, row["entities"]) for row in predictions)
        return entities.score(_gold_entities(examples), predicted, examples.groups())

    def chance_scores(self, examples: arrays.ExampleColumns) -> dict[str, float]:
        return {"f1": 0.0}

    def _written(self, tags: Sequence[Any]) -> list[str]:
        return [str(self.labels[tag] if isinstance(tag, int) else tag) for tag in tags]

    def predict_with(self, export: BatchPredictor, x: dict[str, list[Any]]) -> list[Prediction]:
        """An export with no `tokens` signature answers lists of words with entities."""
        predictions = export(x)
        if "tokens" not in x or "tags" in predictions[0]:
            return predictions
        pairs = zip(x["tokens"], predictions, strict=True)
        return [
            entity_decoding.tags_from(self.scheme, tokens, row["entities"]) for tokens, row in pairs
        ]

    def decision(self, prediction: Prediction) -> list[Any]:
        if "tags" in prediction:
            return prediction["tags"]
        return [{n: v for n, v in e.items() if n != "score"} for e in prediction["entities"]]

    def mistake(self, x: Mapping[str, Any], y: Any, prediction: Prediction) -> Mistake | None:
        if "tokens" in x:
            words = zip(
                self.in_own_scheme(y), prediction["tags"], prediction["tag_scores"], strict=True
            )
            sure, predicted = (
                [score for right, tag, score in words if right != tag],
                prediction["tags"],
            )
        else:  # a missed entity has no score of its own
            right = set(next(_gold_entities(arrays.ExampleColumns({"text": [x["text"]]}, [y]))))
            scores = {_entity(e): e["score"] for e in prediction["entities"]}
            predicted = prediction["entities"]
            sure = [scores.get(entity, 0.0) for entity in right ^ set(scores)]
        return Mistake(y, predicted, max(sure)) if sure else None

    def each_label_pair(
        self, examples: arrays.ExampleColumns, predictions: Sequence[Prediction]
    ) -> Iterable[tuple[str, str]]:
        if "tokens" not in examples.x:
            return []
        right = map(self.label_index.name_of, self.each_label(examples.y or []))
        return zip(right, (tag for row in predictions for tag in row["tags"]), strict=True)

    @staticmethod
    def score_file(
        examples: Sequence[Example],
        file: InputFile,
        gold: InputFile | None,
        columns: ColumnMapping,
    ) -> dict[str, Any]:
        predicted = list(tagged.read_predicted(file, gold, columns))
        for example, guess in zip(examples, predicted, strict=False):
            are_words = "tokens" in example.x and "tokens" in guess.x and not guess.flaw
            require(are_words, f"{guess.where}: expected tagged words, as in a CoNLL file.")
            sizes = f"{len(guess.y)} words, but {example.where} has {len(example.y)}"
            require(len(example.y) == len(guess.y), f"{guess.where}: {sizes}.")
        sizes = f"{len(predicted):,} sentences, but the eval file has {len(examples):,}"
        require(len(predicted) == len(examples), f"{file}: {sizes}.")
        return entities.score_tags([e.y for e in examples], [guess.y for guess in predicted])


@keras.saving.register_keras_serializable("keras_bert_zoo")
class TokenClassifier(Task[list[list[Any]]]):
    """Finds named entities in a text, or tags the words of a list.

    Args:
        tokenizer: A `Tokenizer`. `from_pretrained` makes it and the encoder from a model's name.
        encoder: An `Encoder`, which gets a new head.
        **settings: `labels`, which are the tags and are needed; `max_seq_length`, `doc_stride`,
            `tag_unit` and `document_context`, as the flags of those names.

    Inputs:
        x: Texts; or lists of words, as `{"tokens": ...}`.
        y: For a text, a list of `{"start", "end", "type"}`. For words, a list of tags.

    Returns:
        From `predict`, for each text a list of entities, each with `text`, `type`, `start`, `end`
        and `score`; or for each list of words a list of tags.

    >>> model = zoo.TokenClassifier.from_pretrained("bert-tiny", labels=["O", "B-LOC", "I-LOC"])
    >>> history = model.fit(["In New York"], [[{"start": 3, "end": 11, "type": "LOC"}]], verbose=0)
    >>> history = model.fit({"tokens": [["In", "Oslo"]]}, [["O", "B-LOC"]], verbose=0)
    """

    settings: TaggerSettings
    task_name = "token-classification"
    example_spec = tagger_examples.SPEC
    item_accuracy = "accuracy"
    # Sees the splits of a batch's entities. An export's refuses those that would pad to too much.
    _before_padding: Any = staticmethod(tf.identity)
    evaluator_class = EntityEvaluator

    @property
    def evaluator(self) -> EntityEvaluator:
        return EntityEvaluator(self.settings)

    @classmethod
    def settings_for(cls, examples: Sequence[Example], adds: bool = False) -> dict[str, Any]:
        labelled: Iterable[Any] = (label for example in examples for label in example.y)
        if "text" in examples[0].x:
            labelled = {entities.OUTSIDE} | {f"B-{entity['type']}" for entity in labelled}
        tags = set(labelled)
        tags |= {f"I-{tag[2:]}" for tag in tags if tag.startswith("B-")}
        require(len(tags) > 1, f"{examples[0].where}: every word has the same tag.")
        return {"labels": sorted(tags)}

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, **overrides: Any) -> Self:
        # So that a word has the same pieces at the start of a text as anywhere else.
        vocabulary = checkpoint.vocabulary
        # RoBERTa's taggers are trained that way.
        if vocabulary.is_byte_bpe and not vocabulary.own_template:
            spaced = dataclasses.replace(vocabulary, add_prefix_space=True)
            checkpoint = dataclasses.replace(checkpoint, vocabulary=spaced)
        return super().from_checkpoint(checkpoint, **overrides)

    def adapt(self, rows: arrays.ExampleColumns) -> None:
        unit = self.settings.tag_unit
        if "tokens" in rows.x:
            require(unit != "piece", "tag_unit=piece needs texts with spans. For words, give word.")
        elif rows.y and unit != "piece":
            cut, total = self._cutting_spans(rows, by_piece=False)
            share = f"{cut:,} of {total:,} training spans begin or end inside a word"
            if unit == "auto" and cut > _MOST_CUT_SHARE * total:
                self.configure(tag_unit="piece")
                log.warning("%s, so pieces are tagged (tag_unit=piece).", share)
            elif cut:
                log.warning(
                    "%s, and cannot be found exactly. To find them, give tag_unit=piece.", share
                )
        if rows.y and self.settings.tag_unit == "piece":
            cut, total = self._cutting_spans(rows, by_piece=True)
            if cut:
                log.warning(
                    "%s of %s training spans begin or end inside a piece, or a word that the "
                    "vocabulary lacks, and cannot be found exactly.",
                    *(f"{cut:,}", f"{total:,}"),
                )

    def _cutting_spans(self, rows: arrays.ExampleColumns, by_piece: bool) -> tuple[int, int]:
        cut = total = 0
        for chunk in rows.chunks():
            texts, spans = (
                as_tensors.strings(chunk.x["text"]),
                self.encode_labels(chunk, strict=False),
            )
            words = entity_decoding.in_texts(texts, self._pieces_of(texts), by_piece)
            row = spans["start"].value_rowids()
            starts, ends = (
                entity_decoding.are_cut(words, spans[n].values, row) for n in ("start", "end")
            )
            cut, total = cut + int(tf.math.count_nonzero(starts | ends)), total + len(row)
        return cut, total

    def make_head(self) -> heads.Head:
        config = self.encoder.config
        return heads.TokenHead(config, len(self.labels), config.head_dropout_rate, self.settings)

    def _pieces_of(self, texts: tf.Tensor) -> Pieces:
        breaks = symbols.breaks_for(self.tokenizer.vocabulary, self.evaluator.scheme.is_plain)
        return breaks.pieces(self.tokenizer.span_splitter(), texts)

    def windows(self, features: Features) -> Windows:
        settings, splitter = self.settings, self.tokenizer.span_splitter()
        room = settings.max_seq_length - self.tokenizer.vocabulary.template.special_count(False)
        if "tokens" in features:
            nothing = tf.fill([features["tokens"].nrows()], "")
            around = features if settings.document_context else {}
            before, after = around.get("before", nothing), around.get("after", nothing)
            words, runs = entity_decoding.in_lists(
                splitter, features["tokens"], before, after, room
            )
        else:
            runs = Runs.whole(self._pieces_of(features["text"]))
            words = entity_decoding.in_texts(
                features["text"], runs.pieces, settings.tag_unit == "piece"
            )
        slides = slide(
            runs, tf.fill(tf.shape(runs.counts), room), settings.doc_stride, settings.max_windows
        )

        first = words.first_pieces
        window = tf.maximum(ragged.search(slides.owned.begins, first, "right") - 1, 0)
        is_read = (first >= 0) & (
            first < tf.gather(slides.owned.begins + slides.owned.counts, window)
        )
        position = tf.where(is_read, 1 + first - tf.gather(slides.runs.begins, window), 0)
        placed = _Placed(words, tf.stack([window, position], axis=1))
        joined = join(self.tokenizer.vocabulary, slides.truncated, slides.runs)
        return joined._replace(slides=slides, task_data=placed)

    def encode_labels(self, rows: arrays.ExampleColumns, strict: bool) -> Any:
        """Ragged tag indices for words; for texts, ragged `start`, `end` and type index."""
        if "tokens" in rows.x:
            lists = rows.y or []
            for tokens, tags in zip(rows.x["tokens"], lists, strict=True):
                require(
                    len(tags) == len(tokens), f"{len(tags)} tags for the words {listing(tokens)}."
                )
            indices = self.label_index.find_all(
                arrays.flatten(map(self.evaluator.in_own_scheme, lists)), strict
            )
            return as_tensors.ragged(tf.constant(indices, tf.int32), lists)
        lists = list(_gold_entities(rows))
        types = {kind: index for index, kind in enumerate(self.evaluator.scheme.types)}
        flat = [
            (start, end, types.get(kind, UNKNOWN)) for start, end, kind in arrays.flatten(lists)
        ]
        unknown = {entity.type for entity in arrays.flatten(lists)} - set(types)
        require(not (strict and unknown), f"the model has no tags for {listing(unknown)}.")
        columns = tf.unstack(tf.constant(flat, tf.int32, shape=(len(flat), 3)), axis=1)
        return {
            n: as_tensors.ragged(c, lists)
            for n, c in zip(("start", "end", "type"), columns, strict=True)
        }

    def encode_symbolic_labels(self, y: Any) -> Any:
        if not isinstance(y, Mapping):
            tags = as_tensors.as_ragged(y)
            return tags.with_values(as_tensors.label_indices(self.label_index, tags.values))
        kinds = as_tensors.as_ragged(y["type"])
        bounds = {
            name: tf.cast(as_tensors.as_ragged(y[name]), tf.int32) for name in ("start", "end")
        }
        types = as_tensors.label_indices(index_of(tuple(self.evaluator.scheme.types)), kinds.values)
        return bounds | {"type": kinds.with_values(types)}

    def targets(self, features: Features, windows: Windows, labels: Any) -> tf.Tensor:
        """[windows, width]: each word's tag at its first piece, in the window that owns it."""
        words = windows.task_data.words
        tags = self._tags_of(words, labels) if isinstance(labels, Mapping) else labels.values
        counted = tf.where(windows.task_data.places[:, 1] > 0, tags - NO_TARGET, 0)
        shape = tf.shape(windows.batch.input_ids)
        return tf.scatter_nd(windows.task_data.places, counted, shape) + NO_TARGET

    def _tags_of(
        self, words: entity_decoding.Words, spans: Mapping[str, tf.RaggedTensor]
    ) -> tf.Tensor:
        """A word belongs to the first entity that overlaps it."""
        row = spans["type"].value_rowids()
        places = tf.stack([row, ragged.places_of(spans["type"].row_splits, row)], axis=1)
        starts, ends = (tf.gather_nd(spans[name].to_tensor(), places) for name in ("start", "end"))
        entity = entity_decoding.covering(words, starts, ends, row)
        has_earlier = tf.cast(entity == ragged.previous(entity, -1), tf.int32)
        has_later = tf.cast(entity == ragged.following(entity, -1), tf.int32)
        kind = ragged.take(spans["type"].values, entity, UNKNOWN)
        in_order = arrays.flatten(map(self.evaluator.scheme.tags_for, self.evaluator.scheme.types))
        table = list(map(self.label_index.find, in_order))
        place = tf.maximum(4 * kind + 2 * has_earlier + has_later, -1)
        tags = ragged.take(tf.constant(table, tf.int32), place, NO_TARGET)
        return tf.where(entity >= 0, tags, self.label_index.find_all([entities.OUTSIDE], True)[0])

    def items(self, batch: Batch, targets: tf.Tensor, logits: tf.Tensor) -> Items:
        width = tf.shape(logits)[1]
        growth = [[0, 0], [0, width], [0, 0]][: targets.shape.rank]
        fitted = tf.pad(targets, growth, constant_values=NO_TARGET)[:, :width]
        flat = tf.reshape(fitted, [-1, len(self.labels)][: len(growth) - 1])
        return Items(flat, tf.reshape(logits, [-1, keras.ops.shape(logits)[-1]]))

    def soft_targets(self, windows: Windows, logits: tf.Tensor) -> tf.Tensor:
        """Returns the teacher's probabilities wherever `targets` has a tag."""
        places = windows.task_data.places
        is_tagged = tf.scatter_nd(places, places[:, 1], tf.shape(logits)[:2]) > 0
        return tf.where(is_tagged[:, :, None], tf.nn.softmax(logits), 0.0)

    def bound_replies(self, check: Callable[[tf.Tensor], tf.Tensor]) -> None:
        self._before_padding = check

    def decode(self, features: Features, windows: Windows, logits: tf.Tensor) -> Outputs:
        words, places = windows.task_data.words, windows.task_data.places
        probabilities = tf.nn.softmax(tf.gather_nd(logits, places))
        if ENTITY_THRESHOLD in features and entities.OUTSIDE in self.label_index.names:
            thresholds = tf.gather(features[ENTITY_THRESHOLD], ragged.rows_of(words.splits))
            outside = self.label_index.names.index(entities.OUTSIDE)
            probabilities = entity_decoding.thresholded(probabilities, outside, thresholds)
        tags = tf.where(places[:, 1] > 0, tf.argmax(probabilities, 1, tf.int32), -1)
        scores = tf.reduce_max(probabilities, axis=1)
        if "tokens" in features:
            names = ragged.take(tf.constant(self.label_index.names), tags, entities.OUTSIDE)
            grid = ragged.grid(words.splits)
            return {
                "tags": ragged.take(names, grid, ""),
                "tag_scores": ragged.take(scores, grid, 0.0),
                "tag_count": ragged.counts_of(words.splits),
            }
        tagged_words = (features["text"], words, tags, scores)
        return entity_decoding.group(*tagged_words, self.label_index.names, self._before_padding)

    def format_predictions(self, rows: Sequence[Prediction]) -> list[list[Any]]:
        return [row["tags"] if "tags" in row else row["entities"] for row in rows]


def _entity(span: Mapping[str, Any]) -> entities.Entity:
    return entities.Entity(span["start"], span["end"], span["type"])


def _gold_entities(rows: arrays.ExampleColumns) -> Iterator[list[entities.Entity]]:
    noted = set[str]()
    for text, spans in zip(rows.x["text"], rows.y or [], strict=True):
        try:
            parsed, notes = parse_entities(spans, text)
        except (ValueError, TypeError) as error:
            raise InputError(f"y for {text[:40]!r}: {error}.") from None
        yield list(map(_entity, parsed))
        noted.update(notes)
    for note in sorted(noted):
        log.warning("y has %s.", note)
