"""`index` and `search`, through the commands."""

import json
import shutil

import bm25s
import numpy as np
import pyarrow as pa
import pytest
import requests
import Stemmer
from pyarrow import parquet

import keras_bert_zoo as zoo
from keras_bert_zoo.search import plan, store
from keras_bert_zoo.search.embedder import Embedder
from tests import real_data
from tests.samples import assert_same, model_for
from tests.server import servers

pytestmark = pytest.mark.integration
DOCUMENTS = {
    "leave.md": "# Leave\n\nStaff get thirty days.\n\n# Illness\n\nCall your manager by nine.\n",
    "travel/trains.txt": "Zoë books all trains to São Paulo.\nKeep each receipt.",
    "travel/hotels.MD": "A hotel room may cost ninety euros.",
}


@pytest.fixture
def docs(tmp_path):
    for name, text in DOCUMENTS.items():
        (tmp_path / "docs" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "docs" / name).write_text(text)
    return tmp_path / "docs"


@pytest.fixture
def index(command, exports, docs, tmp_path):
    def run(status=0, **changes):
        flags = {
            "model": exports("embedding")[1],
            "input_file": docs,
            "output_dir": tmp_path / "index",
        }
        flags = {name: value for name, value in (flags | changes).items() if value is not None}
        printed = command("index", **flags, status=status)
        return printed.err if status else json.loads(printed.out)

    return run


@pytest.fixture
def embedded(monkeypatch):
    """The passages that this process has embedded."""
    texts, vectors = [], Embedder.vectors

    def noting(self, role, given):
        texts.extend(given if role == "passage" else ())
        return vectors(self, role, given)

    monkeypatch.setattr(Embedder, "vectors", noting)
    return texts


def rows_of(folder):
    rows = parquet.read_table(folder).to_pylist()
    return sorted(rows, key=lambda row: (row["source"], row["start"]))


def hits_for(command, folder, query, **flags):
    return json.loads(command("search", index=folder, query=query, **flags).out)["hits"]


def test_passages_have_their_file_their_offsets_and_the_models_vectors(
    index, command, exports, tmp_path
):
    assert index() == {"documents": 3, "passages": 4, "embedded": 3, "removed": 0}
    rows = rows_of(tmp_path / "index")
    assert all(DOCUMENTS[r["source"]][r["start"] : r["end"]] == r["text"] for r in rows)
    expected = exports("embedding")[0].predict([row["text"] for row in rows])
    assert_same([row["embedding"] for row in rows], expected)

    hits = hits_for(command, tmp_path / "index", rows[2]["text"], top_k=3)
    assert [list(hit) for hit in hits] == [["source", "start", "end", "text", "score"]] * 3
    assert hits[0]["source"] == "travel/hotels.MD" and hits[0]["score"] > hits[1]["score"]
    assert zoo.Index(tmp_path / "index").search(rows[2]["text"], top_k=3) == hits


def test_files_as_windows_saves_them_give_the_same_index(index, docs, tmp_path):
    index()
    for (name, text), encoding in zip(
        DOCUMENTS.items(), ("utf-8-sig", "utf-16", "cp1252"), strict=True
    ):
        (docs / name).write_text(text, encoding, newline="\r\n")
    (docs / ".DS_Store").write_bytes(b"\0\1")
    (docs / "logo.png").write_bytes(b"\x89PNG")
    (docs / "empty.md").write_text("\n")
    assert index() == {"documents": 3, "passages": 4, "embedded": 0, "removed": 0}


def test_an_update_embeds_only_what_changed_and_keeps_nothing_that_was_removed(
    index, embedded, docs, tmp_path
):
    index()
    embedded.clear()
    (docs / "travel/hotels.MD").write_text("A hotel room may cost a hundred euros.")
    (docs / "leave.md").rename(docs / "absence.md")
    (docs / "travel/trains.txt").unlink()
    assert index(model=None) == {"documents": 2, "passages": 3, "embedded": 1, "removed": 2}
    assert embedded == ["A hotel room may cost a hundred euros."]
    files = (path for path in (tmp_path / "index").rglob("*") if "_embedder" not in path.parts)
    assert not any(b"receipt" in path.read_bytes() for path in files if path.is_file())
    index(output_dir=tmp_path / "anew")
    assert_same(rows_of(tmp_path / "index"), rows_of(tmp_path / "anew"))


