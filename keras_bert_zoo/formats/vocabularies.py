"""Tokenizer files in the Hugging Face layout, to and from a `Vocabulary`."""

import dataclasses
import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from keras_bert_zoo.errors import InputError, listing, located, log, require
from keras_bert_zoo.families import BY_MODEL_TYPE, FAMILIES
from keras_bert_zoo.files import atomic, hub, text_file
from keras_bert_zoo.formats import templates, tokenizer_json
from keras_bert_zoo.formats.tokenizer_json import Described
from keras_bert_zoo.specs.vocabulary import (
    BYTE_BPE,
    UNIGRAM,
    WORDPIECE,
    Template,
    Vocabulary,
    WholeToken,
)

MAX_FILE_BYTES = 64 * 2**20  # one is held many times over; XLM-RoBERTa's has 17 MB
_PADDING = 128  # the most rows by which a table is rounded up
_LEAST_SHARE = 0.9  # of its table, that a released vocabulary fills; PubMedBERT's fills 0.95
_BERTS = {f"{role}_token": f"[{role.upper()}]" for role in ("cls", "sep", "pad", "unk", "mask")}
_ROBERTAS = dict(zip(_BERTS, ("<s>", "</s>", "<pad>", "<unk>", "<mask>"), strict=True))
# transformers' classes that we follow, and what each assumes where the files are silent.
_CLASSES: dict[str, dict[str, Any]] = {
    "Roberta": {"trim_offsets": True},
    "GPT2": {"trim_offsets": True},
    "MPNet": _ROBERTAS | {"unk_token": "[UNK]"},
    "DebertaV2": _BERTS,
    "Camembert": {"additional_special_tokens": ["<s>NOTUSED", "</s>NOTUSED", "<unk>NOTUSED"]},
    **{name: {} for name in ("Bert", "DistilBert", "Electra", "XLMRoberta", "ModernBert")},
    **{name: {} for name in ("PreTrained", "TokenizersBackend")},
}
_REBUILT = ("XLMRoberta", "Camembert", "DebertaV2")


def build(
    tokens: Sequence[str],
    merges: Sequence[str] | None = None,
    options: Mapping[str, Any] | None = None,
    added: Sequence[Mapping[str, Any]] = (),
    **fields: Any,
) -> Vocabulary:
    """`options` has the keys of tokenizer_config.json; `added` is like tokenizer.json's list."""
    options = options or {}
    kind = UNIGRAM if "scores" in fields else WORDPIECE if merges is None else BYTE_BPE
    whole = {}
    for role, default in (_BERTS if kind == WORDPIECE else _ROBERTAS).items():
        entry = options.get(role) or default
        if isinstance(entry, str):
            entry = {"content": entry, "lstrip": kind == BYTE_BPE and role == "mask_token"}
        fields[role] = entry["content"]
        whole[entry["content"]] = entry | {"normalized": False}
    whole |= {entry["content"]: entry for entry in added}

    lowercase = options.get("do_lower_case") if kind == WORDPIECE else False
    if lowercase is None:  # the original releases do not say, but their tokens tell
        lowercase = not any(t.isascii() and t.isalpha() and not t.islower() for t in tokens)
    strip_accents = options.get("strip_accents") if kind == WORDPIECE else False
    fields["lowercase"] = fields.get("lowercase") or lowercase
    side = str(options.get("truncation_side", "right")).lower()
    require(side in ("left", "right"), f'truncation_side is left or right, not "{side}".')
    normalizes = kind != BYTE_BPE or fields["lowercase"] or fields.get("composes")
    return Vocabulary(
        tokens=tuple(tokens),
        merges=None if merges is None else tuple(merges),
        whole_tokens=tuple(_whole_token(entry, bool(normalizes)) for entry in whole.values()),
        strip_accents=lowercase if strip_accents is None else strip_accents,
        split_cjk=options.get("tokenize_chinese_chars", True),
        max_word_length=options.get("max_input_chars_per_word", 100),
        add_prefix_space=bool(options.get("add_prefix_space")),
        kind=kind,
        cuts_start=side == "left",
        **fields,
    )


def _whole_token(entry: Mapping[str, Any], normalizes: bool) -> WholeToken:
    is_special = bool(entry.get("special", True))
    return WholeToken(
        entry["content"],
        takes_space_before=bool(entry.get("lstrip")),
        takes_space_after=bool(entry.get("rstrip")),
        is_special=is_special,
        is_normalized=bool(entry.get("normalized")) and (normalizes or not is_special),
        is_single_word=bool(entry.get("single_word")),
        is_piece=bool(entry.get("is_piece")) and not is_special,
    )


