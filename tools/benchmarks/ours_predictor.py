"""Our side of a race for answers: `zoo.Predictor` on an export. Only that imports TensorFlow."""

import os
from typing import Any

import numpy as np
import turns
from turns import Job

import keras_bert_zoo as zoo
from keras_bert_zoo.backend import startup


def answer(job: Job) -> None:
    startup.configure_command(only_answers=True)  # as in `serve` and in TF-Serving's printed line
    if "threads" in job:
        os.environ["TF_NUM_INTRAOP_THREADS"] = str(job["threads"])

    def load() -> Any:
        predictor: Any = zoo.Predictor(job["export"], runtime=job.get("runtime", "auto"))
        warmed = predictor.runtime.signatures if job.get("warms_all") else ["serving_default"]
        predictor.runtime.warm(warmed)

        def ask(texts: list[Any]) -> np.ndarray:
            is_pairs = isinstance(texts[0], list)
            rows = predictor([{"text": a, "text_pair": b} for a, b in texts] if is_pairs else texts)
            if job["output"] == "entities":
                return np.array([len(row["entities"]) for row in rows])
            return np.array([row[job["output"]] for row in rows])

        return ask

    turns.time_answers(job, load)


if __name__ == "__main__":
    turns.serve(answer)
