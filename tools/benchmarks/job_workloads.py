"""`predict` on a warehouse's table: into one file, into parts, and on Apache Beam."""

import shutil

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from sides import whole_process
from workloads import BERT_ZOO, Bench

_TWO_PROCESSES = "--direct_num_workers=2 --direct_running_mode=multi_processing"


class JobWorkloads(Bench):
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
