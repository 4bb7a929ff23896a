"""Frozen descriptions of an encoder, a vocabulary, a training recipe and a file's columns."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from keras_bert_zoo.errors import InputError, listing, require

# Of model folders, `.keras` files, run folders with their checkpoints and metrics.json, prepared
# records, and an export's description.
FORMAT_VERSION = 1

FAMILIES = ("bert", "roberta", "distilbert")
ACTIVATIONS = ("gelu", "gelu_tanh", "relu", "silu", "tanh")
OBJECTIVES = ("mlm_nsp", "mlm", "ltr")
PACKINGS = ("segment_pair", "sentence_pair", "full_sentences", "doc_sentences")
MAX_PARAMETERS = 20_000_000_000


def check_format_version(stored: Mapping[str, Any], where: object) -> None:
    version = stored.get("format_version", FORMAT_VERSION)
    require(
        isinstance(version, int) and version <= FORMAT_VERSION,
        f"{where}: written in format version {version}, and this release reads up to "
        f"{FORMAT_VERSION}. Upgrade keras-bert-zoo.",
    )


def field_names(cls: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(cls)]


@dataclass(frozen=True)
class EncoderConfig:
    """An encoder's shape and numerics. The defaults are BERT-base, uncased."""

    family: str = "bert"
    vocab_size: int = 30522
    hidden_size: int = 768
    num_layers: int = 12
    num_heads: int = 12
    intermediate_size: int = 3072
    max_positions: int = 512  # rows of the position table, the skipped ones included
    first_position: int = 0  # RoBERTa skips two rows
    num_segments: int = 2  # 1 in RoBERTa, 0 in DistilBERT
    activation: str = "gelu"  # the erf form
    layer_norm_epsilon: float = 1e-12
    dropout_rate: float = 0.1
    attention_dropout_rate: float = 0.1
    head_dropout_rate: float = 0.1
    initializer_range: float = 0.02
    causal: bool = False

    def __post_init__(self) -> None:
        sizes = ("vocab_size", "hidden_size", "num_layers", "num_heads", "intermediate_size")
        for name in (*sizes, "max_positions"):
            size = getattr(self, name)
            require(isinstance(size, int) and size > 0, f"{name} must be positive, not {size!r}.")
        for name in ("dropout_rate", "attention_dropout_rate", "head_dropout_rate"):
            rate = getattr(self, name)
            require(0 <= rate < 1, f"{name} must be at least 0 and below 1, not {rate}.")
        for value, known in ((self.family, FAMILIES), (self.activation, ACTIVATIONS)):
            require(value in known, f'"{value}" is not supported. Use one of {listing(known)}.')
        require(
            self.hidden_size % self.num_heads == 0,
            f"{self.num_heads} heads do not divide the hidden size {self.hidden_size}.",
        )
        require(
            self.parameter_count <= MAX_PARAMETERS and self.num_layers <= 1000,
            f"{self.num_layers:,} layers with {self.parameter_count:,} parameters are past the "
            f"limits of 1,000 layers and {MAX_PARAMETERS:,} parameters.",
        )

    @property
    def max_length(self) -> int:
        return self.max_positions - self.first_position

    @property
    def parameter_count(self) -> int:
        """Of the encoder and, in the families that are released with one, the pooler."""
        hidden, inner = self.hidden_size, self.intermediate_size
        embeddings = (self.vocab_size + self.max_positions + self.num_segments + 2) * hidden
        block = 4 * (hidden + 1) * hidden + 2 * hidden * inner + inner + 5 * hidden
        pooler = 0 if self.family == "distilbert" else (hidden + 1) * hidden
        return embeddings + self.num_layers * block + pooler

    def override(self, **changes: Any) -> "EncoderConfig":
        """A changed copy. `dropout_rate` sets the other two rates too, unless they are given."""
        if "dropout_rate" in changes:
            rate = changes["dropout_rate"]
            changes = {"attention_dropout_rate": rate, "head_dropout_rate": rate, **changes}
        return dataclasses.replace(self, **changes)


@dataclass(frozen=True)
class WholeToken:
    """A token that is matched in the raw text and never split, such as `[MASK]`."""

    text: str
    takes_space_before: bool = False
    takes_space_after: bool = False


