"""The stock clients themselves, against what the Keras models give."""

from pathlib import Path

import cohere
import numpy as np
import openai
import pytest
import requests
from huggingface_hub import InferenceClient
from huggingface_hub.errors import HfHubHTTPError
from scipy.special import expit

import keras_bert_zoo as zoo
from keras_bert_zoo.prediction.runtimes import remote
from tests import resident
from tests.samples import SAMPLES, TEXTS, assert_same

pytestmark = pytest.mark.thorough
TEXT = TEXTS[2]
_CLIENTS = Path(__file__).parents[2] / ".venvs/clients/bin/python"
_NO_REPORTS = {
    "HAYSTACK_TELEMETRY_ENABLED": "false",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",
}


@pytest.fixture
def hub(every_task):
    return lambda task: InferenceClient(f"{every_task}/models/{task}", token="unused")


@pytest.mark.parametrize("task", SAMPLES)
def test_a_predictor_gives_each_tasks_rows_from_its_url(every_task, exports, task):
    x, (model, version) = SAMPLES[task].x, exports(task)
    for source in (f"{every_task}/v1/models/{task}", version):
        assert_same(zoo.Predictor(source)(x), zoo.Predictor(model)(x))


def test_behind_tf_serving_an_export_states_its_settings_or_else_its_outputs_tell_its_task(
    every_task, exports, monkeypatch
):
    def only_tf_serving(session, method, url, send=requests.Session.request, **options):
        return send(session, method, url if "/v1/models/" in url else f"{every_task}/x", **options)

    monkeypatch.setattr(requests.Session, "request", only_tf_serving)
    for task in SAMPLES:
        settings = zoo.Predictor(f"{every_task}/v1/models/{task}").evaluator.settings
        model = exports(task)[0]
        assert type(settings) is type(model.settings)
        assert settings.labels == model.settings.labels

    monkeypatch.setattr(remote, "DESCRIPTION_SIGNATURE", "which earlier exports lack")
    for task in SAMPLES:
        predictor = zoo.Predictor(f"{every_task}/v1/models/{task}")
        assert predictor.task_name == task and len(predictor(SAMPLES[task].x)) == 5
    with pytest.raises(zoo.InputError, match="does not tell TF-Serving's clients its labels"):
        predictor.evaluator  # noqa: B018


def test_openai(every_task, exports):
    client, model = (
        openai.OpenAI(base_url=f"{every_task}/v1", api_key="unused"),
        exports("embedding")[0],
    )
    for how in ({}, {"encoding_format": "float"}):
        reply = client.embeddings.create(model="embedding", input=TEXTS, **how)
        assert_same([item.embedding for item in reply.data], model.predict(TEXTS))
        assert reply.usage.total_tokens == sum(model.preprocess(TEXTS)["lengths"])

    (cut,) = client.embeddings.create(model="embedding", input=TEXT, dimensions=8).data
    shorter = zoo.TextEmbedder.from_checkpoint(model.to_checkpoint(), dimensions=8)
    assert_same(cut.embedding, shorter.predict([TEXT])[0])
    assert [entry.id for entry in client.models.list()] == list(SAMPLES)
    entry = client.models.retrieve("embedding")
    assert entry.id == "embedding" and entry.created and entry.owned_by
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        client.embeddings.create(model="embedding", input=[[9906, 1917]])  # as LangChain would
    for how, message in [
        ({"model": "text-embedding-3-small"}, "There is no model"),
        ({"model": "regression"}, "not a model for embeddings"),
        ({"model": "embedding", "dimensions": 99}, "the vectors have 32"),
        (
            {"model": "embedding", "extra_body": {"late_chunking": True}},
            "late_chunking is not supported",
        ),
    ]:
        with pytest.raises(openai.APIStatusError, match=message):
            client.embeddings.create(input=TEXT, **how)


@pytest.mark.skipif(not _CLIENTS.exists(), reason="run tools/environment clients")
@pytest.mark.parametrize("library", ["langchain", "haystack", "llama_index", "litellm"])
def test_a_librarys_own_wrappers_with_their_defaults(every_task, exports, library):
    request = {"library": library, "url": every_task, "query": TEXT, "texts": TEXTS}
    request |= {"embedder": "embedding", "reranker": "regression"}
    script = Path(__file__).with_name("wrappers.py")
    vectors, rankings = resident.call(_CLIENTS, script, request, _NO_REPORTS.items())
    assert_same(vectors, exports("embedding")[0].predict(TEXTS))
    scores = expit(exports("regression")[0].predict({"query": [TEXT] * 5, "passage": TEXTS}))
    expected = [[TEXTS[index], float(scores[index])] for index in np.argsort(-scores)]
    for ranking in rankings:
        assert_same(list(map(list, ranking)), expected[: max(len(ranking), 2)])


