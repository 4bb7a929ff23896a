"""Data augmentation for a student: new texts, made of the unlabelled ones' words.

They need not make sense, since the teacher labels them anew. They show how it weighs words in
company that it has not learnt by heart (Tang et al. 2019).
"""

import math
import random
from collections.abc import Sequence

from keras_bert_zoo.backend.arrays import ExampleColumns, flatten

_MOST_ROWS = 2**18  # with the new ones. More have variety enough, and the teacher is slow
_REPLACED_SHARE = 0.25


def rounds_for(rows: int, epochs: float) -> int:
    """Returns how many epochs get new texts in place of the same ones again."""
    return max(min(math.ceil(epochs), _MOST_ROWS // rows) - 1, 0)


def varied(texts: Sequence[str], rounds: int) -> list[ExampleColumns]:
    """Each round has as many texts as were given.

    They do not follow the run's seed, so that a sweep's students share the teacher's answers.
    """
    rows = [text.split() or [text] for text in texts]
    words, draws = flatten(rows), random.Random(0)

    def new_text(number: int) -> str:
        row = draws.choice(rows)
        if number % 2:
            return " ".join(_with_other_words(row, words, draws))
        return " ".join(_spliced(row, draws.choice(rows), draws))

    return [ExampleColumns({"text": [*map(new_text, range(len(rows)))]}) for _ in range(rounds)]


def _spliced(first: list[str], second: list[str], draws: random.Random) -> list[str]:
    return first[: draws.randint(1, len(first))] + second[draws.randrange(len(second)) :]


def _with_other_words(row: list[str], words: Sequence[str], draws: random.Random) -> list[str]:
    surely = draws.randrange(len(row))
    return [
        draws.choice(words) if place == surely or draws.random() < _REPLACED_SHARE else word
        for place, word in enumerate(row)
    ]
