"""sentence-transformers' recipe for an embedder: its miner, its loss and its trainer."""

import contextlib
import sys
import tempfile

import datasets
import sentence_transformers as st
import torch
from sentence_transformers.sentence_transformer import losses
from sentence_transformers.util import mine_hard_negatives


def main(model, pairs, epochs, folder):
    network = st.SentenceTransformer(model)
    rows = datasets.Dataset.from_list([{"query": q, "passage": p} for q, p in pairs])
    with contextlib.redirect_stdout(sys.stderr), tempfile.TemporaryDirectory() as scratch:
        mined = mine_hard_negatives(
            rows, network, num_negatives=1, relative_margin=0.05, range_max=100
        )
        arguments = st.SentenceTransformerTrainingArguments(
            scratch,
            num_train_epochs=epochs,
            per_device_train_batch_size=32,
            learning_rate=2e-5,
            warmup_steps=0.1,
            batch_sampler="no_duplicates",
            save_strategy="no",
            use_cpu=True,
            bf16=torch.cpu._is_avx512_bf16_supported(),  # or 3,000 pairs take an hour
        )
        loss = losses.MultipleNegativesRankingLoss(network)
        st.SentenceTransformerTrainer(network, arguments, mined, loss=loss).train()
    network.save(folder, create_model_card=False)
