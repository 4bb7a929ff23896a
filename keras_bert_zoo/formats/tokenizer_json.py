"""tokenizer.json: which of its pipelines we run, and a `Vocabulary` as one of them."""

import base64
from collections.abc import Mapping
from typing import Any, NamedTuple

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.formats import templates
from keras_bert_zoo.specs.vocabulary import WORD_MARK, Vocabulary

_UNSUPPORTED_OPTIONS = ("dropout", "byte_fallback", "ignore_merges", "end_of_word_suffix")


class Described(NamedTuple):
    pieces: dict[int, str]
    merges: list[str] | None
    options: dict[str, Any]  # under the keys of tokenizer_config.json, which may overrule them
    fields: dict[str, Any]  # of `Vocabulary`


def _steps(described: Mapping[str, Any] | None, key: str) -> dict[str, Mapping[str, Any]]:
    """Returns the steps by type, in order."""
    if described and described["type"] == "Sequence":
        return {kind: step for inner in described[key] for kind, step in _steps(inner, key).items()}
    return {described["type"]: described} if described else {}


def parse(described: Mapping[str, Any], is_rebuilt: bool) -> Described:
    """`is_rebuilt`: whether transformers' class puts its own steps around the model's pieces."""
    model = described["model"]
    for option in _UNSUPPORTED_OPTIONS:
        require(not model.get(option), f"tokenizer.json's {option} is not supported.")
    cleaning = _steps(described.get("normalizer"), "normalizers")
    splitting = _steps(described.get("pre_tokenizer"), "pretokenizers")
    options = {"truncation_side": (described.get("truncation") or {}).get("direction", "right")}
    lowercase = next(iter(cleaning), None) == "Lowercase"
    steps = [*cleaning, *splitting][lowercase:]

    if isinstance(model["vocab"], list):
        if is_rebuilt or steps[("Precompiled" in cleaning) :] == ["WhitespaceSplit", "Metaspace"]:
            marking = splitting.get("Metaspace", {})
            scheme = "always" if marking.get("add_prefix_space", True) else "never"
            scheme = "always" if is_rebuilt else marking.get("prepend_scheme", scheme)
            require(
                scheme != "first"
                and marking.get("split", True)
                and marking.get("replacement", WORD_MARK) == WORD_MARK,
                f"tokenizer.json's {marking} is not supported.",
            )
            pieces, scores = zip(*model["vocab"], strict=True)
            charsmap = cleaning.get("Precompiled", {}).get("precompiled_charsmap") or ""
            options |= {"add_prefix_space": scheme == "always"}
            options |= {"unk_token": pieces[model["unk_id"]]}
            fields = {"scores": scores, "charsmap": charsmap, "lowercase": lowercase}
            return Described(dict(enumerate(pieces)), None, options, fields)
    elif "merges" in model:
        is_plain = not model.get("continuing_subword_prefix")
        if is_plain and steps[("NFC" in cleaning) :] == ["ByteLevel"] == list(splitting):
            require(
                splitting["ByteLevel"].get("use_regex", True), "use_regex=false is not supported."
            )
            merges = [m if isinstance(m, str) else " ".join(m) for m in model["merges"]]
            options |= {"add_prefix_space": splitting["ByteLevel"].get("add_prefix_space")}
            fields = {"composes": "NFC" in cleaning, "lowercase": lowercase}
            return Described(by_id(model["vocab"]), merges, options, fields)
    elif steps == ["BertNormalizer", "BertPreTokenizer"]:
        require(model.get("continuing_subword_prefix") == "##", "WordPiece's prefix must be ##.")
        normalizer = cleaning["BertNormalizer"]
        options |= {
            "do_lower_case": normalizer["lowercase"],
            "strip_accents": normalizer["strip_accents"],
            "tokenize_chinese_chars": normalizer["handle_chinese_chars"],
            "max_input_chars_per_word": model["max_input_chars_per_word"],
        }
        return Described(
            by_id(model["vocab"]), None, options, {"lowercase": True} if lowercase else {}
        )
    named = ", ".join([*cleaning, *splitting, model.get("type", "a model")])
    raise InputError(
        f"tokenizer.json's steps ({named}) are neither BERT's WordPiece, a byte BPE nor "
        "XLM-RoBERTa's unigram."
    )


