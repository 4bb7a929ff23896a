"""Label values, and their indices."""

import collections
import functools
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from keras_bert_zoo.errors import InputError, listing, log, require

Label = str | int
MAX_LABELS = 100_000
UNKNOWN = -1


def plain_label(value: Any) -> Label:
    """`1`, `1.0` and ` 1` are the integer 1. `007` stays text, since it may be a code."""
    written = str(value).strip()
    return (
        int(written.split(".")[0]) if re.fullmatch(r"-?(0|[1-9]\d*)(\.0*)?", written) else written
    )


def typed_labels(values: Iterable[Any]) -> tuple[Label, ...]:
    """Returns the labels as numbers if all of them are."""
    labels = tuple(map(plain_label, values))
    return labels if all(isinstance(label, int) for label in labels) else tuple(map(str, labels))


def check_encodable(labels: Iterable[Any]) -> None:
    for label in labels:
        if isinstance(label, str) and not label.isascii() and re.search("[\ud800-\udfff]", label):
            raise InputError(
                f"the label {label!a:.40} holds half of a character (a lone surrogate). Fix it."
            )


def _key(value: Any) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(plain_label(value))).casefold().split())


def labels_in(values: Iterable[Any]) -> list[Label]:
    """The distinct labels, sorted, as numbers if all are. Case and spaces make no difference."""
    spellings: dict[str, collections.Counter[Label]] = collections.defaultdict(collections.Counter)
    for value, count in collections.Counter(values).items():
        spellings[_key(value)][plain_label(value)] += count
    labels = []
    for counts in spellings.values():
        labels.append(counts.most_common(1)[0][0])
        if len(counts) > 1:
            log.warning('The labels %s are all read as "%s".', listing(counts), labels[-1])
    labels = list(typed_labels(labels))
    _hint_at_joined(labels)
    numeric = all(re.fullmatch(r"-?\d+(\.\d+)?", str(label)) for label in labels)
    return sorted(labels, key=float if numeric else str)


def _hint_at_joined(labels: Sequence[Label]) -> None:
    known = set(map(str, labels))
    for label in sorted(known):
        parts = re.split(r"\s*([,;|#])\s*", label)
        if len(parts) > 1 and set(parts[::2]) <= known:
            log.warning(
                '"%s" is read as one label. If a row can have several, give '
                "--task=multi-label-classification --label_separator='%s'.",
                *(label, parts[1]),
            )
            return


def are_nameless(labels: Iterable[Label]) -> bool:
    """Numbers, or what transformers calls the labels that nobody has named."""
    return all(re.fullmatch(r"(LABEL_)?\d+", str(label)) for label in labels)


def places_in(old: Sequence[Label], new: Sequence[Label]) -> list[int]:
    """Returns each new label's index among the old ones, by its name, or UNKNOWN."""
    exact = {str(label): index for index, label in enumerate(old)}
    loose = {_key(label): index for index, label in enumerate(old)}
    return [exact.get(str(label), loose.get(_key(label), UNKNOWN)) for label in new]


def lacking(labels: Sequence[Label], among: Sequence[Label]) -> list[Label]:
    places = places_in(among, labels)
    return [label for label, place in zip(labels, places, strict=True) if place == UNKNOWN]


def united(old: Sequence[Label], new: Sequence[Label]) -> tuple[Label, ...]:
    """The new list if it has all the old labels. Else the old list, and then the additions."""
    return typed_labels([*old, *lacking(new, old)]) if lacking(old, new) else tuple(new)


class LabelIndex:
    """Finds a label's index. Where no label is a number, an index also stands for itself."""

    def __init__(self, labels: Sequence[Label]) -> None:
        self.labels, self.names = labels, tuple(map(str, labels))
        check_encodable(labels)
        self.exact = {str(label): index for index, label in enumerate(labels)}
        require(len(self.exact) == len(labels), f"a label is there twice: {listing(labels)}.")
        require(len(labels) <= MAX_LABELS, f"{len(labels):,} labels; the limit is {MAX_LABELS:,}.")
        if not any(isinstance(plain_label(label), int) for label in labels):
            self.exact |= {str(index): index for index in range(len(labels))}
        self._loose = {_key(written): index for written, index in self.exact.items()}

    def find(self, value: Any) -> int:
        index = self.exact.get(str(value))
        return self._loose.get(_key(value), UNKNOWN) if index is None else index

    def find_all(self, values: Iterable[Any], strict: bool) -> list[int]:
        """Returns indices. Unless `strict`, a label that the model lacks gives UNKNOWN."""
        return list(map(self._find_known if strict else self.find, values))

    def _find_known(self, value: Any) -> int:
        if (index := self.find(value)) == UNKNOWN:
            raise InputError(
                f"the label {value!r} is not one of the model's: {listing(self.labels)}."
            )
        return index

    def name_of(self, value: Any) -> str:
        """The model's spelling of a label, if it has the label."""
        index = self.find(value)
        return str(value if index == UNKNOWN else self.labels[index])

    def counts(self, values: Iterable[Any]) -> dict[Label, int]:
        counted = collections.Counter(map(self.find, values))
        return {label: counted[index] for index, label in enumerate(self.labels) if counted[index]}

    def weights(self, by_label: Mapping[Any, float]) -> list[float]:
        """One for each label, which is 1 unless it is given."""
        by_index = dict(
            zip(self.find_all([*by_label], strict=True), by_label.values(), strict=True)
        )
        return [float(by_index.get(index, 1)) for index in range(len(self.labels))]

    def report_unknown(self, values: Iterable[Any]) -> None:
        distinct = set(map(str, values))
        if unknown := sorted(value for value in distinct if self.find(value) == UNKNOWN):
            lacks = f"the model lacks the labels {listing(unknown)}. It has {listing(self.labels)}."
            require(len(unknown) < len(distinct), lacks)
            log.warning("Some eval rows can only count as mistakes, since %s", lacks)


index_of = functools.lru_cache(maxsize=16)(LabelIndex)


def as_text(label: Label) -> str:
    """A label's name as words. Empty if it says nothing, as 3 and LABEL_3."""
    words = re.sub(r"_+|(?<=[a-z])(?=[A-Z][a-z])", " ", str(label)).strip()
    return "" if re.fullmatch(r"(?i)(label|class)?[\W\d]*", words) else words
