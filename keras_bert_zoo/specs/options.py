"""The groups of options that commands share. Each goes, whole, to the part that reads it."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from keras_bert_zoo.errors import InputError, listing, require
from keras_bert_zoo.specs import checks
from keras_bert_zoo.specs.declaring import (
    Declared,
    Repeated,
    declaration,
    field_names,
    like,
    setting,
)
from keras_bert_zoo.specs.encoder import EncoderConfig
from keras_bert_zoo.specs.labels import Label
from keras_bert_zoo.specs.settings import USING_A_TASK
from keras_bert_zoo.specs.tasks import TASKS
from keras_bert_zoo.specs.training import Execution, Recipe
from keras_bert_zoo.specs.versions import FIRST_SETTINGS


@dataclass(frozen=True, kw_only=True)
class Columns:
    """How to read a file. A role is an input's name, or "label"."""

    chosen: Mapping[str, str] = field(default_factory=dict)  # by role, columns that must be there
    remembered: Mapping[str, str] = field(default_factory=dict)  # by role, those to try first
    names: tuple[str, ...] = ()  # for a file with no header
    bare_tabs: bool = False  # the file is known to have tabs and no quoting
    label_separator: str | None = None
    encoding: str | None = None  # in place of the one that is detected
    needs_pair: bool = False
    needs_answers: bool = True  # or else an embedder's texts need not be in pairs
    is_scored: bool = False  # and not trained on, which chooses among a folder's splits
    known_labels: tuple[Label, ...] = ()  # the model's, or those of --labels
    are_labels_given: bool = False  # by --labels, whose order is then that of the file's numbers


_TOKENIZING = (*USING_A_TASK, "features", "convert", "prepare", "pretrain")


@dataclass(frozen=True, kw_only=True)
class TokenizerChanges(Declared):
    do_lower_case: bool | None = setting(
        None, "Overrules the tokenizer's files.", None, _TOKENIZING
    )
    add_tokens: str | None = setting(
        None,
        "A file with a token on each line, to add to the vocabulary.",
        commands=("finetune", "prepare", "pretrain"),
        identifies=False,  # its content does
        reads="data",
    )


@dataclass(frozen=True, kw_only=True)
class LabelChanges(Declared):
    keep_labels: bool = setting(
        False,
        "Keep the trained head's labels that the file lacks, and keep them from fading. It is on "
        "where the file has no new label. With --nokeep_labels, the labels are the file's.",
        commands=("finetune",),
    )
    rename_labels: tuple[Label, ...] = setting(
        (), "New names for the trained head's labels, in order.", commands=("convert", "finetune")
    )


@dataclass(frozen=True, kw_only=True)
class Adapters(Declared):
    lora_rank: int | None = setting(
        None,
        "Trains adapters of this rank on the queries and values, in place of the encoder.",
        checks.COUNT,
        ("finetune",),
    )


def override_classes() -> list[type[Declared]]:
    """Those whose fields `from_pretrained` takes."""
    return [
        *(spec.settings for spec in TASKS.values()),
        EncoderConfig,
        TokenizerChanges,
        LabelChanges,
        Adapters,
    ]


@dataclass(frozen=True, kw_only=True)
class ModelOptions(Declared):
    task: str | None = setting(None, f"{listing(TASKS, 99)}. Else the model's.", None, USING_A_TASK)
    sources: Repeated = setting(
        (), "A short name, a Hub id, a folder or a .keras file.", flag="model", reads="model"
    )
    revision: str | None = setting(None, "The branch, tag or commit of the model to download.")
    teacher: str | None = setting(
        None,
        "A trained model whose answers --model learns from. With --num_layers, it is that too.",
        commands=("finetune",),
        identifies=False,  # its content does
        reads="model",
    )
    overrides: Mapping[str, Any] = field(default_factory=dict, hash=False)  # see `from_pretrained`

    @property
    def source(self) -> str:
        """Where there can be no ensemble, the last --model wins, as with any other flag."""
        if not self.sources and self.teacher and "num_layers" in self.overrides:
            return self.teacher
        require(self.sources, "give --model. See --help.")
        return self.sources[-1]


def _files(help: str, *commands: str) -> Any:
    return setting(None, help, commands=commands or None, reads="data")


_for_tasks = functools.partial(setting, None, commands=USING_A_TASK)


