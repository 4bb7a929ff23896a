"""The one way in for rows with named columns, whatever their format."""

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from keras_bert_zoo.errors import InputError, NoRows, listing, log, require
from keras_bert_zoo.files.text_file import WHOLE, InputFile, Mark, Span, has_bad_bytes
from keras_bert_zoo.readers.tables import (
    annotation_tools,
    binary_formats,
    columnar,
    example_records,
    headers,
    record_formats,
)
from keras_bert_zoo.readers.tables.delimited import DelimitedFile
from keras_bert_zoo.readers.tables.headers import NumberedCells, Wanted, column_key
from keras_bert_zoo.readers.tables.xlsx import Workbook

_SAMPLE_ROWS = 1000
_PADDING = 3  # the spaces and byte order mark that a name may have around it
_ADVICE = "Put quotes around a text that holds the separator"
HEADER_AGAIN = "the header again"  # as where files were joined


def is_table(file: InputFile) -> bool:
    """Whether its name or its first bytes say so. A file of plain text may still be one."""
    return file.suffix in record_formats.TABLE_SUFFIXES or bool(binary_formats.kind_of(file))


def unknown_layout(file: InputFile, sample: Mapping[str, Any]) -> InputError:
    """`sample` is a row that would do."""
    return InputError(
        f"{file}: its layout is not one that is read here. Convert it, for example to JSON Lines "
        f"with a row such as {json.dumps(sample)} on each line. docs/files.md lists the layouts."
    )


class Row(NamedTuple):
    where: str  # file and line, to begin a message with
    cells: dict[str, Any]  # by `Table.key`
    written: Sequence[tuple[str, Any]]  # every cell, under its column as the file spells that
    flaw: str | None = None  # why the file itself says not to learn from it
    follows_blank: bool = False
    error: str | None = None  # why it cannot be read, in a table that keeps bad rows
    stored: tuple[Any, int] | None = None  # there too, a Parquet row's batch and its place in that
    is_short: bool = False  # whether a CSV's row ends before its last named column

    @classmethod
    def of(cls, where: str, written: Sequence[tuple[str, Any]], **others: Any) -> "Row":
        cells = {column_key(name): value for name, value in written}
        if len(cells) < len(written):  # of names that are alike, each then stands for itself
            cells |= {name.strip(): value for name, value in written}
        return cls(where, cells, written, **others)


