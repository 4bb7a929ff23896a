"""What a run's scores mean, in sentences: for the end of its output, and for its model card."""

from collections.abc import Mapping
from typing import Any

from keras_bert_zoo.errors import listing
from keras_bert_zoo.finetuning import starting_point
from keras_bert_zoo.metrics import intervals, ranking

_MARGIN = 0.02  # of the way from chance to a perfect score, that a model has to clear
_FEW_ROWS = 200
_REMEDIES = (
    "more rows, a larger --model or one for the texts' language, or leaving out any "
    "--learning_rate and --num_train_epochs of your own"
)
_CHOICES = {
    "epoch": "the epoch",
    "probe": "the linear probe over the fine-tuned model",
    "average": "the average with the starting weights",
    "trial": "the sweep's best trial",
    "threshold": "the no-answer threshold",
    "temperature": "the temperature",
}


def with_interval(scores: Mapping[str, Any], metric: str) -> str:
    if not (interval := scores.get(metric + intervals.SUFFIX)):
        return f"{scores[metric]:.3f}"
    return f"{scores[metric]:.3f} (95% interval {interval[0]:.3f} to {interval[1]:.3f})"


def about_positive_label(metrics: Mapping[str, Any]) -> list[str]:
    """Says whose `f1` that is, since a common label's is high even if a rare one is never found."""
    if (positive := metrics.get("positive_label")) is None:
        return []
    per_label = metrics["per_label"]
    sentences = [f'Its precision, recall and f1 ({metrics["f1"]:.3f}) are those of "{positive}".']
    present = (name for name in per_label if per_label[name]["examples"])
    rarest = min(present, key=lambda name: per_label[name]["examples"], default=positive)
    if (rare := per_label[rarest])["examples"] < per_label[positive]["examples"]:
        sentences.append(
            f'The rarer "{rarest}" has a precision of {rare["precision"]:.3f}, a recall of '
            f"{rare['recall']:.3f} and an f1 of {rare['f1']:.3f} on its {rare['examples']:,} rows."
        )
    return sentences


def findings(metrics: Mapping[str, Any]) -> list[str]:
    """Returns the summary's sentences, or none for a run without scores or from before 0.3."""
    if not (metric := metrics.get("main_metric")):
        return []
    sentences = [f"Its {metric} is {with_interval(metrics, metric)} on {_scored(metrics)}."]
    if metric in (before := metrics.get("before", {})):
        sentences.append(f"Before training it was {with_interval(before, metric)}.")
    if "trained_share" in metrics:
        sentences.append(starting_point.described(metrics["trained_share"]))
    sentences += about_positive_label(metrics)
    if metrics.get("labelled_by_teacher"):
        sentences.append(
            "The labels are the teacher's, so that is the student's agreement with it. To "
            "measure accuracy, give an --eval_file."
        )
    chosen = [_CHOICES[choice] for choice in metrics["eval_rows_chose"]]
    if "epoch" not in metrics["eval_rows_chose"]:
        sentences.append("The eval rows were not used to select a checkpoint.")
    if chosen:
        sentences.append(
            f"The eval rows were used to select {' and '.join(chosen)}, so expect a slightly "
            "lower score on new data."
        )
    if shared := metrics.get("eval_rows_in_training"):
        sentences.append(
            f"The training rows include {shared:,} of the eval rows, which inflates the score."
        )
    unscored = [
        name for name, scores in metrics.get("per_label", {}).items() if not scores["examples"]
    ]
    if unscored:
        sentences.append(
            "These labels have no eval rows, so the score does not cover them: "
            f"{listing(unscored)}."
        )
    if never := metrics.get("never_predicted"):
        sentences.append(f"Labels that were never predicted ({len(never):,}): {listing(never)}.")
    return sentences + about_baselines(metrics, metric)


def _scored(metrics: Mapping[str, Any]) -> str:
    if metrics["main_metric"] not in ranking.NAMES:
        return f"{metrics['examples']:,} rows"
    among = f", among {metrics['passages']:,} passages" if "passages" in metrics else ""
    return f"{metrics['queries']:,} queries{among}"


def baseline_name(metrics: Mapping[str, Any]) -> str:
    return metrics.get("baseline", {}).get("method", "TF-IDF")


def about_baselines(metrics: Mapping[str, Any], metric: str) -> list[str]:
    if metric not in (baseline := metrics.get("baseline", {})):
        return []
    score = with_interval(baseline, metric)
    if "training_examples" in baseline:
        return [
            f"TF-IDF with a logistic regression, trained on {baseline['training_examples']:,} rows "
            f"of the same split, scores {score}."
        ]
    sentences = [f"{baseline_name(metrics)} scores {score}."]
    if fused := metrics.get("fused"):
        sentences.append(
            f"The two fused, as in `bert-zoo search`, score {with_interval(fused, metric)}."
        )
    return sentences


def complaint(metrics: Mapping[str, Any]) -> str | None:
    """Returns a warning if the model is no better than guessing, or than the baseline."""
    if not (metric := metrics.get("main_metric")):
        return None
    chance, baseline = metrics.get("chance", {}).get(metric), metrics.get("baseline")
    lowest = metrics.get(metric + intervals.SUFFIX, [metrics[metric]])[0]
    if chance is not None and lowest <= chance + _MARGIN * (1 - chance):
        guessing = f"Guessing scores {chance:.3f}."
        if metrics[metric] >= (1 + chance) / 2 and metrics["examples"] < _FEW_ROWS:
            return (
                f"These rows are too few to show that the model has learnt anything. {guessing} "
                "Give a larger --eval_file."
            )
        return (
            f"The model is not clearly better than chance on the eval rows. {guessing} Check that "
            "the columns named above are the right ones, and that the labels follow from the "
            f"texts. Then try {_REMEDIES}."
        )
    # An embedder is used together with BM25, so it is enough that it adds to that.
    score = max(metrics[metric], metrics.get("fused", metrics)[metric])
    if baseline and score < baseline.get(metric, score):
        return (
            f"The model loses to the {baseline_name(metrics)} baseline, with {score:.3f} against "
            f"{baseline[metric]:.3f}. Try {_REMEDIES}. If texts are truncated, try "
            "--long_text=windows."
        )
    return None