def with_case(vocabulary: Vocabulary, do_lower_case: bool | None) -> Vocabulary:
    if do_lower_case in (None, vocabulary.lowercase):
        return vocabulary
    require(vocabulary.is_wordpiece, "do_lower_case applies to WordPiece, not to this tokenizer.")
    lower = bool(do_lower_case)
    return dataclasses.replace(vocabulary, lowercase=lower, strip_accents=lower)


def check_sizes(files: Iterable[Path]) -> None:
    for path in filter(Path.is_file, files):
        is_large = text_file.InputFile(path).is_past(MAX_FILE_BYTES)
        require(not is_large, f"{path}: is past the limit of 64 MB for a tokenizer's file.")


def read(folder: Path) -> Vocabulary:
    check_sizes(folder / name for name in hub.TOKENIZER_FILES)
    try:
        with located(folder):
            return _read(folder)
    except InputError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"{folder}: the tokenizer files are malformed ({error!r}).") from None


def _class_of(folder: Path, options: Mapping[str, Any]) -> str:
    config = text_file.optional_json_object(folder / "config.json")
    family = BY_MODEL_TYPE.get(config.get("model_type", ""))
    stated = options.get("tokenizer_class") or config.get("tokenizer_class")
    usual = family.tokenizer_prefix or family.class_prefix if family else "Bert"
    name = re.sub("Tokenizer(Fast)?$", "", stated or usual)
    require(name in _CLASSES, f"{stated} is not supported, only those of {listing(FAMILIES, 99)}.")
    return name


def _read(folder: Path) -> Vocabulary:
    options = text_file.optional_json_object(folder / "tokenizer_config.json")
    options |= text_file.optional_json_object(folder / "special_tokens_map.json")
    class_name = _class_of(folder, options)
    if described := text_file.optional_json_object(folder / "tokenizer.json"):
        parsed = tokenizer_json.parse(described, class_name in _REBUILT)
    else:
        parsed = _from_older_files(folder)
    options = parsed.options | _CLASSES[class_name] | options
    if class_name == "DebertaV2":
        require(not options.get("split_by_punct"), "split_by_punct is not supported.")
        require(options.get("add_prefix_space"), "add_prefix_space=false is not supported.")
        require(
            parsed.fields.get("charsmap"), "a DeBERTa tokenizer with no charsmap is not supported."
        )
        parsed.fields["lowercase"] = bool(options.get("do_lower_case"))

    extra = [t for t in options.get("additional_special_tokens") or () if isinstance(t, str)]
    named = [*extra, *_BERTS.values(), *(options.get(role) for role in _BERTS)]
    added: dict[int, dict[str, Any]] = {
        index: {"content": text, "special": text in named, "normalized": text not in named}
        for text, index in text_file.optional_json_object(folder / "added_tokens.json").items()
    }
    added |= {entry["id"]: entry for entry in described.get("added_tokens", ())}
    added |= {int(i): entry for i, entry in options.get("added_tokens_decoder", {}).items()}
    tokens = parsed.pieces | {index: entry["content"] for index, entry in added.items()}
    require(tokens and max(tokens) < 2 * len(tokens), "the vocabulary is empty or mostly gaps.")
    ordered = [tokens.get(index, f"[gap{index}]") for index in range(max(tokens) + 1)]
    is_wordpiece = parsed.merges is None and "scores" not in parsed.fields
    entries: list[dict[str, Any]] = [{"content": text} for text in extra if text in ordered]
    entries += [e | {"is_piece": is_wordpiece and i in parsed.pieces} for i, e in added.items()]
    vocabulary = build(ordered, parsed.merges, options, entries, **parsed.fields)
    if described and is_wordpiece:
        _compare_with_list(folder / "vocab.txt", parsed.pieces.values(), vocabulary)

    template = templates.parse(described.get("post_processor"), ordered)
    if class_name == "MPNet":
        template = Template.like_roberta(vocabulary.cls_token, vocabulary.sep_token)
    if class_name == "DebertaV2":
        template = Template.like_bert(vocabulary.cls_token, vocabulary.sep_token)
    if not _passes_segments(folder, class_name, options):
        template = (template or vocabulary.template).in_one_segment()
    trims = options.get("trim_offsets", class_name == "MPNet" or tokenizer_json.trims(described))
    return dataclasses.replace(
        vocabulary,
        own_template=None if template == vocabulary.template else template,
        trims_offsets=bool(trims) or not vocabulary.has_spaced_tokens,
    )


def _passes_segments(folder: Path, class_name: str, options: Mapping[str, Any]) -> bool:
    """Whether transformers gives the model its segment ids, or they could make no difference."""
    config = text_file.optional_json_object(folder / "config.json")
    family = BY_MODEL_TYPE.get(config.get("model_type", "bert"))
    if not (
        family and "num_segments" in family.config_keys and config.get("type_vocab_size", 2) > 1
    ):
        return True
    if stated := options.get("model_input_names"):
        return "token_type_ids" in stated
    # Before transformers 5, its class for any tokenizer did, so that is how the model was trained.
    is_older = not re.match(r"[5-9]|\d\d", str(config.get("transformers_version", "")))
    return class_name in ("Bert", "Electra", "DebertaV2") or (
        class_name == "PreTrained" and is_older
    )


