"""A folder of Parquet parts, each of which appears whole and says which job it belongs to.

So the folder is the job's only state: a part that is there is finished, and any process may write
one that is not, any number of times.
"""

import dataclasses
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import parquet

from keras_bert_zoo.errors import InputError, listing, log, require
from keras_bert_zoo.files import urls
from keras_bert_zoo.files.overwrite import OverwritePolicy
from keras_bert_zoo.files.storage import Folder
from keras_bert_zoo.prediction.batch.inputs import Layout, Piece, Survey, divided
from keras_bert_zoo.prediction.batch.scorer import Scorer, Tally
from keras_bert_zoo.specs.commands import PredictOptions
from keras_bert_zoo.specs.versions import FORMAT_VERSION, check_format_version, fingerprint

SUCCESS = "_SUCCESS"  # empty, since polars reads no folder that holds anything else beside parts
_MANIFEST = "_manifest.json"  # which marks a finished folder that an earlier release wrote
_FOOTER_KEY = "keras_bert_zoo"
_OUR_NAME = re.compile(r"part-\d{5}-of-\d{5}\.parquet")
_ROWS_IN_A_PART, _FEWEST_ROWS, _FEWEST_PARTS = 50_000, 1000, 8
_DIFFERENCES = {"model": "another model", "input": "another input", "flags": "other flags"}


def _name(number: int, count: int) -> str:
    return f"part-{number:05}-of-{count:05}.parquet"


class Part(NamedTuple):
    name: str
    pieces: Sequence[Piece]
    layout: Layout
    job: Mapping[str, Any]  # what all parts of one job share


class Finished(NamedTuple):
    job: Mapping[str, Any]
    tally: Tally
    version_number: int | None  # of the export that answered


def _finished(folder: Folder, name: str) -> Finished | None:
    """Reads a part's footer, or returns None for a file that is not ours or is damaged."""
    try:
        with urls.opened(str(folder / name)) as stream:
            noted = json.loads(parquet.read_metadata(stream).metadata[_FOOTER_KEY.encode()])
    except (pa.ArrowException, OSError, KeyError, TypeError):
        return None
    check_format_version(noted, folder / name)
    return Finished(noted["job"], Tally(**noted["tally"]), noted.get("version"))


def version_of_stopped_job(folder: Folder) -> int | None:
    """Returns the number of the export's version that the folder's unfinished job began with."""
    names = folder.names()
    parts = (_finished(folder, name) for name in filter(_OUR_NAME.fullmatch, names))
    first = None if SUCCESS in names else next(filter(None, parts), None)
    return first.version_number if first else None


@dataclasses.dataclass(frozen=True)
class PartsFolder:
    folder: Folder
    options: PredictOptions
    model_identity: str

    def finished(self, name: str) -> Finished | None:
        return _finished(self.folder, name)

    def names(self) -> list[str]:
        return list(filter(_OUR_NAME.fullmatch, self.folder.names()))

    def all_finished(self) -> dict[str, Finished]:
        names = self.names()
        return {n: f for n, f in zip(names, urls.each(self.finished, names), strict=True) if f}

    def missing_parts(self, surveyed: Sequence[tuple[Survey, str]]) -> list[Part]:
        """Given each file's survey and digest. It clears the folder of another job, or refuses."""
        surveys, digests = zip(*surveyed, strict=True)
        layout = Layout.of(surveys, self.options)
        few = min(math.ceil(layout.records / _FEWEST_ROWS), _FEWEST_PARTS)
        count = self.options.output.num_shards or max(
            math.ceil(layout.records / _ROWS_IN_A_PART), few
        )
        reading = dataclasses.replace(self.options.data, input_file=None)
        job = {
            "model": self.model_identity,
            "input": fingerprint(digests),
            "flags": fingerprint([_given(reading), layout.kept.names, count]),
            "records": layout.records,
            "parts": count,
        }
        runs = enumerate(divided(surveys, count))
        parts = [Part(_name(number, count), pieces, layout, job) for number, pieces in runs]
        finished = self._without_other_jobs(job, {part.name for part in parts})
        if finished:
            log.info("%s: %d of %d parts are finished already.", self.folder, len(finished), count)
        if len(finished) < count:
            self._unmark()
        return [part for part in parts if part.name not in finished]

    def _unmark(self) -> None:
        for name in (SUCCESS, _MANIFEST):
            self.folder.remove_file(name)

    def _without_other_jobs(self, job: Mapping[str, Any], names: set[str]) -> set[str]:
        """Returns the names of this job's finished parts."""
        finished, policy = self.all_finished(), OverwritePolicy.of(self.options)
        there = (name for name in self.folder.names() if name.endswith(".parquet"))
        foreign = [name for name in there if name not in finished and name not in names]
        require(
            not foreign,
            f"{self.folder}: holds {listing(foreign, 3)}, which would be read along with the "
            "parts. Choose another --output_dir.",
        )
        others = {name: part.job for name, part in finished.items() if part.job != job}
        differences = [
            d for key, d in _DIFFERENCES.items() if any(o[key] != job[key] for o in others.values())
        ]
        if others and not policy.overwrite:
            begun = _DIFFERENCES["model"] in differences and version_of_stopped_job(self.folder)
            way_on = f" To finish it, give version {begun}'s folder as --model." if begun else ""
            raise InputError(
                f"{self.folder}: holds the parts of a job with {' and '.join(differences)}. Choose "
                f"another --output_dir, or pass --overwrite_output_dir to replace them.{way_on}"
            )
        unreadable = [name for name in self.names() if name not in finished]
        # Beside other parts of this job, such a file is a part that was damaged.
        if not finished.keys() - others.keys():
            policy.check(self.folder, unreadable)
        policy.check(self.folder, [] if "job" in self.folder.peek_json(_MANIFEST) else [_MANIFEST])
        policy.check(self.folder, [SUCCESS] if self.folder.size(SUCCESS) else [])
        if others:
            policy.check(self.folder, others)  # which spares the inputs
            self._unmark()
            urls.each(self.folder.remove_file, others)
        return finished.keys() - others.keys()

    def write(self, part: Part, scorer: Scorer, count: Callable[[int], Any]) -> Tally:
        tally = Tally()
        with (
            self.folder.delivered(part.name) as path,
            path.open("wb") as stream,
            scorer.parquet_writer(stream, part.layout) as writer,
        ):
            for group in scorer.groups(part.pieces, part.layout, tally, count):
                writer.add(*group)
            noted = {"format_version": FORMAT_VERSION, "job": part.job, "tally": vars(tally)}
            noted["version"] = scorer.predictor.runtime.version_number
            writer.note({_FOOTER_KEY: json.dumps(noted)})
        return tally

    def finish(self) -> dict[str, Any]:
        """Marks the folder, if all parts are there with few enough errors. Returns the counts."""
        finished, total = self.all_finished(), Tally()
        jobs = [part.job for part in finished.values()]
        is_whole = jobs and jobs == [jobs[0]] * jobs[0]["parts"]
        require(is_whole, f"{self.folder}: the job ended without all its parts. Run it again.")
        for part in finished.values():
            total.add(part.tally)
        total.check(total.rows, self.options.output.max_error_share)
        counts = {"rows": total.rows, "errors": total.errors, "truncated": total.truncated}
        with self.folder.delivered(SUCCESS) as path:
            path.touch()
        total.report(self.folder)
        return counts | {"parts": len(finished)}


def _given(options: Any) -> dict[str, Any]:
    """Returns the options that differ from their defaults, so new flags leave a job resumable."""
    return {
        name: value
        for name, value in vars(options).items()
        if value != getattr(type(options), name, None)
    }
