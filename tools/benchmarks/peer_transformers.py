"""transformers at its best: padding to the longest row, fused AdamW, and fast attention."""

import torch
import transformers
import turns


def main() -> None:
    job = turns.receive()
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(job["model"])
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        job["model"], attn_implementation="sdpa", dtype=torch.float32
    )
    batches = [
        tokenizer(**batch["x"], padding=True, truncation=True, max_length=128, return_tensors="pt")
        for batch in job["batches"]
    ]
    masks = torch.cat([batch.attention_mask.flatten() for batch in batches])
    with torch.no_grad():
        logits = model.eval()(**batches[0]).logits.tolist()
    turns.send({"logits": logits, "real_share": masks.float().mean().item()})

    optimizer = torch.optim.AdamW(model.train().parameters(), lr=2e-5, fused=True)
    for inputs, batch in zip(batches, job["batches"], strict=True):
        turns.receive()
        model(**inputs, labels=torch.tensor(batch["y"])).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        turns.send(turns.peak_bytes())


if __name__ == "__main__":
    main()
