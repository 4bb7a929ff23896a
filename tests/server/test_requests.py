"""Requests as real clients write them: nulls, limits, other names, half an emoji, long texts."""

import gzip
import json

import hypothesis.strategies as st
import pytest
import requests
from huggingface_hub import hf_hub_download
from hypothesis import given, settings
from scipy.special import expit
from tokenizers import Tokenizer

import keras_bert_zoo as zoo
from tests.samples import TEXTS, assert_same
from tests.server import servers

pytestmark = pytest.mark.thorough
SHORT, LONG = "Good [MASK] here.", "Good [MASK] here. " * 300
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"


@pytest.fixture
def post(every_task):
    return lambda path, **fields: requests.post(every_task + path, json=fields)


@pytest.mark.parametrize(
    ("path", "fields", "nulls"),
    [
        ("/v2/rerank", {"model": "regression", "query": "a", "documents": TEXTS}, "top_n other"),
        ("/v1/embeddings", {"model": "embedding", "input": "a"}, "dimensions user other"),
        ("/v1/redact", {"input": "a"}, "model other"),
        ("/models/text-classification", {"inputs": "a"}, "parameters candidate_labels other"),
        ("/v1/models/regression:predict", {"instances": ["a"]}, "signature_name inputs"),
    ],
)
def test_a_null_is_an_absent_field(post, path, fields, nulls):
    plain, with_nulls = post(path, **fields), post(path, **fields, **dict.fromkeys(nulls.split()))
    assert plain.ok and with_nulls.json() == plain.json()


def test_a_limit_that_the_request_stays_under_changes_nothing(post):
    fields = {"model": "regression", "query": "a", "documents": TEXTS}
    limits = {
        "max_tokens_per_doc": 4096,
        "max_chunks_per_doc": 10,
        "top_n": 99,
        "truncation": False,
    }
    assert post("/v1/rerank", **fields, **limits).json() == post("/v1/rerank", **fields).json()

    path, inputs = "/models/question-answering", {"question": "Who?", "context": TEXTS[2]}
    roomy = post(path, inputs=inputs, parameters={"max_answer_len": 99, "doc_stride": None})
    assert roomy.ok and roomy.json() == post(path, inputs=inputs).json()
    assert "cannot be below" in post(path, inputs=inputs, parameters={"max_answer_len": 1}).text


def test_a_document_may_be_an_object_and_a_list_may_be_empty(post):
    fields = {"model": "regression", "query": "a"}
    objects = [{"title": "Food", "body": text} for text in TEXTS]
    joined = post("/v1/rerank", **fields, documents=[f"Food\n{text}" for text in TEXTS]).json()
    assert (
        post("/v1/rerank", **fields, documents=objects, rank_fields=["title", "body"]).json()
        == joined
    )
    assert "rank_field" in post("/v1/rerank", **fields, documents=objects).json()["detail"]
    assert post("/v1/rerank", **fields, documents=[]).json()["results"] == []


def test_half_an_emoji_is_read_as_predict_reads_it(post, exports):
    texts = ["See you \ud83d", "\ude42 and 🙂"]
    reply = post("/v1/embeddings", model="embedding", input=texts).json()
    assert_same(
        [item["embedding"] for item in reply["data"]], exports("embedding")[0].predict(texts)
    )
    fields = {"model": "regression", "query": texts[0], "documents": texts[:1]}
    (result,) = post("/v1/rerank", **fields, return_documents=True).json()["results"]
    assert result["document"] == {"text": "See you ?"}
    assert post("/v1/rerank", **fields, **{texts[0]: 1}).status_code == 400


def test_a_body_may_be_gzipped(every_task):
    url, body = f"{every_task}/v1/models/regression:predict", json.dumps({"inputs": TEXTS}).encode()

    def sent(content, encoding="gzip"):
        return requests.post(url, data=content, headers={"Content-Encoding": encoding})

    assert sent(gzip.compress(body)).json() == sent(body, "identity").json()
    assert "not valid gzip" in sent(body).text and sent(body, "br").status_code == 415
    assert sent(gzip.compress(b" " * 2**25)).status_code == 413


