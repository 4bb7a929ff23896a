"""Runs a job on the Apache Beam runner that `--beam_runner` names."""

import importlib
import re
import shlex
from collections.abc import Callable
from typing import Any

from keras_bert_zoo.errors import InputError, listing, require
from keras_bert_zoo.files import urls
from keras_bert_zoo.specs.jobs import BeamOptions


class BeamRunner:
    """Making one checks the flags, and starts nothing."""

    def __init__(self, flags: BeamOptions, output_dir: str) -> None:
        runner, options = flags.beam_runner, flags.beam_pipeline_options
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
            explicit = self.options.get_all_options(drop_default=True, retain_unknown_options=True)
        except SystemExit:  # argparse has said why
            raise InputError("--beam_pipeline_options: Beam refuses a value.") from None
        require(
            "runner" not in explicit,
            "name the runner with --beam_runner alone, and not in --beam_pipeline_options.",
        )
        unknown = sorted(explicit.keys() - PipelineOptions([]).get_all_options().keys())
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

    def run(self, build: Callable[[Any], object]) -> None:
        """`build` adds its transforms to an empty pipeline. Ctrl-C cancels the job."""
        import apache_beam as beam

        pipeline = beam.Pipeline(self.runner, self.options)
        build(pipeline)
        result = None
        try:
            result = pipeline.run()
            result.wait_until_finish()
        except KeyboardInterrupt:
            if result:
                result.cancel()
            raise
        except Exception as error:  # each runner raises its own kinds, with a worker's traceback
            ours = re.findall(r"InputError: (.*?)(?: \[while running|$)", str(error), re.MULTILINE)
            cause = ours[-1] if ours else str(error).strip().rpartition("\n")[2]
            raise InputError(f"the Beam pipeline failed: {cause:.500}") from None


def _arguments(options: str) -> list[str]:
    """Parses `--a=1 --b=2`, or `a=1,b=2` as tensorflow-datasets takes them."""
    try:
        words = shlex.split(options)
    except ValueError as error:
        raise InputError(f"--beam_pipeline_options: {error}.") from None
    if not options.lstrip().startswith("-"):
        return [f"--{part}" for word in words for part in re.split(r",(?=\w+=)", word)]
    return [part for word in words for part in re.split(r",(?=--)", word)]