def by_id(ids: Mapping[str, int]) -> dict[int, str]:
    return {index: token for token, index in ids.items()}


def trims(described: Mapping[str, Any]) -> bool:
    steps = _steps(described.get("post_processor"), "processors")
    trimming = (steps[kind] for kind in ("ByteLevel", "RobertaProcessing") if kind in steps)
    return not steps or any(step.get("trim_offsets", True) for step in trimming)


def wordpieces(vocabulary: Vocabulary) -> tuple[str, ...]:
    """The tokens less those at the end that were added, which no word is split into."""
    added = {token.text: token for token in vocabulary.whole_tokens if not token.is_piece}
    count = len(vocabulary.tokens)
    for index in reversed(range(count)):
        if (token := added.get(vocabulary.tokens[index])) is None:
            break
        count = count if token.is_special else index
    return vocabulary.tokens[:count]


def build(vocabulary: Vocabulary) -> tokenizers.Tokenizer:
    cls, sep = ((t, vocabulary.ids[t]) for t in (vocabulary.cls_token, vocabulary.sep_token))
    prefix, lowercase = vocabulary.add_prefix_space, vocabulary.lowercase
    cleaning: list[Any] = [normalizers.Lowercase()] if lowercase else []
    if vocabulary.is_wordpiece:
        model = models.WordPiece(
            {token: index for index, token in enumerate(wordpieces(vocabulary))},
            unk_token=vocabulary.unk_token,
            max_input_chars_per_word=vocabulary.max_word_length,
        )
        tokenizer = tokenizers.Tokenizer(model)
        options = (vocabulary.split_cjk, vocabulary.strip_accents, lowercase)
        cleaning = [normalizers.BertNormalizer(True, *options)]
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        tokenizer.post_processor = processors.BertProcessing(sep, cls)
        tokenizer.decoder = decoders.WordPiece()
    elif vocabulary.is_byte_bpe:
        pairs = [(left, right) for left, right in (m.split(" ") for m in vocabulary.merges or ())]
        tokenizer = tokenizers.Tokenizer(models.BPE(vocabulary.ids, pairs))
        cleaning += [normalizers.NFC()] if vocabulary.composes else []
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=prefix)
        tokenizer.post_processor = processors.RobertaProcessing(sep, cls, add_prefix_space=prefix)
        tokenizer.decoder = decoders.ByteLevel()
    else:
        scored = list(zip(vocabulary.tokens, vocabulary.scores, strict=False))
        unknown = vocabulary.tokens.index(vocabulary.unk_token)
        tokenizer = tokenizers.Tokenizer(models.Unigram(scored, unknown, False))
        if vocabulary.charsmap:
            cleaning.append(normalizers.Precompiled(base64.b64decode(vocabulary.charsmap)))
        scheme = "always" if prefix else "never"
        steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace(prepend_scheme=scheme)]
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
        tokenizer.decoder = decoders.Metaspace(prepend_scheme=scheme)
    if cleaning:
        tokenizer.normalizer = normalizers.Sequence(cleaning) if cleaning[1:] else cleaning[0]
    if not is_usual(vocabulary):
        tokenizer.post_processor = templates.processor(vocabulary)
    whole = sorted(vocabulary.whole_tokens, key=lambda token: vocabulary.ids[token.text])
    tokenizer.add_tokens(
        [
            tokenizers.AddedToken(
                token.text,
                lstrip=token.takes_space_before,
                rstrip=token.takes_space_after,
                special=token.is_special,
                normalized=token.is_normalized,
                single_word=token.is_single_word,
            )
            for token in whole
        ]
    )
    return tokenizer


def is_usual(vocabulary: Vocabulary) -> bool:
    """Whether transformers' own class for BERT or RoBERTa would rebuild it as it is."""
    if vocabulary.own_template or vocabulary.scores:
        return False
    is_changed = vocabulary.lowercase or vocabulary.composes or not vocabulary.trims_offsets
    return vocabulary.is_wordpiece or not is_changed
