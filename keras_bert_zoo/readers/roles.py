"""Picks a table's columns by role, and marks the rows that cannot be learnt from."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from keras_bert_zoo.files.text_file import InputFile
from keras_bert_zoo.readers.label_cells import SPREADSHEET_ERRORS, LabelColumn
from keras_bert_zoo.readers.tables.headers import column_key
from keras_bert_zoo.readers.tables.table import Row, Table
from keras_bert_zoo.specs.data import ROLES, ColumnMapping


class RoleTable(Table):
    """`usual` has, for each role that is needed, the names that its column usually has."""

    def __init__(
        self,
        file: InputFile,
        columns: ColumnMapping,
        usual: Mapping[str, Sequence[str]],
        sample: Mapping[str, Any] | None = None,
    ) -> None:
        self._asked, self._usual, self._stated = columns, usual, file.usual_columns
        names = map(self._names_for, usual)
        wanted = [
            [part for name in role_names for part in (name, *name.split(","))]
            for role_names in names
        ]
        self._is_learnt_from = "label" in usual or "text_pair" in usual
        super().__init__(
            file,
            wanted,
            columns.names,
            columns.bare_tabs,
            sample,
            columns.keeps_bad_rows,
            columns.quoting,
        )

    def _names_for(self, role: str, usual: Sequence[str] = ()) -> list[str]:
        """The chosen one; else the model's, the usual ones, and then the data set's."""
        if role in self._asked.chosen:
            return [self._asked.chosen[role]]
        remembered, usual = (
            self._asked.remembered.get(role),
            usual or self._usual.get(role) or [role],
        )
        return list(filter(None, (remembered, *usual, self._stated.get(role))))

    def offers(self, role: str, usual: Sequence[str] = ()) -> bool:
        """Whether the role has a column, or must have one."""
        return role in self._asked.chosen or any(map(self.has, self._names_for(role, usual)))

    def column(self, role: str, usual: Sequence[str] = ()) -> str:
        names = self._names_for(role, usual)
        self.roles[role] = next(filter(self.has, names), names[0])
        return self.key(self.roles[role], f"--{role}_column" if role in ROLES else "")

    def several_columns(self, role: str) -> dict[str, str]:
        """Their keys by name, if the role's column is given as `a,b,c`."""
        joined = self._names_for(role)[0]
        names = [name.strip() for name in joined.split(",")]
        is_meant = role in self._asked.chosen or all(map(self.has, names))
        if len(names) < 2 or self.has(joined) or not is_meant:
            return {}
        self.roles[role] = joined
        return {name: self.key(name, f"--{role}_column") for name in names}

    def label_column(self, usual: Sequence[str] = ()) -> LabelColumn:
        return LabelColumn(self, self.column("label", usual), self._asked)

    def _places(self, role: str) -> list[int]:
        name = self.roles[role]
        keys = set(map(column_key, [name] if self.has(name) else name.split(",")))
        return [place for place, column in enumerate(self.columns) if column_key(column) in keys]

    def overflow_shifts_answers(self) -> bool:
        answer = next(filter(self.roles.__contains__, ("label", "text_pair")), None)
        if not (self._is_learnt_from and answer):
            return False
        inputs = [place for role in self.roles if role != answer for place in self._places(role)]
        return min(inputs) < max(self._places(answer))

    def __iter__(self) -> Iterator[Row]:
        rows = super().__iter__()
        if not self._is_learnt_from:
            return rows
        keys = [self.key(name, "") for name in self.roles.values() if self.has(name)]
        label = self.roles.get("label", "")
        labels = (
            LabelColumn(self, self.key(label, ""), self._asked)
            if label and self.has(label)
            else None
        )

        def flaw_of(row: Row) -> str | None:
            if labels and labels.is_marked_missing(row):
                return "no label"
            values = (row.cells.get(key) for key in keys if not labels or key != labels.key)
            is_error = any(
                isinstance(value, str) and value in SPREADSHEET_ERRORS for value in values
            )
            return "a spreadsheet's error" if is_error else None

        return (row._replace(flaw=flaw) if (flaw := flaw_of(row)) else row for row in rows)
