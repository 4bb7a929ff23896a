"""The options of work on many rows: what `predict` writes, and where a job runs."""

from dataclasses import dataclass

from keras_bert_zoo.errors import require
from keras_bert_zoo.specs import checks
from keras_bert_zoo.specs.declaring import Declared, setting


@dataclass(frozen=True, kw_only=True)
class BeamOptions(Declared):
    section = "Apache Beam"

    beam_runner: str = setting(
        "",
        "Runs on Apache Beam, with this runner: FnApiRunner on this machine, DataflowRunner or "
        "FlinkRunner.",
    )
    beam_pipeline_options: str = setting(
        "", "The Beam runner's own flags, in quotes: '--project=p --region=r'."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.beam_runner or not self.beam_pipeline_options,
            "--beam_pipeline_options goes with --beam_runner.",
        )


@dataclass(frozen=True, kw_only=True)
class OutputOptions(Declared):
    section = "Output"

    keep_columns: tuple[str, ...] = setting(
        (),
        "The input's columns that are written beside each prediction, separated by commas. By "
        "default all, or none under --redact.",
    )
    max_error_share: float = setting(
        0.01,
        "A row that cannot be read or answered gets an `error`. Above this fraction of such "
        "rows, the command fails.",
        checks.between(0, 1.0),
    )
    num_shards: int | None = setting(
        None,
        "The number of Parquet parts in --output_dir. By default one for each 50,000 rows. A "
        "smaller input is still divided into up to 8.",
        checks.between(1, 99_999),
    )
