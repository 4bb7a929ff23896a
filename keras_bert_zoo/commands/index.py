"""`bert-zoo index`: from documents to passages with their vectors."""

import shlex

from keras_bert_zoo.errors import log
from keras_bert_zoo.search import building
from keras_bert_zoo.specs.search import IndexOptions


def index(options: IndexOptions) -> dict[str, int]:
    counts = building.build(options)
    flag = shlex.quote(f"--index={options.output_dir}")
    log.info("The index is up to date. To try it: bert-zoo search %s --query='...'", flag)
    return counts