@pytest.mark.parametrize("client_class", [cohere.Client, cohere.ClientV2])
def test_cohere(every_task, exports, client_class):
    client = client_class("unused", base_url=every_task)
    vectors = exports("embedding")[0].predict([TEXT, *TEXTS])
    expected = {
        "regression": expit(
            exports("regression")[0].predict({"query": [TEXT] * 5, "passage": TEXTS})
        ),
        "embedding": (1 + vectors[1:] @ vectors[0]) / 2,
    }
    for name, scores in expected.items():
        results = client.rerank(model=name, query=TEXT, documents=TEXTS, top_n=3).results
        assert [result.index for result in results] == np.argsort(-scores)[:3].tolist()
        assert_same([result.relevance_score for result in results], np.sort(scores)[::-1][:3])


def test_jinas_form_of_reranking(every_task):
    body = {
        "query": TEXT,
        "documents": [{"text": text} for text in TEXTS],
        "return_documents": True,
    }
    assert "regression, embedding" in requests.post(f"{every_task}/v1/rerank", json=body).text
    reply = requests.post(f"{every_task}/v1/rerank", json=body | {"model": "embedding"}).json()
    assert reply["results"][0]["document"] == {"text": TEXT}


@pytest.mark.parametrize(
    "task", ["text-classification", "multi-label-classification", "regression"]
)
def test_hub_classes(hub, exports, task):
    model = exports(task)[0]
    labels = ["LABEL_0"] if task == "regression" else model.labels
    expected = dict(zip(labels, model.predict([TEXT]).ravel().tolist(), strict=True))
    answered = hub(task).text_classification(TEXT)
    assert_same({item.label: item.score for item in answered}, expected)
    assert hub(task).text_classification(TEXT, top_k=1)[0].label == max(expected, key=expected.get)
    with pytest.raises(HfHubHTTPError, match="function_to_apply is"):
        hub(task).text_classification(
            TEXT, function_to_apply="softmax" if task == "regression" else "none"
        )


def test_hub_entities(hub, exports):
    client = hub("token-classification")
    (expected,) = exports("token-classification")[0].predict([TEXT])
    answered = [
        {"type": e.entity_group, "text": e.word, "start": e.start, "end": e.end, "score": e.score}
        for e in client.token_classification(TEXT)
    ]
    assert_same(answered, expected)
    assert expected and client.token_classification(TEXT, ignore_labels=["LOC"]) == []
    with pytest.raises(HfHubHTTPError, match="stride is not supported"):
        client.token_classification(TEXT, stride=3)


def test_hub_answers(hub, exports):
    (expected,) = exports("question-answering")[0].predict(
        {"question": ["Who?"], "context": [TEXT]}
    )
    answer = hub("question-answering").question_answering("Who?", TEXT)
    assert_same(
        dict(answer), {name: expected[name] for name in ("answer", "start", "end", "score")}
    )


def test_hub_choices(hub, exports):
    choices = ["Yes", "No", "Perhaps so"]
    (expected,) = exports("multiple-choice")[0].predict({"context": [TEXT], "choices": [choices]})
    answered = hub("multiple-choice").zero_shot_classification(TEXT, choices)
    assert_same(
        {e.label: e.score for e in answered}, dict(zip(choices, expected.tolist(), strict=True))
    )


def test_hub_masks(hub, exports):
    model = exports("fill-mask")[0]
    ((expected,),) = model.predict(["It is [MASK] today."])
    answered = hub("fill-mask").fill_mask("It is [MASK] today.", top_k=3)
    assert_same([{"token": e.token_str, "score": e.score} for e in answered], expected[:3])
    for filling in answered:
        assert filling.sequence == f"It is {filling.token_str} today."
        assert model.tokenizer.vocabulary.tokens[filling.token].strip("▁") == filling.token_str


def test_hub_vectors(hub, exports):
    client, expected = hub("embedding"), exports("embedding")[0].predict(TEXTS)
    assert_same(client.feature_extraction(TEXT), expected[2])
    assert_same(client.feature_extraction(TEXTS, normalize=True), expected)
    assert_same(client.sentence_similarity(TEXT, TEXTS), expected @ expected[2])
    with pytest.raises(HfHubHTTPError, match="longer than the model reads"):
        client.feature_extraction(TEXT * 99, truncate=False)
