"""Finds the span of a context that answers a question, as in SQuAD 1.1 and 2.0."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend import arrays, as_tensors
from keras_bert_zoo.errors import InputError, log, require
from keras_bert_zoo.files import spill
from keras_bert_zoo.files.text_file import InputFile
from keras_bert_zoo.inference import answer_spans
from keras_bert_zoo.inference.evaluator import Evaluator
from keras_bert_zoo.inference.example_spec import ExampleSpec
from keras_bert_zoo.inference.predictions import Features, Mistake, Outputs, Prediction, column
from keras_bert_zoo.layers import heads
from keras_bert_zoo.layers.parts import dropout_seed
from keras_bert_zoo.metrics import squad
from keras_bert_zoo.readers import questions
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.specs.data import ColumnMapping
from keras_bert_zoo.specs.settings import AnswerSettings
from keras_bert_zoo.tasks.task import Task
from keras_bert_zoo.text import ragged
from keras_bert_zoo.text.batch import NO_TARGET, Batch
from keras_bert_zoo.text.windows import Runs, Windows, join, slide
from keras_bert_zoo.training import losses
from keras_bert_zoo.training.losses import SOFTMAX, Items

_RANDOM_SPAN_F1 = 0.07  # of an untrained head on SQuAD 1.1
_CONTEXT = "The café opened in São Paulo in 1951. Ana Lima has run it since then."
_SAMPLE = {"question": ["Who runs the café?", "When did it open?"], "context": [_CONTEXT] * 2}


class SquadEvaluator(Evaluator):
    """F1 and exact match, as SQuAD's scorer has them."""

    settings: AnswerSettings

    report_names = ("predictions.json", "nbest_predictions.json", "null_odds.json")

    @property
    def metric_names(self) -> tuple[str, ...]:
        return ("f1", "exact_match")

    def check_eval_labels(self, y: Sequence[Any]) -> None:
        if not all(_texts(y)) and not self.settings.version_2_with_negative:
            log.warning(
                "Some questions have no answer, but this model always gives one. If it was trained "
                "on such questions, set version_2_with_negative."
            )

    def score(
        self, examples: arrays.ExampleColumns, predictions: Sequence[Prediction]
    ) -> dict[str, Any]:
        return squad.score(
            _texts(examples.y or []), column(predictions, "answer"), examples.groups()
        )

    def chance_scores(self, examples: arrays.ExampleColumns) -> dict[str, float]:
        """Returns the scores of never answering, or of a random span."""
        unanswerable = sum(not texts for texts in _texts(examples.y or [])) / examples.size
        return {"f1": max(unanswerable, _RANDOM_SPAN_F1)}

    def decision(self, prediction: Prediction) -> str:
        return prediction["answer"]

    def mistake(self, x: Mapping[str, Any], y: Any, prediction: Prediction) -> Mistake | None:
        """An answer that shares no word with a right one."""
        gold = _texts([y])
        confidence = prediction["score"] if prediction["answer"] else prediction["no_answer_score"]
        is_near = squad.score(gold, [prediction["answer"]])["f1"] > 0
        return None if is_near else Mistake(gold[0], prediction["answer"], confidence)

    def reports(self, ids: Sequence[str], predictions: Sequence[Prediction]) -> dict[str, Any]:
        """The three files of the original run_squad.py. An export gives only the first."""
        by_id = dict(zip(ids, predictions, strict=True))
        reports: dict[str, Any] = {"predictions.json": {i: r["answer"] for i, r in by_id.items()}}
        if predictions and "null_odds" in predictions[0]:
            reports["nbest_predictions.json"] = {i: _n_best(row) for i, row in by_id.items()}
            reports["null_odds.json"] = {i: row["null_odds"] for i, row in by_id.items()}
        return reports

    @staticmethod
    def score_file(
        examples: Sequence[Example],
        file: InputFile,
        gold: InputFile | None,
        columns: ColumnMapping,
    ) -> dict[str, Any]:
        answers = file.json_object()
        predicted = [answers.get(example.id or str(i)) for i, example in enumerate(examples)]
        require(
            all(isinstance(text, str | None) for text in predicted)
            and predicted.count(None) < len(predicted),
            f"{file}: expected an object from the eval file's question ids to answer texts.",
        )
        if None in predicted:
            log.warning("%s: %d questions have no answer and score 0.", file, predicted.count(None))
        return squad.score([example.y["text"] for example in examples], predicted)


