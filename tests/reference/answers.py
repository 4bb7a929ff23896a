"""Question answering with transformers: optional fine-tuning, then the paper's span search."""

import random

import torch
import transformers

INPUTS = ("input_ids", "token_type_ids", "attention_mask")


def windows(tokenizer, row, length, stride=128):
    question = row["question"].strip()
    overhead = len(tokenizer(question, "x").input_ids) - 1
    encoded = tokenizer(
        question,
        row["context"],
        max_length=length,
        stride=length - overhead - stride,  # transformers counts the overlap, not the step
        truncation="only_second",
        return_overflowing_tokens=True,
        return_offsets_mapping=True,
    )
    for index, offsets in enumerate(encoded.offset_mapping):
        inputs = {name: encoded[name][index] for name in INPUTS if name in encoded}
        sides = encoded.sequence_ids(index)
        yield inputs, {i: span for i, span in enumerate(offsets) if sides[i] == 1}


def target(row, offsets):
    start = row["answers"][0]["answer_start"]
    end = start + len(row["answers"][0]["text"])
    inside = [i for i, (first, last) in offsets.items() if last > start and first < end]
    if inside and offsets[inside[0]][0] <= start and offsets[inside[-1]][1] >= end:
        return inside[0], inside[-1]
    return 0, 0


def fine_tune(model, tokenizer, rows, length, rate, batch_size):
    items = [
        (inputs, target(row, offsets))
        for row in rows
        for inputs, offsets in windows(tokenizer, row, length)
    ]
    random.Random(0).shuffle(items)
    batches = [items[i : i + batch_size] for i in range(0, len(items), batch_size)]
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": 0.01},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=rate, eps=1e-6, fused=True)
    steps = len(batches)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    model.train()
    for batch in batches:
        inputs = tokenizer.pad([item[0] for item in batch], return_tensors="pt")
        starts, ends = torch.tensor([item[1] for item in batch]).T
        model(**inputs, start_positions=starts, end_positions=ends).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()


@torch.inference_mode()
def answer(model, tokenizer, row, length, may_abstain):
    spans, null = [], float("inf")
    for inputs, offsets in windows(tokenizer, row, length):
        output = model(**{name: torch.tensor([ids]) for name, ids in inputs.items()})
        starts, ends = output.start_logits[0].tolist(), output.end_logits[0].tolist()
        null = min(null, starts[0] + ends[0])
        spans += [
            (starts[i] + ends[j], offsets[i][0], offsets[j][1])
            for i in offsets
            for j in range(i, i + 30)
            if j in offsets
        ]
    score, start, end = max(spans)
    return "" if may_abstain and null > score else row["context"][start:end]


def main(model, rows, length=384, may_abstain=False, training=None):
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    network = transformers.AutoModelForQuestionAnswering.from_pretrained(model)
    if training:
        fine_tune(network, tokenizer, length=length, **training)
    network.eval()
    return [answer(network, tokenizer, row, length, may_abstain) for row in rows]
