"""What a run learns from `--teacher`. It is kept beside the checkpoints, for a resumed run."""

import functools
import itertools
import time
from typing import Any

import numpy as np

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.backend.traced import Traced
from keras_bert_zoo.errors import log
from keras_bert_zoo.finetuning import distillation
from keras_bert_zoo.formats import tensor_files
from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.runs import search_sets
from keras_bert_zoo.runs.evaluation import score_examples
from keras_bert_zoo.runs.finetune_inputs import FinetuneInputs, rows_of
from keras_bert_zoo.runs.folder import RunFolder
from keras_bert_zoo.tasks.task import Task
from keras_bert_zoo.training.train import scalars

_COMPARISON = "comparison.json"
_TIMED_ROWS = 128
_TIMED_BATCH = 32
_SLICE_TOKENS = 1024


class TeacherCache:
    """The teacher is loaded only if something is not in the folder yet."""

    def __init__(self, teacher: Checkpoint, inputs: FinetuneInputs, run: RunFolder) -> None:
        self.checkpoint, self.inputs = teacher, inputs
        self.folder, self.is_chief = run.teacher_cache, run.is_chief

    def load(
        self, student: Task, batch_size: int
    ) -> tuple[distillation.TeacherTargets, dict[str, Any]]:
        """Returns the source of the teacher's targets, and a comparison of the two models."""
        teacher = functools.cache(lambda: student.teacher_from(self.checkpoint))
        teacher_predicts = functools.cache(lambda: distillation.teacher_targets(teacher(), student))
        names = (f"answers-{number:05}" for number in itertools.count())

        def cached_targets(rows: arrays.ExampleColumns) -> np.ndarray:
            folder = self.folder / next(names)
            if folder.size(tensor_files.WEIGHTS):
                path = folder.fetch(tensor_files.WEIGHTS)
                return tensor_files.TensorFiles(path.parent, str(folder)).read("answers")
            targets = teacher_predicts()(rows)
            if self.is_chief:
                with folder.staged() as scratch:
                    tensor_files.write({"answers": targets}, scratch / tensor_files.WEIGHTS)
            return targets

        if not (comparison := self.folder.peek_json(_COMPARISON)):
            comparison = self._compare(teacher(), student, batch_size)
            if self.is_chief:
                self.folder.write_json(_COMPARISON, comparison)
        return cached_targets, comparison

    def _compare(self, teacher: Task, student: Task, batch_size: int) -> dict[str, Any]:
        """Speed does not depend on the weights, so both are timed now, on the same machine."""
        held_out = search_sets.as_scored(teacher.task_name, self.inputs.first_eval)
        scores = scalars(score_examples(teacher.inference, held_out, batch_size, True)[0])
        metric = teacher.evaluator.metrics_for(rows_of(held_out))[0]
        log.info("The teacher's %s is %.4f.", metric, scores[metric])
        timed = rows_of(held_out[:_TIMED_ROWS])
        both = {"teacher": teacher, "student": student}
        return {
            "source": self.checkpoint.source,
            "scores": scores,
            "timed_rows": timed.size,
            "layers": {name: model.encoder.config.num_layers for name, model in both.items()},
            "parameters": {name: model.count_params() for name, model in both.items()},
            "rows_per_second": {name: _speed(model, timed) for name, model in both.items()},
        }


def _speed(model: Task, rows: arrays.ExampleColumns) -> float:
    """Times raw text to logits. After one row, which traces, the better of two passes counts."""
    if model.task_name == "embedding":  # whose work is on the passages
        rows = arrays.ExampleColumns({"passage": rows.x["text_pair"]})
    logits_of = Traced(lambda x: model.sliced_logits(model.windows(x).batch, _SLICE_TOKENS))

    def seconds() -> float:
        began = time.perf_counter()
        for chunk in rows.chunks(_TIMED_BATCH):
            logits_of(model.features(chunk.x)).numpy()
        return time.perf_counter() - began

    logits_of(model.features(rows.part(0, 1).x))
    return rows.size / min(seconds(), seconds())
