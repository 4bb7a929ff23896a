"""Tokenizer files in the Hugging Face layout, to and from a `Vocabulary`."""

import dataclasses
import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from keras_bert_zoo.errors import InputError, located, require
from keras_bert_zoo.files import atomic, downloads, plain
from keras_bert_zoo.formats import templates
from keras_bert_zoo.specs.vocabulary import BYTE_BPE, WORDPIECE, Vocabulary, WholeToken

_SPECIALS = {
    WORDPIECE: {role: f"[{role.upper()}]" for role in ("cls", "sep", "pad", "unk", "mask")},
    BYTE_BPE: {"cls": "<s>", "sep": "</s>", "pad": "<pad>", "unk": "<unk>", "mask": "<mask>"},
}
_TOKENIZER_CLASSES = ("Bert", "DistilBert", "Roberta", "GPT2", "PreTrained", "TokenizersBackend")


def build(
    tokens: Sequence[str],
    merges: Sequence[str] | None = None,
    options: Mapping[str, Any] | None = None,
    added: Sequence[Mapping[str, Any]] = (),
) -> Vocabulary:
    """`options` has the keys of tokenizer_config.json; `added` is like tokenizer.json's list."""
    options = options or {}
    specials, whole = {}, {}
    kind = WORDPIECE if merges is None else BYTE_BPE  # as the files of both tell it
    for role, default in _SPECIALS[kind].items():
        entry = options.get(f"{role}_token") or default
        if isinstance(entry, str):
            entry = {"content": entry, "lstrip": kind == BYTE_BPE and role == "mask"}
        specials[f"{role}_token"] = entry["content"]
        whole[entry["content"]] = entry
    for entry in added:
        matched_late = (
            kind == WORDPIECE and entry.get("normalized") and entry["content"] not in whole
        )
        require(
            not matched_late and not entry.get("single_word"),
            f'the added token "{entry["content"]}" is matched after normalization or only as a '
            "single word, which is not supported. Add it as a special token.",
        )
        whole[entry["content"]] = entry

    lowercase = options.get("do_lower_case")
    if lowercase is None:  # the original releases do not say, but their tokens tell
        lowercase = not any(t.isascii() and t.isalpha() and not t.islower() for t in tokens)
    lowercase = lowercase and kind == WORDPIECE
    strip_accents = options.get("strip_accents")
    return Vocabulary(
        tokens=tuple(tokens),
        merges=None if merges is None else tuple(merges),
        whole_tokens=tuple(
            WholeToken(text, bool(entry.get("lstrip")), bool(entry.get("rstrip")))
            for text, entry in whole.items()
        ),
        lowercase=lowercase,
        strip_accents=lowercase if strip_accents is None else strip_accents,
        split_cjk=options.get("tokenize_chinese_chars", True),
        max_word_length=options.get("max_input_chars_per_word", 100),
        add_prefix_space=bool(options.get("add_prefix_space")),
        kind=kind,
        **specials,
    )


def with_case(vocabulary: Vocabulary, do_lower_case: bool | None) -> Vocabulary:
    if do_lower_case in (None, vocabulary.lowercase):
        return vocabulary
    require(not vocabulary.is_byte_bpe, "do_lower_case applies to WordPiece, not to byte BPE.")
    lower = bool(do_lower_case)
    return dataclasses.replace(vocabulary, lowercase=lower, strip_accents=lower)


def read(folder: Path) -> Vocabulary:
    try:
        with located(folder):
            return _read(folder)
    except InputError:
        raise
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"{folder}: the tokenizer files are malformed ({error!r}).") from None


def _read(folder: Path) -> Vocabulary:
    def optional(name: str) -> dict[str, Any]:
        return plain.read_json_object(folder / name) if (folder / name).exists() else {}

    options = optional("tokenizer_config.json") | optional("special_tokens_map.json")
    kind = options.get("tokenizer_class") or "Bert"
    require(
        kind.startswith(_TOKENIZER_CLASSES) and "Japanese" not in kind and kind[:6] != "Bertwe",
        f"{kind} is not supported, only BERT's WordPiece and RoBERTa's byte BPE.",
    )
    extra = options.get("additional_special_tokens") or ()
    added = {
        index: {"content": text, "normalized": text not in extra}
        for text, index in optional("added_tokens.json").items()
    }
    merges = None
    if described := optional("tokenizer.json"):
        ids, merges, defaults = _described(described)
        options = defaults | options
        added |= {entry["id"]: entry for entry in described.get("added_tokens", ())}
        tokens = {index: token for token, index in ids.items()}
    elif (folder / "vocab.txt").exists():
        listed = [line.rstrip() for line in plain.InputFile(folder / "vocab.txt").lines()]
        while listed and not listed[-1]:  # a blank line before the last token has an id
            listed.pop()
        tokens = dict(enumerate(listed))
    elif (folder / "merges.txt").exists():
        tokens = {i: token for token, i in plain.read_json_object(folder / "vocab.json").items()}
        lines = (line.strip() for line in plain.InputFile(folder / "merges.txt").lines())
        merges = [line for line in lines if line and not line.startswith("#version")]
    else:
        raise InputError("no tokenizer: none of tokenizer.json, vocab.txt and merges.txt is there.")
    added |= {int(i): entry for i, entry in options.get("added_tokens_decoder", {}).items()}
    tokens |= {index: entry["content"] for index, entry in added.items()}
    require(tokens and max(tokens) < 2 * len(tokens), "the vocabulary is empty or mostly gaps.")
    ordered = [tokens.get(index, f"[gap{index}]") for index in range(max(tokens) + 1)]
    named = [{"content": text} for text in extra if isinstance(text, str) and text in ordered]
    vocabulary = build(ordered, merges, options, [*named, *added.values()])
    template = templates.parse(described.get("post_processor"), ordered)
    is_usual = template in (None, vocabulary.template)
    return vocabulary if is_usual else dataclasses.replace(vocabulary, own_template=template)


