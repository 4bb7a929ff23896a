"""Finds the words of a text among its pieces, and groups tagged words into entities."""

import bisect
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from keras_bert_zoo.metrics.entities import OUTSIDE, Scheme
from keras_bert_zoo.text import ragged
from keras_bert_zoo.text.pieces import Pieces
from keras_bert_zoo.text.splitter import Splitter
from keras_bert_zoo.text.windows import Runs

_CONNECTORS = "-.'&\u2010\u2011\u2019"  # which a corpus of words keeps within a word
_LONGEST_ABBREVIATION = 2  # "J.", "Dr.", "St."


class Words(NamedTuple):
    """The words of several texts, end to end."""

    starts: tf.Tensor  # characters
    ends: tf.Tensor
    first_pieces: tf.Tensor  # -1 for a word that normalization removes whole
    splits: tf.Tensor


def in_texts(texts: tf.Tensor, pieces: Pieces, by_piece: bool = False) -> Words:
    """The tokenizer's own words, or each piece as one. Byte BPE's words of spaces are left out."""
    opens = pieces.opens_word
    if by_piece:  # those that share a character stay together, as the bytes of a kana do
        opens |= pieces.starts >= ragged.previous(pieces.ends, 0)
    bounds = ragged.splits_at(opens)
    first, last = bounds[:-1], bounds[1:] - 1
    starts, ends = tf.gather(pieces.starts, first), tf.gather(pieces.ends, last)
    row = tf.gather(ragged.rows_of(pieces.splits), first)
    blank = tf.strings.regex_full_match(ragged.cut(texts, row, starts, ends), r"[\t-\r\x{85}\pZ]*")
    starts, ends, first = (tf.boolean_mask(values, ~blank) for values in (starts, ends, first))
    return Words(starts, ends, first, ragged.search(first, pieces.splits))


