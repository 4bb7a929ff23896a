"""The post-processor of a tokenizer.json, to and from a `Template`."""

from collections.abc import Mapping, Sequence
from typing import Any

from tokenizers import processors

from keras_bert_zoo.errors import InputError
from keras_bert_zoo.specs.vocabulary import SECOND, Parts, Template, Vocabulary


def parse(described: Mapping[str, Any] | None, tokens: Sequence[str]) -> Template | None:
    """Returns None if it adds no token. transformers' classes then add the usual ones."""

    def parts(items: Sequence[Mapping[str, Any]], special: Mapping[str, Any]) -> Parts:
        framed = []
        for kind, item in (pair for entry in items for pair in entry.items()):
            is_text = kind == "Sequence"
            item_tokens = (
                [f"${item['id']}"] if is_text else [tokens[i] for i in special[item["id"]]["ids"]]
            )
            framed += [(token, item["type_id"]) for token in item_tokens]
        return tuple(framed)

    match described:
        case None | {"type": "ByteLevel"}:
            return None
        case {"type": "Sequence", "processors": inner}:
            return next(filter(None, (parse(step, tokens) for step in inner)), None)
        case {"type": "BertProcessing", "cls": [first, _], "sep": [separator, _]}:
            return Template.like_bert(first, separator)
        case {"type": "RobertaProcessing", "cls": [first, _], "sep": [separator, _]}:
            return Template.like_roberta(first, separator)
        case {"type": "TemplateProcessing", "special_tokens": special}:
            single, pair = (parts(described[name], special) for name in Template._fields)
            if len(single) == 3 and len(pair) == 2:  # only the single one was given
                pair = (*single, (SECOND, 1), (single[2][0], 1))
            return Template(single, pair) if len(single) > 1 else None
    raise InputError(f"tokenizer.json's post-processor {described['type']} is not supported.")


def processor(vocabulary: Vocabulary) -> Any:
    single, pair = ([f"{token}:{n}" for token, n in parts] for parts in vocabulary.template)
    special = [(vocabulary.tokens[index], index) for index in vocabulary.special_ids]
    framing = processors.TemplateProcessing(single, pair, special_tokens=special)
    trimming = processors.ByteLevel(add_prefix_space=vocabulary.add_prefix_space)
    trims = vocabulary.trims_offsets and vocabulary.has_spaced_tokens
    return processors.Sequence([trimming, framing]) if trims else framing
