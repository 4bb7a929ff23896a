"""An index's own copy of its embedder: an export, with a tokenizer to cut passages by."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from keras_bert_zoo.backend import startup
from keras_bert_zoo.errors import listing, log, require
from keras_bert_zoo.files import urls
from keras_bert_zoo.formats import export_folder, litert_files
from keras_bert_zoo.prediction import identity
from keras_bert_zoo.prediction.runtimes.opening import open_export
from keras_bert_zoo.search.passages import Cutter
from keras_bert_zoo.specs.search import EmbedderOptions
from keras_bert_zoo.specs.settings import EmbedderSettings
from keras_bert_zoo.specs.versions import fingerprint

_TOKENIZER = "tokenizer.json"
_LONGEST_PASSAGE = 512  # tokens, unless the user says. One vector blurs a longer one
_ROWS_AT_ONCE = 256


def identity_of(options: EmbedderOptions) -> str:
    source = str(options.source)
    require(not urls.is_http(source), f"{source}: an index holds its embedder, so give a folder.")
    settings = {n: v for n, v in options.given().items() if n not in ("source", "revision")}
    if settings.get("precision") == "float32" and not export_folder.is_exported(source):
        del settings["precision"]
    files = identity.of_files(source, options.revision)
    return fingerprint([files, settings])


def write(options: EmbedderOptions, target: Path) -> None:
    settings: dict[str, Any] = options.given()
    source = settings.pop("source")
    if export_folder.is_exported(source):
        _copy(export_folder.on_this_machine(source), settings, target)
    else:
        _export(source, settings, target)


def _copy(folder: Path, settings: dict[str, Any], target: Path) -> None:
    export = open_export(str(folder))
    require(export.task_name == "embedding", f"{folder}: is {export.task_name}, not an embedder.")
    if settings.get("precision") == export.precision:
        del settings["precision"]
    require(not settings, f"{folder}: is an export, whose {listing(settings)} cannot be changed.")
    version = Path(export.name)
    require(
        (version / litert_files.TOKENIZER).exists(),
        f"{version}: has no tokenizer.json to cut passages by. Give the model that it came from.",
    )
    shutil.copytree(version, target)
    shutil.copyfile(version / litert_files.TOKENIZER, target / _TOKENIZER)


def _export(source: str, settings: dict[str, Any], target: Path) -> None:
    startup.import_keras()  # which nothing else in a search needs
    from keras_bert_zoo.exporting.export import export_at
    from keras_bert_zoo.formats import tokenizer_json
    from keras_bert_zoo.tasks import loading

    checkpoint = loading.read_checkpoint(source, settings.pop("revision", None))
    if checkpoint.task not in (None, "embedding"):  # the embedder itself warns of a bare encoder
        log.warning(
            "%s was trained for %s, so its vectors are poor for search. Give an embedder, such as "
            "all-MiniLM-L6-v2.",
            *(source, checkpoint.task),
        )
    precision = settings.pop("precision", "float32")
    model = loading.trained(source, checkpoint, "embedding", **settings)
    if "max_seq_length" not in settings:
        model.configure(max_seq_length=min(model.settings.max_seq_length, _LONGEST_PASSAGE))
    export_at(model, target, precision=precision)
    tokenizer_json.build(model.tokenizer.vocabulary).save(str(target / _TOKENIZER))


class Embedder:
    def __init__(self, location: str) -> None:
        self.export = open_export(location)

    def cutter(self) -> Cutter:
        assert self.export.settings
        settings = self.export.settings.narrowed(EmbedderSettings)
        tokenizer = tokenizers.Tokenizer.from_file(f"{self.export.name}/{_TOKENIZER}")
        cutter = Cutter(tokenizer, settings.max_seq_length, settings.prompt_for("passage"))
        require(cutter.room > 0, "the passage prompt leaves no room. Raise --max_seq_length.")
        return cutter

    def vectors(self, role: str, texts: Sequence[str]) -> np.ndarray:
        """Embeds queries or passages, each with its prompt."""
        size = min(self.export.options.max_rows, _ROWS_AT_ONCE)
        batches = (list(texts[start : start + size]) for start in range(0, len(texts), size))
        requests = (self.export.request_for({role: batch}) for batch in batches)
        return np.concatenate([self.export.call(request)["embedding"] for request in requests])