def test_a_stopped_job_resumes_and_a_damaged_part_is_written_again(
    index, command, embedded, tmp_path, monkeypatch
):
    monkeypatch.setattr(plan, "_DOCUMENTS_IN_A_PART", 1)
    noting = Embedder.vectors

    def stopping(self, role, texts):
        if len(embedded) >= 3:
            raise KeyboardInterrupt
        return noting(self, role, texts)

    with monkeypatch.context() as patch:
        patch.setattr(Embedder, "vectors", stopping)
        index(status=130)
    assert "unfinished" in command("search", index=tmp_path / "index", query="a", status=1).err
    assert index()["embedded"] == 1 and len(embedded) == 4
    whole = rows_of(tmp_path / "index")
    next((tmp_path / "index").glob("*.parquet")).write_bytes(b"PAR1")
    assert index()["embedded"] == 1
    assert_same(rows_of(tmp_path / "index"), whole)


@pytest.mark.thorough
def test_beams_workers_write_the_same_index_between_urls(
    index, command, docs, tmp_path, monkeypatch
):
    monkeypatch.setattr(plan, "_DOCUMENTS_IN_A_PART", 1)
    index()
    on_beam = {
        "beam_runner": "FnApiRunner",
        "beam_pipeline_options": "--direct_num_workers=2 --direct_running_mode=multi_processing",
    }
    index(input_file=f"file://{docs}", output_dir=f"file://{tmp_path}/beam", **on_beam)
    assert_same(rows_of(tmp_path / "beam"), rows_of(tmp_path / "index"))
    expected = hits_for(command, tmp_path / "index", "trains")
    assert_same(hits_for(command, f"file://{tmp_path}/beam", "trains"), expected)


def test_another_models_vectors_are_refused(index, command, exports, tmp_path):
    index()
    before, other = rows_of(tmp_path / "index"), exports("embedding", precision="int8")[1]
    assert "vectors of another model" in index(model=other, status=1)
    assert rows_of(tmp_path / "index") == before

    index(model=other, output_dir=tmp_path / "other")
    copied = shutil.copy(next((tmp_path / "other").glob("*.parquet")), tmp_path / "index")
    assert f"{copied.rpartition('/')[2]} are another model's" in index(status=1)
    shutil.copytree(tmp_path / "other/_embedder", tmp_path / "index/_embedder", dirs_exist_ok=True)
    assert "another model's" in command("search", index=tmp_path / "index", query="a", status=1).err

    assert index(model=other, overwrite_output_dir=True)["embedded"] == 3
    assert rows_of(tmp_path / "index") == rows_of(tmp_path / "other")


def test_what_would_lose_data_or_be_ignored_is_refused(index, exports, docs, tmp_path):
    assert "give --model" in index(model=None, status=1)
    assert "not an embedder" in index(model=exports("regression")[1], status=1)
    assert "dimensions cannot be changed" in index(dimensions=8, status=1)
    assert "holds no table" in index(text_column="body", status=1)
    index()
    (tmp_path / "more.txt").write_text("Another text.")
    assert "would all be removed" in index(input_file=tmp_path / "more.txt", status=1)
    assert index(input_file=f"{docs},{tmp_path}/more.txt")["embedded"] == 1
    parquet.write_table(pa.table({"a": [1]}), tmp_path / "index/mine.parquet")
    assert "holds mine.parquet" in index(overwrite_output_dir=True, status=1)
    (tmp_path / "scans").mkdir()
    (tmp_path / "scans/a.pdf").write_bytes(b"%PDF")
    assert "but only 1 .pdf" in index(input_file=tmp_path / "scans", status=1)


def test_a_tables_rows_go_by_their_ids_or_lines_and_a_file_of_queries_keeps_its_rows(
    index, command, embedded, tmp_path
):
    faq = tmp_path / "faq.csv"
    faq.write_text("question,answer\nWhen?,We open at nine.\nHow?,We take cards.\n")
    index(input_file=faq)
    faq.write_text("question,answer\nWho?,Ask Ana.\nWhen?,We open at nine.\nHow?,We take cards.\n")
    index(input_file=faq)
    assert embedded == ["We open at nine.", "We take cards.", "Ask Ana."]
    assert [row["source"] for row in rows_of(tmp_path / "index")] == [
        f"faq.csv:{n}" for n in (2, 3, 4)
    ]
    faq.write_text("id,answer\nhours,We open at nine.\ncards,We take cards.\n")
    assert index(input_file=faq)["embedded"] == 0

    (tmp_path / "queries.csv").write_text("n,query\n1,We take cards.\n2, \n3,We open at nine.\n")
    printed = command(
        "search", index=tmp_path / "index", input_file=tmp_path / "queries.csv", top_k=1
    )
    found = [
        (r["n"], [h["source"] for h in r["hits"]])
        for r in map(json.loads, printed.out.splitlines())
    ]
    assert found == [("1", ["cards"]), ("2", []), ("3", ["hours"])]


