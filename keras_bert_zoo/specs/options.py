"""What the options of all commands have in common, and those that name a model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from keras_bert_zoo.errors import listing, require
from keras_bert_zoo.specs import checks
from keras_bert_zoo.specs.declaring import (
    Declared,
    Repeated,
    declaration,
    field_names,
    setting,
)
from keras_bert_zoo.specs.overrides import override_classes, override_flags
from keras_bert_zoo.specs.serving import PRECISIONS, RUNTIME_HELP, RUNTIMES
from keras_bert_zoo.specs.settings import USING_A_TASK
from keras_bert_zoo.specs.tasks import NAMED_TASKS, ZERO_SHOT
from keras_bert_zoo.specs.versions import FIRST_SETTINGS


@dataclass(frozen=True, kw_only=True)
class ModelOptions(Declared):
    section = "Model"

    task: str | None = setting(
        None,
        f"The task, by default the model's own. One of {listing([*NAMED_TASKS, ZERO_SHOT], 99)}.",
        None,
        USING_A_TASK,
    )
    sources: Repeated = setting(
        (),
        "The model: a short name from `bert-zoo models`, a Hugging Face id, a folder or a .keras "
        "file. For finetune, several make a sweep.",
        flag="model",
        reads="model",
    )
    revision: str | None = setting(None, "The branch, tag or commit of a model that is downloaded.")
    precision: str | None = setting(
        None,
        "Computes as an export in this precision would. int8 runs on the CPU, and is the fastest "
        "there.",
        checks.one_of(*PRECISIONS),
        ("evaluate", "predict"),
    )
    runtime: str = setting(
        "auto", RUNTIME_HELP, checks.one_of(*RUNTIMES), ("evaluate", "predict"), identifies=False
    )
    api_key_file: Path | None = setting(
        None,
        "A file with the key for a --model that is a server's URL.",
        commands=("evaluate", "compare", "predict"),
    )
    redact: bool = setting(
        False,
        "Has a token classifier write `redacted`: the text with [TYPE] in the place of each "
        "entity, e-mail address, phone number, card, IBAN and IP address. No column of the input "
        "is written, unless --keep_columns names it.",
        commands=("predict",),
    )
    explain: bool = setting(
        False,
        "Adds `words` to a classifier's or a regression's rows, each with its occlusion weight: "
        "the drop in log-odds, or in the score, when the word is removed.",
        commands=("predict",),
    )
    teacher: str | None = setting(
        None,
        "A trained model whose predictions --model learns, for knowledge distillation; an NLI "
        "model, with --labels; or for an embedder, another or a reranker. With --num_layers and no "
        "--model, the student is made of the teacher's own layers.",
        commands=("finetune",),
        identifies=False,  # its content does
        reads="model",
    )
    overrides: Mapping[str, Any] = field(default_factory=dict, hash=False)  # see `from_pretrained`

    @property
    def source(self) -> str:
        """The one model of a command without ensembles. The last --model wins."""
        require(self.sources, "give --model. See --help.")
        return self.sources[-1]


@dataclass(frozen=True, kw_only=True)
class Options(Declared):
    """The options that every command has. A subclass's docstring is the command's help."""

    needed: ClassVar[tuple[str, ...]] = ()  # the options that must be given
    common_flags: ClassVar[str] = ""  # those that --help shows, if not all, parted by spaces
    needs_tensorflow: ClassVar[bool] = True
    imports_lazily: ClassVar[bool] = False  # TensorFlow and Keras, only once its model needs them
    only_answers: ClassVar[bool] = False  # and so changes no weights, which lets oneDNN pack them
    flagfile: Repeated = setting(
        (), "A file with a flag on each line. Later flags override earlier ones.", once=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.needed:
            require(getattr(self, name), f"give --{name}. See --help.")

    def overrides(self) -> Mapping[str, Any]:
        return getattr(self, "model", ModelOptions()).overrides

    def later_settings(self) -> dict[str, Any]:
        """Returns the newer settings that tell runs apart, which none does at its default."""
        settings = [(type(group), name, getattr(group, name)) for group, name, _ in self.walk()]
        for name, value in self.overrides().items():
            settings.append(
                (next(c for c in override_classes() if name in field_names(c)), name, value)
            )
        return {
            name: value
            for cls, name, value in settings
            if name not in FIRST_SETTINGS
            and declaration(cls, name).identifies
            and value != getattr(cls, name)
        }

    def model_flag(self, sources: Repeated) -> str:
        return sources[-1]

    def as_flags(self, command: str) -> dict[str, Any]:
        """Defaults are among them, so that they repeat the run even if those change."""
        flags: dict[str, Any] = {}
        overriding = override_flags(command)
        for owner, name, declared in self.walk():
            if declared.is_flag_of(command) and not declared.once and name not in overriding:
                flags.setdefault(declared.flag or name, getattr(owner, name))
        flags["model"] = self.model_flag(flags["model"]) if flags["model"] else None
        flags.update(self.overrides())
        return {name: value for name, value in flags.items() if value not in (None, ())}


@dataclass(frozen=True, kw_only=True)
class WritingOptions(Options):
    overwrite_output_dir: bool = setting(
        False,
        "Overwrites files in the output folder that have the names of this command's outputs.",
        once=True,
    )