def check_whole(folder: Path, vocabulary: Vocabulary, embeddings: int) -> None:
    """A list that is truncated still parses, which a tokenizer.json does not."""
    if (folder / "tokenizer.json").exists():
        return
    advice = (
        "It is truncated, or another model's. Fetch it again, or add the model's tokenizer.json."
    )
    if vocabulary.merges is not None:
        made = {merge.replace(" ", "") for merge in vocabulary.merges}
        made |= {token.text for token in vocabulary.whole_tokens}
        unmade = sum(len(token) > 1 and token not in made for token in vocabulary.tokens)
        message = f"{folder / 'merges.txt'}: lacks the merges for {unmade:,} tokens. {advice}"
        require(unmade <= _PADDING, message)
        return
    path, count = folder / "vocab.txt", len(vocabulary.tokens)
    if embeddings - count > _PADDING:
        sizes = f"{path}: has {count:,} tokens, but the model has embeddings for {embeddings:,}."
        ends_well = text_file.InputFile(path).whole().endswith("\n")
        require(ends_well and count >= _LEAST_SHARE * embeddings, f"{sizes} {advice}")
        log.warning(
            "%s Some models are released that way. If this one was not, the list is truncated.",
            sizes,
        )


def _listed_tokens(path: Path) -> list[str]:
    listed = [line.rstrip() for line in text_file.InputFile(path).lines()]
    while listed and not listed[-1]:  # a blank line before the last token has an id
        listed.pop()
    return listed


def _from_older_files(folder: Path) -> Described:
    if (folder / "vocab.txt").exists():
        return Described(dict(enumerate(_listed_tokens(folder / "vocab.txt"))), None, {}, {})
    require(
        (folder / "merges.txt").exists(),
        "no tokenizer: none of tokenizer.json, vocab.txt and merges.txt is there. transformers "
        "makes the first from a SentencePiece model, with AutoTokenizer's save_pretrained.",
    )
    lines = (line.strip() for line in text_file.InputFile(folder / "merges.txt").lines())
    merges = [line for line in lines if line and not line.startswith("#version")]
    pieces = tokenizer_json.by_id(text_file.read_json_object(folder / "vocab.json"))
    return Described(pieces, merges, {}, {})


def _compare_with_list(path: Path, pieces: Collection[str], vocabulary: Vocabulary) -> None:
    if not path.exists():
        return
    listed = {token: index for index, token in enumerate(_listed_tokens(path)) if token}
    edited = [token for token, index in listed.items() if vocabulary.ids.get(token) != index]
    edited += [token for token in pieces if token.strip() and token.rstrip() not in listed]
    if edited:
        log.warning(
            "%s differs from tokenizer.json at %s, and tokenizer.json is what counts. To use the "
            "list, remove tokenizer.json; to add tokens, give --add_tokens.",
            *(path, listing(edited, 3)),
        )


def write(vocabulary: Vocabulary, folder: Path, max_length: int) -> None:
    options: dict[str, Any] = {"model_max_length": max_length, **vocabulary.special_tokens}
    if vocabulary.is_wordpiece:
        options |= {
            "tokenizer_class": "BertTokenizer",
            "do_lower_case": vocabulary.lowercase,
            "strip_accents": vocabulary.strip_accents,
            "tokenize_chinese_chars": vocabulary.split_cjk,
        }
        pieces = tokenizer_json.wordpieces(vocabulary)
        atomic.write_text(folder / "vocab.txt", "".join(f"{token}\n" for token in pieces))
    else:
        options |= {"tokenizer_class": "RobertaTokenizer"}
        options |= {"add_prefix_space": vocabulary.add_prefix_space}
        options |= {"bos_token": vocabulary.cls_token, "eos_token": vocabulary.sep_token}
    if not tokenizer_json.is_usual(vocabulary):
        segments = (
            ["token_type_ids"] if any(segment for _, segment in vocabulary.template.pair) else []
        )
        options["tokenizer_class"] = "PreTrainedTokenizerFast"
        options["model_input_names"] = ["input_ids", *segments, "attention_mask"]
    if vocabulary.cuts_start:
        options["truncation_side"] = "left"
    atomic.write_text(folder / "tokenizer.json", tokenizer_json.build(vocabulary).to_str())
    atomic.write_json(folder / "tokenizer_config.json", options)


def supersede(folder: Path, present: Collection[str]) -> None:
    """For a tokenizer that is to move in beside the `present` files: writes its own version of
    each of those that would be read along with it."""
    older = {*hub.TOKENIZER_FILES} - {"tokenizer.json", "tokenizer_config.json"}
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
