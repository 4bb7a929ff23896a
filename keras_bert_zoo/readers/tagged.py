"""Reads what a tagger takes: words with their tags, or texts with their entities."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence

from keras_bert_zoo.errors import InputError, located, log, require
from keras_bert_zoo.files import binary_tables, objects, spill
from keras_bert_zoo.files.headers import column_key
from keras_bert_zoo.files.plain import InputFile
from keras_bert_zoo.files.tables import Row
from keras_bert_zoo.metrics.entities import Scheme
from keras_bert_zoo.readers import cells, spans
from keras_bert_zoo.readers.cells import RoleTable
from keras_bert_zoo.readers.conll import TAG_NAMES, WORD_NAMES, ConllFile
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.specs.labels import check_encodable
from keras_bert_zoo.specs.options import Columns

_TEXT_NAMES = ("text", "sentence", "data")
_SPAN_NAMES = ("entities", "spans", "ents", "label", "labels", "ner", "annotations")
_SENTENCE_NUMBER = re.compile(r"sent(ence)?_?(#|id|idx|index|no\.?|nr\.?|num|number)?")
_CONLL_SUFFIX = re.compile(r"\.(conll.*|iob2?|bioe?s?|bmes)")


def read_tagged(file: InputFile, columns: Columns, labelled: bool) -> Iterator[Example]:
    found = _conll_file(file, columns, labelled) or _read_table(file, columns, labelled)
    checked = map(_within_limit, found)
    return _as_iob2(spill.kept(checked), file) if labelled else checked


def read_predicted(file: InputFile, gold: InputFile | None, columns: Columns) -> Iterator[Example]:
    """The gold file's columns hold for it if it has that file's layout. Else the tag is last."""
    own, golds = (f and _conll_file(f, Columns(), True) for f in (file, gold))
    if own and not (golds and golds.width == own.width):
        columns = Columns(remembered={} if own.is_numbered or own.names else {"label": "-1"})
    elif not own:
        columns = dataclasses.replace(columns, chosen={}, remembered=columns.chosen)
    return read_tagged(file, columns, True)


def _conll_file(file: InputFile, columns: Columns, labelled: bool) -> ConllFile | None:
    """None for a table, or for a text on each line."""
    if file.path.is_dir() or binary_tables.kind_of(file) or file.suffix == ".csv":
        return None
    head = [line for line in file.head() if line.strip()]
    if objects.is_json(file, "".join(head).lstrip()):
        return None
    found = ConllFile(file, columns, labelled)
    if _CONLL_SUFFIX.fullmatch(file.suffix) or columns.chosen.get("text", "").isdigit():
        return found
    if found.is_convincing() and not found.names:
        return found
    asked = {**columns.remembered, **columns.chosen}.values()
    known = {"text", "tokens", *(column_key(name) for name in asked if not name.isdigit())}
    for number, line in enumerate([",".join(columns.names)] if columns.names else head[:3]):
        keys = {column_key(name.strip('"\n')[:99]) for name in re.split(r"[\t,;|]", line)}
        has_sentences = any(map(_SENTENCE_NUMBER.fullmatch, keys)) and keys & set(WORD_NAMES)
        if has_sentences or (keys & known and (number == 0 or len(keys) > 1)):
            return None
    return found if labelled or found.is_convincing() else None


def _within_limit(example: Example) -> Example:
    x = example.x
    cells.check_windowed(sum(map(len, x.get("tokens") or [x.get("text", "")])), example.where)
    return example


def _as_iob2(found: Sequence[Example], file: InputFile) -> Iterator[Example]:
    if "tokens" not in found[0].x:
        return iter(found)
    scheme = Scheme(tag for example in found for tag in example.y or ())
    if scheme.is_plain:
        log.info("%s: no tag is O or marks a beginning, so each word stands alone.", file)
    return (e._replace(y=scheme.to_iob2(e.y)) if e.y else e for e in found)


def _read_table(file: InputFile, columns: Columns, labelled: bool) -> Iterator[Example]:
    usual: dict[str, Sequence[str]] = {"text": (*_TEXT_NAMES, *WORD_NAMES)}
    usual |= {"label": _SPAN_NAMES + TAG_NAMES} if labelled else {}
    table = RoleTable(file, columns, usual)
    has_spans = any(map(table.has, _SPAN_NAMES[:3]))
    has_words = any(map(table.has, WORD_NAMES[:-1])) and not has_spans
    prefers_words = has_words and (labelled or not table.has("text"))
    key = table.column("text", WORD_NAMES if prefers_words else ())
    first = table.first_row()
    cell = first.cells.get(key)
    are_lists = isinstance(cells.parsed(cell) if has_words and key != "text" else cell, list)
    is_tagged = are_lists or column_key(key) in WORD_NAMES[:-1]
    names = TAG_NAMES + _SPAN_NAMES if is_tagged else _SPAN_NAMES + TAG_NAMES
    label_key = table.column("label", names) if labelled else None
    if are_lists:
        return (_words_example(row, key, label_key) for row in table)
    label = cells.parsed(first.cells.get(label_key)) if label_key else None
    numbers = (column_key(name) for name in table.columns if column_key(name) != column_key(key))
    sentence_key = next(filter(_SENTENCE_NUMBER.fullmatch, numbers), None)
    is_one_word = len(cells.text(first, key)[:99].split()) == 1
    if is_tagged or (is_one_word and isinstance(label, str) and label.strip()):
        return (_words_example(row, key, label_key) for row in _joined(table, sentence_key))
    return (_text_example(row, key, label_key) for row in table)


def _joined(rows: Iterable[Row], sentence_key: str | None) -> Iterator[Row]:
    """A row of lists for each sentence, which a new number begins, or else a blank row."""

    def as_one(words: Sequence[Row]) -> Row:
        names = [name for name, _ in words[0].written]
        columns = [[cells.text(row, column_key(name)) for row in words] for name in names]
        return Row.of(words[0].where, list(zip(names, columns, strict=True)))

    sentence: list[Row] = []
    number = None
    for row in rows:
        own = (cells.text(row, sentence_key).strip() or number) if sentence_key else None
        if sentence and (own != number if sentence_key else row.follows_blank):
            yield as_one(sentence)
            sentence = []
        sentence.append(row)
        number = own
    yield as_one(sentence)


def _words_example(row: Row, key: str, tags_key: str | None) -> Example:
    words = cells.strings(row, key)
    x = {"tokens": words, "before": "", "after": ""}
    if tags_key is None:
        return Example(x, None, row.where, cells.row_id(row), row=row)
    tags = [tag.strip() for tag in cells.strings(row, tags_key)]
    with located(row.where):
        require(len(tags) == len(words), f"{len(words)} tokens but {len(tags)} tags.")
        are_names = not any(tag.isdigit() for tag in tags)
        require(are_names, "the tags are numbers. Write their names, such as B-PER.")
        check_encodable(tags)
    flaw = row.flaw or (None if all(tags) else "a word that has no tag")
    return Example(x, None if flaw else tags, row.where, cells.row_id(row), flaw, row=row)


def _text_example(row: Row, key: str, entities_key: str | None) -> Example:
    text = cells.text(row, key)
    example = Example({"text": text}, None, row.where, cells.row_id(row), row=row)
    if entities_key is None or row.flaw:
        return example._replace(flaw=row.flaw)
    written = cells.structured(row, entities_key) or []
    try:
        entities, notes = spans.parse_entities(written, text)
    except spans.MisplacedError:
        return example._replace(flaw="a span whose text is not at its offsets")
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{row.where}: {str(error).rstrip('.')}.") from None
    return example._replace(y=entities, notes=notes)
