"""transformers at its best: padding to the longest row, fused AdamW, and fast attention."""

import itertools
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
import turns
from turns import Job

transformers.logging.disable_progress_bar()
transformers.logging.set_verbosity_error()


def load(head: str, source: str, **options: Any) -> Any:
    loader = getattr(transformers, f"AutoModelFor{head}")
    # It takes fast attention wherever a family has that.
    return loader.from_pretrained(source, dtype=torch.float32, **options)


def take_step(model: Any, optimizer: Any, batch: Any, loss: Any = None) -> None:
    (loss(batch) if loss else model(**batch).loss).backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()


def train(job: Job, model: Any, batches: list[Any], loss: Any = None) -> None:
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=2e-5, fused=True)
    turns.take(lambda batch: take_step(model, optimizer, batch, loss), turns.in_order(job, batches))


def _grouped(job: Job, tokenizer: Any) -> list[dict[str, Any]]:
    """Batches with no padding at all, and as many tokens as the shuffled ones have."""
    pool = job["grouped_among"]
    lengths = list(map(len, tokenizer(pool).input_ids))
    own = sorted(len(ids) for batch in job["batches"] for ids in tokenizer(**batch["x"]).input_ids)
    means = (round(sum(own[start : start + 32]) / 32) for start in range(0, len(own), 32))
    texts = (
        [text for text, n in zip(pool, lengths, strict=True) if n == mean][:32] for mean in means
    )
    return [{"x": {"text": x}, "y": job["batches"][0]["y"]} for x in texts]


def finetune(job: Job) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(job["model"])
    model = load("SequenceClassification", job["model"])
    options = {"padding": True, "truncation": True, "max_length": 128, "return_tensors": "pt"}
    batches = [
        {**tokenizer(**batch["x"], **options), "labels": torch.tensor(batch["y"])}
        for batch in (_grouped(job, tokenizer) if "grouped_among" in job else job["batches"])
    ]
    masks = [batch["attention_mask"] for batch in batches]
    share = torch.cat([mask.flatten() for mask in masks]).float().mean().item()

    def run(batch: Any) -> Any:
        with torch.autocast("cpu", torch.bfloat16, enabled="dtype" in job):
            return model(**batch)

    with torch.no_grad():
        logits = run(batches[0]).logits.tolist()
    turns.send({"outputs": logits, "real_share": share})
    train(job, model, batches, lambda batch: run(batch).loss)


def forward(job: Job) -> None:
    _, start_bytes = transformers.ModernBertModel, turns.peak_bytes()  # which imports its module
    tokenizer = transformers.AutoTokenizer.from_pretrained(job["model"])
    model = load("SequenceClassification", job["model"]).eval()

    @torch.inference_mode()
    def ask(texts: list[str]) -> torch.Tensor:
        batch = tokenizer(texts, truncation=True, max_length=job["length"], return_tensors="pt")
        return model(**batch).logits.softmax(1)

    turns.send({"outputs": ask([job["text"]]).tolist(), "start_bytes": start_bytes})
    turns.take(ask, itertools.repeat([job["text"]]))


def answer(job: Job) -> None:
    def ready() -> Any:
        tokenizer = transformers.AutoTokenizer.from_pretrained(job["model"])
        model = load("SequenceClassification", job["model"]).eval()

        @torch.inference_mode()
        def ask(texts: list[str]) -> Any:
            batch = tokenizer(texts, padding=True, return_tensors="pt")
            return model(**batch).logits.softmax(1).numpy()

        return ask

    turns.time_answers(job, ready)


def _for_pretraining(ours: dict[str, Any]) -> dict[str, Any]:
    given = {name: torch.tensor(values) for name, values in ours.items()}
    width = int(given["lengths"].max())
    ids, targets = given["input_ids"][:, :width], given["targets"]
    return {
        "input_ids": ids,
        "token_type_ids": given["segment_ids"][:, :width],
        "attention_mask": torch.arange(width) < given["lengths"][:, None],
        "labels": torch.full_like(ids, -100).scatter(
            1, given["positions"], targets.where(targets >= 0, -100)
        ),
        "next_sentence_label": given["next_sentence_labels"],
    }


def pretrain(job: Job) -> None:
    model, batches = load("PreTraining", job["source"]), list(map(_for_pretraining, job["batches"]))
    with torch.no_grad():
        turns.send({"outputs": model.eval()(**batches[0]).loss.item()})
    train(job, model, batches)


def tokenize(job: Job) -> None:
    tokenizer = tokenizers.Tokenizer.from_file(str(Path(job["model"], "tokenizer.json")))

    def split(texts: list[str]) -> list[Any]:
        return tokenizer.encode_batch(texts, add_special_tokens=False)

    pieces = [
        (i, *span) for e in split(job["texts"]) for i, span in zip(e.ids, e.offsets, strict=True)
    ]
    turns.send({"outputs": list(zip(*pieces, strict=True))})
    turns.take(split, itertools.repeat(job["texts"]))


def matmul(job: Job) -> None:
    product = torch.empty(0)  # reused, as TensorFlow's allocator reuses its memory
    turns.time_matmuls(lambda left, right: torch.mm(left, right, out=product), torch.randn)


if __name__ == "__main__":
    turns.serve(finetune, forward, answer, pretrain, tokenize, matmul)
