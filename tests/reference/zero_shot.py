"""The scores of transformers' zero-shot pipeline, in the order of the labels."""

import transformers


def main(model, texts, questions):
    classify = transformers.pipeline("zero-shot-classification", model)
    replies = []
    for question in questions:
        rows = (
            dict(zip(r["labels"], r["scores"], strict=True)) for r in classify(texts, **question)
        )
        replies.append([[row[label] for label in question["candidate_labels"]] for row in rows])
    return replies
