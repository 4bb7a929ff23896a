"""A checkpoint to which transformers has added tokens."""

import transformers


def main(model, folder, tokens, texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    tokenizer.add_tokens([transformers.AddedToken(**token) for token in tokens])
    tokenizer.save_pretrained(folder)
    found = transformers.AutoTokenizer.from_pretrained(folder)(
        texts, add_special_tokens=False, return_offsets_mapping=True
    )
    return {"ids": found.input_ids, "offsets": found.offset_mapping}
