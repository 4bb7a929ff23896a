"""Has the workers of an Apache Beam runner write the shards.

This process reads the corpus, since where a chunk ends depends on all that is before it, and leaves
the chunks in the workshop. So a fault in the corpus shows before any machine is started.
"""

import collections
import functools
import gzip
import importlib
import json
import re
import shlex
from collections.abc import Iterable
from typing import Any

from keras_bert_zoo import progress
from keras_bert_zoo.errors import InputError, listing, require
from keras_bert_zoo.files import urls
from keras_bert_zoo.pretraining.corpus import Document
from keras_bert_zoo.pretraining.staging import Shard, StagingDir

_RECEIPT = "receipt.json"  # written after an attempt's other files
_CHUNK = "documents.json.gz"


class Pipeline:
    """Making one checks the flags, and starts nothing."""

    def __init__(self, runner: str, options: str, output_dir: str) -> None:
        try:
            from apache_beam.options.pipeline_options import PipelineOptions
            from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator
            from apache_beam.runners import create_runner
            from apache_beam.runners.portability.portable_runner import PortableRunner
        except ImportError:
            raise InputError(
                "--beam_runner needs Apache Beam: pip install 'keras-bert-zoo[beam]'."
            ) from None
        try:
            self.runner = create_runner(runner)
        except (ValueError, ImportError, AttributeError) as error:
            raise InputError(f"--beam_runner={runner}: {error}") from None
        require(
            urls.is_url(output_dir) or "dataflow" not in runner.lower(),
            f"{output_dir}: Dataflow's workers cannot reach it. Give a URL as --output_dir.",
        )
        self.options = PipelineOptions(_arguments(options))
        try:
            given = self.options.get_all_options(drop_default=True, retain_unknown_options=True)
        except SystemExit:  # argparse has said why
            raise InputError("--beam_pipeline_options: Beam refuses a value.") from None
        require("runner" not in given, "name the runner with --beam_runner alone.")
        unknown = sorted(given.keys() - PipelineOptions([]).get_all_options().keys())
        require(  # a job server, such as Flink's, has further options of its own
            not unknown or isinstance(self.runner, PortableRunner),
            f"--beam_pipeline_options: Beam has no option {listing(unknown)}.",
        )
        # Beam would ask these only once it has the pipeline, and so the whole corpus.
        faults = PipelineOptionsValidator(self.options, self.runner).validate()
        require(not faults, f"--beam_pipeline_options: {' '.join(faults)}")
        if "dataflow" in runner.lower():
            try:
                importlib.import_module("apache_beam.runners.dataflow.internal.apiclient")
            except ImportError:
                raise InputError(f"{runner} needs: pip install 'apache-beam[gcp]'.") from None

    def shards(
        self, staging_dir: StagingDir, chunks: Iterable[tuple[str, list[Document]]]
    ) -> list[Shard]:
        """In the chunks' order."""
        stems = []
        for stem, documents in progress.counted(chunks, "Reading", "chunks"):
            with (staging_dir.folder / stem).staged() as scratch:
                (scratch / _CHUNK).write_bytes(gzip.compress(json.dumps(documents).encode(), 1))
            stems.append(stem)
        self._run(staging_dir, stems)
        by_stem = {}
        for receipt in urls.each(
            functools.partial(_receipt, staging_dir), staging_dir.attempts.names()
        ):
            if receipt:
                counts = collections.Counter(receipt["counts"])
                by_stem[receipt["stem"]] = Shard(**receipt | {"counts": counts})
        missing = [stem for stem in stems if stem not in by_stem]
        require(not missing, f"the Beam pipeline ended without {listing(missing, 5)}.")
        return [by_stem[stem] for stem in stems]

    def _run(self, staging_dir: StagingDir, stems: list[str]) -> None:
        import apache_beam as beam

        pipeline = beam.Pipeline(self.runner, self.options)
        _ = (
            pipeline
            | "Chunks" >> beam.Create(stems)
            | "Shards" >> beam.Map(write_chunk, staging_dir)
        )
        result = None
        try:
            result = pipeline.run()
            result.wait_until_finish()
        except KeyboardInterrupt:
            if result:
                result.cancel()
            raise
        except Exception as error:  # each runner raises its own kinds, with a worker's traceback
            cause = str(error).strip().rpartition("\n")[2]
            raise InputError(f"the Beam pipeline failed: {cause:.500}") from None


def write_chunk(stem: str, staging_dir: StagingDir) -> None:
    """What a worker runs, any number of times."""
    with urls.borrowed(str(staging_dir.folder / stem / _CHUNK)) as path:
        documents = json.loads(gzip.decompress(path.read_bytes()))
    shard = staging_dir.write(stem, documents)
    (staging_dir.attempts / shard.attempt).write_json(_RECEIPT, shard._asdict())


def _receipt(staging_dir: StagingDir, attempt: str) -> dict[str, Any]:
    return (staging_dir.attempts / attempt).peek_json(_RECEIPT)


def _arguments(options: str) -> list[str]:
    """From `--a=1 --b=2`, or from `a=1,b=2`, as tensorflow-datasets takes them."""
    try:
        words = shlex.split(options)
    except ValueError as error:
        raise InputError(f"--beam_pipeline_options: {error}.") from None
    if not options.lstrip().startswith("-"):
        return [f"--{part}" for word in words for part in re.split(r",(?=\w+=)", word)]
    return [part for word in words for part in re.split(r",(?=--)", word)]
