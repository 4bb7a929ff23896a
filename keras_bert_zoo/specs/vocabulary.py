"""Everything that decides token ids."""

import functools
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from keras_bert_zoo.errors import require
from keras_bert_zoo.specs.declaring import field_names

WORDPIECE, BYTE_BPE, UNIGRAM = "wordpiece", "byte_bpe", "unigram"
WORD_MARK = "\u2581"  # begins a word in a unigram vocabulary
MAX_ADDED_CHARACTERS = 200_000  # of all whole tokens, which make up one regular expression
FIRST, SECOND = "$A", "$B"  # stand for the texts in a template

Parts = tuple[tuple[str, int], ...]  # special tokens and texts, each with its segment id


class Template(NamedTuple):
    """The special tokens around one text, and around a pair."""

    single: Parts
    pair: Parts

    @classmethod
    def like_bert(cls, first: str, separator: str) -> "Template":
        single = ((first, 0), (FIRST, 0), (separator, 0))
        return cls(single, (*single, (SECOND, 1), (separator, 1)))

    @classmethod
    def like_roberta(cls, first: str, separator: str) -> "Template":
        single = ((first, 0), (FIRST, 0), (separator, 0))
        return cls(single, (*single, (separator, 0), (SECOND, 0), (separator, 0)))

    def in_one_segment(self) -> "Template":
        return Template(*(tuple((token, 0) for token, _ in parts) for parts in self))

    def special_count(self, pair: bool) -> int:
        return len(self.pair) - 2 if pair else len(self.single) - 1


@dataclass(frozen=True)
class WholeToken:
    """A token that is matched in the text and never split: `[MASK]`, or one that was added."""

    text: str
    takes_space_before: bool = False
    takes_space_after: bool = False
    is_special: bool = True
    is_normalized: bool = False  # whether it is looked for after normalization
    is_single_word: bool = False  # whether it is passed over within a word
    is_piece: bool = False  # whether words can be split into it as well


@dataclass(frozen=True, repr=False)
class Vocabulary:
    tokens: tuple[str, ...]
    merges: tuple[str, ...] | None = None  # of byte BPE: "left right", best first
    whole_tokens: tuple[WholeToken, ...] = ()
    cls_token: str = "[CLS]"
    sep_token: str = "[SEP]"
    pad_token: str = "[PAD]"
    unk_token: str = "[UNK]"
    mask_token: str = "[MASK]"
    lowercase: bool = False
    strip_accents: bool = False
    split_cjk: bool = True
    max_word_length: int = 100
    add_prefix_space: bool = False
    kind: str = WORDPIECE
    own_template: Template | None = None  # if that is not the usual one of its kind
    scores: tuple[float, ...] = ()  # of a unigram's pieces, which come first among the tokens
    charsmap: str = ""  # SentencePiece's normalization table, in base64
    composes: bool = False  # whether texts are normalized to NFC
    trims_offsets: bool = True  # whether they leave out the spaces at a token's ends
    cuts_start: bool = False  # of a text that is too long, and not its end

    def __post_init__(self) -> None:
        require(
            self.is_byte_bpe == (self.merges is not None),
            "a byte BPE vocabulary needs merges, and no other kind takes any.",
        )
        require(
            bool(self.scores) == (self.kind == UNIGRAM),
            "a unigram vocabulary needs scores, and no other kind takes any.",
        )
        require(
            sum(len(token.text) for token in self.whole_tokens) <= MAX_ADDED_CHARACTERS,
            f"the added tokens are past the limit of {MAX_ADDED_CHARACTERS:,} characters in all.",
        )
        single, pair = ([token for token, _ in parts] for parts in self.template)
        require(
            len(single) == 3 and single[1] == FIRST and pair[1:2] + pair[-2:-1] == [FIRST, SECOND],
            f'the template "{" ".join(single)}", "{" ".join(pair)}" is not supported: the heads '
            "need one special token before the texts and one after them.",
        )
        framing = (*single[::2], pair[0], *pair[2:-2], pair[-1])
        whole = (token.text for token in self.whole_tokens)
        for token in (*self.special_tokens.values(), *whole, *framing):
            require(token in self.ids, f"the vocabulary lacks the token {token}.")

    @functools.cached_property
    def ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.tokens)}

    @property
    def special_tokens(self) -> dict[str, str]:
        roles = ("cls_token", "sep_token", "pad_token", "unk_token", "mask_token")
        return {role: getattr(self, role) for role in roles}

    @property
    def special_ids(self) -> list[int]:
        """The ids of the tokens that have a role, or a place in the template."""
        framing = (token for parts in self.template for token, _ in parts)
        tokens = {*self.special_tokens.values(), *framing} - {FIRST, SECOND}
        return sorted(self.ids[token] for token in tokens)

    @property
    def is_wordpiece(self) -> bool:
        return self.kind == WORDPIECE

    @property
    def is_byte_bpe(self) -> bool:
        return self.kind == BYTE_BPE

    @property
    def has_spaced_tokens(self) -> bool:
        """Whether `trims_offsets` can matter."""
        spaced = (t.takes_space_before or t.takes_space_after for t in self.whole_tokens)
        return self.is_byte_bpe or any(spaced)

    @property
    def template(self) -> Template:
        usual = Template.like_bert if self.is_wordpiece else Template.like_roberta
        return self.own_template or usual(self.cls_token, self.sep_token)

    def to_json(self) -> dict[str, Any]:
        """The long lists become one string each, which Keras need not walk item by item."""
        stored = {name: getattr(self, name) for name in field_names(self)}
        stored["tokens"] = "\0".join(self.tokens)
        stored["merges"] = None if self.merges is None else "\n".join(self.merges)
        stored["whole_tokens"] = list(map(asdict, self.whole_tokens))
        if self.own_template:
            stored["own_template"] = [list(map(list, parts)) for parts in self.own_template]
        stored["scores"] = " ".join(map(repr, self.scores))
        return stored

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Vocabulary":
        fields = {"kind": _first_kind(stored), **stored}
        fields["tokens"] = tuple(stored["tokens"].split("\0"))
        if stored["merges"] is not None:
            fields["merges"] = tuple(filter(None, stored["merges"].split("\n")))
        fields["whole_tokens"] = tuple(WholeToken(**token) for token in stored["whole_tokens"])
        if template := stored.get("own_template"):
            fields["own_template"] = Template(*(tuple(map(tuple, parts)) for parts in template))
        fields["scores"] = tuple(map(float, stored.get("scores", "").split()))
        return cls(**fields)


def _first_kind(stored: Mapping[str, Any]) -> str:
    """Format version 1 has these two kinds, and does not name them."""
    return WORDPIECE if stored["merges"] is None else BYTE_BPE
