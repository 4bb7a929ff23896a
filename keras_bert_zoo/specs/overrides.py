"""What `from_pretrained` can change in a checkpoint, beside the task's and the encoder's own."""

from dataclasses import dataclass

from keras_bert_zoo.specs import checks
from keras_bert_zoo.specs.declaring import (
    Declared,
    declaration,
    field_names,
    setting,
)
from keras_bert_zoo.specs.encoder import EncoderConfig
from keras_bert_zoo.specs.labels import Label
from keras_bert_zoo.specs.settings import ANSWERING, USING_A_TASK
from keras_bert_zoo.specs.tasks import TASKS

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
        "Whether a trained model keeps the labels that the file lacks, and is protected from "
        "forgetting them. By default it does where the file adds no label. With --nokeep_labels, "
        "the labels are the file's.",
        commands=("finetune",),
    )
    rename_labels: tuple[Label, ...] = setting(
        (),
        "New names for a trained model's labels, in their order, separated by commas.",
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
        "The labels that an NLI model chooses among, separated by commas.",
        commands=ANSWERING,
    )
    hypothesis_template: str = setting(
        "This example is {}.",
        "The hypothesis for an NLI model, with {} for the label. By default it is the model's "
        'own, or else "This example is {}."',
        checks.Check(lambda text: isinstance(text, str) and "{}" in text, "a text with {} in it"),
        USING_A_TASK,
    )
    multi_label: bool = setting(
        False,
        "Has an NLI model judge each label on its own, so that a text can get several or none.",
        commands=USING_A_TASK,
    )


def override_classes() -> list[type[Declared]]:
    """Returns the classes whose fields `from_pretrained` takes."""
    return [
        *(spec.settings for spec in TASKS.values()),
        EncoderConfig,
        TokenizerChanges,
        LabelChanges,
        Adapters,
        ZeroShot,
    ]


def override_flags(command: str) -> dict[str, type[Declared]]:
    """Returns a command's override flags, each with the first class that declares it."""
    flags: dict[str, type[Declared]] = {}
    for cls in override_classes():
        for name in field_names(cls):
            declared = declaration(cls, name)
            usual = ("finetune",) if declared.shapes_head else USING_A_TASK
            if declared.help and command in (declared.commands or usual):
                flags.setdefault(name, cls)
    return flags
