"""Several rates or seeds: each combination is a run, and the best is copied to the top."""

import shutil
from collections.abc import Callable, Mapping
from typing import Any

from keras_bert_zoo.errors import log
from keras_bert_zoo.files import atomic
from keras_bert_zoo.runs import callbacks, model_card
from keras_bert_zoo.runs.folder import MANIFEST, METRICS, RunFolder
from keras_bert_zoo.runs.sharing import Provenance
from keras_bert_zoo.specs.runs import TrainingOptions


def sweep(
    folder: RunFolder,
    trials: Mapping[str, TrainingOptions],
    finish_trial: Callable[[str, TrainingOptions], RunFolder],
    metric: str,
    provenance: Provenance,
) -> None:
    table: list[dict[str, Any]] = []
    folders = {}
    for name, training in trials.items():
        log.info("Trial %d of %d: %s", len(table) + 1, len(trials), name)
        folders[name] = finish_trial(name, training)
        row = {"trial": name, "learning_rate": training.recipe.learning_rate, "seed": training.seed}
        table.append(row | {metric: folders[name].metrics[metric]})

    best = max(table, key=lambda row: callbacks.signed_score(metric, row[metric]))
    log.info("The best trial is %s, with %s %.4f.", best["trial"], metric, best[metric])
    winner = folders[best["trial"]]
    with folder.results() as scratch:
        for name in winner.folder.read_json(MANIFEST)["files"] if winner.is_chief else ():
            atomic.make_folder((scratch / name).parent)
            shutil.copyfile(winner.folder.fetch(name), scratch / name)
        atomic.write_json(scratch / METRICS, winner.metrics)
        atomic.write_json(scratch / "sweep.json", {"best": best["trial"], "trials": table})
        if winner.is_chief:
            model_card.adopt(scratch, best["trial"], provenance)