def in_lists(
    splitter: Splitter, words: tf.RaggedTensor, before: tf.Tensor, after: tf.Tensor, room: int
) -> tuple[Words, Runs]:
    """The given words, and their pieces with as much of the text around them as fits in `room`."""
    words = words.with_values(ragged.valid_utf8(words.values))
    before = tf.where(before == "", "", ragged.valid_utf8(before) + " ")
    after = tf.where(after == "", "", " " + after)
    sentences = tf.strings.reduce_join(words, axis=1, separator=" ")
    texts = before + sentences + after
    pieces = splitter(texts)

    # Offsets within the whole batch, with a gap between texts, so that one search serves all rows.
    text_begins = ragged.splits_of(ragged.length(ragged.valid_utf8(texts)) + 1)[:-1]
    piece_starts = pieces.starts + tf.gather(text_begins, ragged.rows_of(pieces.splits))
    sentence_begins = text_begins + ragged.length(before)
    splits, lengths = words.row_splits, ragged.length(words.values)
    row, reach = ragged.rows_of(splits), ragged.splits_of(lengths + 1)
    starts = reach[:-1] - tf.gather(reach, tf.gather(splits, row))
    first = ragged.search(piece_starts, starts + tf.gather(sentence_begins, row))
    beyond = ragged.search(piece_starts, starts + lengths + tf.gather(sentence_begins, row))

    low = ragged.search(piece_starts, sentence_begins)
    high = ragged.search(piece_starts, sentence_begins + ragged.length(sentences))
    spare = tf.maximum(room - (high - low), 0)
    left, right = low - pieces.splits[:-1], pieces.splits[1:] - high
    left = tf.minimum(left, tf.maximum(spare // 2, spare - right))
    right = tf.minimum(right, spare - left)
    listed_words = Words(starts, starts + lengths, tf.where(beyond > first, first, -1), splits)
    return listed_words, Runs(pieces, low - left, left + high - low + right)


def _keys(offsets: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """Offsets in one order over all texts, so that one search serves them all."""
    return tf.cast(rows, tf.int64) * 2**32 + tf.cast(offsets, tf.int64)


def covering(words: Words, starts: tf.Tensor, ends: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """Returns, for each word, the first of the spans that overlaps it, or -1."""
    row = ragged.rows_of(words.splits)
    order = tf.argsort(_keys(ends, rows), stable=True)
    after = ragged.search(tf.gather(_keys(ends, rows), order), _keys(words.starts, row), "right")
    span = tf.gather(tf.concat([order, [-1]], axis=0), after)
    begins = ragged.take(_keys(starts, rows), span, tf.int64.max)
    return tf.where(begins < _keys(words.ends, row), span, -1)


def are_cut(words: Words, offsets: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """Returns, for each offset, whether it lies within a word."""
    row, places = ragged.rows_of(words.splits), _keys(offsets, rows)
    word = ragged.search(_keys(words.starts, row), places) - 1
    return ragged.take(_keys(words.ends, row), word) > places


def thresholded(probabilities: tf.Tensor, outside: int, thresholds: tf.Tensor) -> tf.Tensor:
    """Returns [words, tags] in which `outside` is the likeliest tag only below each threshold.

    A word counts as in an entity once all other tags together have that much probability.
    """
    is_outside = tf.range(tf.shape(probabilities)[1]) == outside
    in_entity = tf.reduce_sum(tf.where(is_outside, 0.0, probabilities), 1, keepdims=True)
    return tf.where(
        is_outside, tf.where(in_entity >= thresholds[:, None], -1.0, 1.0), probabilities
    )


def _across_punctuation(
    texts: tf.Tensor, words: Words, position: tf.Tensor, kind: tf.Tensor
) -> tf.Tensor:
    """Returns, for each word, whether punctuation within a name joins it to the entity before it.

    "Newton-John" and "U.S." are one word each in a corpus, and several in raw text. A model that
    was trained on words has learnt no tag for their inner marks, and would break the name there.
    """
    row, lengths = ragged.rows_of(words.splits), words.ends - words.starts
    points, text_splits = ragged.decode(texts)
    point = ragged.take(
        points, tf.where(lengths == 1, tf.gather(text_splits, row) + words.starts, -1)
    )
    in_same_text = row == ragged.previous(row, -1)
    touches_previous = in_same_text & (words.starts == ragged.previous(words.ends, -1))
    is_mark = touches_previous & tf.reduce_any(point[:, None] == list(map(ord, _CONNECTORS)), 1)
    is_mark &= ragged.previous((position == "B") | (position == "I"), False)

    is_dot = point == ord(".")
    goes_on = ragged.following(in_same_text & ((position == "I") | (position == "E")), False)
    is_same_type = ragged.following(kind, "") == ragged.previous(kind, "")
    ends_abbreviation = is_dot & (ragged.previous(lengths, 0) <= _LONGEST_ABBREVIATION)
    is_within_word = ragged.following(touches_previous, False)
    bridges = is_mark & goes_on & (is_within_word | (ends_abbreviation & is_same_type))
    follows_initial = (lengths == 1) & touches_previous & ragged.previous(is_dot, False)
    closes_initials = is_dot & ragged.previous(follows_initial, False)
    is_its_dot = is_mark & (closes_initials | (ends_abbreviation & (position == "B")))
    return bridges | ragged.previous(bridges, False) | is_its_dot


def group(
    texts: tf.Tensor,
    words: Words,
    tags: tf.Tensor,
    scores: tf.Tensor,
    labels: Sequence[str],
    before_padding: Callable[[tf.Tensor], tf.Tensor] = tf.identity,
) -> dict[str, tf.Tensor]:
    """The signature's entity outputs, by conlleval's rules and across a name's punctuation.

    A tag of -1 is outside any entity.
    """
    positions, kinds = zip(*map(Scheme(labels).parse, labels), strict=True)
    position = ragged.take(tf.constant(positions), tags, OUTSIDE)
    kind = ragged.take(tf.constant(kinds), tags, "")
    row = ragged.rows_of(words.splits)
    continues = (
        ((position == "I") | (position == "E"))
        & ragged.previous((position == "B") | (position == "I"), False)
        & (kind == ragged.previous(kind, ""))
        & (row == ragged.previous(row, -1))
    )
    continues |= _across_punctuation(texts, words, position, kind)
    is_tagged = position != OUTSIDE
    inside = is_tagged | continues
    first = ragged.indices_of(inside & ~continues)
    last = ragged.indices_of(inside & ~ragged.following(continues, False))
    starts, ends = tf.gather(words.starts, first), tf.gather(words.ends, last)
    entity = tf.where(is_tagged, tf.cumsum(tf.cast(inside & ~continues, tf.int32)) - 1, -1)
    score_sums, counts = (
        tf.math.unsorted_segment_sum(values, entity, tf.size(first))
        for values in (scores, tf.ones_like(scores))
    )

    splits = before_padding(ragged.search(first, words.splits))
    grid = ragged.grid(splits)
    return {
        "entity_text": ragged.take(
            ragged.cut(texts, tf.gather(row, first), starts, ends), grid, ""
        ),
        "entity_type": ragged.take(tf.gather(kind, first), grid, ""),
        "entity_start": ragged.take(starts, grid),
        "entity_end": ragged.take(ends, grid),
        "entity_score": ragged.take(score_sums / counts, grid, 0.0),
        "entity_count": ragged.counts_of(splits),
    }


def tags_from(
    scheme: Scheme, tokens: Sequence[str], entities: Sequence[Mapping[str, Any]]
) -> dict[str, list[Any]]:
    """The way back from the entities in the words joined by spaces."""
    begins = list(itertools.accumulate((len(token) + 1 for token in tokens), initial=0))
    tags, scores = [OUTSIDE] * len(tokens), [0.0] * len(tokens)
    for entity in entities:
        first, end = (bisect.bisect_left(begins, entity[bound]) for bound in ("start", "end"))
        lone, opening, closing, middle = (str(tag) for tag in scheme.tags_for(entity["type"]))
        entity_tags = (
            [lone] if end - first == 1 else [opening, *[middle] * (end - first - 2), closing]
        )
        tags[first:end] = entity_tags[: end - first]
        scores[first:end] = [entity["score"]] * (end - first)
    return {"tags": tags, "tag_scores": scores}
