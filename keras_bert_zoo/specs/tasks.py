"""The table of tasks. The commands, the formats, `zoo.load` and the public names all read it."""

from typing import NamedTuple

from keras_bert_zoo.errors import listing, require, suggestion
from keras_bert_zoo.specs import settings as s

# The endings of transformers' class names, which stand for the kinds of head.
SEQUENCE, TOKENS = "ForSequenceClassification", "ForTokenClassification"
SPAN, CHOICE = "ForQuestionAnswering", "ForMultipleChoice"
MASKED_LM, NO_HEAD = "ForMaskedLM", "Model"
# A classifier of either kind whose labels need no training. It is asked for, but never stored.
ZERO_SHOT = "zero-shot-classification"
_ONE_LABEL, _MANY_LABELS = "single_label_classification", "multi_label_classification"
_TEXT = ("text_column", "label_column")
_PAIR = (*_TEXT, "text_pair_column")
_QUESTION = ("question_column", "context_column", "label_column")
_CHOICES = ("context_column", "choices_column", "label_column")


class TaskSpec(NamedTuple):
    path: str  # of its class, under tasks/
    reader: str  # of the function that reads its files, under readers/
    settings: type[s.Settings]
    head: str = NO_HEAD  # under which the weights of any other head are stored by our own names
    problem_type: str | None = None  # as config.json has it
    reading_flags: tuple[str, ...] = _PAIR  # that its reader obeys


TASKS = {
    "text-classification": TaskSpec(
        "classification.TextClassifier",
        "sentences.read_labelled",
        s.ClassifierSettings,
        SEQUENCE,
        _ONE_LABEL,
    ),
    "multi-label-classification": TaskSpec(
        "multi_label.MultiLabelClassifier",
        "sentences.read_multi_labelled",
        s.MultiLabelSettings,
        SEQUENCE,
        _MANY_LABELS,
        reading_flags=(*_PAIR, "label_separator"),
    ),
    "regression": TaskSpec(
        "regression.TextRegressor",
        "sentences.read_scored",
        s.RegressorSettings,
        SEQUENCE,
        "regression",
    ),
    "token-classification": TaskSpec(
        "token_classification.TokenClassifier",
        "tagged.read_tagged",
        s.TaggerSettings,
        TOKENS,
        reading_flags=_TEXT,
    ),
    "question-answering": TaskSpec(
        "question_answering.QuestionAnswerer",
        "questions.read_questions",
        s.AnswerSettings,
        SPAN,
        reading_flags=_QUESTION,
    ),
    "multiple-choice": TaskSpec(
        "multiple_choice.MultipleChoice",
        "choices.read_choices",
        s.WindowedSettings,
        CHOICE,
        reading_flags=_CHOICES,
    ),
    "fill-mask": TaskSpec(
        "fill_mask.MaskedLM",
        "sentences.read_texts",
        s.MaskSettings,
        MASKED_LM,
        reading_flags=("text_column",),
    ),
    "embedding": TaskSpec(
        "embedding.TextEmbedder",
        "pairs.read",
        s.EmbedderSettings,
        reading_flags=(*_PAIR, "negative_column"),
    ),
}


def spec_of(task: str) -> TaskSpec:
    names = [*TASKS, ZERO_SHOT]
    require(
        task in TASKS, f'no task "{task}".{suggestion(task, names)} The tasks: {listing(names)}.'
    )
    return TASKS[task]


def head_of(task: str | None) -> str:
    return spec_of(task).head if task else NO_HEAD
