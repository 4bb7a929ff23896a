"""`index` beside sentence-transformers, and a query among a million passages."""

import json
import random
import shutil
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import sentencex
import turns
from http_load import latencies, serving
from pyarrow import parquet
from sides import processes_in_turns, spread, whole_process
from workloads import BERT_ZOO, Bench

from keras_bert_zoo.files.storage import Folder
from keras_bert_zoo.formats.sources import locate
from keras_bert_zoo.search import parts
from keras_bert_zoo.search.documents import Document
from keras_bert_zoo.search.folder import Manifest

_MODEL = "all-MiniLM-L6-v2"
_PASSAGES, _PASSAGES_IN_A_FILE, _SENTENCES_IN_A_PASSAGE = 20_000, 50, 4
_MILLION, _ROWS_IN_A_PART, _QUERIES = 1_000_000, 4000, 200


def _random_embedder(manifest: Manifest) -> Any:
    """A scan takes as long whatever the vectors are, and real ones would take an hour."""
    generator = np.random.default_rng(0)
    whole = types.SimpleNamespace(spans=lambda texts: [[(0, len(text))] for text in texts])
    return types.SimpleNamespace(
        export=manifest,
        cutter=lambda: whole,
        vectors=lambda _, texts: generator.standard_normal((len(texts), manifest.dimensions), "f"),
    )


class IndexWorkloads(Bench):
    def _sentences(self) -> list[str]:
        each = (s.strip() for text in self._paragraphs() for s in sentencex.segment("en", text))
        return [sentence for sentence in dict.fromkeys(each) if 60 < len(sentence) < 250]

    def _index_command(self, documents: Path, index: Path) -> Sequence[Any]:
        flags = [f"--model={locate(_MODEL)}", f"--input_file={documents}", f"--output_dir={index}"]
        return [*BERT_ZOO, "index", "--precision=int8", *flags]

    def index(self) -> None:
        """a whole process in which all-MiniLM-L6-v2 indexes 20,000 passages, in int8"""
        sentences, (documents, index) = (
            self._sentences(),
            (self._scratch / n for n in ("docs", "index")),
        )
        runs = (sentences[n : n + _SENTENCES_IN_A_PASSAGE] for n in range(_PASSAGES))
        passages = list(map(" ".join, runs))
        documents.mkdir(exist_ok=True)
        for start in range(0, _PASSAGES, _PASSAGES_IN_A_FILE):
            text = "\n\n".join(passages[start : start + _PASSAGES_IN_A_FILE])
            (documents / f"{start:05}.txt").write_text(text)
        # The peer gets the passages cut already, and builds no BM25.
        rows, theirs = self._scratch / "passages.jsonl", self._scratch / "theirs.npy"
        rows.write_text("".join(json.dumps({"text": text}) + "\n" for text in passages))
        commands = {
            "keras-bert-zoo": [*self._index_command(documents, index)],
            "sentence-transformers": [*self._whole_peer, "embed", locate(_MODEL), rows, theirs],
        }
        shutil.rmtree(index, ignore_errors=True)
        processes_in_turns(commands, 1)
        table, expected = (
            parquet.read_table(index),
            dict(zip(passages, np.load(theirs), strict=True)),
        )
        mine = zip(table["text"].to_pylist(), parts.vectors_in(table), strict=True)
        cosines = [vector @ expected[text] for text, vector in mine if text in expected]
        print(f"Of {len(table):,} passages, {len(cosines):,} are the peer's.")
        print(f"The least cosine between their vectors is {min(cosines):.3f}.")
        (documents / "00000.txt").write_text("This file has changed.")
        whole_process("after a change to one file", *commands["keras-bert-zoo"])

    def _million_passages(self) -> Path:
        table, index = self._scratch / "million.parquet", self._scratch / "million"
        if index.exists():
            return index
        sentences, generator = self._sentences(), random.Random(0)
        texts = [" ".join(generator.choices(sentences, k=5)) for _ in range(_MILLION)]
        ids = list(map(str, range(_MILLION)))
        parquet.write_table(pa.table({"id": ids[:1], "text": texts[:1]}), table)
        whole_process("the first passage", *self._index_command(table, index))
        embedder = _random_embedder(Manifest.of_finished(folder := Folder.at(index)))
        for start in range(1, _MILLION, _ROWS_IN_A_PART):
            rows = slice(start, start + _ROWS_IN_A_PART)
            parts.write(folder, list(map(Document.of, ids[rows], texts[rows])), {}, embedder)
        parquet.write_table(pa.table({"id": ids, "text": texts}), table)
        whole_process("`index`, with nothing left to embed", *self._index_command(table, index))
        return index

    def search(self) -> None:
        """SQuAD's questions among a million passages of five sentences"""
        index = self._million_passages()
        articles = json.loads((self._options.data_dir / "squad/dev-v1.1.json").read_text())["data"]
        questions = [qa["question"] for a in articles for p in a["paragraphs"] for qa in p["qas"]]
        bodies = [{"query": text} for text in random.Random(0).sample(questions, 1 + _QUERIES)]
        with serving(*BERT_ZOO, "serve", f"--index={index}") as server:
            _, *seconds = latencies(server, "/v1/search", bodies, clients=1)[0]
            peak = turns.peak_bytes(server.process.pid) / 1e9
        milliseconds = 1000 * np.array(seconds)
        print(f"Over HTTP: {spread(milliseconds)} ms, and at most {milliseconds.max():.0f}")
        print(f"The server's peak: {peak:.2f} GB")
        query = f"--query={bodies[0]['query']}"
        whole_process("`search` with one query", *BERT_ZOO, "search", f"--index={index}", query)
