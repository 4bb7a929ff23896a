"""What a run's score is held against: guessing, and TF-IDF. A sweep's trials share them."""

from typing import Any

from keras_bert_zoo.finetuning import baseline
from keras_bert_zoo.runs.finetune_inputs import FinetuneInputs, rows_of
from keras_bert_zoo.specs.versions import DefaultsOf
from keras_bert_zoo.tasks.task import Task


class ReferenceScores:
    def __init__(self, inputs: FinetuneInputs) -> None:
        self.inputs = inputs
        self._metrics: dict[str, Any] = {}

    def main_metric(self, model: Task) -> str:
        """The benchmark's, or else the task's official one."""
        known = model.evaluator.metrics_for(rows_of(self.inputs.first_eval))
        if self.inputs.defaults_of is not DefaultsOf.TODAY:  # when no reranker went by its ranking
            known = sorted(known, key=lambda name: name not in model.evaluator.metric_names)
        benchmark = self.inputs.source.benchmark
        return benchmark.metric if benchmark and benchmark.metric in known else known[0]

    def of(self, model: Task) -> dict[str, Any]:
        """Keys for metrics.json. They do not depend on the model's weights."""
        if self._metrics:
            return self._metrics
        inputs, scored = self.inputs, rows_of(self.inputs.first_eval)
        metrics = self._metrics
        metrics["main_metric"] = self.main_metric(model)
        if inputs.is_scored_by_teacher:
            metrics["labelled_by_teacher"] = True
        if shared := inputs.count_in_training(inputs.first_eval):
            metrics["eval_rows_in_training"] = shared
        if chance := model.evaluator.chance_scores(scored):
            metrics["chance"] = chance
        has_baseline = inputs.train_examples and baseline.applies_to(model)
        if has_baseline and (
            scores := baseline.scores(model, rows_of(inputs.train_examples), scored)
        ):
            metrics["baseline"] = scores
        return metrics
