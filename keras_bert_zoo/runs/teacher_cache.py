"""What a run learns from `--teacher`. It is asked once, for all trials and for a resumed run."""

import functools
from typing import Any

import numpy as np

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.errors import log
from keras_bert_zoo.finetuning import distillation
from keras_bert_zoo.formats import tensor_files
from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.runs import search_sets
from keras_bert_zoo.runs.evaluation import score_examples
from keras_bert_zoo.runs.finetune_inputs import FinetuneInputs, rows_of
from keras_bert_zoo.runs.measurements import Cost, Measurements, Score
from keras_bert_zoo.specs.settings import SlidingSettings
from keras_bert_zoo.specs.versions import fingerprint
from keras_bert_zoo.tasks.task import Task
from keras_bert_zoo.training.train import scalars


class TeacherCache:
    """The teacher is loaded only if something is not in the folder yet."""

    def __init__(
        self, teacher: Checkpoint, inputs: FinetuneInputs, cache: Measurements, batch_size: int
    ) -> None:
        self.checkpoint, self._inputs = teacher, inputs
        self._cache, self._batch_size = cache, batch_size

    def targets_for(self, student: Task) -> distillation.TeacherTargets:
        @functools.cache
        def teacher_predicts() -> distillation.TeacherTargets:
            return distillation.teacher_targets(student.teacher_from(self.checkpoint), student)

        def cached_targets(rows: arrays.ExampleColumns) -> np.ndarray:
            # Students share them unless their windows differ, or the negatives that they mined.
            windows = None
            if isinstance(settings := student.settings, SlidingSettings):
                windows = (settings.max_seq_length, settings.doc_stride)
            folder = self._cache.folder / f"answers-{fingerprint([windows, rows.x])[:16]}"
            if folder.size(tensor_files.WEIGHTS):
                path = folder.fetch(tensor_files.WEIGHTS)
                return tensor_files.TensorFiles(path.parent, str(folder)).read("answers")
            targets = teacher_predicts()(rows)
            if self._cache.is_chief:
                with folder.staged() as scratch:
                    tensor_files.write({"answers": targets}, scratch / tensor_files.WEIGHTS)
            return targets

        return cached_targets

    def results(self, student: Task, metric: str) -> tuple[dict[str, float], Score, Cost]:
        """Returns all its scores, the one by the run's metric if it has that, and its cost."""

        def measure() -> dict[str, Any]:
            teacher = student.teacher_from(self.checkpoint)
            held_out = search_sets.as_scored(teacher.task_name, self._inputs.first_eval)
            scores = score_examples(teacher.inference, held_out, self._batch_size, True)[0]
            own = (
                metric if metric in scores else teacher.evaluator.metrics_for(rows_of(held_out))[0]
            )
            log.info("The teacher's %s is %.4f.", own, scores[own])
            cost = Cost.of(teacher, self._inputs.first_eval)
            return {"scores": scalars(scores), "score": Score.of(scores, own), "cost": cost}

        known = self._cache.cached("teacher", measure)
        return known["scores"], Score(*known["score"]), Cost(*known["cost"])
