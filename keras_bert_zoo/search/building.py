"""Makes an index, or brings it up to date: in this process, or on Apache Beam."""

import dataclasses
import functools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from keras_bert_zoo import progress
from keras_bert_zoo.backend import startup
from keras_bert_zoo.errors import listing, log, require
from keras_bert_zoo.files import spill, text_file, urls
from keras_bert_zoo.files.storage import Folder
from keras_bert_zoo.formats.export_folder import DESCRIPTION
from keras_bert_zoo.parallel.beam import BeamRunner
from keras_bert_zoo.search import documents, embedder, parts, store
from keras_bert_zoo.search.documents import Document
from keras_bert_zoo.search.embedder import Embedder
from keras_bert_zoo.search.folder import EMBEDDER, MANIFEST, STORE_PREFIX, Manifest
from keras_bert_zoo.search.parts import Part
from keras_bert_zoo.search.plan import Batch, Plan
from keras_bert_zoo.specs.declaring import field_names
from keras_bert_zoo.specs.jobs import BeamOptions
from keras_bert_zoo.specs.search import EmbedderOptions, IndexOptions, TextsOptions
from keras_bert_zoo.specs.versions import fingerprint

_OR_OVERWRITE = "Choose another --output_dir, or pass --overwrite_output_dir to replace it."


def build_index(
    input_file: str | os.PathLike[str],
    output_dir: str | os.PathLike[str],
    model: str | os.PathLike[str] | None = None,
    **flags: Any,
) -> dict[str, int]:
    """Cuts documents into passages, and stores them with their vectors, as `bert-zoo index` does.

    Args:
        input_file: A folder of text and Markdown files, a glob, or a table.
        output_dir: The index's folder. If it holds one, only what has changed is embedded.
        model: The embedder's name, folder or export. To update an index, it may be left out.
        **flags: The other flags of `bert-zoo index`, such as `precision`.

    Returns:
        The counts of documents and passages, and of the documents that were embedded or removed.

    >>> _ = open("hours.txt", "w").write("We open at nine.")
    >>> zoo.build_index("hours.txt", "index", model="all-MiniLM-L6-v2")
    {'documents': 1, 'passages': 1, 'embedded': 1, 'removed': 0}
    """
    flags["source"] = model and os.fspath(model)
    kinds = {"embedder": EmbedderOptions, "texts": TextsOptions, "beam": BeamOptions}
    groups = {
        name: kind(**{field: flags.pop(field) for field in field_names(kind) if field in flags})
        for name, kind in kinds.items()
    }
    flags |= {"input_file": os.fspath(input_file), "output_dir": os.fspath(output_dir)}
    return build(IndexOptions(**groups, **flags))


def build(options: IndexOptions) -> dict[str, int]:
    location = options.output_dir
    folder = Folder.at(
        location if urls.is_url(location) else Path(location).expanduser().absolute()
    )
    runner = BeamRunner(options.beam, location) if options.beam.beam_runner else None
    read = documents.read(options.input_file, options.texts.columns(), str(folder))
    wanted = spill.materialize(progress.counted(read, "Reading", "documents"))
    require(wanted, f"{options.input_file}: there is no text in it.")
    with folder.locked():
        manifest = _with_embedder(folder, options)
        stored = _own_parts(folder, manifest)
        plan = Plan(wanted, stored)
        require(
            options.overwrite_output_dir or not plan.shares_nothing,
            f"{folder}: is an index of other documents, which would all be removed. To add to it, "
            f"give both inputs, separated by a comma. {_OR_OVERWRITE}",
        )
        if runner:
            written = _write_on_beam(runner, folder, plan.batches(), manifest)
        else:
            written = _write_here(folder, plan, manifest)
        manifest = _finish(folder, manifest, sorted([*plan.kept, *written]))
    counts = {"documents": plan.documents, "passages": manifest.passages}
    return counts | {"embedded": plan.embedded, "removed": plan.removed}


