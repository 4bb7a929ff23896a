"""What each task stores with its weights. Its flags are overrides: they count only if given."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from keras_bert_zoo.errors import require
from keras_bert_zoo.specs import checks
from keras_bert_zoo.specs.declaring import Declared, setting
from keras_bert_zoo.specs.labels import Label, index_of
from keras_bert_zoo.specs.training import Masking

ANSWERING = ("evaluate", "predict", "export")
USING_A_TASK = ("finetune", *ANSWERING)  # the commands that have a flag, unless it names others
DOCUMENT_WINDOWS = 16
_SUMS = ("sum_last_four", "sum_all")
FEATURE_LAYERS = ("last", "embeddings", "second_to_last", "concat_last_four", *_SUMS)
_PROMPT_NAMES = {"query": ["query"], "passage": ["document", "passage", "corpus"]}
_for_answering = functools.partial(setting, commands=ANSWERING)
_shaping = functools.partial(setting, shapes_head=True)
_for_windows = functools.partial(setting, is_later=True, needs=("long_text", "windows"))


@dataclass(frozen=True)
class Settings(Declared):
    slides: ClassVar[bool] = False  # whether a long text becomes several windows, or is cut

    max_seq_length: int = setting(
        128,
        "The most tokens in a window. Under a head from elsewhere that reads a text in one window, "
        "it is all that the model takes.",
        checks.COUNT,
        commands=(*USING_A_TASK, "features"),
    )
    columns: Mapping[str, str] = field(default_factory=dict)  # by role, those it was trained on


@dataclass(frozen=True)
class Labelled(Settings):
    labels: tuple[Label, ...] = _shaping((), "All labels, in order: a,b,c. Else the file's.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.labels, "the checkpoint has no head for this task. Give labels=[...].")
        require(self.labels[1:], f'there is only one label, "{self.labels[0]}". Give two or more.')
        index_of(self.labels)


@dataclass(frozen=True)
class SentenceSettings(Settings):
    pairs: bool = setting(
        False,
        "Whether serving_default takes text and text_pair. Else as the model was trained here.",
        commands=("export",),
    )
    long_text: str = setting(
        "cut",
        "What a classifier or a regression reads of a text past --max_seq_length: its start, "
        "both its ends, or all of it in windows.",
        checks.one_of("cut", "head_tail", "windows"),
    )
    max_windows: int | None = _for_windows(
        None,
        f"The most windows or choices that one row may cost. Else {DOCUMENT_WINDOWS} under "
        "--long_text=windows, and 128 choices in an export.",
        checks.COUNT,
    )
    doc_stride: int | None = _for_windows(
        None,
        "The step between the windows of a long text. Under --long_text=windows, three quarters "
        "of one.",
        checks.COUNT,
    )


@dataclass(frozen=True)
class RegressorSettings(SentenceSettings):
    score_activation: str = setting(
        "identity",
        "Turns a regression's output into its score.",
        checks.one_of("identity", "sigmoid", "tanh", "relu", "gelu", "silu"),
    )


@dataclass(frozen=True)
class LabelledSentenceSettings(SentenceSettings, Labelled):
    few_shot: bool = _shaping(
        False, "Classify from a few rows a label, or from --labels alone. Start from an embedder."
    )
    top_k: int | None = _for_answering(
        None,
        "Adds a classifier's best labels, with their scores. Of fill-mask, the tokens offered for "
        "each [MASK].",
        checks.COUNT,
        is_later=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        count = len(self.labels)
        require((self.top_k or 0) <= count, f"top_k is {self.top_k}, but there are {count} labels.")
        require(
            not (self.few_shot and self.long_text == "windows"),
            "few_shot solves its head for one window a text. Give long_text=head_tail.",
        )


@dataclass(frozen=True)
class ClassifierSettings(LabelledSentenceSettings):
    positive_label: Label | None = setting(None, "Whose F1 is reported. Of two labels, the last.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.positive_index()

    def positive_index(self) -> int | None:
        if self.positive_label is None:
            return 1 if len(self.labels) == 2 else None
        return index_of(self.labels).find_all([self.positive_label], strict=True)[0]


@dataclass(frozen=True)
class MultiLabelSettings(LabelledSentenceSettings):
    threshold: float = setting(0.5, "The least probability of a given label.", checks.SHARE)


@dataclass(frozen=True)
class WindowedSettings(Settings):
    max_windows: int | None = setting(None, check=checks.COUNT)


@dataclass(frozen=True)
class SlidingSettings(WindowedSettings):
    slides: ClassVar[bool] = True

    doc_stride: int = setting(128, check=checks.COUNT)
    feature_layers: str = _shaping(
        "last", "What a token head reads.", checks.one_of(*FEATURE_LAYERS)
    )
    bilstm_layers: int = _shaping(0, "BiLSTM layers under that head.", checks.NOT_NEGATIVE)
    bilstm_size: int = _shaping(768, "Their width, both directions together.", checks.EVEN)


@dataclass(frozen=True)
class TaggerSettings(SlidingSettings, Labelled):
    doc_stride: int = 64
    document_context: bool = setting(False, "Show as much of a sentence's document as fits.")
    tag_unit: str = setting(
        "auto",
        "What a tagger tags. auto is words, until over 1% of the training spans cut one.",
        checks.one_of("auto", "word", "piece"),
    )


@dataclass(frozen=True)
class AnswerSettings(SlidingSettings):
    max_seq_length: int = 384
    max_query_length: int = setting(64, "The most pieces of a question.", checks.COUNT)
    max_answer_length: int = setting(30, "The most pieces of an answer.", checks.COUNT)
    n_best_size: int = setting(20, "Spans per question in nbest_predictions.json.", checks.COUNT)
    version_2_with_negative: bool = setting(False, "Whether a question may get no answer.")
    null_score_diff_threshold: float = _for_answering(0.0, "By how much that must beat any span.")


@dataclass(frozen=True)
class MaskSettings(Masking, Settings):
    top_k: int = setting(5, check=checks.COUNT)
    max_masks: int = _for_answering(64, "The most masks that are filled in a text.", checks.COUNT)


@dataclass(frozen=True)
class PretrainerSettings(MaskSettings):
    objective: str = _shaping("mlm_nsp", check=checks.one_of("mlm_nsp", "mlm", "ltr"))


@dataclass(frozen=True)
class EmbedderSettings(Settings):
    max_seq_length: int = 512
    pooling: str = setting("mean", "How an embedder pools.", checks.one_of("mean", "cls"))
    normalize: bool = setting(False, "Whether embeddings have length 1.")
    prompt: str = setting("", 'What an embedder puts before each text: "query: ".', checks.TEXT)
    query_prompt: str | None = setting(None, "In place of --prompt, before a query.", checks.TEXT)
    passage_prompt: str | None = setting(None, "The same before a passage.", checks.TEXT)
    matryoshka_dims: tuple[int, ...] = setting(
        (), "Also trains these first parts of an embedding: 64,128.", checks.COUNTS, ("finetune",)
    )
    dimensions: int | None = _for_answering(None, "Cuts embeddings to this width.", checks.COUNT)
    # The rest comes from a sentence-transformers folder.
    prompts: Mapping[str, str] | None = None  # that it offers, by name
    pools_prompt: bool = True
    truncate_dim: int | None = setting(None, check=checks.COUNT)  # a cut after the normalization
    dense_layers: tuple[Mapping[str, Any], ...] = _shaping(())  # between that and the pooling

    @property
    def all_prompts(self) -> dict[str, str]:
        """By the names that sentence-transformers has for them."""
        own = {"query": self.query_prompt, "document": self.passage_prompt}
        return {**(self.prompts or {}), **{n: text for n, text in own.items() if text is not None}}

    def prompt_for(self, kind: str) -> str:
        """Of a text, a query or a passage."""
        offered = (self.all_prompts.get(name) for name in _PROMPT_NAMES.get(kind, ()))
        return next(filter(None, offered), self.prompt)

    @property
    def has_role_prompts(self) -> bool:
        return any(self.prompt_for(kind) != self.prompt for kind in _PROMPT_NAMES)
