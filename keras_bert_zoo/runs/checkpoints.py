"""Saves a training as it goes, and brings it back.

A checkpoint is a model folder, with the optimizer's state and a marker. The marker is written last
and commits it, since a rename is not atomic on `gs://`.
"""

import dataclasses
import functools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from keras_bert_zoo.backend import strategies
from keras_bert_zoo.errors import InputError, Interrupted, log, require
from keras_bert_zoo.files import atomic, paths, storage
from keras_bert_zoo.formats import huggingface, tensor_files
from keras_bert_zoo.formats.checkpoint import Weight
from keras_bert_zoo.layers import weights
from keras_bert_zoo.runs.folder import MARKER, OPTIMIZER, RunFolder, checkpoint_name
from keras_bert_zoo.specs.versions import FORMAT_VERSION, check_format_version
from keras_bert_zoo.training import loop


@dataclass
class TrainingHistory:
    """A run's losses and scores so far. Its callbacks fill it in, and each checkpoint holds it."""

    best_score: float | None = None
    best_epoch: int = 0
    best_step: int = 0  # whose checkpoint is kept to the end
    last_epoch: int = 0
    is_stopped: bool = False  # early
    training_losses: list[list[float]] = field(default_factory=list)  # step, loss
    held_out_losses: list[list[float]] = field(default_factory=list)


class CheckpointManager(loop.CheckpointCallback):
    def __init__(self, run: RunFolder, history: TrainingHistory, every: int, most: int) -> None:
        super().__init__()
        self.run, self.folder, self.history = run, run.checkpoints, history
        self.every, self.most = every, most
        self.signal: int | None = None  # that asked the run to stop

    @property
    def wants_to_stop(self) -> bool:  # type: ignore[override]
        return self.signal is not None

    def restore(self) -> loop.TrainerState | None:
        marker = next(filter(None, map(self._sound_marker, reversed(self._steps()))), None)
        step = marker["position"]["step"] if marker else 0
        steps = strategies.from_all(self.model.distribute_strategy, np.int64(step)).numpy()
        require(
            (steps == step).all(),
            f"{self.folder}: the workers find different checkpoints. They must share this folder.",
        )
        if self.run.is_chief:
            earlier = {number for number in self._steps() if number <= step}
            for number in set(self.run.checkpoint_steps()) - earlier:  # damaged, or another run's
                self.folder.remove(checkpoint_name(number))
            if marker is None:
                self.run.remove_events([self.run.run])
        if marker is None:
            return None
        log.info("Resuming after step %s.", f"{step:,}")
        local = self.load_weights(step)
        with safetensors.safe_open(local / OPTIMIZER, framework="np") as stored:
            for index, variable in enumerate(self.model.optimizer.variables):
                variable.assign(stored.get_tensor(str(index)).reshape(variable.shape))
        vars(self.history).update(marker["record"])
        self.model.stop_training = self.history.is_stopped
        return loop.TrainerState(**marker["position"])

    def load_weights(self, step: int) -> Path:
        local = storage.local_folder(str(self.folder / checkpoint_name(step)))
        stored, variables = huggingface.read(local, str(local)), self.model.used_weights
        # The folder's kernels have their adapters merged in, and the model's own are frozen.
        frozen = {f"{path}/kernel" for path in weights.adapted(self.model.parts())}
        wanted = variables.keys() - frozen
        read = {name: weight for name, weight in stored.weights.items() if name in wanted}
        with safetensors.safe_open(local / OPTIMIZER, framework="np") as opened:
            for name in self._adapters():
                read[name] = Weight(functools.partial(opened.get_tensor, name), (name,))
            filled = {name: variable for name, variable in variables.items() if name not in frozen}
            weights.fill(filled, dataclasses.replace(stored, weights=read))
        return local

    def _adapters(self) -> dict[str, Any]:
        return {
            name: variable
            for name, variable in self.model.named_weights.items()
            if "/adapter/" in name
        }

    def keep(self, position: loop.TrainerState, is_stopping: bool) -> None:
        if self.run.is_chief:
            self._save(position)
            self._prune()
        if is_stopping:
            # No worker may leave while the chief is saving, or it would take the chief along.
            strategies.wait_for_all(self.model.distribute_strategy)
            raise Interrupted(
                f"Stopped and saved after step {position.step:,}. The same command resumes.",
                self.signal,
            )

    def _save(self, position: loop.TrainerState) -> None:
        target = self.folder / checkpoint_name(position.step)
        try:
            with target.staged() as scratch:
                self.model.save_pretrained(scratch)
                state = enumerate(self.model.optimizer.variables)
                arrays = {str(i): np.atleast_1d(variable.value.value()) for i, variable in state}
                arrays |= {name: variable.numpy() for name, variable in self._adapters().items()}
                tensor_files.write(arrays, scratch / OPTIMIZER)
                files = {name: paths.digest(scratch / name) for name in atomic.names_in(scratch)}
            marker = {
                "format_version": FORMAT_VERSION,
                "fingerprint": self.run.run,
                "position": {"step": position.step, "totals": dict(position.totals)},
                "record": dataclasses.asdict(self.history),
                "files": files,
            }
            target.write_json(MARKER, marker)
        except OSError as error:
            self.folder.remove(checkpoint_name(position.step))
            raise InputError(
                f"{target}: could not be written: {error.strerror or error}. The earlier "
                "checkpoints are whole. Make room, and the same command resumes."
            ) from None

    def _prune(self) -> None:
        steps = self._steps()
        kept = steps[-self.most :]
        markers = [(self.folder / checkpoint_name(step)).read_json(MARKER) for step in kept]
        kept += [marker["record"]["best_step"] for marker in markers]
        for step in set(steps) - set(kept):
            self.folder.remove(f"{checkpoint_name(step)}/{MARKER}")
            self.folder.remove(checkpoint_name(step))

    def _steps(self) -> list[int]:
        """Returns the steps of the committed checkpoints."""
        steps = self.run.checkpoint_steps()
        return [n for n in steps if (self.folder / checkpoint_name(n)).size(MARKER) is not None]

    def _sound_marker(self, step: int) -> dict[str, Any] | None:
        """Returns the marker if this checkpoint and its best are this run's, and are whole."""
        folder = self.folder / checkpoint_name(step)
        marker = folder.peek_json(MARKER)
        check_format_version(marker, folder / MARKER)
        if marker.get("fingerprint", self.run.run) != self.run.run:
            return None
        damaged = ([MARKER] if not {"files", "position", "record"} <= marker.keys() else []) or [
            name
            for name, digest in marker["files"].items()
            if folder.size(name) is None or paths.digest(folder.fetch(name)) != digest
        ]
        if damaged:
            log.warning("%s is damaged, so this checkpoint is skipped.", folder / damaged[0])
            return None
        best = marker["record"]["best_step"]
        return marker if best in (0, step) or self._sound_marker(best) else None
