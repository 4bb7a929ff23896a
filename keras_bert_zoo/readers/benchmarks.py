"""Public benchmarks by name: from their own files, or through tensorflow-datasets."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.errors import InputError
from keras_bert_zoo.files import spill
from keras_bert_zoo.files.text_file import InputFile
from keras_bert_zoo.metrics.entities import Scheme
from keras_bert_zoo.readers import questions, sentences, tagged
from keras_bert_zoo.readers.examples import Example, Reader
from keras_bert_zoo.readers.prepared_sets import prepared_builder
from keras_bert_zoo.specs.data import ColumnMapping

# Each split by its name here, with its name in tensorflow-datasets.
_GLUE_SPLITS = {"train": "train", "dev": "validation", "test": "test"}
_MNLI_SPLITS = {"train": "train"} | {
    f"{ours}_{kind}": f"{theirs}_{kind}"
    for ours, theirs in (("dev", "validation"), ("test", "test"))
    for kind in ("matched", "mismatched")
}


@dataclass(frozen=True)
class Benchmark:
    name: str
    task: str
    metric: str
    splits: Mapping[str, str]
    file_names: Mapping[str, Sequence[str]]  # per split, the names under which it is distributed
    reader: Reader
    folder: str = ""

    def split_names(self, kind: str) -> list[str]:
        """`kind` is train, dev or test."""
        return [name for name in self.splits if name.startswith(kind)]

    def submitted_splits(self) -> list[str]:
        """The test splits, or the dev split if the test set is private."""
        return self.split_names("test") or self.split_names("dev")

    def read(self, split: str, data_dir: Path | None, labelled: bool = True) -> Sequence[Example]:
        if data_dir is None or any(data_dir.glob(f"{self.name}/**/dataset_info.json")):
            return list(self._from_tfds(split, data_dir, labelled))
        names = self.file_names[split]
        paths = [folder / name for folder in (data_dir / self.folder, data_dir) for name in names]
        path = next(filter(Path.is_file, paths), None)
        if path is None:
            raise InputError(f"{paths[0]}: no such file. Check --data_dir.")
        return spill.materialize(self.reader(InputFile(path), self.columns(split), labelled))

    def columns(self, split: str) -> ColumnMapping:
        return ColumnMapping()

    def submission(self, split: str, rows: Sequence[Mapping[str, Any]]) -> dict[str, str]:
        """Returns the leaderboard's files for a test split's predictions, by name."""
        return {}

    def _example(self, record: Mapping[str, Any], features: Any, where: str) -> Example:
        raise NotImplementedError

    def _arranged(self, records: list[Any]) -> list[Any]:
        return records

    def _from_tfds(self, split: str, data_dir: Path | None, labelled: bool) -> Iterator[Example]:
        builder = prepared_builder(self.name, data_dir)
        dataset = builder.as_dataset(self.splits[split], batch_size=None, shuffle_files=False)
        records = [arrays.to_python(record) for record in dataset.as_numpy_iterator()]
        for number, record in enumerate(self._arranged(records), 1):
            where = f"{self.name} {split}: row {number}"
            example = self._example(record, builder.info.features, where)
            yield example if labelled else example._replace(y=None)


@dataclass(frozen=True)
class Glue(Benchmark):
    file_columns: Sequence[str] = ()  # the text, perhaps its pair, and the label
    tfds_columns: Sequence[str] = ()  # the text, and perhaps its pair
    has_named_labels: bool = False

    def columns(self, split: str) -> ColumnMapping:
        *texts, label = self.file_columns
        chosen = dict(zip(("text", "text_pair"), texts, strict=False)) | {"label": label}
        headerless = self.folder == "CoLA" and split != "test"
        names = ("source", "label", "mark", "sentence") if headerless else ()
        return ColumnMapping(chosen=chosen, names=names, bare_tabs=True)

    def submission(self, split: str, rows: Sequence[Mapping[str, Any]]) -> dict[str, str]:
        ending = {"test_matched": "-m", "test_mismatched": "-mm"}.get(split, "")
        values = (r["label"] if "label" in r else f"{min(max(r['score'], 0), 5):.3f}" for r in rows)
        lines = (f"{index}\t{value}\n" for index, value in enumerate(values))
        return {f"{self.folder}{ending}.tsv": "index\tprediction\n" + "".join(lines)}

    def _arranged(self, records: list[Any]) -> list[Any]:
        return sorted(records, key=lambda record: record["idx"])  # they are stored shuffled

    def _example(self, record: Mapping[str, Any], features: Any, where: str) -> Example:
        x = {r: record[n] for r, n in zip(("text", "text_pair"), self.tfds_columns, strict=False)}
        label = record["label"]
        if isinstance(label, int):
            label = features["label"].names[label] if self.has_named_labels else str(label)
        return Example(x, label, where, str(record["idx"]))


class Squad(Benchmark):
    def _example(self, record: Mapping[str, Any], features: Any, where: str) -> Example:
        fields = (record["question"], record["context"], record["answers"])
        return questions.question_example(*fields, where, record["id"])


class Conll(Benchmark):
    def _arranged(self, records: list[Any]) -> list[Any]:
        return [record for record in records if record["tokens"]]  # -DOCSTART- leaves empty ones

    def _example(self, record: Mapping[str, Any], features: Any, where: str) -> Example:
        names = features["ner"].names
        tags = Scheme(names).to_iob2([names[index] for index in record["ner"]])
        return Example({"tokens": record["tokens"], "before": "", "after": ""}, tags, where)


def _glue(
    name: str, folder: str, file_columns: str, tfds_columns: str = "", **changes: Any
) -> Glue:
    columns, splits = file_columns.split(","), changes.pop("splits", _GLUE_SPLITS)
    task = Glue(
        name=f"glue/{name}",
        task="text-classification",
        metric="accuracy",
        splits=splits,
        file_names={split: [f"{split}.tsv"] for split in splits},
        reader=sentences.read_labelled,
        folder=folder,
        file_columns=columns,
        tfds_columns=tfds_columns.split(",") if tfds_columns else columns[:-1],
    )
    return dataclasses.replace(task, **changes)


def _squad(version: str) -> Squad:
    splits = {"train": "train", "dev": "validation"}
    files = {split: [f"{split}-{version}.json"] for split in splits}
    return Squad(
        f"squad/{version}",
        "question-answering",
        "f1",
        splits,
        files,
        questions.read_questions,
        "squad",
    )


_NAMED: dict[str, Any] = {"has_named_labels": True}
_SCORED: dict[str, Any] = {
    "task": "regression",
    "metric": "pearson",
    "reader": sentences.read_scored,
}
BENCHMARKS: dict[str, Benchmark] = {
    benchmark.name: benchmark
    for benchmark in (
        _glue("cola", "CoLA", "sentence,label", metric="matthews"),
        _glue("sst2", "SST-2", "sentence,label"),
        _glue("mrpc", "MRPC", "#1 String,#2 String,Quality", "sentence1,sentence2"),
        _glue("qqp", "QQP", "question1,question2,is_duplicate"),
        _glue("stsb", "STS-B", "sentence1,sentence2,score", **_SCORED),
        _glue(
            "mnli",
            "MNLI",
            "sentence1,sentence2,gold_label",
            "premise,hypothesis",
            splits=_MNLI_SPLITS,
            **_NAMED,
        ),
        _glue("qnli", "QNLI", "question,sentence,label", **_NAMED),
        _glue("rte", "RTE", "sentence1,sentence2,label", **_NAMED),
        _glue("wnli", "WNLI", "sentence1,sentence2,label"),
        _squad("v1.1"),
        _squad("v2.0"),
        Conll(
            name="conll2003",
            task="token-classification",
            metric="f1",
            splits={"train": "train", "dev": "dev", "test": "test"},
            file_names={
                "train": ["train.txt", "eng.train"],
                "dev": ["valid.txt", "dev.txt", "eng.testa"],
                "test": ["test.txt", "eng.testb"],
            },
            reader=tagged.read_tagged,
        ),
    )
}


def find(name: str) -> Benchmark | None:
    key = name.lower().replace("-", "")
    return BENCHMARKS.get("squad/v1.1" if key == "squad" else key)
