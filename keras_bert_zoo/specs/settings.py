"""What each task stores with its weights. Its flags are overrides: they count only if given."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

from keras_bert_zoo.errors import require
from keras_bert_zoo.specs import checks
from keras_bert_zoo.specs.declaring import Declared, setting
from keras_bert_zoo.specs.labels import Label, index_of
from keras_bert_zoo.specs.training import Masking

ANSWERING = ("evaluate", "compare", "predict", "export")
USING_A_TASK = ("finetune", *ANSWERING)  # the commands that have a flag, unless it names others
DOCUMENT_WINDOWS = 16
_SUMS = ("sum_last_four", "sum_all")
FEATURE_LAYERS = ("last", "embeddings", "second_to_last", "concat_last_four", *_SUMS)
_PROMPT_NAMES = {"query": ["query"], "passage": ["document", "passage", "corpus"]}
_Kind = TypeVar("_Kind")
_for_answering = functools.partial(setting, commands=ANSWERING)
_shaping = functools.partial(setting, shapes_head=True)
_for_windows = functools.partial(setting, is_later=True, needs=("long_text", "windows"))


@dataclass(frozen=True)
class Settings(Declared):
    section = "Task"

    slides: ClassVar[bool] = False  # whether a long text becomes several windows, or is cut

    max_seq_length: int = setting(
        128,
        "The maximum number of tokens that the encoder reads at once. By default it is the "
        "model's own; or else all that the encoder takes for a classifier or a regression, 384 "
        "for question-answering, 512 for embedding, and 128 for the rest.",
        checks.COUNT,
        commands=(*USING_A_TASK, "features"),
    )
    columns: Mapping[str, str] = field(default_factory=dict)  # by role, those it was trained on

    # What code may ask of any task. Each is a field only of the tasks that it applies to, so that
    # the others neither accept nor store it.

    @property
    def labels(self) -> tuple[Label, ...]:
        return ()

    @property
    def pairs(self) -> bool:
        return False

    @property
    def long_text(self) -> str:
        return "cut"

    @property
    def few_shot(self) -> bool:
        return False

    @property
    def max_windows(self) -> int | None:
        return None

    def narrowed(self, kind: type[_Kind]) -> _Kind:
        """Returns these settings as a task's own class, for a caller that knows the task."""
        assert isinstance(self, kind), f"{type(self).__name__} is no {kind.__name__}"
        return self

    @classmethod
    def usual_length(cls, most: int) -> int:
        """Returns a new head's `max_seq_length`, on an encoder that takes `most` tokens."""
        return min(cls.max_seq_length, most)


@dataclass(frozen=True)
class Labelled(Settings):
    labels: tuple[Label, ...] = _shaping(
        (), "All the labels, in order, separated by commas. By default those of the training file."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.labels, "the checkpoint has no head for this task. Give labels=[...].")
        index_of(self.labels)


@dataclass(frozen=True)
class SentenceSettings(Settings):
    pairs: bool = setting(
        False,
        "Whether the default signature takes text and text_pair. By default it does if the model "
        "was trained on pairs here.",
        commands=("export",),
    )
    pooling: str = _shaping(
        "cls",
        "The pooling under the head: mean, or cls as in transformers' classifiers. By default it "
        "is the model's own, or else mean for single texts.",
        checks.one_of("mean", "cls"),
        USING_A_TASK,
        is_later=True,
    )
    long_text: str = setting(
        "cut",
        "What a classifier or a regression reads of a text past --max_seq_length: its start "
        "(cut), both its ends (head_tail), or all of it in a sliding window (windows). A new "
        "head takes windows if a tenth of its training rows is longer than its model can take.",
        checks.one_of("cut", "head_tail", "windows"),
    )
    max_windows: int | None = _for_windows(
        None,
        "The maximum number of windows or choices that one row may have. By default "
        f"{DOCUMENT_WINDOWS} under --long_text=windows, and 128 choices in an export.",
        checks.COUNT,
    )
    doc_stride: int | None = _for_windows(
        None,
        "The stride of the sliding window: the number of tokens from one window's start to the "
        "next. Under --long_text=windows it is by default three quarters of a window.",
        checks.COUNT,
    )

    @classmethod
    def usual_length(cls, most: int) -> int:
        return most  # which costs a short text nothing