@dataclass(frozen=True, kw_only=True)
class DataOptions(Declared):
    train_file: str | None = _files("A file, a glob or a folder to train on.", "finetune")
    unlabelled_file: str | None = setting(
        None,
        "More rows, for --teacher to answer.",
        commands=("finetune",),
        identifies=False,  # its content does
        reads="data",
    )
    eval_file: str | None = _files(
        "To score. Several, as a,b, are kept apart.", "finetune", "evaluate", "export"
    )
    input_file: str | None = _files(
        "A file, glob or pipe. Else standard input.", "predict", "features"
    )
    dataset: str | None = _for_tasks(
        "In place of files: glue/NAME, squad/v1.1, squad/v2.0, conll2003."
    )
    data_dir: Path | None = _for_tasks("A local copy of it. Else tensorflow-datasets fetches it.")
    text_column: str | None = setting(None, "Its name, or in CoNLL its number. Else the model's.")
    text_pair_column: str | None = setting(None, "The column of second texts, for pairs.")
    label_column: str | None = _for_tasks("That of right answers, or one for each label: a,b,c.")
    negative_column: str | None = _for_tasks("That of an embedder's hard negatives.")
    question_column: str | None = _for_tasks("That of questions.")
    context_column: str | None = _for_tasks("That of contexts.")
    choices_column: str | None = _for_tasks("That of the choices, or one for each: a,b,c.")
    column_names: tuple[str, ...] = setting((), "Names for the columns of a file with no header.")
    label_separator: str | None = _for_tasks("What stands between several labels in one cell.")
    encoding: str | None = setting(
        None, "Overrules the detection.", checks.ENCODING, identifies=False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.dataset or not self.data_dir, "--data_dir goes with --dataset.")
        files = (self.train_file, self.unlabelled_file, self.eval_file, self.input_file)
        if self.dataset and not any(files):
            others = [name for name in ("column_names", "encoding") if getattr(self, name)]
            for flag in self._reading_flags + others:
                raise InputError(f"--{flag} is for your own files, not --dataset.")

    @property
    def chosen_columns(self) -> dict[str, str]:
        """By role."""
        given = {name: getattr(self, name) for name in field_names(self) if name[-7:] == "_column"}
        return {name.removesuffix("_column"): column for name, column in given.items() if column}

    @property
    def _reading_flags(self) -> list[str]:
        """The given ones of those that only some tasks use."""
        columns = [f"{role}_column" for role in self.chosen_columns]
        return columns + ["label_separator"] * bool(self.label_separator)

    def check_for(self, task: str) -> None:
        for flag in self._reading_flags:
            users = [name for name, spec in TASKS.items() if flag in spec.reading_flags]
            require(task in users, f"{task} has no use for --{flag}. It is for {listing(users)}.")

    def columns(self, **others: Any) -> Columns:
        """`others` are the fields of `Columns` that no flag gives."""
        return Columns(
            chosen=self.chosen_columns,
            names=self.column_names,
            label_separator=self.label_separator,
            encoding=self.encoding,
            **others,
        )


@dataclass(frozen=True, kw_only=True)
class CorpusOptions(Declared):
    input_file: str | None = _files("Files, folders or globs of text, joined by commas.")
    dataset: str | None = setting(None, "A text set of tensorflow-datasets: wikipedia/20230601.en.")
    data_dir: Path | None = setting(None, "Where tensorflow-datasets keeps it.")
    text_column: str | None = setting(None, "The column of texts in a table. By default text.")
    encoding: str | None = like(DataOptions, "encoding")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.input_file or self.dataset, "give --input_file or --dataset.")


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(Declared):
    """One trial of `finetune`."""

    recipe: Recipe = Recipe()
    num_train_epochs: float | None = setting(
        None, "Passes over the data. By default 3, or up to 20 for a small file.", checks.EPOCHS
    )
    train_batch_size: int = setting(32, "Windows per batch, over all replicas.", checks.COUNT)
    seed: int = setting(42, "For new weights, the order, masks and dropout.", checks.SEED)
    held_out_share: float = setting(0.1, "Of the training rows, with no --eval_file.", checks.SHARE)
    held_out_seed: int | None = setting(None, "Chooses those rows. By default the first --seed.")
    best_metric: str | None = setting(None, "Chooses the best epoch. By default the official one.")
    early_stopping_patience: int | None = setting(
        None, "Epochs with no better score.", checks.COUNT
    )
    keep_best_epoch: bool | None = setting(
        None,
        "Keep the best epoch's weights, and not the last's. It is on, except with --few_shot, or "
        "with under 200 eval rows and no --num_train_epochs.",
    )
    eval_epochs: int | None = setting(
        None,
        "Epochs between scores and checkpoints. By default 1, or a fifth of chosen epochs.",
        checks.COUNT,
    )
    class_weight: str | None = setting(None, "balanced, or weights such as spam:5,ham:1.")
    freeze_encoder: bool = setting(False, "Train the head alone.")
    calibrate: bool = setting(False, "Fit a temperature on the eval set, so that scores are true.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.keep_best_epoch is not False or not self.early_stopping_patience,
            "--early_stopping_patience keeps the best epoch, so leave out --nokeep_best_epoch.",
        )

    @property
    def asks_for_best_epoch(self) -> bool:
        return bool(self.best_metric or self.early_stopping_patience)


