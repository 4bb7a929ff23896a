"""The paper's recipe in transformers, and its predictions for the test set after each epoch."""

import torch
import transformers

_IGNORED = -100


def main(model, train, test, rate, seed, epochs=1, truncates_head=False):
    """The sets are lists of texts with their labels, or of sentences' words with their tags.

    With `truncates_head`, the head starts from the paper's truncated normal, and not transformers'
    plain one.
    """
    transformers.set_seed(seed)
    is_tagging = isinstance(train[0][0], list)
    labels = sorted({y for _, label in train + test for y in (label if is_tagging else [label])})
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    kind = "Token" if is_tagging else "Sequence"
    loader = getattr(transformers, f"AutoModelFor{kind}Classification")
    network = loader.from_pretrained(model, num_labels=len(labels))
    if truncates_head:
        torch.nn.init.trunc_normal_(network.classifier.weight, std=0.02, a=-0.04, b=0.04)

    def batch_of(rows):
        options = {"padding": True, "truncation": True, "max_length": 128, "return_tensors": "pt"}
        encoded = tokenizer([x for x, _ in rows], is_split_into_words=is_tagging, **options)
        if not is_tagging:
            return encoded, torch.tensor([labels.index(label) for _, label in rows])
        targets = torch.full_like(encoded["input_ids"], _IGNORED)
        for row, (_, tags) in enumerate(rows):
            for word, tag in enumerate(tags):
                if span := encoded.word_to_tokens(row, word):
                    targets[row, span.start] = labels.index(tag)
        return encoded, targets

    @torch.inference_mode()
    def predictions():
        for start in range(0, len(test), 64):
            encoded, _ = batch_of(rows := test[start : start + 64])
            for row, best in enumerate(network.eval()(**encoded).logits.argmax(-1).tolist()):
                if is_tagging:
                    spans = (encoded.word_to_tokens(row, word) for word in range(len(rows[row][0])))
                    yield [labels[best[span.start]] if span else "O" for span in spans]
                else:
                    yield labels[best]

    batches = torch.utils.data.DataLoader(train, 32, shuffle=True, collate_fn=batch_of)
    groups = [
        {"params": [p for p in network.parameters() if p.ndim > 1], "weight_decay": 0.01},
        {"params": [p for p in network.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=rate, eps=1e-6, fused=True)
    steps, by_epoch = epochs * len(batches), []
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    for _ in range(epochs):
        for encoded, targets in batches:
            network.train()(**encoded, labels=targets).loss.backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        by_epoch.append(list(predictions()))
    return by_epoch
