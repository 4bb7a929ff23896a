"""How a model is trained, and how a corpus is prepared for that."""

import functools
from dataclasses import dataclass

from keras_bert_zoo.specs import checks
from keras_bert_zoo.specs.declaring import Declared, setting

PAPER_RATE, PAPER_EPOCHS = 5e-5, 3

_for_masking = functools.partial(setting, commands=("finetune", "prepare", "pretrain"))


@dataclass(frozen=True, kw_only=True)
class Recipe(Declared):
    """The paper's optimizer: AdamW with warm-up, linear decay and clipping."""

    learning_rate: float | None = setting(None, "The peak rate.", checks.POSITIVE)  # else chosen
    warmup_proportion: float = setting(0.1, "The share of steps in which it rises.", checks.RATE)
    weight_decay: float = setting(0.01, "Decoupled; not of biases and norms.", checks.NOT_NEGATIVE)
    adam_beta1: float = setting(0.9, "The decay of Adam's mean.", checks.RATE)
    adam_beta2: float = setting(0.999, "The decay of Adam's variance.", checks.RATE)
    adam_epsilon: float = setting(1e-6, "Adam's epsilon.", checks.POSITIVE)
    bias_correction: bool = setting(True, "Adam's. The original has none; it steadies small runs.")
    max_grad_norm: float = setting(1.0, "The norm to clip to; 0 for none.", checks.NOT_NEGATIVE)
    num_warmup_steps: int | None = setting(None, "In place of their share.", checks.NOT_NEGATIVE)
    decay_share: float | None = setting(
        None, "Keeps the rate flat, but for this last share of steps.", checks.between(0, 1.0)
    )
    layer_decay: float = setting(
        1.0, "Multiplies the rate for each layer down from the head.", checks.between(1e-3, 1.0)
    )
    solve_head: bool = setting(
        True,
        "Fit a new head to the data before the first step. The papers start it at random.",
        commands=("finetune",),
        identifies=False,  # `finetune` adds it, since earlier runs went without
    )


@dataclass(frozen=True, kw_only=True)
class Execution(Declared):
    """How the training step is carried out."""

    gradient_accumulation_steps: int = setting(1, "Batches per update.", checks.COUNT)
    steps_per_execution: int = setting(1, check=checks.COUNT)  # updates per call into TensorFlow
    recompute_activations: bool = setting(False, "Less memory, for a second forward pass.")
    static_shapes: bool = False  # pad every batch to one shape, as a TPU needs


@dataclass(frozen=True, kw_only=True)
class Masking(Declared):
    """How many positions of a window a masked language model predicts, and which."""

    masked_lm_prob: float = _for_masking(0.15, "The share of positions to predict.", checks.SHARE)
    max_predictions_per_seq: int | None = _for_masking(None, "The most of them.", checks.COUNT)
    do_whole_word_mask: bool = _for_masking(False, "Choose a word's pieces together.")

    def most_of(self, length: int) -> int:
        wanted = max(1, round(self.masked_lm_prob * length))
        return min(wanted, self.max_predictions_per_seq or wanted)


@dataclass(frozen=True, kw_only=True)
class Preparation(Declared):
    """All that decides the records of a corpus, apart from the vocabulary."""

    packing: str | None = setting(
        None,
        "The input format. By default, in `prepare`, segment_pair, or full_sentences for byte BPE; "
        "in `pretrain`, segment_pair for mlm_nsp, else doc_sentences.",
        checks.one_of("segment_pair", "sentence_pair", "full_sentences", "doc_sentences"),
    )
    masking: str = setting(
        "dynamic", "Stored, or new each pass.", checks.one_of("static", "dynamic")
    )
    rule: Masking = Masking()
    max_seq_length: int = setting(128, "The most tokens in a record.", checks.between(8, 65_536))
    dupe_factor: int | None = setting(
        None, "Copies of the corpus: 1, or 10 if static.", checks.COUNT
    )
    short_seq_prob: float = setting(0.1, "The share of shorter pairs.", checks.between(0, 1.0))
    held_out_share: float = setting(0.02, "Of the documents.", checks.RATE)
    language: str = setting("en", "The text's language code, for finding sentences.")
    seed: int = setting(42, "For the split, the pairs and static masks.")

    @property
    def has_pairs(self) -> bool:
        return str(self.packing).endswith("_pair")

    @property
    def copies(self) -> int:
        return self.dupe_factor or (10 if self.masking == "static" else 1)
