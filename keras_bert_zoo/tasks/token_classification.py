"""A tag for each word, and the entities that the tags make."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import keras
import tensorflow as tf

from keras_bert_zoo.data import arrays, tagged
from keras_bert_zoo.data.batches import NO_TARGET
from keras_bert_zoo.data.examples import Example
from keras_bert_zoo.data.labels import UNKNOWN
from keras_bert_zoo.errors import InputError, listing, require
from keras_bert_zoo.layers import heads
from keras_bert_zoo.metrics import entities
from keras_bert_zoo.settings import Columns, Vocabulary
from keras_bert_zoo.tasks import words
from keras_bert_zoo.tasks.base import Features, Items, Mistake, Outputs, Row, Windows
from keras_bert_zoo.tasks.labelled import LabelledTask, LabelSettings, index_of
from keras_bert_zoo.tasks.windowed import WindowSettings
from keras_bert_zoo.text import ragged
from keras_bert_zoo.text.windows import Batch, Runs, join, slide

_ENTITY_FIELDS = ("text", "type", "start", "end", "score")


@dataclass(frozen=True)
class TaggerSettings(WindowSettings, LabelSettings):
    doc_stride: int = 64
    document_context: bool = False  # whether to read `before` and `after`

    def __post_init__(self) -> None:
        WindowSettings.__post_init__(self)
        LabelSettings.__post_init__(self)


@keras.saving.register_keras_serializable("keras_bert_zoo")
class TokenClassifier(LabelledTask):
    """Tags the first piece of each word. Texts give entities, and `{"tokens": ...}` gives tags.

    >>> model = zoo.TokenClassifier.from_pretrained("bert-tiny", labels=["O", "B-LOC", "I-LOC"])
    >>> history = model.fit(["In New York"], [[{"start": 3, "end": 11, "type": "LOC"}]], verbose=0)
    >>> history = model.fit({"tokens": [["In", "Oslo"]]}, [["O", "B-LOC"]], verbose=0)
    """

    task_name = "token-classification"
    settings_class = TaggerSettings
    reader = tagged.read_tagged
    input_ranks: ClassVar = {"text": 1, "tokens": 2, "before": 1, "after": 1}
    input_sets = (("text",), ("tokens",))
    metric_names = ("f1", "precision", "recall", "macro_f1", "accuracy")
    item_accuracy = "accuracy"
    private_outputs = ("tag_scores",)

    @classmethod
    def settings_for(cls, examples: Sequence[Example]) -> dict[str, Any]:
        found = arrays.flatten(example.y for example in examples)
        if "text" in examples[0].x:
            found = [entities.OUTSIDE, *(f"B-{entity['type']}" for entity in found)]
        tags = set(found) | {f"I-{tag[2:]}" for tag in set(found) if tag.startswith("B-")}
        require(len(tags) > 1, f"{examples[0].where}: every word has the same tag.")
        return {"labels": sorted(tags)}

    @classmethod
    def adapt_vocabulary(cls, vocabulary: Vocabulary) -> Vocabulary:
        # So that a word has the same pieces at the start of a text as anywhere else.
        return dataclasses.replace(vocabulary, add_prefix_space=vocabulary.is_byte_bpe)

    @classmethod
    def request(cls, x: Mapping[str, list[Any]]) -> dict[str, list[Any]]:
        """A signature takes no word lists, so they become texts, and the reply is entities."""
        return {"text": [" ".join(words) for words in x["tokens"]] if "tokens" in x else x["text"]}

    def make_head(self) -> heads.Head:
        config = self.encoder.config
        return self.settings.make_head(config, len(self.labels), config.head_dropout_rate)

    def windows(self, features: Features) -> Windows:
        """Beside the batch: `words`, and `places` [words, 2], the window and position of each."""
        settings, splitter = self.settings, self.tokenizer.splitter
        room = settings.max_seq_length - 2
        if "tokens" in features:
            nothing = tf.fill([features["tokens"].nrows()], "")
            around = features if settings.document_context else {}
            before, after = around.get("before", nothing), around.get("after", nothing)
            found, runs = words.in_lists(splitter, features["tokens"], before, after, room)
        else:
            runs = Runs.whole(splitter(features["text"]))
            found = words.in_texts(features["text"], runs.pieces)
        slides = slide(
            runs, tf.fill(tf.shape(runs.counts), room), settings.doc_stride, settings.max_windows
        )

        first = found.first_pieces
        window = tf.maximum(ragged.search(slides.owned.begins, first, "right") - 1, 0)
        is_read = (first >= 0) & (
            first < tf.gather(slides.owned.begins + slides.owned.counts, window)
        )
        position = tf.where(is_read, 1 + first - tf.gather(slides.runs.begins, window), 0)
        return join(self.tokenizer.vocabulary, slides.runs) | {
            "example": slides.example,
            "slides": slides,
            "truncated": slides.truncated,
            "words": found,
            "places": tf.stack(
                [window, position], axis=1
            ),  # position 0 for a word that is not read
        }

    def label_values(self, y: Sequence[Any]) -> list[Any]:
        """An entity counts as its first tag."""
        first_tags = dict(zip(self._types(), self._tag_table()[1::4].numpy(), strict=True))
        lists = (arrays.transpose(row) if isinstance(row, Mapping) else row for row in y)
        values = []
        for item in arrays.flatten(lists):
            if isinstance(item, Mapping | list):
                kind = item.get("type", item.get("label")) if isinstance(item, Mapping) else item[2]
                item = self.labels[first_tags[kind]] if kind in first_tags else f"B-{kind}"
            values.append(item)
        return values

    def _types(self) -> list[str]:
        return sorted({entities.parse_tag(str(tag))[1] for tag in self.labels} - {""})

    def answers(self, rows: arrays.Rows, strict: bool) -> Any:
        """Ragged tag indices for words; for texts, ragged `start`, `end` and type index."""
        if "tokens" in rows.x:
            lists = rows.y or []
            for tokens, tags in zip(rows.x["tokens"], lists, strict=True):
                require(
                    len(tags) == len(tokens), f"{len(tags)} tags for the words {listing(tokens)}."
                )
            indices = self.label_index.find_all(arrays.flatten(lists), strict)
            return arrays.ragged(tf.constant(indices, tf.int32), lists)
        lists, types = _gold_entities(rows), {kind: i for i, kind in enumerate(self._types())}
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
            return tags.with_values(self.label_index.look_up(tags.values))
        kinds = arrays.as_ragged(y["type"])
        bounds = {name: tf.cast(arrays.as_ragged(y[name]), tf.int32) for name in ("start", "end")}
        return bounds | {
            "type": kinds.with_values(index_of(tuple(self._types())).look_up(kinds.values))
        }

    def targets(self, features: Features, windows: Windows, answers: Any) -> tf.Tensor:
        """[windows, width]: each word's tag at its first piece, in the window that owns it."""
        found = windows["words"]
        tags = self._tags_of(found, answers) if isinstance(answers, Mapping) else answers.values
        counted = tf.where(windows["places"][:, 1] > 0, tags - NO_TARGET, 0)
        return tf.scatter_nd(windows["places"], counted, tf.shape(windows["input_ids"])) + NO_TARGET

    def _tags_of(self, found: words.Words, spans: Mapping[str, tf.RaggedTensor]) -> tf.Tensor:
        """A word belongs to the first entity that overlaps it."""
        row = ragged.rows_of(found.splits)
        starts, ends, kinds = (
            tf.gather(tf.pad(spans[name].to_tensor(), [[0, 0], [0, 1]]), row)
            for name in ("start", "end", "type")
        )
        overlaps = (found.starts[:, None] < ends) & (found.ends[:, None] > starts)
        inside, entity = tf.reduce_any(overlaps, axis=1), tf.argmax(overlaps, 1, tf.int32)
        owner = tf.where(inside, row * tf.shape(overlaps)[1] + entity, -1)
        has_earlier = tf.cast(owner == ragged.previous(owner, -1), tf.int32)
        has_later = tf.cast(owner == ragged.following(owner, -1), tf.int32)
        kind = tf.gather(kinds, entity, batch_dims=1)
        tags = ragged.take(
            self._tag_table(), tf.maximum(4 * kind + 2 * has_earlier + has_later, -1), NO_TARGET
        )
        return tf.where(inside, tags, self.label_index.find_all([entities.OUTSIDE], strict=True)[0])

    def _tag_table(self) -> tf.Tensor:
        """Per type, the tags of a lone, a first, a last and a middle word, by the labels."""
        known = {entities.parse_tag(str(tag)): index for index, tag in enumerate(self.labels)}
        table = [
            next((known[p, kind] for p in preferences if (p, kind) in known), NO_TARGET)
            for kind in self._types()
            for preferences in ("SBI", "BI", "EIB", "IB")
        ]
        return tf.constant(table, tf.int32)

    def items(self, batch: Batch, targets: tf.Tensor, logits: tf.Tensor) -> Items:
        width = tf.shape(logits)[1]
        fitted = tf.pad(targets, [[0, 0], [0, width]], constant_values=NO_TARGET)[:, :width]
        return Items(tf.reshape(fitted, [-1]), tf.reshape(logits, [-1, len(self.labels)]))

    def decode(self, features: Features, windows: Windows, logits: tf.Tensor) -> Outputs:
        found, places = windows["words"], windows["places"]
        probabilities = tf.nn.softmax(tf.gather_nd(logits, places))
        tags = tf.where(places[:, 1] > 0, tf.argmax(probabilities, 1, tf.int32), -1)
        scores = tf.reduce_max(probabilities, axis=1)
        if "tokens" in features:
            names = ragged.take(self.label_names(), tags, entities.OUTSIDE)
            grid = ragged.grid(found.splits)
            return {
                "tags": ragged.take(names, grid, ""),
                "tag_scores": ragged.take(scores, grid, 0.0),
                "tag_count": ragged.counts_of(found.splits),
            }
        return words.group(features["text"], found, tags, scores, list(map(str, self.labels)))

    @classmethod
    def rows(cls, outputs: Outputs) -> list[Row]:
        rows = super().rows(outputs)
        for row in rows:
            if "tags" in row:
                count = row.pop("tag_count")
                del row["tags"][count:], row["tag_scores"][count:]
            else:
                columns = {name: row.pop(f"entity_{name}") for name in _ENTITY_FIELDS}
                row["entities"] = arrays.transpose(columns)[: row.pop("entity_count")]
        return rows

    def collect(self, rows: Sequence[Row]) -> list[list[Any]]:
        return [row["tags"] if "tags" in row else row["entities"] for row in rows]

    def score(self, examples: arrays.Rows, rows: Sequence[Row]) -> dict[str, Any]:
        if "tokens" in examples.x:
            lists = examples.y or []
            gold = [
                [str(self.labels[t] if isinstance(t, int) else t) for t in tags] for tags in lists
            ]
            return entities.score_tags(gold, [row["tags"] for row in rows])
        given = [[_entity(entity) for entity in row["entities"]] for row in rows]
        return entities.score(_gold_entities(examples), given)

    def mistake(self, x: Mapping[str, Any], y: Any, row: Row) -> Mistake | None:
        if "tokens" in x:
            words = zip(y, row["tags"], row["tag_scores"], strict=True)
            sure, given = [score for right, tag, score in words if right != tag], row["tags"]
        else:  # a missed entity has no score of its own
            right = set(_gold_entities(arrays.Rows({"text": [x["text"]]}, [y]))[0])
            scores, given = {_entity(e): e["score"] for e in row["entities"]}, row["entities"]
            sure = [scores.get(entity, 0.0) for entity in right ^ set(scores)]
        return Mistake(y, given, max(sure)) if sure else None

    def label_pairs(self, examples: arrays.Rows, rows: Sequence[Row]) -> list[tuple[str, str]]:
        if "tokens" not in examples.x:
            return []
        right = map(self.label_name, arrays.flatten(examples.y or []))
        return list(zip(right, arrays.flatten(row["tags"] for row in rows), strict=True))

    @classmethod
    def score_file(cls, examples: Sequence[Example], predictions: Path) -> dict[str, Any]:
        given = list(tagged.read_tagged(predictions, Columns(), True))
        for example, guess in zip(examples, given, strict=False):
            require(
                "tokens" in example.x and "tokens" in guess.x,
                f"{guess.where}: expected tagged words.",
            )
            require(
                len(example.y) == len(guess.y),
                f"{guess.where}: {len(guess.y)} words, but {example.where} has {len(example.y)}.",
            )
        require(
            len(given) == len(examples),
            f"{predictions}: {len(given):,} sentences, but the eval file has {len(examples):,}.",
        )
        return entities.score_tags([e.y for e in examples], [guess.y for guess in given])


def _entity(span: Mapping[str, Any]) -> entities.Entity:
    return entities.Entity(span["start"], span["end"], span["type"])


def _gold_entities(rows: arrays.Rows) -> list[list[entities.Entity]]:
    lists = []
    for text, spans in zip(rows.x["text"], rows.y or [], strict=True):
        try:
            listed = arrays.transpose(spans) if isinstance(spans, Mapping) else spans
            lists.append([_entity(span) for span in tagged.parse_entities(listed, text)])
        except (ValueError, TypeError) as error:
            raise InputError(f"y for {text[:40]!r}: {error}.") from None
    return lists