def _with_embedder(folder: Folder, options: IndexOptions) -> Manifest:
    """Returns the manifest, once the folder holds the embedder that was asked for."""
    manifest, asked = Manifest.of(folder), options.embedder
    names = [name for name in folder.names() if name.endswith(".parquet")]
    foreign = [name for name in names if not parts.is_name(name)]
    require(
        not foreign,
        f"{folder}: holds {listing(foreign, 3)}, which would be read along with the parts. Choose "
        "another --output_dir.",
    )
    if not asked.source:
        require(manifest and not asked.given(), "give --model. See --help.")
        assert manifest
        return manifest
    identity = embedder.identity_of(asked)
    if manifest and manifest.identity == identity and (folder / EMBEDDER).size(DESCRIPTION):
        return manifest
    require(
        options.overwrite_output_dir or not manifest or manifest.identity == identity,
        f"{folder}: holds the vectors of another model, {manifest and manifest.model}, or of the "
        f"same with other weights or flags. {_OR_OVERWRITE}",
    )
    with folder.staged() as scratch:
        embedder.write(asked, scratch / EMBEDDER)
        description = text_file.read_json_object(scratch / EMBEDDER / DESCRIPTION)
        folder.remove_file(MANIFEST)
        folder.remove(EMBEDDER)
    if options.overwrite_output_dir:
        urls.each(folder.remove_file, names)
    name = Path(asked.source).name if Path(asked.source).exists() else asked.source
    manifest = Manifest(name, identity, description["fingerprint"])
    manifest.write(folder)
    return manifest


def _own_parts(folder: Folder, manifest: Manifest) -> dict[str, Part]:
    """A damaged part is left out, so that its documents are embedded again."""
    names = list(filter(parts.is_name, folder.names()))
    surveyed = urls.each(functools.partial(parts.survey, folder), names)
    sound = {name: part for name, part in zip(names, surveyed, strict=True) if part}
    foreign = [name for name, part in sound.items() if part.fingerprint != manifest.fingerprint]
    require(
        not foreign,
        f"{folder}: the vectors in {listing(foreign, 3)} are another model's. Remove those parts.",
    )
    return sound


def _write_here(folder: Folder, plan: Plan, manifest: Manifest) -> list[str]:
    names, model = [], functools.cache(lambda: Embedder(str(folder / EMBEDDER)))
    with progress.bar("Embedding", plan.embedded, unit="documents") as bar:
        for batch in plan.batches():
            parts.write(folder, *batch, model())
            names.append(parts.name_for(batch.documents, manifest.fingerprint))
            bar.update(sum(document.digest not in batch.holders for document in batch.documents))
    return names


def _write_on_beam(
    runner: BeamRunner, folder: Folder, batches: Iterable[Batch], manifest: Manifest
) -> list[str]:
    """The batches wait in the index's folder, since a pipeline's own elements must be small."""
    import apache_beam as beam  # whose dependency is optional

    names = []
    with folder.hidden() as waiting:
        for batch in batches:
            names.append(name := parts.name_for(batch.documents, manifest.fingerprint))
            waiting.write_json(f"{name}.json", batch._asdict())
        write = beam.Map(_write_on_worker, folder, waiting, manifest.fingerprint)
        if names:
            runner.run(lambda pipeline: pipeline | beam.Create(names) | "Embed" >> write)
    return names


@functools.lru_cache(1)
def _workers_embedder(location: str, model_fingerprint: str) -> Embedder:
    return Embedder(location)


def _write_on_worker(name: str, folder: Folder, waiting: Folder, model_fingerprint: str) -> None:
    startup.share_gpus()
    batch = waiting.read_json(f"{name}.json")
    model = _workers_embedder(str(folder / EMBEDDER), model_fingerprint)
    parts.write(folder, [Document(*row) for row in batch["documents"]], batch["holders"], model)


def _finish(folder: Folder, manifest: Manifest, names: Sequence[str]) -> Manifest:
    """Publishes these parts, and only then removes those that they replace."""
    count, dimensions = parts.shape_of(folder, names)
    store_name = STORE_PREFIX + fingerprint(names)[:16] if count <= store.MAX_PASSAGES else None
    if not store_name:
        log.info("These passages are too many for `search`. Load the parts into a vector database.")
    elif store_name != manifest.store or not (folder / store_name).names():
        with folder.staged() as scratch:
            store.write(folder, names, scratch / store_name)
    manifest = dataclasses.replace(
        manifest, parts=names, passages=count, dimensions=dimensions, store=store_name
    )
    manifest.write(folder)
    current = {*names, store_name}
    for name in folder.names():
        if (parts.is_name(name) or name.startswith(STORE_PREFIX)) and name not in current:
            folder.remove(name)
    return manifest
