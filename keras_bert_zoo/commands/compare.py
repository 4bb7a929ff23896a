"""`bert-zoo compare`: two models or exports on the same rows."""

import dataclasses
from typing import Any

from keras_bert_zoo.errors import located, log, require
from keras_bert_zoo.files import atomic, urls
from keras_bert_zoo.files.overwrite import OverwritePolicy
from keras_bert_zoo.prediction.predictor import Predictor
from keras_bert_zoo.prediction.writers import row_files
from keras_bert_zoo.readers.sets import DataSource
from keras_bert_zoo.runs.comparison import Comparison
from keras_bert_zoo.runs.evaluation import can_be_scored, eval_sets, score_set
from keras_bert_zoo.specs.commands import CompareOptions
from keras_bert_zoo.specs.options import ModelOptions
from keras_bert_zoo.specs.versions import FORMAT_VERSION

_SUMMARY, _CHANGED = "comparison.json", "changed.csv"


def _load_both(model: ModelOptions, task_name: str | None) -> list[Predictor]:
    has_url, predictors = any(map(urls.is_http, model.sources)), []
    for name in model.sources:
        key_file = None if has_url and not urls.is_http(name) else model.api_key_file
        alone = dataclasses.replace(model, sources=[name], api_key_file=key_file)
        predictors.append(Predictor.load(alone, task_name))
    first, second = (predictor.task_name for predictor in predictors)
    require(
        first == second,
        f"{model.sources[0]} is {first} and {model.sources[1]} is {second}, so they have no "
        "score in common.",
    )
    return predictors


def compare(options: CompareOptions) -> dict[str, Any]:
    overwrite_policy, source = OverwritePolicy.of(options), DataSource(options.data)
    if options.output_dir:
        atomic.make_folder(options.output_dir)
        overwrite_policy.check_reports(options.output_dir, [_SUMMARY, _CHANGED])
    predictors = _load_both(options.model, source.task_name(options.model.task))
    first, comparisons = predictors[0], {}
    for name, examples in eval_sets(first, source, options.model.task).items():
        require(
            can_be_scored(examples),
            f"{first.task_name} has no labels to compare the models on. Use `bert-zoo evaluate`.",
        )
        with located(name):
            results = [score_set(p, examples, options.eval_batch_size) for p in predictors]
        metric = source.benchmark.metric if source.benchmark else None
        comparisons[name] = Comparison(predictors, examples, results, metric)
        log.info("%s: %s", name, comparisons[name].sentence(*options.model.sources))
    (_, summary), *others = ((name, each.summary()) for name, each in comparisons.items())
    summary |= {"splits": dict(others)} if others else {}
    if options.output_dir:
        with overwrite_policy.reports(options.output_dir) as scratch:
            atomic.write_json(scratch / _SUMMARY, {"format_version": FORMAT_VERSION} | summary)
            with row_files.row_writer(scratch / _CHANGED) as write:
                for row in (row for each in comparisons.values() for row in each.changed_rows()):
                    write(row)
    return summary
