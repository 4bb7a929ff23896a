"""The ids that transformers' tokenizers give."""

import transformers


def main(texts, **models):
    load = transformers.AutoTokenizer.from_pretrained
    return {
        name: load(model)(texts, add_special_tokens=False).input_ids
        for name, model in models.items()
    }