class Table:
    """A file of rows, streamed anew by each iteration.

    `names` are for a file with no header. `sample` is a row to show if the layout is unknown. A row
    that cannot be read raises its error, unless the table `keeps_bad_rows`.
    """

    def __init__(
        self,
        file: InputFile,
        wanted: Wanted,
        names: Sequence[str] = (),
        bare_tabs: bool = False,
        sample: Mapping[str, Any] | None = None,
        keeps_bad_rows: bool = False,
        quoting: str | None = None,
    ) -> None:
        self.file, self._names, self.keeps_bad_rows = file, list(names), keeps_bad_rows
        self._sample = sample or {usual[0]: "..." for usual in wanted}
        self.roles: dict[str, str] = {}  # the columns that were chosen, for the user to see
        self.keeps_rejects = False  # of Prodigy's rows, where a reject is a label too
        self._is_announced = False
        self._records: DelimitedFile | Workbook | None = None
        self._read: Callable[..., Iterable[tuple[str, Any]]] | None = None  # in other formats
        kind, noted = binary_formats.kind_of(file), file.class_names
        self._is_text = not kind and not file.path.is_dir()
        if kind == "xlsx":
            self._records = Workbook(file, wanted, names)
        elif kind == "TFRecord":
            self._use("TFRecords", example_records.ExampleRecords(file))
        elif kind:
            self._use(kind, columnar.rows)
            self.columns, noted = columnar.schema(file).names, columnar.class_names(file)
        elif self._is_text:
            self._open_text(wanted, bare_tabs, quoting)
        else:
            folders = record_formats.ClassFolders(file)
            self._format, self.columns = "a text in each file", folders.columns
            self._read = lambda _: folders
        if self._records:
            self._format, self.columns = self._records.describe(), self._records.header.names
        self.own_columns = self.columns
        # By key, what a column's numbers mean.
        self.class_names = {self.key(name, ""): noted[name] for name in filter(self.has, noted)}
        self.partition = [(key, v) for key, v in file.partition.items() if not self.has(key)]
        self.columns = [*self.own_columns, *dict(self.partition)]

    def _use(self, format: str, read: Callable[..., record_formats.Objects]) -> None:
        self._format, self._read = format, read
        sample = list(itertools.islice(self._object_rows(), _SAMPLE_ROWS))
        if not sample:
            raise NoRows(f"{self.file}: the file has no rows.")
        if all(row.error for row in sample):
            raise InputError(sample[0].error)
        self.columns = list({name: None for row in sample for name, _ in row.written})

    def _open_text(self, wanted: Wanted, bare_tabs: bool, quoting: str | None) -> None:
        opening = "".join(self.file.head()).lstrip()
        if not (opening or any(map(str.strip, self.file.lines()))):
            raise NoRows(f"{self.file}: the file is empty.")
        if record_formats.is_json(self.file, opening):
            is_whole = re.match(r'\[(?!")|{ *\n', opening)  # a line of spaCy's begins with ["
            read = record_formats.json_items if is_whole else record_formats.json_lines
            self._use("JSON" if is_whole else "JSON Lines", read)
            self._refuse_nested_tables(wanted)
            return
        first = opening.partition("\n")[0]
        if not self._names and record_formats.FASTTEXT_LABEL.search(first):
            self._use("fastText's lines", record_formats.fasttext_lines)
            return
        records = DelimitedFile(self.file, wanted, self._names, bare_tabs, quoting)
        may_be_lines = not is_table(self.file) and len(wanted) == 1 and "text" in wanted[0]
        if may_be_lines and (self._names == ["text"] if self._names else records.is_prose()):
            self._use("a text on each line", record_formats.text_lines)
        elif self._names or records.is_a_table():
            self._records, records.passes_bad_bytes = records, self.keeps_bad_rows
        else:
            raise unknown_layout(self.file, self._sample)

    def _refuse_nested_tables(self, wanted: Wanted) -> None:
        """One JSON object that holds the rows: by split, by label or by column."""
        rows = list(itertools.islice(self._object_rows(), 2))
        if len(rows) == 1:
            values = rows[0].cells.values()
            firsts = (value[0] for value in values if value and isinstance(value, list))
            is_nested = any(isinstance(first, list | dict) for first in firsts)
            is_by_column = all(isinstance(value, dict) for value in values)
            is_nested |= all(isinstance(value, list) for value in values)
            if is_by_column or (is_nested and not any(map(self.has, wanted[0]))):
                raise unknown_layout(self.file, self._sample)

    def has(self, name: str) -> bool:
        return column_key(name) in map(column_key, self.columns)

    def key(self, name: str, flag: str) -> str:
        """The key of a column in each row's cells. `flag` is how the user would choose another."""
        alike = [c.strip() for c in self.columns if column_key(c) == column_key(name)]
        where = f"{self.file}:{self._records.header.line if self._records else 1}"
        if not alike:
            names = listing((column.strip()[:40] for column in self.columns if column), most=20)
            headerless = " If there is no header, give --column_names." if self._records else ""
            # Without a header, these are the first row's cells.
            shown = self.file.unless_confidential(f" The columns are {names}.")
            advice = f"Choose one with {flag}." if flag else "Rename one."
            raise InputError(f'{where}: no column "{name}".{shown} {advice}{headerless}')
        is_clear = len(alike) == 1 or alike.count(name) == 1
        require(is_clear, f'{where}: {len(alike)} columns are named "{name}". Rename one.')
        return column_key(name) if len(alike) == 1 else name

    def __iter__(self) -> Iterator[Row]:
        self._announce()
        return self._checked_for_overflow(self.quiet_rows())

    def first_rows(self, count: int = _SAMPLE_ROWS) -> list[Row]:
        """Returns rows to choose columns by. It reports nothing."""
        return list(itertools.islice(self.quiet_rows(), count))

    def quiet_rows(self) -> Iterator[Row]:
        rows = self._cell_rows(self._data(self._records)) if self._records else self._object_rows()
        first = next(rows, None)
        if first is None:
            raise NoRows(f"{self.file}: the file has a header but no rows.")
        yield from self._with_partition(itertools.chain([first], rows))

    def _with_partition(self, rows: Iterator[Row]) -> Iterator[Row]:
        if not self.partition:
            return rows
        cells = Row.of("", self.partition).cells
        return (
            row._replace(cells=cells | row.cells, written=[*row.written, *self.partition])
            for row in rows
        )

    @property
    def is_columnar(self) -> bool:
        return self._read is columnar.rows

    @property
    def has_only_texts(self) -> bool:
        """Whether all cells are strings, and each row has the same columns."""
        return isinstance(self._records, DelimitedFile) or self._read is record_formats.text_lines

    def marks(self) -> tuple[int, list[Mark]] | None:
        """The number of records, and marks for `rows_in`. None if it can only be read whole."""
        if self.is_columnar:
            return columnar.count_rows(self.file), [Mark()]
        if isinstance(self._read, example_records.ExampleRecords):
            return example_records.marks(self.file)
        if self._read in record_formats.BY_LINES:
            lines = self.file.lines(passes_bad_bytes=True)
            return self.file.marks(number for number, _ in enumerate(lines, 1))
        if not isinstance(self._records, DelimitedFile):
            return None
        return self.file.marks(_lines_up_to_last_row(self._data(self._records)))

    def rows_in(self, span: Span) -> Iterator[Row]:
        """The same as iterating gives for those records."""
        if not span.start:
            self._announce()
        if not isinstance(self._records, DelimitedFile):
            return self._with_partition(self._object_rows(span))
        records = span.of(self._records.records(span.mark))
        return self._with_partition(self._cell_rows(records, ends_file=False))

    def _bad_row(self, where: str, error: object, written: Sequence[tuple[str, Any]] = ()) -> Row:
        require(self.keeps_bad_rows, str(error))
        return Row.of(where, written, error=str(error))

    def _announce(self) -> None:
        if self._is_announced or not (self.roles or (self._is_text and not self.file.is_unicode)):
            return
        self._is_announced = True
        form = [self.file.describe_encoding(), self._format] if self._is_text else [self._format]
        if self._records and self._records.header.line > 1 and not self._names:
            form.append(f"with the header on line {self._records.header.line}")
        roles = sorted(self.roles, key=lambda role: role == "label")
        chosen = ", ".join(f'{role} from "{self.roles[role]}"' for role in roles)
        log.info("%s: %s.", self.file, "; ".join(filter(None, (", ".join(form), chosen))))

    def _data(self, records: Iterable[NumberedCells]) -> Iterator[NumberedCells]:
        remaining = iter(records)
        first = next(remaining)
        keys = list(map(column_key, self._names))
        is_header = not keys or list(map(column_key, first[1])) == keys
        return remaining if is_header else itertools.chain([first], remaining)

    @property
    def _named_width(self) -> int:
        return max((n for n, name in enumerate(self.own_columns, 1) if name.strip()), default=0)

    def _cell_rows(self, records: Iterable[NumberedCells], ends_file: bool = True) -> Iterator[Row]:
        columns, width, named = self.own_columns, len(self.own_columns), self._named_width
        delimited = self._records if isinstance(self._records, DelimitedFile) else None
        is_delimited = bool(delimited)
        # Where every line ends in a separator, a text that holds one fills an unnamed column.
        must_end_empty = self.keeps_bad_rows and delimited and delimited.is_padded(named)
        blanks: list[int] = []

        def blank_rows() -> Iterator[Row]:
            for line in blanks if named == 1 else ():  # a single column has no other empty cell
                yield Row.of(f"{self.file}:{line}", [(name, "") for name in columns])

        for line, cells in records:
            if _is_blank(cells, is_delimited):
                blanks.append(line)
                continue
            yield from blank_rows()
            where = f"{self.file}:{line}"
            written = list(itertools.zip_longest(columns, cells, fillvalue=""))
            written[width:] = [(name, cell) for name, cell in written[width:] if cell.strip()]
            if is_delimited and written[width:]:
                error = f"{where}: {len(cells)} cells under {width} columns. {_ADVICE}."
                yield self._bad_row(where, error, written[:width])
            elif must_end_empty and headers.filled(cells[named:]):
                yield self._bad_row(where, _overflow_error(where, named), written)
            elif self.keeps_bad_rows and any(map(has_bad_bytes, cells)):
                yield self._bad_row(where, self.file.bad_bytes_error(line), written)
            else:
                flaw = HEADER_AGAIN if self._is_header(cells[:named]) else None
                is_short = is_delimited and len(cells) < named
                yield Row.of(
                    where, written, flaw=flaw, follows_blank=bool(blanks), is_short=is_short
                )
            blanks = []
        if not ends_file:
            yield from blank_rows()

    def _is_header(self, cells: Sequence[str]) -> bool:
        """Half of the names will do, since a column may have been added after files were joined."""
        repeated = sum(
            len(cell) <= len(name) + _PADDING
            and not name.isdigit()
            and column_key(cell) == column_key(name) != ""
            for cell, name in zip(cells, self.columns, strict=False)
        )
        return repeated >= max(len(cells) / 2, 2)

    def overflow_shifts_answers(self) -> bool:
        """Whether a text that holds the separator would push a right answer out of its column."""
        return True

    def _checked_for_overflow(self, rows: Iterator[Row]) -> Iterator[Row]:
        """Reports the rows with text in unnamed columns, unless each is a bad row of its own."""
        named, width = self._named_width, len(self.own_columns)
        if not isinstance(self._records, DelimitedFile) or named == width or self.keeps_bad_rows:
            yield from rows
            return
        first, count, is_partly_empty = "", 0, False
        for row in rows:
            if headers.filled([cell for _, cell in row.written[named:width]]):
                first, count = first or row.where, count + 1
            else:
                is_partly_empty = True
            if count and is_partly_empty and self.overflow_shifts_answers():
                raise _overflow_error(first, named)
            yield row
        if count and is_partly_empty:
            log.warning(
                "Rows with text in unnamed columns, which is not read: %s, the first at %s. %s.",
                *(f"{count:,}", first, _ADVICE),
            )

    def _object_rows(self, span: Span = WHOLE) -> Iterator[Row]:
        assert self._read
        for where, value in self._read(self.file, *([] if span is WHOLE else [span])):
            row, flaw = annotation_tools.flattened(value, self.file.suffix)
            flaw = None if self.keeps_rejects and flaw == annotation_tools.REJECTED else flaw
            if isinstance(value, InputError):
                yield self._bad_row(where, value)
            elif isinstance(row, dict):
                stored = getattr(value, "stored", None) if self.keeps_bad_rows else None
                yield Row.of(where, list(row.items()), flaw=flaw, stored=stored)
            else:
                error = f'{where}: expected an object, such as {{"text": "..."}}.'
                yield self._bad_row(where, error)


def _overflow_error(where: str, named: int) -> InputError:
    return InputError(
        f"{where}: more cells than the {named} named columns. {_ADVICE}, or name the last column."
    )


def _is_blank(cells: Sequence[str], is_delimited: bool) -> bool:
    """A lone "" in CSV is an empty text that somebody took care to write."""
    return not headers.filled(cells) and (cells != [""] or not is_delimited)


def _lines_up_to_last_row(records: Iterable[NumberedCells]) -> Iterator[int]:
    """The line on which each record begins. Blank ones at the end are no rows."""
    pending = []
    for line, cells in records:
        pending.append(line)
        if not _is_blank(cells, is_delimited=True):
            yield from pending
            pending = []
