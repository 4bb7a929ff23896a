"""`bert-zoo finetune`: from files and a checkpoint to a run folder."""

from typing import Any

from keras_bert_zoo.errors import log, require
from keras_bert_zoo.readers.sets import DataSource
from keras_bert_zoo.runs import verdict
from keras_bert_zoo.runs.devices import Devices
from keras_bert_zoo.runs.finetune_inputs import read_inputs
from keras_bert_zoo.runs.finetune_run import open_run
from keras_bert_zoo.specs.commands import FinetuneOptions


def finetune(options: FinetuneOptions) -> dict[str, Any]:
    """Returns the content of metrics.json, or nothing after a dry run."""
    source = DataSource(options.data)
    require(
        source.benchmark or not options.do_predict,
        "--do_predict writes a benchmark's leaderboard files, and so goes with one as "
        "--dataset. For other data, use `bert-zoo predict`.",
    )
    devices = Devices(options.running)
    loaded = read_inputs(options.model, source)
    options = devices.with_dtype(options, loaded.checkpoint.config.hidden_size)
    run = open_run(options, loaded, devices)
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
    return run.folder.metrics
