"""`bert-zoo search`: the best passages of an index for each query."""

from collections.abc import Iterator

from keras_bert_zoo import progress
from keras_bert_zoo.errors import located
from keras_bert_zoo.files.overwrite import OverwritePolicy
from keras_bert_zoo.files.text_file import InputFile
from keras_bert_zoo.prediction.writers import input_columns, row_files
from keras_bert_zoo.readers import cells, examples
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.readers.roles import RoleTable
from keras_bert_zoo.readers.sentences import QUERIES, TEXTS
from keras_bert_zoo.search.index import Index
from keras_bert_zoo.search.store import check_query
from keras_bert_zoo.specs.data import ColumnMapping
from keras_bert_zoo.specs.search import SearchOptions

_QUERIES_AT_ONCE = 256


def _queries(file: InputFile, columns: ColumnMapping, labelled: bool) -> Iterator[Example]:
    table = RoleTable(file, columns, {"text": (*QUERIES, *TEXTS)})
    key = table.column("text")
    return (Example({"query": cells.text(row, key)}, None, row.where, row=row) for row in table)


def search(options: SearchOptions) -> None:
    OverwritePolicy.of(options).spare_inputs(options.output_file or "/dev/stdout")
    remaining = iter([Example({"query": options.query}, None, "--query")])
    if options.input_file:
        remaining = examples.stream(_queries, options.input_file, options.texts.columns(), False)
    with row_files.row_writer(options.output_file) as write:
        index = Index(options.index, options.reranker)
        remaining = progress.counted(remaining, "Searching", "queries")
        while group := examples.take(remaining, _QUERIES_AT_ONCE):
            # A blank row gets no hits, so that the output keeps a line for each row.
            asked = [example for example in group if example.x["query"].strip()]
            for example in asked:
                with located(example.where):
                    check_query(example.x["query"])
            found = iter(index.search([example.x["query"] for example in asked], options.top_k))
            for example in group:
                hits = next(found) if example.x["query"].strip() else []
                write({"hits": hits}, input_columns.cells_as_text(example))
