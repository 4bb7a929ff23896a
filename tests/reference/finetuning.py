"""One epoch of the paper's recipe in transformers, and the accuracy that it ends at."""

import torch
import transformers


def main(model, train, test, rate, seed):
    """The sets are lists of texts with their labels."""
    transformers.set_seed(seed)
    labels = sorted({label for _, label in train})
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    loader = transformers.AutoModelForSequenceClassification
    network = loader.from_pretrained(model, num_labels=len(labels))

    def batch_of(rows):
        options = {"padding": True, "truncation": True, "max_length": 128, "return_tensors": "pt"}
        targets = torch.tensor([labels.index(label) for _, label in rows])
        return {**tokenizer([text for text, _ in rows], **options), "labels": targets}

    batches = torch.utils.data.DataLoader(train, 32, shuffle=True, collate_fn=batch_of)
    groups = [
        {"params": [p for p in network.parameters() if p.ndim > 1], "weight_decay": 0.01},
        {"params": [p for p in network.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=rate, eps=1e-6, fused=True)
    steps = len(batches)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    for batch in batches:
        network.train()(**batch).loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    in_order = sorted(test, key=lambda row: len(row[0]))
    with torch.inference_mode():
        held_out = torch.utils.data.DataLoader(in_order, 64, collate_fn=batch_of)
        hits = [network.eval()(**b).logits.argmax(1) == b["labels"] for b in held_out]
    return torch.cat(hits).float().mean().item()
