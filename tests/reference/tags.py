"""The tag that transformers gives the first piece of each word; None where a word has no piece."""

import torch
import transformers


@torch.inference_mode()
def main(model, sentences):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    network = transformers.AutoModelForTokenClassification.from_pretrained(model).eval()
    result = []
    for words in sentences:
        encoded = tokenizer(words, is_split_into_words=True, return_tensors="pt")
        best = network(**encoded).logits[0].argmax(-1).tolist()
        spans = [encoded.word_to_tokens(index) for index in range(len(words))]
        result.append([span and network.config.id2label[best[span.start]] for span in spans])
    return result
