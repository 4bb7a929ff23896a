"""sentence-transformers' losses with their gradients, and its scores for search."""

import sentence_transformers as st
import torch
from sentence_transformers.sentence_transformer import evaluation, losses


def _loss(network, x, y=None, dims=()):
    loss = (losses.MultipleNegativesRankingLoss if y is None else losses.CoSENTLoss)(network)
    if dims:
        loss = losses.MatryoshkaLoss(network, loss, [network.get_embedding_dimension(), *dims])
    prompts = [network.prompts["query"], *[network.prompts["document"]] * 2]
    features = [network.preprocess(t, prompt=p) for t, p in zip(x, prompts, strict=False)]
    value = loss(features, None if y is None else torch.tensor(y))
    value.backward()
    found = network[0].auto_model.named_parameters()
    gradients = {n: p.grad.tolist() for n, p in found if p.grad is not None and "word_" not in n}
    return {"loss": value.item(), "gradients": gradients}


def _scores(network, queries, passages):
    relevant = {query: set() for query in queries}
    for query, passage in zip(queries, passages, strict=True):
        relevant[query].add(passage)
    texts = [{text: text for text in own} for own in (queries, passages)]
    depths = {"precision_recall_at_k": [1, 10], "mrr_at_k": [len(passages)]}
    found = evaluation.InformationRetrievalEvaluator(*texts, relevant, **depths)(network)
    theirs = {"mrr": f"mrr@{len(passages)}", "ndcg_at_10": "ndcg@10"}
    theirs |= {f"recall_at_{top}": f"recall@{top}" for top in (1, 10)}
    return {ours: float(found[f"cosine_{name}"]) for ours, name in theirs.items()}


def main(model, **job):
    return (_loss if "x" in job else _scores)(st.SentenceTransformer(model).eval(), **job)