def _described(
    described: Mapping[str, Any],
) -> tuple[dict[str, int], list[str] | None, dict[str, Any]]:
    """The ids, merges and options of a tokenizer.json."""
    model, normalizer = described["model"], described.get("normalizer") or {}
    splitter = described.get("pre_tokenizer") or {}
    pipeline = (normalizer.get("type"), splitter.get("type"))
    if pipeline == (None, "ByteLevel") and "merges" in model:
        merges = [m if isinstance(m, str) else " ".join(m) for m in model["merges"]]
        return model["vocab"], merges, {"add_prefix_space": splitter.get("add_prefix_space")}
    require(
        pipeline == ("BertNormalizer", "BertPreTokenizer")
        and model.get("continuing_subword_prefix") == "##",
        "tokenizer.json describes neither BERT's WordPiece nor RoBERTa's byte BPE.",
    )
    options = {
        "do_lower_case": normalizer["lowercase"],
        "strip_accents": normalizer["strip_accents"],
        "tokenize_chinese_chars": normalizer["handle_chinese_chars"],
        "max_input_chars_per_word": model["max_input_chars_per_word"],
    }
    return model["vocab"], None, options


def write(vocabulary: Vocabulary, folder: Path, max_length: int) -> None:
    options: dict[str, Any] = {"model_max_length": max_length, **vocabulary.special_tokens}
    cls, sep = ((t, vocabulary.ids[t]) for t in (vocabulary.cls_token, vocabulary.sep_token))
    if vocabulary.kind == WORDPIECE:
        model = models.WordPiece(
            vocabulary.ids,
            unk_token=vocabulary.unk_token,
            max_input_chars_per_word=vocabulary.max_word_length,
        )
        tokenizer = tokenizers.Tokenizer(model)
        tokenizer.normalizer = normalizers.BertNormalizer(
            True, vocabulary.split_cjk, vocabulary.strip_accents, vocabulary.lowercase
        )
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        tokenizer.post_processor = processors.BertProcessing(sep, cls)
        tokenizer.decoder = decoders.WordPiece()
        options |= {
            "tokenizer_class": "BertTokenizer",
            "do_lower_case": vocabulary.lowercase,
            "strip_accents": vocabulary.strip_accents,
            "tokenize_chinese_chars": vocabulary.split_cjk,
        }
        atomic.write_text(folder / "vocab.txt", "".join(f"{t}\n" for t in vocabulary.tokens))
    else:
        prefix = vocabulary.add_prefix_space
        pairs = [(left, right) for left, right in (m.split(" ") for m in vocabulary.merges or ())]
        tokenizer = tokenizers.Tokenizer(models.BPE(vocabulary.ids, pairs))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=prefix)
        tokenizer.post_processor = processors.RobertaProcessing(sep, cls, add_prefix_space=prefix)
        tokenizer.decoder = decoders.ByteLevel()
        options |= {"tokenizer_class": "RobertaTokenizer", "add_prefix_space": prefix}
        options |= {"bos_token": vocabulary.cls_token, "eos_token": vocabulary.sep_token}
    if vocabulary.own_template:  # which BERT's and RoBERTa's own classes would replace
        tokenizer.post_processor = templates.processor(vocabulary)
        options["tokenizer_class"] = "PreTrainedTokenizerFast"
    tokenizer.add_special_tokens(
        [
            tokenizers.AddedToken(t.text, lstrip=t.takes_space_before, rstrip=t.takes_space_after)
            for t in vocabulary.whole_tokens
        ]
    )
    atomic.write_text(folder / "tokenizer.json", tokenizer.to_str())
    atomic.write_json(folder / "tokenizer_config.json", options)


def supersede(folder: Path, present: Collection[str]) -> None:
    """For a tokenizer that is to move in beside the `present` files: writes its own version of
    each of those that would be read along with it."""
    older = {*downloads.TOKENIZER_FILES} - {"tokenizer.json", "tokenizer_config.json"}
    needed = [name for name in older if name in present and not (folder / name).exists()]
    if not needed or not (folder / "tokenizer_config.json").exists():
        return
    vocabulary = read(folder)
    contents = {
        "special_tokens_map.json": [json.dumps(vocabulary.special_tokens)],
        "added_tokens.json": ["{}"],
        "vocab.txt": vocabulary.tokens,
        "vocab.json": [json.dumps(vocabulary.ids)],
        "merges.txt": ["#version: 0.2", *(vocabulary.merges or ())],
    }
    for name in needed:
        atomic.write_text(folder / name, "".join(f"{line}\n" for line in contents[name]))
