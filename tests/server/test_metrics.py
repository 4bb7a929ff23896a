"""What `/metrics` says of a model's answers, and the manual's alerts on that."""

import collections
import itertools
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
import requests
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

import keras_bert_zoo as zoo
from keras_bert_zoo.server import drift
from keras_bert_zoo.server.monitoring import Monitoring
from tests.manual import blocks
from tests.samples import SAMPLES, TEXTS
from tests.server import servers

pytestmark = pytest.mark.thorough
# For each task, the labels and the scores that one row adds.
COUNTED = {
    "text-classification": lambda row: ([row["label"]], [row["score"]]),
    "multi-label-classification": lambda row: (row["labels"], [max(row["probabilities"])]),
    "regression": lambda row: ([], [row["score"]]),
    "token-classification": lambda row: (
        [entity["type"] for entity in row["entities"]],
        sorted(entity["score"] for entity in row["entities"])[:1],
    ),
    "question-answering": lambda row: ([], [row["score"]]),
    "multiple-choice": lambda row: ([], [max(row["probabilities"])]),
    "fill-mask": lambda row: ([], sorted(scores[0] for scores in row["scores"])[:1]),
    "embedding": lambda row: ([], []),
}


def samples_of(url, model):
    families = text_string_to_metric_families(requests.get(f"{url}/metrics").text)
    return {
        (sample.name.removeprefix("bert_zoo_"), labels.get("label", labels.get("le"))): sample.value
        for family in families
        for sample in family.samples
        if (labels := sample.labels).get("model") == model
    }


@pytest.mark.parametrize("task", SAMPLES)
def test_labels_scores_and_cut_rows_are_counted_as_they_were_answered(every_task, task):
    predictor = zoo.Predictor(f"{every_task}/v1/models/{task}")
    x = {name: [*column, column[0] * 99] for name, column in SAMPLES[task].x.items()}
    x |= {"choices": [["Yes", "No"]] * 6} if "choices" in x else {}
    before, rows = samples_of(every_task, task), predictor(x)
    added = {key: value - before[key] for key, value in samples_of(every_task, task).items()}

    labels, scores = (
        [*itertools.chain(*part)] for part in zip(*map(COUNTED[task], rows), strict=True)
    )
    by_label = {label: n for (name, label), n in added.items() if name == "predictions_total" and n}
    assert by_label == collections.Counter(labels) and added["rows_total", None] == 6
    assert added["truncated_rows_total", None] == sum(row["truncated"] for row in rows)
    histogram = "regression_score" if task == "regression" else "score"
    buckets = {float(le): n for (name, le), n in added.items() if name == f"{histogram}_bucket"}
    assert buckets == {le: np.less_equal(scores, le).sum() for le in buckets} != {}


def test_counters_begin_at_0_and_labels_are_bounded(exports, monkeypatch):
    monkeypatch.setattr(drift, "_MOST_LABELS", 1)
    with servers.in_process({"m": exports("text-classification")[1]}) as server:
        assert server.metric("requests_total", route="hub", model="m", status="500") == 0
        assert server.metric("failed_loads_total", model="m") == 0
        labels = [row["label"] for row in server.post(TEXTS).json()["predictions"]]
        counts = {
            k[1]: n for k, n in samples_of(server.url, "m").items() if k[0] == "predictions_total"
        }
    assert counts == {"bad": labels.count("bad"), "(other)": 5 - labels.count("bad")}


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool on PATH")
def test_each_of_the_manuals_alerts_fires_once_its_cause_begins(tmp_path):
    ((_, rules),) = blocks("monitoring", "yaml")
    exposed = generate_latest(Monitoring().registry).decode()
    assert all(f"# TYPE {name} " in exposed for name in re.findall(r"bert_zoo_\w+", rules))

    def counter(series, usual, later):
        """It grows by so much a minute: for 26 hours, and then for two."""
        values = f"0+{usual}x1560 {usual * 1560 + later}+{later}x120"
        return {"series": f"bert_zoo_{series}", "values": values}

    series = [
        counter('requests_total{route="hub",status="200"}', 100, 90),
        counter('requests_total{route="hub",status="429"}', 0, 10),
        counter('rows_total{model="m"}', 100, 100),
        counter('off_topic_rows_total{model="m"}', 5, 30),
        counter('predictions_total{model="m",label="spam"}', 10, 40),
    ]
    labels = {
        "RequestsFail": {},
        "TextsAreOffTopic": {"model": "m"},
        "LabelsDrift": {"model": "m", "label": "spam"},
    }
    checks = [
        {"alertname": name, "eval_time": time, "exp_alerts": alerts}
        for name in labels
        for time, alerts in (("26h", []), ("28h", [{"exp_labels": labels[name]}]))
    ]
    tests = [{"interval": "1m", "input_series": series, "alert_rule_test": checks}]
    (tmp_path / "rules.yaml").write_text(rules)
    (tmp_path / "test.yaml").write_text(json.dumps({"rule_files": ["rules.yaml"], "tests": tests}))
    subprocess.run(["promtool", "test", "rules", "test.yaml"], cwd=tmp_path, check=True)
