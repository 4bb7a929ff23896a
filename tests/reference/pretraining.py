"""transformers' pre-training losses on given batches, with their gradients or a short training."""

import torch
import transformers


def tensors(batch):
    return {name: torch.tensor(values) for name, values in batch.items()}


def held_out_loss(network, batches):
    network.eval()
    with torch.no_grad():
        counts = [(tensors(batch)["labels"] >= 0).sum() for batch in batches]
        losses = [network(**tensors(batch)).loss for batch in batches]
    return float(sum(loss * n for loss, n in zip(losses, counts, strict=True)) / sum(counts))


def train(network, batches, held_out, rate, every):
    torch.manual_seed(0)
    groups = [
        {"params": [p for p in network.parameters() if p.ndim > 1], "weight_decay": 0.01},
        {"params": [p for p in network.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=rate, eps=1e-6, fused=True)
    steps, losses = len(batches), []
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    for step, batch in enumerate(batches, 1):
        network.train()(**tensors(batch)).loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        losses += [held_out_loss(network, held_out)] if step % every == 0 else []
    return losses


def describe(model, head, batch=None, training=None):
    loader = getattr(transformers, f"AutoModel{head}")
    network, loading = loader.from_pretrained(model, output_loading_info=True)
    assert not loading["missing_keys"], loading
    if training:
        return train(network, **training)
    loss = network.eval()(**tensors(batch)).loss
    loss.backward()
    gradients = {name: p.grad.tolist() for name, p in network.named_parameters()}
    ids = transformers.AutoTokenizer.from_pretrained(model)("Good food, kind people").input_ids
    return {
        "class": type(network).__name__,
        "loss": float(loss),
        "gradients": gradients,
        "ids": ids,
    }


def main(jobs, **folders):
    """A job's `model` names one of `folders`."""
    return [describe(**job | {"model": folders[job["model"]]}) for job in jobs]
