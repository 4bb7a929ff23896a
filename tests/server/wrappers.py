"""Asks a server through the libraries that people use. It runs in `tools/environment clients`."""

import sys

KEY = "unused"


def _stay_on_loopback(event, arguments):
    """Several of these libraries report their use, or fetch tables, unless they are told not to."""
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1"):
        raise OSError(f"a client asked for {arguments[0]}")


sys.addaudithook(_stay_on_loopback)


def langchain(url, embedder, reranker, query, texts):
    from langchain_cohere import CohereRerank
    from langchain_core.documents import Document
    from langchain_openai import OpenAIEmbeddings

    embeddings = OpenAIEmbeddings(
        base_url=f"{url}/v1", api_key=KEY, model=embedder, check_embedding_ctx_length=False
    )
    ranker = CohereRerank(base_url=url, cohere_api_key=KEY, model=reranker)
    ranked = ranker.compress_documents(list(map(Document, texts)), query)
    ranking = [(found.page_content, found.metadata["relevance_score"]) for found in ranked]
    return embeddings.embed_documents(texts), [ranking]


def haystack(url, embedder, reranker, query, texts):
    from haystack import Document
    from haystack.components.embedders import OpenAITextEmbedder
    from haystack.utils import Secret
    from haystack_integrations.components.rankers.cohere import CohereRanker
    from haystack_integrations.components.rankers.jina import JinaRanker

    key, documents = Secret.from_token(KEY), [Document(content=text) for text in texts]
    embeddings = OpenAITextEmbedder(api_base_url=f"{url}/v1", api_key=key, model=embedder)
    rankers = [
        CohereRanker(api_base_url=url, api_key=key, model=reranker),
        JinaRanker(base_url=f"{url}/v1/rerank", api_key=key, model=reranker),
    ]
    rankings = (ranker.run(query, documents)["documents"] for ranker in rankers)
    vectors = [embeddings.run(text)["embedding"] for text in texts]
    return vectors, [[(found.content, found.score) for found in ranked] for ranked in rankings]


def llama_index(url, embedder, reranker, query, texts):
    from llama_index.core.schema import NodeWithScore, TextNode
    from llama_index.embeddings.openai_like import OpenAILikeEmbedding
    from llama_index.postprocessor.cohere_rerank import CohereRerank
    from llama_index.postprocessor.jinaai_rerank import JinaRerank

    embeddings = OpenAILikeEmbedding(api_base=f"{url}/v1", api_key=KEY, model_name=embedder)
    nodes = [NodeWithScore(node=TextNode(text=text)) for text in texts]
    rankers = [
        CohereRerank(base_url=url, api_key=KEY, model=reranker),
        JinaRerank(base_url=f"{url}/v1", api_key=KEY, model=reranker),
    ]
    rankings = (ranker.postprocess_nodes(nodes, query_str=query) for ranker in rankers)
    vectors = embeddings.get_text_embedding_batch(texts)
    return vectors, [[(found.text, found.score) for found in ranked] for ranked in rankings]


def litellm(url, embedder, reranker, query, texts):
    import litellm

    reply = litellm.embedding(f"openai/{embedder}", texts, api_base=f"{url}/v1", api_key=KEY)
    rankings = (
        litellm.rerank(f"{provider}/{reranker}", query, texts, api_base=url, api_key=KEY).results
        for provider in ("cohere", "jina_ai")
    )
    return [item["embedding"] for item in reply.data], [
        [(texts[found["index"]], found["relevance_score"]) for found in ranked]
        for ranked in rankings
    ]


def main(library, **request):
    """Returns the texts' vectors, and each of the library's rankings as texts with scores."""
    return globals()[library](**request)
