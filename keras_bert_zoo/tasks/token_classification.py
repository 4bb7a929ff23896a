"""A tag for each word, and the entities that the tags make."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import keras
import tensorflow as tf

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.errors import InputError, listing, log, require
from keras_bert_zoo.files import spill
from keras_bert_zoo.files.plain import InputFile
from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.inference.answers import (
    Answer,
    Answering,
    Features,
    Mistake,
    Outputs,
    by_example,
    column,
)
from keras_bert_zoo.layers import heads
from keras_bert_zoo.metrics import entities
from keras_bert_zoo.readers import tagged
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.readers.spans import parse_entities, type_of
from keras_bert_zoo.specs.labels import UNKNOWN, index_of
from keras_bert_zoo.specs.options import Columns
from keras_bert_zoo.tasks import words
from keras_bert_zoo.tasks.inputs import Inputs
from keras_bert_zoo.tasks.task import Task
from keras_bert_zoo.text import ragged
from keras_bert_zoo.text.batch import NO_TARGET, Batch
from keras_bert_zoo.text.windows import Runs, Windows, join, slide
from keras_bert_zoo.training.losses import Items

_ENTITY_FIELDS = ("text", "type", "start", "end", "score")
_MOST_CUT_SHARE = 0.01  # of the spans, under which words are tagged
_scheme_of = functools.lru_cache(maxsize=16)(entities.Scheme)
_RANKS = {"text": 1, "tokens": 2, "before": 1, "after": 1}


class _TaggerInputs(Inputs):
    def request(self, x: Mapping[str, list[Any]]) -> dict[str, list[Any]]:
        """A signature takes no word lists, so they become texts, and the reply is entities."""
        return {"text": [" ".join(words) for words in x["tokens"]] if "tokens" in x else x["text"]}


class _Placed(NamedTuple):
    words: words.Words
    places: tf.Tensor  # [words, 2]: the window and position of each; position 0 if it is not read


@keras.saving.register_keras_serializable("keras_bert_zoo")
class TokenClassifier(Task):
    """Tags the first piece of each word. Texts give entities, and `{"tokens": ...}` gives tags.

    >>> model = zoo.TokenClassifier.from_pretrained("bert-tiny", labels=["O", "B-LOC", "I-LOC"])
    >>> history = model.fit(["In New York"], [[{"start": 3, "end": 11, "type": "LOC"}]], verbose=0)
    >>> history = model.fit({"tokens": [["In", "Oslo"]]}, [["O", "B-LOC"]], verbose=0)
    """

    task_name = "token-classification"
    reader = tagged.read_tagged
    takes = _TaggerInputs(_RANKS, [("text",), ("tokens",)], read_whole=tuple(_RANKS))
    metric_names = ("f1", "precision", "recall", "macro_f1", "accuracy")
    item_accuracy = "accuracy"
    private_outputs = ("tag_scores",)
    report_names = ("confusion.png",)
    # Sees the splits of a batch's entities. An export's refuses those that would pad to too much.
    before_padding: Any = staticmethod(tf.identity)

    @classmethod
    def settings_for(cls, examples: Sequence[Example], adds: bool = False) -> dict[str, Any]:
        found: Iterable[Any] = (own for example in examples for own in example.y)
        if "text" in examples[0].x:
            found = {entities.OUTSIDE} | {f"B-{entity['type']}" for entity in found}
        tags = set(found)
        tags |= {f"I-{tag[2:]}" for tag in tags if tag.startswith("B-")}
        require(len(tags) > 1, f"{examples[0].where}: every word has the same tag.")
        return {"labels": sorted(tags)}

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, **overrides: Any) -> Self:
        # So that a word has the same pieces at the start of a text as anywhere else.
        own = checkpoint.vocabulary
        if own.is_byte_bpe and not own.own_template:  # as RoBERTa's taggers are trained
            spaced = dataclasses.replace(own, add_prefix_space=True)
            checkpoint = dataclasses.replace(checkpoint, vocabulary=spaced)
        return super().from_checkpoint(checkpoint, **overrides)

    def observe(self, rows: arrays.Rows) -> None:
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
                log.warning("%s, and cannot be found exactly. tag_unit=piece can.", share)
        if rows.y and self.settings.tag_unit == "piece":
            cut, total = self._cutting_spans(rows, by_piece=True)
            if cut:
                log.warning(
                    "%s of %s training spans begin or end inside a piece, or a word that the "
                    "vocabulary lacks, and cannot be found exactly.",
                    *(f"{cut:,}", f"{total:,}"),
                )

    def _cutting_spans(self, rows: arrays.Rows, by_piece: bool) -> tuple[int, int]:
        cut = total = 0
        for chunk in rows.chunks():
            texts, spans = arrays.strings(chunk.x["text"]), self.answers(chunk, strict=False)
            found = words.in_texts(texts, self.tokenizer.span_splitter()(texts), by_piece)
            row = spans["start"].value_rowids()
            starts, ends = (words.are_cut(found, spans[n].values, row) for n in ("start", "end"))
            cut, total = cut + int(tf.math.count_nonzero(starts | ends)), total + len(row)
        return cut, total

    def make_head(self) -> heads.Head:
        config = self.encoder.config
        return heads.TokenHead(config, len(self.labels), config.head_dropout_rate, self.settings)

    def windows(self, features: Features) -> Windows:
        settings, splitter = self.settings, self.tokenizer.span_splitter()
        room = settings.max_seq_length - self.tokenizer.vocabulary.template.special_count(False)
        if "tokens" in features:
            nothing = tf.fill([features["tokens"].nrows()], "")
            around = features if settings.document_context else {}
            before, after = around.get("before", nothing), around.get("after", nothing)
            found, runs = words.in_lists(splitter, features["tokens"], before, after, room)
        else:
            runs = Runs.whole(splitter(features["text"]))
            found = words.in_texts(features["text"], runs.pieces, settings.tag_unit == "piece")
        slides = slide(
            runs, tf.fill(tf.shape(runs.counts), room), settings.doc_stride, settings.max_windows
        )

        first = found.first_pieces
        window = tf.maximum(ragged.search(slides.owned.begins, first, "right") - 1, 0)
        is_read = (first >= 0) & (
            first < tf.gather(slides.owned.begins + slides.owned.counts, window)
        )
        position = tf.where(is_read, 1 + first - tf.gather(slides.runs.begins, window), 0)
        placed = _Placed(found, tf.stack([window, position], axis=1))
        joined = join(self.tokenizer.vocabulary, slides.truncated, slides.runs)
        return joined._replace(slides=slides, own=placed)

    @property
    def scheme(self) -> entities.Scheme:
        return _scheme_of(self.label_index.names)

    def _own_tags(self, tags: Sequence[Any]) -> list[Any]:
        """A sentence's, in the model's scheme if they are not."""
        is_known = UNKNOWN not in map(self.label_index.find, tags)
        return list(tags) if is_known else self.scheme.respelled(list(map(str, tags)))

    def each_label(self, y: Sequence[Any]) -> Iterable[Any]:
        """An entity counts as its first tag."""
        scheme = self.scheme
        for row in y:
            row = arrays.transpose(row) if isinstance(row, Mapping) else row
            if row and isinstance(row[0], Mapping | list):
                yield from (scheme.tags_for(own)[1] or f"B-{own}" for own in map(type_of, row))
            else:
                yield from self._own_tags(row)

    def answers(self, rows: arrays.Rows, strict: bool) -> Any:
        """Ragged tag indices for words; for texts, ragged `start`, `end` and type index."""
        if "tokens" in rows.x:
            lists = rows.y or []
            for tokens, tags in zip(rows.x["tokens"], lists, strict=True):
                require(
                    len(tags) == len(tokens), f"{len(tags)} tags for the words {listing(tokens)}."
                )
            indices = self.label_index.find_all(arrays.flatten(map(self._own_tags, lists)), strict)
            return arrays.ragged(tf.constant(indices, tf.int32), lists)
        lists = list(_gold_entities(rows))
        types = {kind: index for index, kind in enumerate(self.scheme.types)}
        flat = [
            (start, end, types.get(kind, UNKNOWN)) for start, end, kind in arrays.flatten(lists)
        ]
        unknown = {entity.type for entity in arrays.flatten(lists)} - set(types)
        require(not (strict and unknown), f"the model has no tags for {listing(unknown)}.")
        columns = tf.unstack(tf.constant(flat, tf.int32, shape=(len(flat), 3)), axis=1)
        return {
            n: arrays.ragged(c, lists)
            for n, c in zip(("start", "end", "type"), columns, strict=True)
        }

    def symbolic_answers(self, y: Any) -> Any:
        if not isinstance(y, Mapping):
            tags = arrays.as_ragged(y)
            return tags.with_values(arrays.label_indices(self.label_index, tags.values))
        kinds = arrays.as_ragged(y["type"])
        bounds = {name: tf.cast(arrays.as_ragged(y[name]), tf.int32) for name in ("start", "end")}
        types = arrays.label_indices(index_of(tuple(self.scheme.types)), kinds.values)
        return bounds | {"type": kinds.with_values(types)}

    def targets(self, features: Features, windows: Windows, answers: Any) -> tf.Tensor:
        """[windows, width]: each word's tag at its first piece, in the window that owns it."""
        found = windows.own.words
        tags = self._tags_of(found, answers) if isinstance(answers, Mapping) else answers.values
        counted = tf.where(windows.own.places[:, 1] > 0, tags - NO_TARGET, 0)
        shape = tf.shape(windows.batch.input_ids)
        return tf.scatter_nd(windows.own.places, counted, shape) + NO_TARGET

    def _tags_of(self, found: words.Words, spans: Mapping[str, tf.RaggedTensor]) -> tf.Tensor:
        """A word belongs to the first entity that overlaps it."""
        row = spans["type"].value_rowids()
        places = tf.stack([row, ragged.places_of(spans["type"].row_splits, row)], axis=1)
        starts, ends = (tf.gather_nd(spans[name].to_tensor(), places) for name in ("start", "end"))
        entity = words.covering(found, starts, ends, row)
        has_earlier = tf.cast(entity == ragged.previous(entity, -1), tf.int32)
        has_later = tf.cast(entity == ragged.following(entity, -1), tf.int32)
        kind = ragged.take(spans["type"].values, entity, UNKNOWN)
        in_order = arrays.flatten(map(self.scheme.tags_for, self.scheme.types))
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
        """Where `targets` has a tag."""
        places = windows.own.places
        is_tagged = tf.scatter_nd(places, places[:, 1], tf.shape(logits)[:2]) > 0
        return tf.where(is_tagged[:, :, None], tf.nn.softmax(logits), 0.0)

    def decode(self, features: Features, windows: Windows, logits: tf.Tensor) -> Outputs:
        found, places = windows.own.words, windows.own.places
        probabilities = tf.nn.softmax(tf.gather_nd(logits, places))
        tags = tf.where(places[:, 1] > 0, tf.argmax(probabilities, 1, tf.int32), -1)
        scores = tf.reduce_max(probabilities, axis=1)
        if "tokens" in features:
            names = ragged.take(tf.constant(self.label_index.names), tags, entities.OUTSIDE)
            grid = ragged.grid(found.splits)
            return {
                "tags": ragged.take(names, grid, ""),
                "tag_scores": ragged.take(scores, grid, 0.0),
                "tag_count": ragged.counts_of(found.splits),
            }
        tagged_words = (features["text"], found, tags, scores)
        return words.group(*tagged_words, self.label_index.names, self.before_padding)

    @classmethod
    def rows(cls, outputs: Outputs) -> list[Answer]:
        rows = by_example(outputs)
        for row in rows:
            if "tags" in row:
                count = row.pop("tag_count")
                del row["tags"][count:], row["tag_scores"][count:]
            else:
                columns = {name: row.pop(f"entity_{name}") for name in _ENTITY_FIELDS}
                row["entities"] = arrays.transpose(columns)[: row.pop("entity_count")]
        return rows

    def collect(self, rows: Sequence[Answer]) -> list[list[Any]]:
        return [row["tags"] if "tags" in row else row["entities"] for row in rows]

    def score(self, examples: arrays.Rows, rows: Sequence[Answer]) -> dict[str, Any]:
        if "tokens" in examples.x:
            gold = spill.mapped(self._written, examples.y or [])
            return entities.score_tags(gold, column(rows, "tags"), examples.groups())
        given = (map(_entity, row["entities"]) for row in rows)
        return entities.score(_gold_entities(examples), given, examples.groups())

    def chance_scores(self, examples: arrays.Rows) -> dict[str, float]:
        return {"f1": 0.0}

    def _written(self, tags: Sequence[Any]) -> list[str]:
        return [str(self.labels[tag] if isinstance(tag, int) else tag) for tag in tags]

    def ask(self, export: Answering, x: dict[str, list[Any]]) -> list[Answer]:
        """Lists of words go as texts, and a word gets the entity that covers its start."""
        rows = export(self.takes.request(x))
        if "tokens" not in x:
            return rows
        pairs = zip(x["tokens"], rows, strict=True)
        return [words.tags_from(self.scheme, tokens, row["entities"]) for tokens, row in pairs]

    def mistake(self, x: Mapping[str, Any], y: Any, row: Answer) -> Mistake | None:
        if "tokens" in x:
            words = zip(self._own_tags(y), row["tags"], row["tag_scores"], strict=True)
            sure, given = [score for right, tag, score in words if right != tag], row["tags"]
        else:  # a missed entity has no score of its own
            right = set(next(_gold_entities(arrays.Rows({"text": [x["text"]]}, [y]))))
            scores, given = {_entity(e): e["score"] for e in row["entities"]}, row["entities"]
            sure = [scores.get(entity, 0.0) for entity in right ^ set(scores)]
        return Mistake(y, given, max(sure)) if sure else None

    def each_label_pair(
        self, examples: arrays.Rows, rows: Sequence[Answer]
    ) -> Iterable[tuple[str, str]]:
        if "tokens" not in examples.x:
            return []
        right = map(self.label_index.name_of, self.each_label(examples.y or []))
        return zip(right, (tag for row in rows for tag in row["tags"]), strict=True)

    @classmethod
    def score_file(
        cls, examples: Sequence[Example], file: InputFile, gold: InputFile | None, columns: Columns
    ) -> dict[str, Any]:
        given = list(tagged.read_predicted(file, gold, columns))
        for example, guess in zip(examples, given, strict=False):
            are_words = "tokens" in example.x and "tokens" in guess.x and not guess.flaw
            require(are_words, f"{guess.where}: expected tagged words.")
            sizes = f"{len(guess.y)} words, but {example.where} has {len(example.y)}"
            require(len(example.y) == len(guess.y), f"{guess.where}: {sizes}.")
        sizes = f"{len(given):,} sentences, but the eval file has {len(examples):,}"
        require(len(given) == len(examples), f"{file}: {sizes}.")
        return entities.score_tags([e.y for e in examples], [guess.y for guess in given])


def _entity(span: Mapping[str, Any]) -> entities.Entity:
    return entities.Entity(span["start"], span["end"], span["type"])


def _gold_entities(rows: arrays.Rows) -> Iterator[list[entities.Entity]]:
    noted = set[str]()
    for text, spans in zip(rows.x["text"], rows.y or [], strict=True):
        try:
            found, notes = parse_entities(spans, text)
        except (ValueError, TypeError) as error:
            raise InputError(f"y for {text[:40]!r}: {error}.") from None
        yield list(map(_entity, found))
        noted.update(notes)
    for note in sorted(noted):
        log.warning("y has %s.", note)
