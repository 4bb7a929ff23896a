"""What a cell of labels means: a name, a number that stands for one, or that there is none."""

import functools
import itertools
from collections.abc import Sequence

from keras_bert_zoo.errors import InputError, listing
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.readers.tables.table import Row, Table
from keras_bert_zoo.specs.data import ColumnMapping
from keras_bert_zoo.specs.labels import Label, are_nameless, lacking, plain_label

SPREADSHEET_ERRORS = frozenset(
    {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"}
    | {"#ERROR!", "#NV", "#WERT!", "#BEZUG!", "#N/D", "#N/B", "#VALEUR!", "#¡VALOR!"}
)
# Not NA, None or nan, which real sets have as classes: a region, no relation, a language.
_NULLS = SPREADSHEET_ERRORS | {"NULL", "null", "NaN", "<NA>", "\\N"}
_NO_CLASS = -1  # in a column whose numbers have names


class LabelColumn:
    """One that the model or --labels knows is a label, whatever it looks like."""

    def __init__(self, table: Table, key: str, columns: ColumnMapping) -> None:
        self._table, self.key, self._columns = table, key, columns
        self._known = {plain_label(label) for label in columns.known_labels}
        self._noted = table.class_names.get(key, ())

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        """The names that the file has for its numbers.

        A model whose labels have none takes numbers.
        """
        known = self._columns.known_labels
        is_apart = known and len(lacking(self._noted, known)) == len(self._noted)
        return () if is_apart and are_nameless(known) else self._noted

    def name_of(self, written: str, row: Row) -> str:
        return self._looked_up(written, self.names, row)

    def tag_of(self, written: str, row: Row) -> str:
        """Tags are listed in too many orders for a model's own to tell what a number means."""
        if written in _NULLS or (self._noted and written == str(_NO_CLASS)):
            return written if written in self._known else ""
        stated_labels = self._columns.known_labels if self._columns.are_labels_given else ()
        return self._looked_up(written, self._noted or stated_labels, row)

    @staticmethod
    def _looked_up(written: str, names: Sequence[Label], row: Row) -> str:
        if not names or not isinstance(number := plain_label(written), int):
            return written
        if not 0 <= number < len(names):
            raise InputError(
                f"{row.where}: the label {number} has no name. Those from 0 to {len(names) - 1} "
                f"are {listing(names)}."
            )
        return str(names[number])

    def is_marked_missing(self, row: Row) -> bool:
        value = row.cells.get(self.key)
        if isinstance(value, str):
            return value.strip() in _NULLS and value.strip() not in self._known
        return bool(self._noted) and value == _NO_CLASS

    def is_placeholder(self, written: str) -> bool:
        """Whether this is the `-1` or `-` that published sets put for no class."""
        if not written.startswith("-") or (label := plain_label(written)) in self._known:
            return False
        return label in self._placeholders

    @functools.cached_property
    def _placeholders(self) -> set[Label]:
        """Values such as -1 that mean no label, unless they have an opposite.

        Most files never need this pass.
        """
        values = (row.cells.get(self.key) for row in self._table.quiet_rows() if not row.flaw)
        distinct = {value for value in values if isinstance(value, str | int | float)}
        others = {plain_label(value) for value in distinct} | self._known
        others -= {"", "-", -1, *_NULLS}
        numbers = {label for label in others if isinstance(label, int)}
        are_signed = "+1" in others or min(numbers, default=0) < 0
        has_opposite: dict[Label, bool] = {
            "-": any(str(label).startswith("+") for label in others),
            -1: are_signed or (1 in numbers and not {0, 2} <= numbers),
        }
        return {mark for mark, is_so in has_opposite.items() if not is_so and len(others) > 1}


def check_numbering(examples: Sequence[Example], labels: Sequence[Label], source: str) -> None:
    """A number is an index into named labels. Refuses numbers that may as well count from 1."""
    if are_nameless(labels) or any(isinstance(plain_label(label), int) for label in labels):
        return
    if examples[0].labels:  # the layout numbers them, as lists of indicators do
        return
    answers = (example.y if isinstance(example.y, list) else [example.y] for example in examples)
    seen = set()
    for label in map(plain_label, itertools.chain.from_iterable(answers)):
        if not (isinstance(label, int) and 0 < label <= len(labels)):
            return
        seen.add(label)
    if seen:
        raise InputError(
            f"{source}: its labels are the numbers {listing(sorted(seen))}. None is 0, so 1 may "
            f'mean "{labels[0]}" or "{labels[1]}". Write their names instead.'
        )