@pytest.mark.parametrize(
    ("path", "fields_for"),
    [
        ("/v1/models/regression:predict", lambda text: {"instances": [text]}),
        ("/v1/embeddings", lambda text: {"model": "embedding", "input": text}),
        ("/v1/rerank", lambda text: {"model": "regression", "query": "a", "documents": [text]}),
        ("/v1/rerank", lambda text: {"model": "embedding", "query": text, "documents": ["a"]}),
        ("/models/text-classification", lambda text: {"inputs": text}),
        ("/models/multi-label-classification", lambda text: {"inputs": [text]}),
        ("/models/regression", lambda text: {"inputs": text}),
        ("/models/fill-mask", lambda text: {"inputs": text}),
        ("/models/multiple-choice", lambda text: {"inputs": {"context": text, "choices": ["a"]}}),
        ("/models/question-answering", lambda text: {"inputs": {"question": text, "context": "a"}}),
        ("/models/embedding", lambda text: {"inputs": text}),
    ],
)
def test_every_route_says_when_it_cut_a_text(post, path, fields_for):
    for text, is_cut in ((SHORT, False), (LONG, True)):
        reply = post(path, **fields_for(text))
        assert reply.headers["X-Truncated-Rows"] == str(int(is_cut))
        assert ('"truncated":true' in reply.text) == is_cut or path == "/models/embedding"


class TestARealReranker:
    QUERY = "How long should rice cook?"
    PASSAGES = (
        "The museum is closed on Mondays.",
        "White rice needs about eighteen minutes at a low simmer.",
        "Rice is grown in flooded fields.",
    )

    @pytest.fixture(scope="class")
    @classmethod
    def url(cls):
        with servers.command(f"--model={RERANKER}") as server:
            yield server.url

    def rerank(self, url, documents, **fields):
        fields |= {"model": RERANKER, "query": self.QUERY, "documents": documents}
        reply = requests.post(f"{url}/v2/rerank", json=fields).json()
        return sorted(reply["results"], key=lambda result: result["index"]), reply["usage"]

    def test_it_answers_to_its_hub_id_with_scores_from_0_to_1(self, url):
        results, _ = self.rerank(url, self.PASSAGES)
        scores = [result["relevance_score"] for result in results]
        logits = zoo.load(RERANKER).predict(
            {"query": [self.QUERY] * 3, "passage": [*self.PASSAGES]}
        )
        assert_same(scores, expit(logits))
        assert scores[1] > 0.9 > 0.1 > scores[2] > scores[0]
        for path in (f"/models/{RERANKER}", f"/v1/models/{RERANKER}/versions/1/metadata"):
            assert requests.get(url + path).ok

    def test_a_passage_whose_answer_is_past_the_window_is_marked(self, url):
        filler = f"{self.PASSAGES[0]} " * 100
        results, _ = self.rerank(url, [filler + self.PASSAGES[1], self.PASSAGES[1]])
        assert [result["truncated"] for result in results] == [True, False]

    @settings(max_examples=15)
    @given(
        st.lists(st.sampled_from([*TEXTS, *PASSAGES]), min_size=1, max_size=20), st.integers(1, 200)
    )
    def test_max_tokens_per_doc_cuts_where_the_models_own_tokenizer_would(self, url, parts, most):
        tokenizer = Tokenizer.from_file(hf_hub_download(RERANKER, "tokenizer.json"))
        tokenizer.no_truncation()
        text = " ".join(parts)
        query, offsets = (
            tokenizer.encode(t, add_special_tokens=False).offsets for t in (self.QUERY, text)
        )
        (result,), usage = self.rerank(url, [text], max_tokens_per_doc=most)
        (expected,), _ = self.rerank(url, [text[: offsets[:most][-1][1]]])
        assert result == expected | {"truncated": len(offsets) > most}
        assert usage == {"total_tokens": len(query) + len(offsets[:most])}
