"""`bert-zoo finetune`: from files and a checkpoint to a run folder."""

from typing import Any

from keras_bert_zoo.errors import log, require
from keras_bert_zoo.readers.sets import DataSource
from keras_bert_zoo.runs import candidates, sweep_report, verdict
from keras_bert_zoo.runs.devices import Devices
from keras_bert_zoo.runs.finetune_inputs import read_inputs
from keras_bert_zoo.runs.finetune_run import open_run
from keras_bert_zoo.runs.folder import SWEEP
from keras_bert_zoo.specs.commands import FinetuneOptions


def finetune(options: FinetuneOptions) -> dict[str, Any]:
    """Returns the content of metrics.json, or nothing after a dry run."""
    options, source = candidates.with_models_apart(options), DataSource(options.data)
    require(
        source.benchmark or not options.do_predict,
        "--do_predict writes a benchmark's leaderboard files, and so goes with one as "
        "--dataset. For other data, use `bert-zoo predict`.",
    )
    devices = Devices(options.running)
    loaded = read_inputs(candidates.models_in(options)[0], source)
    starts = candidates.starts_of(options, loaded)
    widest = max(start.checkpoint.config.hidden_size for start in starts.values())
    options = devices.with_dtype(options, widest)
    run = open_run(options, loaded, starts, devices)
    if run.folder.is_finished:
        log.info("%s: this run has finished already.", run.folder)
    else:
        metric = run.check_and_describe()
        if options.dry_run:
            return {}
        run.train(metric)
    for sentence in verdict.findings(run.folder.metrics):
        log.info("%s", sentence)
    if complaint := verdict.complaint(run.folder.metrics):
        log.warning("%s", complaint)
    # An earlier release's sweep.json has no speeds.
    if run.is_sweep and "metric" in (summary := run.folder.folder.peek_json(SWEEP)):
        conclusion = sweep_report.conclusion(summary, run.folder.metrics)
        log.info("%s", "\n".join([sweep_report.as_text(summary), *conclusion]))
    return run.folder.metrics
