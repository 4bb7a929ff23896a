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
from keras_bert_zoo.specs.settings import ANSWERING, USING_A_TASK
from keras_bert_zoo.specs.tasks import TASKS, ZERO_SHOT
from keras_bert_zoo.specs.training import Execution, Recipe
from keras_bert_zoo.specs.versions import FIRST_SETTINGS


@dataclass(frozen=True, kw_only=True)
class ColumnMapping:
    """How to read a file. A role is an input's name, or "label"."""

    chosen: Mapping[str, str] = field(default_factory=dict)  # by role, columns that must be there
    remembered: Mapping[str, str] = field(default_factory=dict)  # by role, those to try first
    names: tuple[str, ...] = ()  # for a file with no header
    bare_tabs: bool = False  # the file is known to have tabs and no quoting
    label_separator: str | None = None
    encoding: str | None = None  # in place of the one that is detected
    needs_pair: bool = False
    needs_labels: bool = True  # or else an embedder's texts need not be in pairs
    is_scored: bool = False  # and not trained on, which chooses among a folder's splits
    keeps_bad_rows: bool = False  # as examples with an `error`, where they would else raise it
    limits_length: bool = True  # of a text that is read to its end
    known_labels: tuple[Label, ...] = ()  # the model's, or those of --labels
    are_labels_given: bool = False  # by --labels, whose order is then that of the file's numbers


PRECISIONS = ("float32", "bfloat16", "int8")
_TOKENIZING = (*USING_A_TASK, "features", "convert", "prepare", "pretrain")


@dataclass(frozen=True, kw_only=True)
class TokenizerChanges(Declared):
    section = "Tokenizer"

    do_lower_case: bool | None = setting(
        None,
        "Whether to lower-case texts and strip their accents. By default the tokenizer's files "
        "say.",
        None,
        _TOKENIZING,
    )
    add_tokens: str | None = setting(
        None,
        "A file with a token on each line. They are added to the vocabulary.",
        commands=("finetune", "prepare", "pretrain"),
        identifies=False,  # its content does
        reads="data",
    )


@dataclass(frozen=True, kw_only=True)
class LabelChanges(Declared):
    section = "Task"

    keep_labels: bool = setting(
        False,
        "Whether a trained model keeps the labels that the file lacks, and is kept from "
        "forgetting them. By default it does where the file adds no label. With --nokeep_labels, "
        "the labels are the file's.",
        commands=("finetune",),
    )
    rename_labels: tuple[Label, ...] = setting(
        (),
        "New names for a trained model's labels, in their order, joined by commas.",
        commands=("convert", "finetune"),
    )


@dataclass(frozen=True, kw_only=True)
class Adapters(Declared):
    section = "Training"

    lora_rank: int | None = setting(
        None,
        "Trains LoRA adapters of this rank on the queries and values, in place of the whole "
        "encoder.",
        checks.COUNT,
        ("finetune",),
    )


@dataclass(frozen=True, kw_only=True)
class ZeroShot(Declared):
    section = "Zero-shot classification"

    labels: tuple[Label, ...] = setting(
        (),
        "The labels that an NLI model chooses among, joined by commas.",
        commands=ANSWERING,
    )
    hypothesis_template: str = setting(
        "This example is {}.",
        "The sentence that an NLI model is asked about, with {} in the place of a label.",
        checks.Check(lambda text: isinstance(text, str) and "{}" in text, "a text with {} in it"),
        USING_A_TASK,
    )
    multi_label: bool = setting(
        False,
        "Has an NLI model judge each label on its own, so that a text can get several or none.",
        commands=USING_A_TASK,
    )


def override_classes() -> list[type[Declared]]:
    """Those whose fields `from_pretrained` takes."""
    return [
        *(spec.settings for spec in TASKS.values()),
        EncoderConfig,
        TokenizerChanges,
        LabelChanges,
        Adapters,
        ZeroShot,
    ]


