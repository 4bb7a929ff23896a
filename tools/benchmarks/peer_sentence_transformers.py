"""sentence-transformers' model and loss, with fused AdamW and without its trainer's overhead."""

from typing import Any

import torch
import turns
from peer_transformers import train
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
from turns import Job


def contrast(job: Job) -> None:
    model = SentenceTransformer(job["model"], device="cpu")
    ranking = MultipleNegativesRankingLoss(model)
    batches = [list(map(model.preprocess, batch.values())) for batch in job["batches"]]

    def loss(columns: Any) -> torch.Tensor:
        return ranking([dict(column) for column in columns], None)

    model.eval()
    with torch.no_grad():
        turns.send({"outputs": loss(batches[0]).item()})
    train(job, model, batches, loss)


if __name__ == "__main__":
    turns.serve(contrast)
