"""`bert-zoo serve`: exports behind HTTP, until it is told to stop."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from keras_bert_zoo.backend import startup
from keras_bert_zoo.errors import InputError, log, require
from keras_bert_zoo.files import urls
from keras_bert_zoo.files.storage import Folder
from keras_bert_zoo.formats import export_folder
from keras_bert_zoo.search.folder import EMBEDDER
from keras_bert_zoo.server import running
from keras_bert_zoo.server.access import Access
from keras_bert_zoo.server.app import make_app
from keras_bert_zoo.server.models import ServedModel
from keras_bert_zoo.server.monitoring import Monitoring
from keras_bert_zoo.server.search_api import ServedIndex
from keras_bert_zoo.specs.commands import ServeOptions


def _name_of(source: str) -> str:
    """A link keeps its own name, so that it can be pointed elsewhere."""
    path = Path(os.path.abspath(os.path.expanduser(source)))
    is_version = path.name.isdecimal() and (
        urls.is_url(source) or export_folder.find_version(path) == path
    )
    return export_folder.fit_for_urls(
        (path.parent if is_version else path).name.removesuffix(".keras")
    )


def _exported(source: str, scratch: Path) -> Path:
    """Returns an export of the source. A subprocess makes it, to keep Keras out of the server."""
    if export_folder.is_exported(source):
        return export_folder.on_this_machine(source)
    log.info("Exporting %s first. A folder from `bert-zoo export` would start sooner.", source)
    flags = [f"--model={source}", f"--export_dir={scratch}"]
    finished = subprocess.run(
        [sys.executable, "-P", "-m", "keras_bert_zoo", "export", *flags],
        env={name: value for name, value in os.environ.items() if name != startup.FROZEN_WEIGHTS},
        stdout=subprocess.DEVNULL,
        check=False,
    )
    if finished.returncode:
        raise InputError(f"{source}: could not be exported, so nothing is served.")
    return scratch


def _sources_by_name(options: ServeOptions) -> dict[str, str]:
    sources: dict[str, str] = {}
    if options.index:
        sources[_name_of(options.index)] = str(Folder.at(options.index) / EMBEDDER)
    is_new = options.reranker and options.reranker not in options.sources
    for source in [*options.sources, *([str(options.reranker)] if is_new else [])]:
        require(not urls.is_http(source), f"{source}: is served already. Give a folder or a name.")
        name = _name_of(source)
        require(
            name not in sources,
            f"{sources.get(name)} and {source} would both be served as {name}. Rename a folder.",
        )
        sources[name] = source
    return sources


def serve(options: ServeOptions) -> None:
    sources, index = _sources_by_name(options), None
    if options.index:
        reranker = options.reranker and _name_of(options.reranker)
        index = ServedIndex(options.index, _name_of(options.index), reranker)
    family, address = running.resolve(options.host, options.port)
    access, monitoring = Access.of(options, address[0]), Monitoring()
    with running.bound(family, address) as listener, tempfile.TemporaryDirectory() as scratch:
        folders = {name: _exported(source, Path(scratch, name)) for name, source in sources.items()}
        if all(export_folder.is_int8(str(folder)) for folder in folders.values()):
            startup.suit_threads_to_int8()
        models = {
            n: ServedModel(n, folders[n], monitoring, sources[n], options.runtime) for n in sources
        }
        if index:
            models[index.embedder].searches = True
        server = running.Server(make_app(models, access, monitoring, options, index), options)
        running.run(server, listener, models, index)
