"""Which part of a text a window keeps. Both the graph and `tokenizers` go by these rules."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from keras_bert_zoo.errors import log

MOST_CHARACTERS = 2**20
_CHARACTERS_PER_PIECE = 16  # more than nearly any text has


def kept_of_pair(
    first: Any, second: Any, room: int, minimum: Any = min, maximum: Any = max
) -> tuple[Any, Any]:
    """Returns how many of each text's pieces fit, for numbers or for tensors of them.

    It is the same as taking pieces one at a time from the longer text, and from B on a tie.
    """
    kept = minimum(first, maximum((room + 1) // 2, room - second))
    return kept, minimum(second, room - kept)


def starts(
    texts: Sequence[str], pieces: int, count_within: Callable[[list[str], int], Iterable[int]]
) -> list[str]:
    """Returns a prefix of each text that has the same first `pieces` as the whole.

    `count_within` gives the number of each text's pieces that end within so many characters.
    """
    kept, size, pending = list(texts), _CHARACTERS_PER_PIECE * pieces, list(range(len(texts)))
    while pending := [index for index in pending if len(kept[index]) > 2 * size]:
        # The cut can change only the pieces near it.
        counts = count_within([texts[index][:size] for index in pending], size // 2)
        for index, count in zip(pending, counts, strict=True):
            if count < pieces and size >= MOST_CHARACTERS:
                log.warning(
                    f"A text has only {count} tokens in {size:,} characters, and is truncated "
                    "there."
                )
            if count >= pieces or size >= MOST_CHARACTERS:
                kept[index] = texts[index][:size]
        size = min(8 * size, max(size, MOST_CHARACTERS))
    return kept