@keras.saving.register_keras_serializable("keras_bert_zoo")
class QuestionAnswerer(Task[list[Prediction]]):
    """Finds the span of a context that answers a question.

    Args:
        tokenizer: A `Tokenizer`. `from_pretrained` makes it and the encoder from a model's name.
        encoder: An `Encoder`, which gets a new head.
        **settings: `max_seq_length`, `doc_stride`, `max_answer_length` and
            `version_2_with_negative`, as the flags of those names.

    Inputs:
        x: `{"question": ..., "context": ...}`.
        y: For each question `{"text": [...], "answer_start": [...]}`, which is empty for no
            answer.

    Returns:
        From `predict`, a dict for each question, with `answer`, `start`, `end`, `score` and
        `no_answer_score`.

    >>> model = zoo.QuestionAnswerer.from_pretrained("bert-tiny")
    >>> x = {"question": ["Where is it?"], "context": ["The key is in Oslo."]}
    >>> history = model.fit(x, [{"text": ["Oslo"], "answer_start": [14]}], verbose=0)
    """

    settings: AnswerSettings
    task_name = "question-answering"
    example_spec = ExampleSpec(
        {"question": 1, "context": 1}, [("question", "context")], _SAMPLE, ("context",)
    )
    link = SOFTMAX._replace(combine=losses.mean)  # raw logits, since windows are compared by them
    private_outputs = ("null_odds", "n_best_text", "n_best_start_logit", "n_best_end_logit")
    evaluator_class = SquadEvaluator

    @classmethod
    def settings_for(cls, examples: Sequence[Example], adds: bool = False) -> dict[str, Any]:
        unanswerable = any(not example.y["text"] for example in examples)
        return {"version_2_with_negative": unanswerable, "null_score_diff_threshold": 0.0}

    def adapt(self, rows: arrays.ExampleColumns) -> None:
        if rows.y and not all(_texts(rows.y)):
            self.configure(version_2_with_negative=True)

    def make_head(self) -> heads.Head:
        config = self.encoder.config
        rate = config.head_dropout_rate if self.settings.bilstm_layers else 0.0
        return heads.TokenHead(config, 2, rate, self.settings)

    def windows(self, features: Features) -> Windows:
        settings, vocabulary = self.settings, self.tokenizer.vocabulary
        room = settings.max_seq_length - vocabulary.template.special_count(pair=True)
        stripped = tf.strings.strip(features["question"])
        whole_questions = Runs.whole(self.tokenizer.span_splitter()(stripped))
        cut_questions = whole_questions.at_most(min(settings.max_query_length, room // 2))
        contexts = Runs.whole(self.tokenizer.span_splitter()(features["context"]))
        slides = slide(
            contexts, room - cut_questions.counts, settings.doc_stride, settings.max_windows
        )
        truncated = slides.truncated | (cut_questions.counts < whole_questions.counts)
        joined = join(vocabulary, truncated, cut_questions.select(slides.example), slides.runs)
        return joined._replace(slides=slides)

    def encode_labels(self, rows: arrays.ExampleColumns, strict: bool) -> dict[str, tf.Tensor]:
        """The first answer of each example, or "" for none."""
        parsed = list(map(_parsed, rows.y or []))
        starts = [(answers["answer_start"] or [0])[0] for answers in parsed]
        texts = [(answers["text"] or [""])[0] for answers in parsed]
        triples = zip(rows.x["context"], texts, starts, strict=True)
        misplaced = [
            text for context, text, s in triples if s < 0 or not context.startswith(text, s)
        ]
        if misplaced and strict:
            log.warning(
                "%d answers are not at their stated offsets and are not trained on, such as %r.",
                *(len(misplaced), misplaced[0]),
            )
        return {"text": as_tensors.strings(texts), "answer_start": tf.constant(starts, tf.int32)}

    def encode_symbolic_labels(self, y: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        def first(values: Any) -> tf.Tensor:
            if values.shape.rank == 1:
                return values
            return as_tensors.as_ragged(values).to_tensor(shape=[None, 1])[:, 0]

        return {
            "text": first(y["text"]),
            "answer_start": tf.cast(first(y["answer_start"]), tf.int32),
        }

    def preprocess(self, x: Any, y: Any = None, sample_weight: Any = None) -> Any:
        element = super().preprocess(x, y, sample_weight)
        if y is not None and as_tensors.is_symbolic(x):  # where `answers` cannot report
            message = "Warning: an answer is not at its stated offset and is not trained on."
            tf.cond(tf.reduce_any(element[1] == NO_TARGET), lambda: tf.print(message), tf.no_op)
        return element

    def targets(self, features: Features, windows: Windows, answers: Any) -> tf.Tensor:
        """[windows, 2]: the answer's first and last position, or `[CLS]` if it is not all there."""
        context, text = ragged.valid_utf8(features["context"]), answers["text"]
        size = ragged.length(context)
        start = tf.clip_by_value(answers["answer_start"], 0, size)
        end = tf.minimum(start + ragged.length(text), size)
        in_place = ragged.cut(context, tf.range(tf.size(size)), start, end) == text
        in_place &= (answers["answer_start"] >= 0) | (text == "")

        slides, pieces = windows.slides, windows.slides.runs.pieces
        row = ragged.rows_of(pieces.splits)
        covered = (pieces.ends > tf.gather(start, row)) & (pieces.starts < tf.gather(end, row))
        covered &= tf.gather(end > start, row)
        needed = tf.math.unsorted_segment_sum(tf.cast(covered, tf.int32), row, tf.size(size))
        here = ragged.take(covered, windows.piece, False)
        count = tf.math.count_nonzero(here, axis=1, dtype=tf.int32)
        first = tf.argmax(here, axis=1, output_type=tf.int32)
        is_whole = (count > 0) & (count == tf.gather(needed, slides.example))
        positions = tf.where(is_whole[:, None], tf.stack([first, first + count - 1], axis=1), 0)
        return tf.where(tf.gather(in_place, slides.example)[:, None], positions, NO_TARGET)

    def items(self, batch: Batch, targets: tf.Tensor, logits: tf.Tensor) -> Items:
        """The start and the end are an item each, with a softmax over the window's real tokens."""
        width = tf.shape(logits)[1]
        by_end = tf.reshape(_by_end(batch, logits), [-1, width])
        if targets.dtype.is_integer:
            return Items(tf.reshape(targets, [-1]), by_end)
        fitted = tf.pad(targets, [[0, 0], [0, 0], [0, width]])[:, :, :width]
        return Items(tf.reshape(fitted, [-1, width]), by_end)

    def soft_targets(self, windows: Windows, logits: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax(_by_end(windows.batch, logits))

    def call(self, batch: Any, training: bool | None = None) -> tf.Tensor:
        """The start and end logits, [windows, width, 2]."""
        return self.logits(batch, dropout_seed(training, None))

    def decode(self, features: Features, windows: Windows, logits: tf.Tensor) -> Outputs:
        settings, example = self.settings, windows.slides.example
        best = answer_spans.search(
            windows, logits, settings.max_answer_length, settings.n_best_size
        )
        count = tf.size(features["context"])
        rows = tf.repeat(tf.range(count), settings.n_best_size)
        bounds = (tf.reshape(best.starts, [-1]), tf.reshape(best.ends, [-1]))
        texts = tf.reshape(
            ragged.cut(features["context"], rows, *bounds), [-1, settings.n_best_size]
        )

        # One window that holds the answer outweighs any number that do not.
        def least_at_cls(values: tf.Tensor) -> tf.Tensor:
            return tf.math.unsorted_segment_min(values[:, 0, 0] + values[:, 0, 1], example, count)

        null_odds = least_at_cls(logits) - best.start_logits[:, 0] - best.end_logits[:, 0]
        null_probability = tf.exp(least_at_cls(answer_spans.log_probabilities(windows, logits)))
        silent = best.ends[:, 0] == 0
        if settings.version_2_with_negative:
            silent |= null_odds > settings.null_score_diff_threshold
        return {
            "answer": tf.where(silent, "", texts[:, 0]),
            "start": tf.where(silent, 0, best.starts[:, 0]),
            "end": tf.where(silent, 0, best.ends[:, 0]),
            "score": tf.where(silent, null_probability, best.probabilities[:, 0]),
            "no_answer_score": tf.sigmoid(null_odds),
            "null_odds": null_odds,
            "n_best_text": texts,
            "n_best_start_logit": best.start_logits,
            "n_best_end_logit": best.end_logits,
        }

    def tune_threshold(self, examples: arrays.ExampleColumns, rows: Sequence[Prediction]) -> bool:
        gold = _texts(examples.y or [])
        if all(gold) or not self.settings.version_2_with_negative:
            return False
        best, odds = [row["n_best_text"][0] for row in rows], [row["null_odds"] for row in rows]
        threshold = squad.best_threshold(gold, best, np.clip(odds, -100, 100).tolist())
        self.derive_settings(null_score_diff_threshold=threshold)
        log.info("The no-answer threshold that is best on the eval set is %.3f.", threshold)
        return True


def _by_end(batch: Batch, logits: tf.Tensor) -> tf.Tensor:
    """[windows, 2, width]."""
    real = tf.sequence_mask(batch.lengths, tf.shape(logits)[1])[:, None]
    return tf.where(real, tf.transpose(logits, [0, 2, 1]), answer_spans.IMPOSSIBLE)


def _parsed(answers: Any) -> dict[str, list[Any]]:
    try:
        return questions.parse_answers(answers)
    except (KeyError, TypeError, ValueError):
        raise InputError('each of y must be {"text": [...], "answer_start": [...]}.') from None


def _texts(y: Sequence[Any]) -> Sequence[list[str]]:
    return spill.mapped(lambda answers: _parsed(answers)["text"], y)


def _n_best(row: Prediction) -> list[dict[str, Any]]:
    """Lists each distinct text once. As in the original, the probabilities sum to 1."""
    entries: dict[str, dict[str, Any]] = {}
    columns = (row[f"n_best_{name}"] for name in ("text", "start_logit", "end_logit"))
    for text, start, end in zip(*columns, strict=True):
        if text:
            entries.setdefault(text, {"text": text, "start_logit": start, "end_logit": end})
    sums = np.array([entry["start_logit"] + entry["end_logit"] for entry in entries.values()])
    shares = np.exp(sums - np.logaddexp.reduce(sums)).tolist()
    return [entry | {"probability": p} for entry, p in zip(entries.values(), shares, strict=True)]
