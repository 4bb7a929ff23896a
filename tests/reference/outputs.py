"""What transformers makes of some texts, for each of several models."""

import torch
import transformers


def describe(model, head, inputs, labels=None, steps=0, thinned=1, dtype="auto", attends=False):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    loader = getattr(transformers, f"AutoModel{head}")
    how = {"attn_implementation": "eager"} if attends else {}
    network, loading = loader.from_pretrained(model, output_loading_info=True, dtype=dtype, **how)
    batch = tokenizer(**inputs, padding=True, return_tensors="pt")
    mask = batch.attention_mask.bool()
    reply = {
        "input_ids": batch.input_ids.tolist(),
        "missing": sorted(loading["missing_keys"]),
        "unexpected": sorted(loading["unexpected_keys"]),
        "labels": list(network.config.id2label.values()),
    }
    if head == "ForMultipleChoice":  # the rows are one example's choices
        batch = {name: value[None] for name, value in batch.items()}
    with torch.no_grad():  # or a long text would keep every layer's attention
        output = network.eval()(**batch, output_hidden_states=True, output_attentions=attends)
    if attends:
        reply["attentions"] = [(own * mask[:, None, :, None]).tolist() for own in output.attentions]
    reply["hidden"] = [state[mask][::thinned].tolist() for state in output.hidden_states]
    if head == "":
        mean = (output.last_hidden_state * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        logits = torch.nn.functional.normalize(mean)
    elif head == "ForQuestionAnswering":
        logits = torch.stack([output.start_logits, output.end_logits], dim=-1)
    else:
        logits = output.logits
    reply["logits"] = (
        logits[mask][::thinned, ::7]
        if head == "ForMaskedLM"
        else logits[mask]
        if logits.ndim == 3
        else logits
    ).tolist()
    if labels is not None:
        reply |= train(network, batch, torch.tensor(labels), steps)
    return reply


def train(network, batch, labels, steps):
    """Without dropout: the first gradient, and the weights after some steps of the recipe."""

    def used(name, tensor):
        is_table = "word_emb" in name or "tok_emb" in name
        return (tensor[batch["input_ids"].unique()] if is_table else tensor).tolist()

    network(**batch, labels=labels).loss.backward()
    gradients = {name: used(name, p.grad) for name, p in network.named_parameters()}
    groups = [
        {"params": [p for p in network.parameters() if p.ndim > 1], "weight_decay": 0.1},
        {"params": [p for p in network.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=1e-3, eps=1e-6)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 5, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        network(**batch, labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    weights = {name: used(name, p) for name, p in network.named_parameters()}
    return {"gradients": gradients, "weights": weights}


def main(jobs, **folders):
    """A job's `model` may name one of `folders`."""
    return [describe(**job | {"model": folders.get(job["model"], job["model"])}) for job in jobs]