@dataclass(frozen=True, repr=False)
class Vocabulary:
    """Everything that decides token ids: WordPiece if `merges` is None, else byte-level BPE."""

    tokens: tuple[str, ...]
    merges: tuple[str, ...] | None = None  # "left right", best first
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

    def __post_init__(self) -> None:
        for token in (*self.special_tokens.values(), *(t.text for t in self.whole_tokens)):
            if token not in self.ids:
                raise InputError(f"the vocabulary lacks the token {token}.")

    @functools.cached_property
    def ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.tokens)}

    @property
    def special_tokens(self) -> dict[str, str]:
        roles = ("cls_token", "sep_token", "pad_token", "unk_token", "mask_token")
        return {role: getattr(self, role) for role in roles}

    @property
    def is_byte_bpe(self) -> bool:
        return self.merges is not None

    def to_json(self) -> dict[str, Any]:
        """The long lists become one string each, which Keras need not walk item by item."""
        stored = {name: getattr(self, name) for name in field_names(self)}
        stored["tokens"] = "\0".join(self.tokens)
        stored["merges"] = None if self.merges is None else "\n".join(self.merges)
        stored["whole_tokens"] = [dataclasses.asdict(token) for token in self.whole_tokens]
        return stored

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Vocabulary":
        fields = dict(stored)
        fields["tokens"] = tuple(stored["tokens"].split("\0"))
        if stored["merges"] is not None:
            fields["merges"] = tuple(filter(None, stored["merges"].split("\n")))
        fields["whole_tokens"] = tuple(WholeToken(**token) for token in stored["whole_tokens"])
        return cls(**fields)


@dataclass(frozen=True)
class Recipe:
    """The paper's optimizer: AdamW with warm-up, linear decay and clipping."""

    learning_rate: float = 5e-5
    warmup_proportion: float = 0.1
    weight_decay: float = 0.01
    adam_beta1: float = 0.9
    adam_beta2: float = 0.999
    adam_epsilon: float = 1e-6
    bias_correction: bool = True  # the original has none; it steadies runs on small sets
    max_grad_norm: float = 1.0  # 0 for no clipping
    num_warmup_steps: int | None = None  # in place of the proportion

    def __post_init__(self) -> None:
        for name in ("learning_rate", "adam_epsilon"):
            require(0 < getattr(self, name) < math.inf, f"{name} must be a positive number.")
        for name in ("weight_decay", "max_grad_norm"):
            require(0 <= getattr(self, name) < math.inf, f"{name} must be 0 or more.")
        for name in ("warmup_proportion", "adam_beta1", "adam_beta2"):
            require(0 <= getattr(self, name) < 1, f"{name} must be at least 0 and below 1.")
        require((self.num_warmup_steps or 0) >= 0, "num_warmup_steps must be 0 or more.")


@dataclass(frozen=True)
class Masking:
    """How many positions of a window a masked language model predicts, and which."""

    masked_lm_prob: float = 0.15
    max_predictions_per_seq: int | None = None
    do_whole_word_mask: bool = False

    def __post_init__(self) -> None:
        require(0 < self.masked_lm_prob < 1, "masked_lm_prob must be between 0 and 1.")
        limit = self.max_predictions_per_seq
        require(limit is None or limit > 0, "max_predictions_per_seq must be positive.")

    def most_of(self, length: int) -> int:
        wanted = max(1, round(self.masked_lm_prob * length))
        return min(wanted, self.max_predictions_per_seq or wanted)


@dataclass(frozen=True)
class Preparation:
    """All that decides the records of a corpus, apart from the vocabulary."""

    packing: str = "segment_pair"
    masking: str = "dynamic"
    rule: Masking = Masking()
    max_seq_length: int = 128
    dupe_factor: int | None = None  # 10 for static masks, and 1 for dynamic ones
    short_seq_prob: float = 0.1
    held_out_share: float = 0.02
    language: str = "en"  # whose abbreviations do not end a sentence
    seed: int = 42

    def __post_init__(self) -> None:
        require(self.packing in PACKINGS, f"packing must be one of {listing(PACKINGS)}.")
        require(self.masking in ("static", "dynamic"), "masking must be static or dynamic.")
        require(8 <= self.max_seq_length <= 65_536, "max_seq_length must be from 8 to 65,536.")
        require(0 <= self.short_seq_prob <= 1, "short_seq_prob must be from 0 to 1.")
        require(0 <= self.held_out_share < 1, "held_out_share must be at least 0 and below 1.")

    @property
    def has_pairs(self) -> bool:
        return self.packing.endswith("_pair")

    @property
    def copies(self) -> int:
        return self.dupe_factor or (10 if self.masking == "static" else 1)


@dataclass(frozen=True)
class Execution:
    """How the training step is carried out."""

    gradient_accumulation_steps: int = 1  # batches per update
    steps_per_execution: int = 1  # updates per call into TensorFlow
    recompute_activations: bool = False  # less memory, for a second forward pass
    static_shapes: bool = False  # pad every batch to one shape, as a TPU needs

    def __post_init__(self) -> None:
        for name in ("gradient_accumulation_steps", "steps_per_execution"):
            count = getattr(self, name)
            require(isinstance(count, int) and count > 0, f"{name} must be 1 or more.")


@dataclass(frozen=True)
class Columns:
    """Which columns of a table hold what. A role is an input's name, or "label"."""

    chosen: Mapping[str, str] = dataclasses.field(default_factory=dict)  # role -> must be there
    remembered: Mapping[str, str] = dataclasses.field(default_factory=dict)  # role -> tried first
    names: tuple[str, ...] = ()  # for a file with no header
    bare_tabs: bool = False  # the file is known to have tabs and no quoting
    label_separator: str | None = None
    encoding: str | None = None  # in place of the one that is detected
