import gzip
import json

import pytest

from keras_bert_zoo.files.text_file import InputFile
from keras_bert_zoo.specs.data import ColumnMapping


@pytest.fixture
def read(tmp_path):
    """Writes a text, or a list as JSON Lines, and gives what a reader finds in it."""

    def read_file(reader, name, content, labelled=True, **columns):
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        data = content if isinstance(content, bytes) else content.encode()
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return list(reader(InputFile(tmp_path / name), ColumnMapping(**columns), labelled))

    return read_file
