"""Whole programs on transformers, which do what `bert-zoo predict` and `finetune` do."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from peer_transformers import load, take_step


def _rows(path: str) -> list[dict[str, Any]]:
    return list(map(json.loads, Path(path).read_text().splitlines()))


def predict(source: str, path: str) -> None:
    """All rows are sorted by their token count, so that batches have next to no padding."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    model = load("SequenceClassification", source).eval()
    texts = [row["text"] for row in _rows(path)]
    ids = tokenizer(texts, truncation=True, max_length=128).input_ids
    order = sorted(range(len(ids)), key=lambda row: len(ids[row]))
    answers: dict[int, list[float]] = {}
    with torch.inference_mode():
        for rows in (order[start : start + 64] for start in range(0, len(order), 64)):
            batch = tokenizer.pad({"input_ids": [ids[row] for row in rows]}, return_tensors="pt")
            answers.update(zip(rows, model(**batch).logits.softmax(1).tolist(), strict=True))
    for row in range(len(ids)):
        print(json.dumps({"probabilities": answers[row]}))


def embed(source: str, path: str, target: str) -> None:
    """`encode` sorts the rows by length."""
    from sentence_transformers import SentenceTransformer

    texts = [row["text"] for row in _rows(path)]
    np.save(target, SentenceTransformer(source, device="cpu").encode(texts))


def finetune(source: str, train_file: str, test_file: str, folder: str) -> None:
    """Three epochs, of which the best is saved."""
    train, test = _rows(train_file), _rows(test_file)
    labels = {name: index for index, name in enumerate(sorted({row["label"] for row in train}))}
    tokenizer = transformers.BertTokenizer.from_pretrained(source)
    model = load("SequenceClassification", source, num_labels=len(labels))

    def loader(rows: list[dict[str, Any]], size: int, shuffle: bool) -> torch.utils.data.DataLoader:
        ids = tokenizer([row["text"] for row in rows], truncation=True, max_length=128).input_ids
        items = [
            {"input_ids": i, "labels": labels[row["label"]]}
            for i, row in zip(ids, rows, strict=True)
        ]
        pad = transformers.DataCollatorWithPadding(tokenizer)
        return torch.utils.data.DataLoader(items, size, shuffle, collate_fn=pad)

    training, held_out, best = loader(train, 32, True), loader(test, 64, False), 0.0
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, eps=1e-6, fused=True)
    steps = 3 * len(training)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    for _ in range(3):
        model.train()
        for batch in training:
            take_step(model, optimizer, batch)
            schedule.step()
        model.eval()
        with torch.no_grad():
            right = sum(int((model(**b).logits.argmax(1) == b["labels"]).sum()) for b in held_out)
        if right / len(test) > best:
            best = right / len(test)
            model.save_pretrained(folder)
    print(json.dumps({"accuracy": best}))


if __name__ == "__main__":
    programs = {"predict": predict, "embed": embed, "finetune": finetune}
    programs[sys.argv[1]](*sys.argv[2:])  # type: ignore[operator]
