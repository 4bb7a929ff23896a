"""How large a request may be, and the words with which an export or a server refuses one."""

import re
from collections.abc import Iterable, Mapping, Sized

from keras_bert_zoo.errors import RefusedRows
from keras_bert_zoo.specs.serving import ServingOptions

REFUSAL = "This request is too large:"
MALFORMED = "This request is malformed:"
IN_A_REPLY = "values in its reply, in which each row is padded to the longest"
IN_PADDED_LISTS = "values in a feature, with each row padded to the longest"
_CHARACTERS, _WINDOWS, _REPLY_VALUES = 4_000_000, 8192, 5_000_000
_SAMPLE_TOKENS = 32  # whose logits a reply may always hold, however large the vocabulary


def refusal_in(message: str) -> str | None:
    """Returns the export's own message, without what TensorFlow or a server puts around it."""
    details = " It has| This is about| They have| Its shape is"
    match = re.search(rf"({REFUSAL}|{MALFORMED})[^\]]*?(?={details}|$)", message)
    return match[0] if match else None


def too_much(limit: int, what: str, flag: str = "") -> str:
    remedy = f", or export with a higher --{flag}" if flag else ""
    return f"{REFUSAL} it may have {limit:,} {what}. Send it in parts{remedy}."


def unequal_rows(names: Iterable[str]) -> str:
    return f"{MALFORMED} {', '.join(names)} must have equal numbers of rows."


def wrong_count(feature: str, count: int) -> str:
    values = "one value" if count == 1 else f"{count} values"
    return f"{MALFORMED} each example needs the feature {feature}, with {values}."


class RequestBounds:
    """The user's limits, or else defaults that leave room for the longest single row."""

    def __init__(
        self,
        options: ServingOptions,
        windows_of_a_row: int | None = None,
        logits_per_token: int = 0,
    ) -> None:
        self.options, self.windows_of_a_row = options, windows_of_a_row
        self.logits_per_token = logits_per_token
        self.reply_values = options.max_reply_values or max(
            _REPLY_VALUES, _SAMPLE_TOKENS * logits_per_token
        )
        self.characters = options.max_request_characters or max(
            _CHARACTERS, 2 * options.max_characters
        )
        self.windows = options.max_request_windows or max(
            _WINDOWS, options.max_rows, windows_of_a_row or 0
        )

    def check_rows(self, count: int) -> None:
        _at_most(count, self.options.max_rows, "rows", "max_rows")

    def check_columns(self, inputs: Mapping[str, Sized]) -> None:
        """Checks that the inputs have the same rows, and not too many."""
        count, *others = set(map(len, inputs.values()))
        if others:
            raise RefusedRows(unequal_rows(inputs))
        self.check_rows(count)

    def check_windows(self, count: int) -> None:
        _at_most(count, self.windows, "windows or choices", "max_request_windows")

    def check_lengths(self, lengths: Iterable[int]) -> None:
        """Checks a request by the lengths of its texts, which need not have been made yet."""
        read = sum(min(length, self.options.max_characters) for length in lengths)
        _at_most(read, self.characters, "characters", "max_request_characters")

    def check_padding(self, values: int) -> None:
        _at_most(values, self.characters, IN_PADDED_LISTS, "max_request_characters")

    def check_reply(self, values: int) -> None:
        _at_most(values, self.reply_values, IN_A_REPLY, "max_reply_values")


def _at_most(count: int, limit: int, what: str, flag: str) -> None:
    if count > limit:
        raise RefusedRows(too_much(limit, what, flag))
