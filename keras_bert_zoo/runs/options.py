"""What each kind of run is told, apart from how it was told."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from keras_bert_zoo.errors import require
from keras_bert_zoo.runs.leave import Leave
from keras_bert_zoo.settings import Columns, Execution, Preparation, Recipe


@dataclass(frozen=True)
class ModelOptions:
    sources: Sequence[str] = ()  # several make an ensemble
    task: str | None = None
    revision: str | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)  # as in `from_pretrained`

    @property
    def source(self) -> str:
        require(len(self.sources) == 1, "give --model exactly once.")
        return self.sources[0]


@dataclass(frozen=True)
class DataOptions:
    train_file: str | None = None
    eval_file: str | None = None
    input_file: str | None = None
    dataset: str | None = None
    data_dir: Path | None = None
    columns: Columns = field(default_factory=Columns)

    def __post_init__(self) -> None:
        require(self.dataset or not self.data_dir, "--data_dir goes with --dataset.")


@dataclass(frozen=True)
class TrainingOptions:
    recipe: Recipe = field(default_factory=Recipe)
    num_train_epochs: float = 3.0
    train_batch_size: int = 32
    seed: int = 42
    held_out_share: float = 0.1
    held_out_seed: int | None = None  # the seed, unless given
    best_metric: str | None = None
    early_stopping_patience: int | None = None
    class_weight: str | None = None
    freeze_encoder: bool = False

    def __post_init__(self) -> None:
        require(0 < self.num_train_epochs < 1e6, "--num_train_epochs must be positive.")
        require(0 < self.held_out_share < 1, "--held_out_share must be between 0 and 1.")
        require(0 <= self.seed < 2**31, "--seed must be from 0 to 2147483647.")


@dataclass(frozen=True)
class RunningOptions:
    """Where and how a training runs."""

    distribution_strategy: str = "auto"
    tpu: str | None = None
    dtype: str = "float32"
    execution: Execution = field(default_factory=Execution)
    save_checkpoints_steps: int = 1000
    keep_checkpoint_max: int = 3


@dataclass(frozen=True)
class FinetuneOptions:
    model: ModelOptions
    data: DataOptions
    training: TrainingOptions
    output_dir: str | Path
    running: RunningOptions = field(default_factory=RunningOptions)
    learning_rates: Sequence[float] = ()  # with the seeds, a sweep
    seeds: Sequence[int] = ()
    eval_batch_size: int = 64
    do_predict: bool = False
    leave: Leave = field(default_factory=Leave)
    dry_run: bool = False
    flagfile: str = ""  # the text of run.flags


@dataclass(frozen=True)
class PretrainOptions:
    model: ModelOptions  # with no source, the architecture is trained from scratch
    output_dir: str | Path
    input_file: str | None = None
    eval_file: str | None = None
    dataset: str | None = None
    data_dir: Path | None = None
    text_column: str | None = None
    encoding: str | None = None
    architecture: str | None = None
    tokenizer: str | None = None
    objective: str | None = None
    preparation: Preparation = field(default_factory=Preparation)  # for inputs that are text
    recipe: Recipe = field(default_factory=Recipe)
    running: RunningOptions = field(default_factory=RunningOptions)
    num_train_steps: int | None = None
    num_train_epochs: float | None = None
    train_batch_size: int = 32
    seed: int = 42
    phase2_input_file: str | None = None
    phase2_share: float = 0.0
    phase2_max_seq_length: int = 512
    phase2_train_batch_size: int | None = None
    eval_steps: int | None = None
    max_eval_steps: int = 100
    eval_batch_size: int = 64
    leave: Leave = field(default_factory=Leave)
    dry_run: bool = False
    flagfile: str = ""
    start_up: Callable[[], None] | None = None  # for the processes that prepare text

    def __post_init__(self) -> None:
        require(self.input_file or self.dataset, "give --input_file or --dataset.")
        require(
            bool(self.model.sources) != bool(self.architecture),
            "give --model to continue one, or --architecture to start from scratch.",
        )
        require(
            not (self.model.sources and self.tokenizer),
            "--tokenizer goes with --architecture: a --model has its own.",
        )
        require(0 <= self.phase2_share < 1, "--phase2_share must be at least 0 and below 1.")
        epochs = self.num_train_epochs
        require(
            not (epochs and self.num_train_steps), "give --num_train_steps or --num_train_epochs."
        )
        require(epochs is None or 0 < epochs < 1e6, "--num_train_epochs must be positive.")
        require(0 <= self.seed < 2**31, "--seed must be from 0 to 2147483647.")
