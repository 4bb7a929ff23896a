"""`predict` on a warehouse's table: into one file, into parts, and on Apache Beam."""

import itertools
import shutil
import sys

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from sides import processes_in_turns, whole_process
from workloads import BERT_ZOO, Bench

from keras_bert_zoo.prediction.writers.example_records import rows_to

_TWO_PROCESSES = "--direct_num_workers=2 --direct_running_mode=multi_processing"


_READ = """
import sys
from keras_bert_zoo.readers import examples, sentences
from keras_bert_zoo.specs.data import ColumnMapping
print(sum(1 for _ in examples.stream(sentences.read_labelled, sys.argv[1], ColumnMapping(), True)))
"""


class JobWorkloads(Bench):
    def records(self) -> None:
        """reading 0.1 and 1 million labelled rows: from Parquet, and from TFRecords"""
        rows = [{"text": row.x["text"], "label": int(row.y)} for row in self._glue("SST-2")]
        for count in (100_000, 1_000_000):
            repeated = list(itertools.islice(itertools.cycle(rows), count))
            names = ("rows.parquet", "rows.tfrecord", "rows.tfrecord.gz")
            table, *others = (self._scratch / name for name in names)
            parquet.write_table(pa.Table.from_pylist(repeated), table)
            for path in others:
                with path.open("wb") as stream, rows_to(stream, path.suffix == ".gz") as write:
                    for row in repeated:
                        write(row)
            commands = {
                f"{path.name}, {count:,} rows": [sys.executable, "-c", _READ, path]
                for path in (table, *others)
            }
            assert set(map(int, processes_in_turns(commands, self._options.runs))) == {count}

    def warehouse(self) -> None:
        """bert-tiny on 0.2 and on 2 million rows of Parquet, each way"""
        texts = pa.array([row.x["text"] for row in self._glue("SST-2")])
        model, table = self._classifier_on("bert-tiny"), self._scratch / "table.parquet"
        one_file, parts = self._scratch / "scored.parquet", self._scratch / "scored"
        on_beam = ["--beam_runner=FnApiRunner", f"--beam_pipeline_options={_TWO_PROCESSES}"]
        ways = {
            "one file": (one_file, [f"--output_file={one_file}"]),
            "parts": (parts, [f"--output_dir={parts}"]),
            "Beam, two processes": (parts, [f"--output_dir={parts}", *on_beam]),
        }
        for count, runs in ((200_000, 2 * self._options.runs), (2_000_000, 1)):
            keys = np.arange(count)
            parquet.write_table(
                pa.table({"key": keys, "text": texts.take(keys % len(texts))}), table
            )
            command = [*BERT_ZOO, "predict", f"--model={model}", f"--input_file={table}"]
            scores = []
            for name, (output, flags) in [*ways.items()] * runs:
                shutil.rmtree(parts, ignore_errors=True)
                whole_process(f"{name}, {count:,} rows", *command, *flags)
                written = parquet.read_table(output, columns=["key", "score"])
                np.testing.assert_array_equal(written["key"], keys)
                scores.append(written["score"].to_numpy())
            print(f"The scores agree to {np.ptp(scores, axis=0).max():.0e}.")
