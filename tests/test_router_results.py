"""The figures of docs/results.md on zero-shot labels, off-topic texts and explanations."""

import random

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import keras_bert_zoo as zoo
from tests import real_data
from tests.samples import write_rows

pytestmark = pytest.mark.slow


def router(scores, folder, rows):
    file = write_rows(folder / "train.csv", rows)
    scores(
        "finetune",
        task="text-classification",
        model="all-MiniLM-L6-v2",
        train_file=file,
        output_dir=folder / "run",
    )
    return folder / "run"


def aurocs(predictor, known, strangers):
    """Of `off_topic`, and of the best probability."""
    rows, are_strange = predictor(known + strangers), [0] * len(known) + [1] * len(strangers)
    off_topic, best = (np.array([row[name] for row in rows]) for name in ("off_topic", "score"))
    result = roc_auc_score(are_strange, off_topic), roc_auc_score(are_strange, -best)
    turned_away = [float((part > 0.95).mean()) for part in np.split(off_topic, [len(known)])]
    print(f"AUROC of off_topic and of the score: {result}; above 0.95: {turned_away}")
    return result


@pytest.fixture(scope="module")
def banking():
    training = random.Random(0).sample(real_data.labelled_rows("banking77/train.csv"), 3000)
    return training, real_data.labelled_rows("banking77/test.csv")


def test_squads_questions_are_off_topic_for_a_bank(scores, tmp_path, banking):
    run, known = router(scores, tmp_path, banking[0]), [text for text, _ in banking[1]]
    strangers = [row["question"] for row in real_data.squad("dev-v1.1", 1000)]
    for precision in ("float32", "int8"):
        assert aurocs(zoo.Predictor(run, precision=precision), known, strangers)[0] >= 0.99


def test_hidden_intents_are_told_better_than_by_the_best_probability(scores, tmp_path, banking):
    training, test = banking
    hidden = random.Random(0).sample(sorted({label for _, label in test}), 19)
    run = router(scores, tmp_path, [row for row in training if row[1] not in hidden])
    known, strangers = (
        [t for t, label in test if (label in hidden) == side] for side in (False, True)
    )
    off_topic, best = aurocs(zoo.Predictor(run), known, strangers)
    assert off_topic > best


def test_the_heaviest_words_matter_three_times_as_much_as_random_ones():
    texts, rng = (
        [text for text, _ in real_data.labelled_rows("glue/SST-2/dev.tsv")],
        random.Random(0),
    )
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    rows, plain = zoo.Predictor(name, precision="int8", explain=True)(texts), zoo.Predictor(name)

    def mean_loss(choose):
        shortened = list(texts)
        for place, row in enumerate(rows):
            for word in sorted(choose(row["words"]), key=lambda word: -word["start"]):
                shortened[place] = (
                    shortened[place][: word["start"]] + shortened[place][word["end"] :]
                )
        pairs = zip(rows, plain(shortened), strict=True)
        return np.mean(
            [r["score"] - s["probabilities"][np.argmax(r["probabilities"])] for r, s in pairs]
        )

    heaviest = mean_loss(lambda words: sorted(words, key=lambda word: word["weight"])[-3:])
    at_random = mean_loss(lambda words: rng.sample(words, min(len(words), 3)))
    print(f"the score loses {heaviest:.3f} without the heaviest, and {at_random:.3f} at random")
    assert heaviest >= 3 * at_random


def test_a_student_of_labels_names_comes_within_two_points_of_its_teacher(scores, tmp_path):
    rows = random.Random(0).sample(real_data.labelled_rows("glue/SST-2/train.tsv"), 16_000)
    (tmp_path / "texts.txt").write_text("\n".join(text for text, _ in rows))
    metrics = scores(
        "finetune",
        teacher="nli-deberta-v3-xsmall",
        labels="negative,positive",
        model="all-MiniLM-L6-v2",
        unlabelled_file=tmp_path / "texts.txt",
        eval_file=real_data.path("glue/SST-2/dev.tsv"),
        output_dir=tmp_path / "run",
    )
    assert metrics["accuracy"] >= metrics["teacher"]["accuracy"] - 0.02
