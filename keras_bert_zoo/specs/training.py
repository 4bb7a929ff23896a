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

    section = "Optimizer"

    # None leaves it to the defaults.
    learning_rate: float | None = setting(None, "The peak learning rate.", checks.POSITIVE)
    warmup_proportion: float = setting(
        0.1, "The fraction of steps for the learning rate's linear warm-up.", checks.RATE
    )
    weight_decay: float = setting(
        0.01, "AdamW's decoupled weight decay. Biases and norms have none.", checks.NOT_NEGATIVE
    )
    adam_beta1: float = setting(0.9, "The decay rate of Adam's first moment.", checks.RATE)
    adam_beta2: float = setting(0.999, "The decay rate of Adam's second moment.", checks.RATE)
    adam_epsilon: float = setting(
        1e-6, "The constant in Adam's denominator, for numerical stability.", checks.POSITIVE
    )
    bias_correction: bool = setting(
        True,
        "Whether Adam has bias correction. The original BERT has none, but it steadies small runs.",
    )
    max_grad_norm: float = setting(
        1.0,
        "The global norm that gradients are clipped to, or 0 for no clipping.",
        checks.NOT_NEGATIVE,
    )
    num_warmup_steps: int | None = setting(
        None,
        "The number of warm-up steps, instead of --warmup_proportion.",
        checks.NOT_NEGATIVE,
    )
    decay_share: float | None = setting(
        None,
        "Keeps the learning rate constant, and decays it only over this last fraction of the "
        "steps.",
        checks.between(0, 1.0),
    )
    layer_decay: float = setting(
        1.0,
        "Layer-wise learning rate decay: the factor for each layer down from the head.",
        checks.between(1e-3, 1.0),
    )
    solve_head: bool = setting(
        True,
        "Whether a new head is initialized by a linear probe. The papers initialize it at random.",
        commands=("finetune",),
        identifies=False,  # `finetune` adds it, since earlier runs went without
    )
    mine_negatives: bool = setting(
        True,
        "Whether an embedder finds a hard negative for each pair that has none.",
        commands=("finetune",),
    )
    augment: bool = setting(
        True,
        "Whether a student gets new texts, made of the unlabelled ones' words, in place of the "
        "same ones in each epoch. The teacher then has more to label.",
        commands=("finetune",),
    )


@dataclass(frozen=True, kw_only=True)
class Execution(Declared):
    """The options for carrying out a training step."""

    section = "Devices and checkpoints"

    gradient_accumulation_steps: int = setting(
        1, "The number of batches whose gradients are accumulated for one update.", checks.COUNT
    )
    steps_per_execution: int = setting(1, check=checks.COUNT)  # updates per call into TensorFlow
    recompute_activations: bool = setting(
        False,
        "Gradient checkpointing: saves memory by repeating the forward pass during the "
        "backward one.",
    )
    jit_compile: bool | None = setting(
        None,
        "Whether XLA compiles the training step. By default it does on a GPU, and not on a CPU.",
        identifies=False,
    )
    static_shapes: bool = False  # pad every batch to one shape, as a TPU needs


@dataclass(frozen=True, kw_only=True)
class Masking(Declared):
    """The number and kind of positions that a masked language model predicts."""

    section = "Masking"

    masked_lm_prob: float = _for_masking(
        0.15,
        "The share of a window's tokens that masked language modelling predicts.",
        checks.SHARE,
    )
    max_predictions_per_seq: int | None = _for_masking(
        None,
        "The maximum number of tokens of one window that masked language modelling predicts.",
        checks.COUNT,
    )
    do_whole_word_mask: bool = _for_masking(False, "Masks all the pieces of a word together.")

    def most_of(self, length: int) -> int:
        wanted = max(1, round(self.masked_lm_prob * length))
        return min(wanted, self.max_predictions_per_seq or wanted)


@dataclass(frozen=True, kw_only=True)
class Preparation(Declared):
    """The settings that determine a corpus's records, apart from the vocabulary."""

    section = "Records"

    packing: str | None = setting(
        None,
        "How sentences are packed into a record. In prepare it is by default segment_pair, or "
        "full_sentences for byte BPE. In pretrain it is segment_pair for mlm_nsp, and otherwise "
        "doc_sentences.",
        checks.one_of("segment_pair", "sentence_pair", "full_sentences", "doc_sentences"),
    )
    masking: str = setting(
        "dynamic",
        "Whether masks are stored in the records (static), or drawn anew on each pass (dynamic).",
        checks.one_of("static", "dynamic"),
    )
    rule: Masking = Masking()
    max_seq_length: int = setting(
        128, "The maximum number of tokens in a record.", checks.between(8, 65_536)
    )
    dupe_factor: int | None = setting(
        None,
        "The number of copies of the corpus in the records. By default 1, or 10 with static masks.",
        checks.COUNT,
    )
    short_seq_prob: float = setting(
        0.1,
        "The share of pairs that are made shorter than --max_seq_length.",
        checks.between(0, 1.0),
    )
    held_out_share: float = setting(
        0.02, "The share of documents that is held out for scoring.", checks.RATE
    )
    language: str = setting(
        "en", "The corpus's language code, which is used to find its sentences."
    )
    seed: int = setting(42, "The seed for the held-out documents, the pairs and static masks.")

    @property
    def has_pairs(self) -> bool:
        return str(self.packing).endswith("_pair")

    @property
    def copies(self) -> int:
        return self.dupe_factor or (10 if self.masking == "static" else 1)