def pools_mean(settings: Settings) -> bool:
    """Whether a classifier's or a regression's head has mean pooling, which transformers lacks."""
    return isinstance(settings, SentenceSettings) and settings.pooling == "mean"


@dataclass(frozen=True)
class RegressorSettings(SentenceSettings):
    score_activation: str = setting(
        "identity",
        "The function that turns a regression's output into its score.",
        checks.one_of("identity", "sigmoid", "tanh", "relu", "gelu", "silu"),
    )


@dataclass(frozen=True)
class LabelledSentenceSettings(SentenceSettings, Labelled):
    few_shot: bool = _shaping(
        False,
        "Uses the label names as training examples, so that a classifier needs few rows for each "
        "label, or only the names in --labels. The model should be an embedder.",
    )
    top_k: int | None = _for_answering(
        None,
        "Adds a classifier's best labels to its output, with their scores. For fill-mask, it is "
        "the number of tokens offered for each [MASK].",
        checks.COUNT,
        is_later=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.few_shot:
            object.__setattr__(self, "pooling", "mean")
        count = len(self.labels)
        require((self.top_k or 0) <= count, f"top_k is {self.top_k}, but there are {count} labels.")
        require(
            not (self.few_shot and self.long_text == "windows"),
            "few_shot fits its head on one window for each text. Give long_text=head_tail.",
        )


@dataclass(frozen=True)
class ClassifierSettings(LabelledSentenceSettings):
    positive_label: Label | None = setting(
        None,
        "The label whose precision, recall and F1 are reported. Of two labels it is by default "
        "the second.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.positive_index()

    def positive_index(self) -> int | None:
        if self.positive_label is None:
            return 1 if len(self.labels) == 2 else None
        return index_of(self.labels).find_all([self.positive_label], strict=True)[0]


@dataclass(frozen=True)
class MultiLabelSettings(LabelledSentenceSettings):
    threshold: float = setting(
        0.5,
        "The decision threshold of a multi-label classifier, for all labels. By default each "
        "label has the model's own, which fine-tuning tunes, or else 0.5.",
        checks.SHARE,
    )
    thresholds: Mapping[str, float] | None = None  # by label, in place of `threshold`

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in (self.thresholds or {}).items():
            index_of(self.labels).find_all([name], strict=True)
            require(checks.SHARE.holds(value), f"a threshold must be {checks.SHARE.wording}.")

    @property
    def label_thresholds(self) -> list[float]:
        """Each label's threshold, in the order of the labels."""
        by_place = {index_of(self.labels).find(n): t for n, t in (self.thresholds or {}).items()}
        return [by_place.get(place, self.threshold) for place in range(len(self.labels))]


@dataclass(frozen=True)
class WindowedSettings(Settings):
    max_windows: int | None = setting(None, check=checks.COUNT)


@dataclass(frozen=True)
class SlidingSettings(WindowedSettings):
    slides: ClassVar[bool] = True

    doc_stride: int = setting(128, check=checks.COUNT)
    feature_layers: str = _shaping(
        "last",
        "The encoder's layers that the head reads, in token classification and question answering.",
        checks.one_of(*FEATURE_LAYERS),
    )
    bilstm_layers: int = _shaping(
        0,
        "The number of BiLSTM layers under the head, in token classification and question "
        "answering.",
        checks.NOT_NEGATIVE,
    )
    bilstm_size: int = _shaping(
        768, "The width of the BiLSTM layers, both directions together.", checks.EVEN
    )


@dataclass(frozen=True)
class TaggerSettings(SlidingSettings, Labelled):
    doc_stride: int = 64
    document_context: bool = setting(
        False, "Shows a token classifier as much of each sentence's document as fits in the window."
    )
    tag_unit: str = setting(
        "auto",
        "Whether a token classifier tags words or subword pieces. auto tags words, unless over "
        "1% of the training spans begin or end inside one.",
        checks.one_of("auto", "word", "piece"),
    )


@dataclass(frozen=True)
class AnswerSettings(SlidingSettings):
    max_seq_length: int = 384
    max_query_length: int = setting(
        64, "The maximum number of tokens read from a question.", checks.COUNT
    )
    max_answer_length: int = setting(30, "The maximum number of tokens in an answer.", checks.COUNT)
    n_best_size: int = setting(
        20, "The number of spans for each question in nbest_predictions.json.", checks.COUNT
    )
    version_2_with_negative: bool = setting(
        False, "Whether a question may get no answer, as in SQuAD 2.0."
    )
    null_score_diff_threshold: float = _for_answering(
        0.0, "The margin by which the no-answer score must beat the best span's."
    )


@dataclass(frozen=True)
class MaskSettings(Masking, Settings):
    top_k: int = setting(5, check=checks.COUNT)
    max_masks: int = _for_answering(
        64, "The maximum number of [MASK] tokens that are filled in one text.", checks.COUNT
    )


@dataclass(frozen=True)
class PretrainerSettings(MaskSettings):
    objective: str = _shaping("mlm_nsp", check=checks.one_of("mlm_nsp", "mlm", "ltr"))


@dataclass(frozen=True)
class EmbedderSettings(Settings):
    max_seq_length: int = 512
    pooling: str = setting("mean", check=checks.one_of("mean", "cls"))
    normalize: bool = setting(False, "Whether embeddings are L2-normalized.")
    prompt: str = setting(
        "", 'A text that an embedder puts before each input, such as "query: ".', checks.TEXT
    )
    query_prompt: str | None = setting(
        None, "The text that an embedder puts before a query, in place of --prompt.", checks.TEXT
    )
    passage_prompt: str | None = setting(
        None, "The text that an embedder puts before a passage, in place of --prompt.", checks.TEXT
    )
    matryoshka_dims: tuple[int, ...] = setting(
        (),
        "Trains Matryoshka embeddings, whose first dimensions also work alone, as in 64,128.",
        checks.COUNTS,
        ("finetune",),
    )
    dimensions: int | None = _for_answering(
        None, "Truncates embeddings to this many dimensions.", checks.COUNT
    )
    # The rest comes from a sentence-transformers folder.
    prompts: Mapping[str, str] | None = None  # that it offers, by name
    pools_prompt: bool = True
    truncate_dim: int | None = setting(None, check=checks.COUNT)  # a cut after the normalization
    dense_layers: tuple[Mapping[str, Any], ...] = _shaping(())  # between that and the pooling

    @property
    def all_prompts(self) -> dict[str, str]:
        """The prompts, by the names that sentence-transformers has for them."""
        role_prompts = {"query": self.query_prompt, "document": self.passage_prompt}
        return {
            **(self.prompts or {}),
            **{n: text for n, text in role_prompts.items() if text is not None},
        }

    def shortened(
        self, vectors: Any, unit_length: Callable[[Any], Any], dimensions: int | None = None
    ) -> Any:
        """Cuts tensors or arrays: to `dimensions` before normalizing, or `truncate_dim` after."""
        dimensions = dimensions or self.dimensions
        vectors = unit_length(vectors[:, :dimensions]) if self.normalize else vectors
        return vectors[:, : dimensions or self.truncate_dim]

    def prompt_for(self, kind: str) -> str:
        """Returns the prompt for a text, a query or a passage."""
        offered = (self.all_prompts.get(name) for name in _PROMPT_NAMES.get(kind, ()))
        return next(filter(None, offered), self.prompt)

    @property
    def has_role_prompts(self) -> bool:
        return any(self.prompt_for(kind) != self.prompt for kind in _PROMPT_NAMES)
