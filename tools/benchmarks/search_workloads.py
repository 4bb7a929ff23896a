"""Training an embedder and embedding a corpus, beside sentence-transformers."""

import random
import sys
from typing import Any

import numpy as np
from sides import check_agreement, in_turns, processes_in_turns
from workloads import BERT_ZOO, Bench

from keras_bert_zoo.files.text_file import InputFile
from keras_bert_zoo.formats.sources import locate
from keras_bert_zoo.readers import examples, pairs
from keras_bert_zoo.specs.data import ColumnMapping

_MODEL = "all-MiniLM-L6-v2"


class SearchWorkloads(Bench):
    def embedder_step(self) -> None:
        """all-MiniLM-L6-v2 learns from 32 of SQuAD's questions with their paragraphs"""
        file = InputFile(self._options.data_dir / "squad/train-v1.1-head.json")
        distinct = {row.x["text_pair"]: row for row in pairs.read(file, ColumnMapping(), True)}
        rows = random.Random(0).sample(list(distinct.values()), 32 * self._options.batches)
        batches = [examples.unzip(rows[i : i + 32])[0] for i in range(0, len(rows), 32)]
        job: dict[str, Any] = {"kind": "contrast", "model": str(locate(_MODEL)), "batches": batches}
        job |= {"warm_up": len(batches), "turns": len(batches) * self._options.rounds}
        sides = [self._ours(job), self._peer("sentence-transformers", job)]
        check_agreement(sides[0], sides[1])
        in_turns(sides, len(batches) * self._options.rounds)

    def embed(self) -> None:
        """a whole process in which all-MiniLM-L6-v2 embeds 10,000 rows of SST-2, into .npy"""
        path, model = self._file_of(10_000), locate(_MODEL)
        mine, theirs = (self._scratch / f"{name}.npy" for name in ("mine", "theirs"))
        flags = [f"--model={model}", f"--input_file={path}", f"--output_file={mine}"]
        commands = {
            "keras-bert-zoo": [*BERT_ZOO, "predict", *flags],
            "sentence-transformers": [*self._whole_peer, "embed", model, path, theirs],
        }
        processes_in_turns(commands, self._options.runs)
        if (gap := np.abs(np.load(mine) - np.load(theirs)).max()) > 1e-4:
            sys.exit(f"The vectors differ by {gap:.1e}.")
        print(f"The vectors agree to {gap:.0e}.")