@dataclass(frozen=True, kw_only=True)
class RunningOptions(Declared):
    """Where and how a training runs."""

    distribution_strategy: str = setting(
        "auto",
        "auto takes --tpu, else the workers of TF_CONFIG, else every local GPU.",
        checks.one_of("auto", "one_device", "mirrored", "multi_worker_mirrored", "tpu"),
    )
    tpu: str | None = setting(None, "The TPU's name, or local on a TPU VM.")
    dtype: str = setting(
        "float32",
        "Of the computation. Weights stay float32.",
        checks.one_of("float32", "mixed_bfloat16", "mixed_float16"),
    )
    steps_per_execution: int | None = setting(
        None, "Steps in one call to the devices: 1, or 100 with --tpu.", checks.COUNT
    )
    execution: Execution = Execution()
    save_checkpoints_steps: int = setting(1000, "Steps between checkpoints.", checks.COUNT)
    keep_checkpoint_max: int = setting(3, "How many are kept.", checks.COUNT)


@dataclass(frozen=True, kw_only=True)
class ServingOptions(Declared):
    """How an export computes, and what a request may cost."""

    precision: str = setting(
        "float32",
        "Of the dense layers and the token table.",
        checks.one_of("float32", "bfloat16", "int8"),
    )
    max_characters: int = setting(
        100_000,
        "The most characters read of a string. A tagger or a span model refuses more.",
        checks.COUNT,
    )
    max_rows: int = setting(4096, "A request with more rows is refused.", checks.COUNT)
    max_request_characters: int | None = setting(
        None, "So is one of which more would be read: 4,000,000, or one row's.", checks.COUNT
    )
    max_request_windows: int | None = setting(
        None, "And one with more windows or choices: 8,192, or one row's.", checks.COUNT
    )
    max_reply_values: int | None = setting(
        None, "And one whose reply would hold more numbers and strings: 5,000,000.", checks.COUNT
    )
    slice_tokens: int = setting(
        1024, "The most tokens in a slice; two run at once. Raise it for a GPU.", checks.COUNT
    )
    warm_up: tuple[str, ...] = setting(
        (), "The signatures that the server prepares, if not all. Each keeps a copy of the kernels."
    )


@dataclass(frozen=True, kw_only=True)
class Options(Declared):
    """What every command has. A subclass's docstring is the command's help."""

    needed: ClassVar[tuple[str, ...]] = ()  # the options that must be given
    needs_tensorflow: ClassVar[bool] = True
    flagfile: Repeated = setting((), "A file with a flag on each line. Later flags win.", once=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.needed:
            require(getattr(self, name), f"give --{name}. See --help.")

    def overrides(self) -> Mapping[str, Any]:
        return getattr(self, "model", ModelOptions()).overrides

    def later_settings(self) -> dict[str, Any]:
        """Those that tell runs apart beside the first ones. At its default, none does."""
        found = [(type(own), name, getattr(own, name)) for own, name, _ in self.walk()]
        for name, value in self.overrides().items():
            found.append((next(c for c in override_classes() if hasattr(c, name)), name, value))
        return {
            name: value
            for cls, name, value in found
            if name not in FIRST_SETTINGS
            and declaration(cls, name).identifies
            and value != getattr(cls, name)
        }

    def as_flags(self, command: str) -> dict[str, Any]:
        """Defaults are among them, so that they repeat the run even if those change."""
        found: dict[str, Any] = {}
        overriding = override_flags(command)
        for owner, name, declared in self.walk():
            if declared.is_flag_of(command) and not declared.once and name not in overriding:
                found.setdefault(declared.flag or name, getattr(owner, name))
        found["model"] = found["model"][-1] if found["model"] else None
        found.update(self.overrides())
        return {name: value for name, value in found.items() if value not in (None, ())}


def override_flags(command: str) -> dict[str, type[Declared]]:
    """Those of a command that has a model, each with the first class that declares it."""
    found: dict[str, type[Declared]] = {}
    for cls in override_classes():
        for name in field_names(cls):
            declared = declaration(cls, name)
            usual = ("finetune",) if declared.shapes_head else USING_A_TASK
            if declared.help and command in (declared.commands or usual):
                found.setdefault(name, cls)
    return found