@dataclass(frozen=True, kw_only=True)
class ModelOptions(Declared):
    section = "Model"

    task: str | None = setting(
        None,
        f"The task, by default the model's own. One of {listing([*TASKS, ZERO_SHOT], 99)}.",
        None,
        USING_A_TASK,
    )
    sources: Repeated = setting(
        (),
        "The model: a short name from `bert-zoo models`, a Hugging Face id, a folder or a .keras "
        "file.",
        flag="model",
        reads="model",
    )
    revision: str | None = setting(None, "The branch, tag or commit of a model that is downloaded.")
    precision: str | None = setting(
        None,
        "Computes as an export in this precision would, on the CPU. int8 is about twice as fast.",
        checks.one_of(*PRECISIONS),
        ("evaluate", "predict"),
    )
    api_key_file: Path | None = setting(
        None,
        "A file with the key for a --model that is a server's URL.",
        commands=("evaluate", "compare", "predict"),
    )
    redact: bool = setting(
        False,
        "Adds `redacted` to a tagger's rows: the text with [TYPE] in the place of each entity.",
        commands=("predict",),
    )
    explain: bool = setting(
        False,
        "Adds `words` to a classifier's or a regression's rows, each with what the score loses "
        "without it.",
        commands=("predict",),
    )
    teacher: str | None = setting(
        None,
        "A trained model whose predictions --model learns, for knowledge distillation; or an NLI "
        "model, with --labels. With --num_layers and no --model, the student is the teacher's "
        "lowest layers.",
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
    section = "Data"

    train_file: str | None = _files(
        "The examples to train on: a file, a quoted glob or a folder.", "finetune", "audit"
    )
    unlabelled_file: str | None = setting(
        None,
        "More texts to train on, which --teacher labels.",
        commands=("finetune",),
        identifies=False,  # its content does
        reads="data",
    )
    eval_file: str | None = _files(
        "The examples to score. Several files, joined by commas, are scored apart.",
        "finetune",
        "evaluate",
        "compare",
        "export",
    )
    input_file: str | None = _files(
        "The rows to read: a file, a quoted glob or a pipe. By default standard input.",
        "predict",
        "features",
    )
    dataset: str | None = _for_tasks(
        "A benchmark in place of your own files: glue/NAME, squad/v1.1, squad/v2.0 or conll2003."
    )
    data_dir: Path | None = _for_tasks(
        "A folder with a copy of --dataset. Without it, tensorflow-datasets downloads the data."
    )
    text_column: str | None = setting(
        None,
        "The column of texts, by its name, or in CoNLL by its number. By default the one that the "
        "model was trained on, or one with a usual name.",
    )
    text_pair_column: str | None = setting(None, "The column of second texts, for pairs.")
    label_column: str | None = setting(
        None,
        "The column of labels. For multi-label data, it can be one column for each label: a,b,c.",
        commands=(*USING_A_TASK, "audit"),
    )
    negative_column: str | None = _for_tasks("The column of an embedder's hard negatives.")
    question_column: str | None = _for_tasks("The column of questions, for question answering.")
    context_column: str | None = _for_tasks(
        "The column of contexts, for question answering and multiple choice."
    )
    choices_column: str | None = _for_tasks(
        "The column with a list of choices, or one column for each choice: a,b,c."
    )
    column_names: tuple[str, ...] = setting(
        (), "Names for the columns of a file that has no header, joined by commas."
    )
    label_separator: str | None = _for_tasks(
        "What stands between several labels in one cell, such as a semicolon."
    )
    encoding: str | None = setting(
        None,
        "The files' text encoding, such as cp1252. By default it is detected.",
        checks.ENCODING,
        identifies=False,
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
        return columns + (["label_separator"] if self.label_separator else [])

    def check_for(self, task: str) -> None:
        for flag in self._reading_flags:
            users = [name for name, spec in TASKS.items() if flag in spec.reading_flags]
            require(task in users, f"{task} has no use for --{flag}. It is for {listing(users)}.")

    def columns(self, **others: Any) -> ColumnMapping:
        """`others` are the fields of `ColumnMapping` that no flag gives."""
        return ColumnMapping(
            chosen=self.chosen_columns,
            names=self.column_names,
            label_separator=self.label_separator,
            encoding=self.encoding,
            **others,
        )


@dataclass(frozen=True, kw_only=True)
class CorpusOptions(Declared):
    section = "Data"

    input_file: str | None = _files(
        "The corpus: files, folders or quoted globs of text, joined by commas."
    )
    dataset: str | None = setting(
        None, "A text set of tensorflow-datasets in place of files, such as wikipedia/20230601.en."
    )
    data_dir: Path | None = setting(
        None, "The folder in which tensorflow-datasets keeps --dataset."
    )
    text_column: str | None = setting(
        None, "The column of texts, where the corpus is a table. By default it is text."
    )
    encoding: str | None = like(DataOptions, "encoding")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.input_file or self.dataset,
            "there is no text to read: give --input_file or --dataset.",
        )


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(Declared):
    """One trial of `finetune`."""

    section = "Training"

    recipe: Recipe = Recipe()
    num_train_epochs: float | None = setting(
        None,
        "Passes over the training examples. By default 3, or up to 20 for a small file.",
        checks.EPOCHS,
    )
    train_batch_size: int = setting(
        32, "The windows in one training batch, over all replicas.", checks.COUNT
    )
    seed: int = setting(
        42, "The seed for new weights, the order of examples, masks and dropout.", checks.SEED
    )
    held_out_share: float = setting(
        0.1,
        "The share of training rows that is held out for scoring, if there is no --eval_file.",
        checks.SHARE,
    )
    held_out_seed: int | None = setting(
        None, "The seed that chooses the held-out rows. By default the first --seed."
    )
    best_metric: str | None = setting(
        None, "The metric by which the best epoch is chosen. By default the task's official one."
    )
    early_stopping_patience: int | None = setting(
        None, "Stops training after this many epochs without a better score.", checks.COUNT
    )
    keep_best_epoch: bool | None = setting(
        None,
        "Whether to keep the best epoch's weights and not the last's. By default it does, except "
        "with --few_shot, or with under 200 eval rows and no --num_train_epochs.",
    )
    eval_epochs: int | None = setting(
        None,
        "The epochs between two scorings, each with its checkpoint. By default 1, or a fifth of "
        "the epochs where those were chosen for you.",
        checks.COUNT,
    )
    class_weight: str | None = setting(
        None, "Weights for each label's loss: balanced, or a list such as spam:5,ham:1."
    )
    freeze_encoder: bool = setting(False, "Trains the head alone, and leaves the encoder as it is.")
    calibrate: bool = setting(
        False,
        "Fits a temperature on the eval rows, so that a score of 0.9 is right nine times in ten.",
    )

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

    section = "Devices and checkpoints"

    distribution_strategy: str = setting(
        "auto",
        "Where to train. auto takes --tpu if it is given, else the workers of TF_CONFIG, else "
        "every local GPU.",
        checks.one_of("auto", "one_device", "mirrored", "multi_worker_mirrored", "tpu"),
    )
    tpu: str | None = setting(None, "The name of the TPU to train on, or local on a TPU VM.")
    dtype: str = setting(
        "float32",
        "The precision of the computation. The weights stay float32.",
        checks.one_of("float32", "mixed_bfloat16", "mixed_float16"),
    )
    steps_per_execution: int | None = setting(
        None,
        "The training steps in one call to the devices. By default 1, or 100 with --tpu.",
        checks.COUNT,
    )
    execution: Execution = Execution()
    save_checkpoints_steps: int = setting(
        1000, "The training steps between two checkpoints.", checks.COUNT
    )
    keep_checkpoint_max: int = setting(3, "The number of checkpoints that are kept.", checks.COUNT)


@dataclass(frozen=True, kw_only=True)
class ServingOptions(Declared):
    """How an export computes, and what a request may cost."""

    section = "Serving"

    precision: str = setting(
        "float32",
        "The precision of the dense layers and the token table. int8 quantizes them.",
        checks.one_of(*PRECISIONS),
    )
    max_characters: int = setting(
        100_000,
        "The most characters that are read of one string. A tagger or a span model refuses a "
        "longer text, and other tasks cut it.",
        checks.COUNT,
    )
    max_rows: int = setting(4096, "The most rows in one request.", checks.COUNT)
    max_request_characters: int | None = setting(
        None,
        "The most characters that are read in one request. By default 4,000,000, or what one row "
        "needs.",
        checks.COUNT,
    )
    max_request_windows: int | None = setting(
        None,
        "The most windows or choices in one request. By default 8,192, or what one row needs.",
        checks.COUNT,
    )
    max_reply_values: int | None = setting(
        None, "The most numbers and strings in one reply. By default 5,000,000.", checks.COUNT
    )
    slice_tokens: int = setting(
        1024,
        "The most tokens that go through the encoder at once, in each of two slices. Raise it for "
        "a GPU.",
        checks.COUNT,
    )
    warm_up: tuple[str, ...] = setting(
        (),
        "The signatures that the server warms up, each of which keeps a copy of the kernels. By "
        "default all.",
    )


@dataclass(frozen=True, kw_only=True)
class Options(Declared):
    """What every command has. A subclass's docstring is the command's help."""

    needed: ClassVar[tuple[str, ...]] = ()  # the options that must be given
    common_flags: ClassVar[str] = ""  # those that --help shows, if not all, parted by spaces
    needs_tensorflow: ClassVar[bool] = True
    only_answers: ClassVar[bool] = False  # and so changes no weights, which lets oneDNN pack them
    flagfile: Repeated = setting(
        (), "A file with a flag on each line. Later flags win over earlier ones.", once=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.needed:
            require(getattr(self, name), f"give --{name}. See --help.")

    def overrides(self) -> Mapping[str, Any]:
        return getattr(self, "model", ModelOptions()).overrides

    def later_settings(self) -> dict[str, Any]:
        """Those that tell runs apart beside the first ones. At its default, none does."""
        settings = [(type(group), name, getattr(group, name)) for group, name, _ in self.walk()]
        for name, value in self.overrides().items():
            settings.append((next(c for c in override_classes() if hasattr(c, name)), name, value))
        return {
            name: value
            for cls, name, value in settings
            if name not in FIRST_SETTINGS
            and declaration(cls, name).identifies
            and value != getattr(cls, name)
        }

    def as_flags(self, command: str) -> dict[str, Any]:
        """Defaults are among them, so that they repeat the run even if those change."""
        flags: dict[str, Any] = {}
        overriding = override_flags(command)
        for owner, name, declared in self.walk():
            if declared.is_flag_of(command) and not declared.once and name not in overriding:
                flags.setdefault(declared.flag or name, getattr(owner, name))
        flags["model"] = flags["model"][-1] if flags["model"] else None
        flags.update(self.overrides())
        return {name: value for name, value in flags.items() if value not in (None, ())}


def override_flags(command: str) -> dict[str, type[Declared]]:
    """Those of a command that has a model, each with the first class that declares it."""
    flags: dict[str, type[Declared]] = {}
    for cls in override_classes():
        for name in field_names(cls):
            declared = declaration(cls, name)
            usual = ("finetune",) if declared.shapes_head else USING_A_TASK
            if declared.help and command in (declared.commands or usual):
                flags.setdefault(name, cls)
    return flags
