"""What the runtimes of an export on this machine have in common."""

from collections.abc import Collection
from pathlib import Path

from keras_bert_zoo.errors import InputError
from keras_bert_zoo.files import text_file
from keras_bert_zoo.formats.export_folder import DESCRIPTION, find_version
from keras_bert_zoo.prediction.runtimes.base import Request, SignatureRuntime
from keras_bert_zoo.specs.versions import check_format_version


def version_in(path: Path) -> Path:
    version = find_version(path)
    if version is None or not (version / DESCRIPTION).exists():
        raise InputError(f"{path}: not an export that `bert-zoo export` wrote.")
    return version


class LocalExport(SignatureRuntime):
    def __init__(self, path: Path) -> None:
        self.version = version = version_in(path)
        description = text_file.read_json_object(version / DESCRIPTION)
        check_format_version(description, version / DESCRIPTION)
        super().__init__(description)
        self.name, self.precision = str(version), self.options.precision
        self.fingerprint = description.get("fingerprint")
        self.version_number = int(version.name) if version.name.isdecimal() else None

    def warm(self, signatures: Collection[str]) -> None:
        from keras_bert_zoo.formats.warm_up import read_warm_up  # which imports TensorFlow

        for signature, inputs in read_warm_up(self.version):
            if signature in signatures:
                self.call(Request(signature, inputs))
