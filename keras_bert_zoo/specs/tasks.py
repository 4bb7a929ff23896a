"""The table of tasks. The commands, the formats, `zoo.load` and the public names all read it."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from keras_bert_zoo.errors import listing, require, suggestion
from keras_bert_zoo.specs import settings as s
from keras_bert_zoo.specs.outputs import (
    HIDDEN_LENGTH,
    INTEGER,
    SCORE,
    TEXT,
    VECTOR,
    Output,
    ragged,
    records_in,
)

# The endings of transformers' class names, which stand for the kinds of head.
SEQUENCE, TOKENS = "ForSequenceClassification", "ForTokenClassification"
SPAN, CHOICE = "ForQuestionAnswering", "ForMultipleChoice"
MASKED_LM, NO_HEAD = "ForMaskedLM", "Model"
# A classifier of either kind whose labels need no training. It is asked for, but never stored.
ZERO_SHOT = "zero-shot-classification"
# A regression on queries and passages that needs no labels. It is stored as a regression.
RERANKING = "reranking"
_ONE_LABEL, _MANY_LABELS = "single_label_classification", "multi_label_classification"
_SINGLE = ("text_column", "label_column")
_PAIR = (*_SINGLE, "text_pair_column")
_QUESTION = ("question_column", "context_column", "label_column")
_CHOICES = ("context_column", "choices_column", "label_column")
_TOP_LABELS = {"top_labels": Output("string", 1), "top_scores": Output("float32", 1)}
_ENTITY_FIELDS = {"text": TEXT, "type": TEXT, "start": INTEGER, "end": INTEGER, "score": SCORE}


class TaskSpec(NamedTuple):
    path: str  # of its class, under tasks/
    reader: str  # of the function that reads its files, under readers/
    settings: type[s.Settings]
    outputs: Mapping[str, Output]  # the main one first; every task also has `truncated`
    head: str = NO_HEAD  # under which the weights of any other head are stored by our own names
    problem_type: str | None = None  # as config.json has it
    reading_flags: tuple[str, ...] = _PAIR  # that its reader obeys


TASKS = {
    "text-classification": TaskSpec(
        "classification.TextClassifier",
        "sentences.read_labelled",
        s.ClassifierSettings,
        {"label": TEXT, "score": SCORE, "probabilities": VECTOR, "off_topic": SCORE, **_TOP_LABELS},
        SEQUENCE,
        _ONE_LABEL,
    ),
    "multi-label-classification": TaskSpec(
        "multi_label.MultiLabelClassifier",
        "sentences.read_multi_labelled",
        s.MultiLabelSettings,
        {
            "labels": Output("string", 1, "label_count"),
            "label_count": INTEGER,
            "probabilities": VECTOR,
            **_TOP_LABELS,
        },
        SEQUENCE,
        _MANY_LABELS,
        reading_flags=(*_PAIR, "label_separator"),
    ),
    "regression": TaskSpec(
        "regression.TextRegressor",
        "pairs.read_for_regression",
        s.RegressorSettings,
        {"score": SCORE},
        SEQUENCE,
        "regression",
    ),
    "token-classification": TaskSpec(
        "token_classification.TokenClassifier",
        "tagged.read_tagged",
        s.TaggerSettings,
        {
            **{
                f"entity_{name}": ragged(entry, "entity_count", field_of="entities")
                for name, entry in _ENTITY_FIELDS.items()
            },
            "entity_count": HIDDEN_LENGTH,
            "tags": ragged(TEXT, "tag_count"),
            "tag_scores": ragged(SCORE, "tag_count"),
            "tag_count": HIDDEN_LENGTH,
        },
        TOKENS,
        reading_flags=_SINGLE,
    ),
    "question-answering": TaskSpec(
        "question_answering.QuestionAnswerer",
        "questions.read_questions",
        s.AnswerSettings,
        {
            "answer": TEXT,
            "start": INTEGER,
            "end": INTEGER,
            "score": SCORE,
            "no_answer_score": SCORE,
        },
        SPAN,
        reading_flags=_QUESTION,
    ),
    "multiple-choice": TaskSpec(
        "multiple_choice.MultipleChoice",
        "choices.read_choices",
        s.WindowedSettings,
        {
            "choice": INTEGER,
            "probabilities": VECTOR._replace(length="choice_count"),
            "choice_count": HIDDEN_LENGTH,
        },
        CHOICE,
        reading_flags=_CHOICES,
    ),
    "fill-mask": TaskSpec(
        "fill_mask.MaskedLM",
        "sentences.read_texts",
        s.MaskSettings,
        {
            "tokens": ragged(Output("string", 1), "mask_count"),
            "scores": ragged(Output("float32", 1), "mask_count"),
            "ids": ragged(Output("int32", 1), "mask_count"),
            "mask_count": INTEGER,
        },
        MASKED_LM,
        reading_flags=("text_column",),
    ),
    "embedding": TaskSpec(
        "embedding.TextEmbedder",
        "pairs.read",
        s.EmbedderSettings,
        {"embedding": VECTOR, "token_count": INTEGER},
        reading_flags=(*_PAIR, "negative_column"),
    ),
}
NAMED_TASKS = TASKS | {
    RERANKING: TASKS["regression"]._replace(
        path="reranking.Reranker",
        reader="pairs.read_for_reranker",
        reading_flags=TASKS["embedding"].reading_flags,
    )
}
# Tasks may share an output's name, but then also its type.
OUTPUTS = [(name, output) for spec in TASKS.values() for name, output in spec.outputs.items()]
OUTPUTS.append(("truncated", Output("bool")))
RECORDS = records_in(OUTPUTS)


def spec_of(task: str) -> TaskSpec:
    names = [*NAMED_TASKS, ZERO_SHOT]
    require(
        task in NAMED_TASKS,
        f'no task "{task}".{suggestion(task, names)} The tasks: {listing(names)}.',
    )
    return NAMED_TASKS[task]


def as_stored(task: str | None) -> str | None:
    return "regression" if task == RERANKING else task


def head_of(task: str | None) -> str:
    return spec_of(task).head if task else NO_HEAD


def task_with(outputs: Collection[str]) -> str | None:
    """Returns the task whose export has these outputs, if there is one."""
    for task, spec in TASKS.items():
        if next(iter(spec.outputs)) in outputs and {*outputs} <= {*spec.outputs, "truncated"}:
            return task
    return None