def test_past_the_limit_the_parts_are_written_and_search_refuses(
    index, command, tmp_path, monkeypatch
):
    monkeypatch.setattr(store, "MAX_PASSAGES", 3)
    assert index()["passages"] == len(rows_of(tmp_path / "index")) == 4
    assert "vector database" in command("search", index=tmp_path / "index", query="a", status=1).err


def test_a_models_prompts_go_before_passages_and_queries(index, nano, docs, tmp_path):
    prompts = {"query_prompt": "q ", "passage_prompt": "we go "}
    zoo.build_index(docs, docs / "index", model=nano.model, max_seq_length=24, **prompts)
    model, rows = (
        model_for("embedding", nano.model, normalize=False, **prompts),
        rows_of(docs / "index"),
    )
    texts = [row["text"] for row in rows]
    assert_same([row["embedding"] for row in rows], model.predict({"passage": texts}))
    assert len(rows) > 4 and max(model.preprocess({"passage": texts})["lengths"]) <= 24
    # No passage has this word, so the order is that of the cosines.
    (query,) = model.predict({"query": ["awful"]})
    cosines = [query @ row["embedding"] / np.linalg.norm(row["embedding"]) for row in rows]
    hits = zoo.Index(docs / "index").search("awful", top_k=99)
    assert [hit["text"] for hit in hits] == [texts[n] for n in np.argsort(cosines)[::-1]]


@pytest.mark.thorough
def test_a_reranker_reorders_here_and_in_the_server_which_follows_an_update(
    index, command, exports, docs, tmp_path
):
    index()
    model, reranker = exports("regression")
    hits = hits_for(command, tmp_path / "index", "trains", reranker=reranker, top_k=3)
    texts = [row["text"] for row in rows_of(tmp_path / "index")]
    scores = model.predict({"query": ["trains"] * 4, "passage": texts})
    assert [hit["text"] for hit in hits] == [texts[n] for n in np.argsort(-scores)[:3]]
    refused = command(
        "search", index=tmp_path / "index", query="a", reranker=exports("fill-mask")[1], status=1
    )
    assert "not a reranker" in refused.err

    with servers.command(f"--index={tmp_path / 'index'}", f"--reranker={reranker}") as server:

        def ask(**fields):
            return requests.post(f"{server.url}/v1/search", json=fields, timeout=servers.PATIENCE)

        assert_same(ask(query="trains", top_k=3).json(), {"hits": hits})
        bad = [
            {},
            {"query": " "},
            {"query": "a" * 10_001},
            {"query": "a", "top_k": 1001},
            {"query": "a", "filter": 1},
        ]
        assert {ask(**fields).status_code for fields in bad} == {400}
        (docs / "new.md").write_text("Bicycles are free.")
        index()
        servers.until(lambda: len(ask(query="bicycle").json()["hits"]) == 5)


@pytest.mark.thorough
@pytest.mark.parametrize("every", [4, pytest.param(1, marks=pytest.mark.slow)])
def test_on_squad_the_first_hit_holds_the_answer_more_often_than_by_either_half(tmp_path, every):
    articles = json.loads(real_data.path("squad/dev-v1.1.json").read_text())["data"][::every]
    for article in articles:
        text = "\n\n".join(paragraph["context"] for paragraph in article["paragraphs"])
        (tmp_path / f"{article['title']}.md").write_text(text)
    zoo.build_index(tmp_path, tmp_path / "index", model="all-MiniLM-L6-v2")
    asked = [qa for article in articles for p in article["paragraphs"] for qa in p["qas"]]
    queries, rows = [qa["question"] for qa in asked], rows_of(tmp_path / "index")
    texts = [row["text"] for row in rows]

    def share_right(firsts):
        pairs = zip(firsts, asked, strict=True)
        return np.mean([any(a["text"] in text for a in qa["answers"]) for text, qa in pairs])

    lexical, stemmer = bm25s.BM25(), Stemmer.Stemmer("english")
    lexical.index(bm25s.tokenize(texts, stemmer=stemmer))
    by_words = lexical.retrieve(bm25s.tokenize(queries, stemmer=stemmer), k=1).documents[:, 0]
    vectors = [row["embedding"] for row in zoo.Predictor(tmp_path / "index/_embedder")(queries)]
    by_vectors = (np.array(vectors) @ np.array([row["embedding"] for row in rows]).T).argmax(1)
    halves = [share_right(texts[n] for n in firsts) for firsts in (by_words, by_vectors)]
    fused = share_right(hits[0]["text"] for hits in zoo.Index(tmp_path / "index").search(queries))
    print(
        f"{len(texts)} passages. BM25 {halves[0]:.4f}, vectors {halves[1]:.4f}, fused {fused:.4f}"
    )
    assert fused >= max(halves) + 0.02
