"""What stored files depend on: their format's version, and the settings that it began with."""

import enum
import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

from keras_bert_zoo.errors import require
from keras_bert_zoo.specs.declaring import Declared, declaration, field_names

# Of model folders, `.keras` files, run folders with their checkpoints and metrics.json, prepared
# records, and an export's description.
FORMAT_VERSION = 1
# Of a model folder with its own pair template, or a cut on the left, which version 1 would ignore.
TEMPLATE_VERSION = 2
# Of a `.keras` file with LoRA adapters, likewise.
ADAPTER_VERSION = 2
# Of a model folder with a head on the mean, which version 2 would take for an embedder.
MEAN_HEAD_VERSION = 3


class DefaultsOf(enum.Enum):
    """A run resumes under the defaults that it began with. run.json has the value."""

    THE_PAPER = "paper"  # a fixed rate, three epochs and a random head
    THE_CLS_HEAD = "cls head"  # a chosen schedule, and transformers' head on 128 tokens
    TODAY = "mean head"


# These never change. Any later setting is stored, and tells runs apart, only away from its default.
FIRST_SETTINGS = frozenset(
    """
    activation adam_beta1 adam_beta2 adam_epsilon architecture attention_dropout_rate best_metric
    bias_correction bilstm_layers bilstm_size causal choices_column class_weight column_names
    columns context_column data_dir dataset distribution_strategy do_lower_case do_predict
    do_whole_word_mask doc_stride document_context dropout_rate dry_run dtype dupe_factor
    early_stopping_patience eval_batch_size eval_file eval_steps family feature_layers
    first_position flagfile freeze_encoder gradient_accumulation_steps head_dropout_rate
    held_out_seed held_out_share hidden_size initializer_range input_file intermediate_size
    keep_checkpoint_max label_column label_separator labels language layer_norm_epsilon
    learning_rate learning_rates masked_lm_prob masking max_answer_length max_eval_steps
    max_grad_norm max_masks max_positions max_predictions_per_seq max_query_length max_seq_length
    max_windows n_best_size normalize null_score_diff_threshold num_heads num_layers num_segments
    num_train_epochs num_train_steps num_warmup_steps objective output_dir overrides
    overwrite_output_dir packing pairs phase2_input_file phase2_max_seq_length phase2_share
    phase2_train_batch_size pooling positive_label question_column recipe recipe_name
    recompute_activations revision rule save_checkpoints_steps seed seeds short_seq_prob sources
    static_shapes steps_per_execution task text_column text_pair_column threshold tokenizer top_k
    tpu train_batch_size train_file version_2_with_negative vocab_size warmup_proportion
    weight_decay
    """.split()  # noqa: SIM905
)


def check_format_version(
    stored: Mapping[str, Any], where: object, newest: int = FORMAT_VERSION
) -> None:
    version = stored.get("format_version", FORMAT_VERSION)
    require(
        isinstance(version, int) and version <= newest,
        f"{where}: written in format version {version}, and this release reads up to "
        f"{newest}. Upgrade keras-bert-zoo.",
    )


def without_version(config: Mapping[str, Any]) -> dict[str, Any]:
    check_format_version(config, "the .keras file", ADAPTER_VERSION)
    return {name: value for name, value in config.items() if name != "format_version"}


def stored(settings: Any, later: bool = True) -> dict[str, Any]:
    """Returns a dict.

    A setting that came after the first ones is left out at its default, or always.
    """
    cls, values = type(settings), {name: getattr(settings, name) for name in field_names(settings)}
    return {
        name: stored(value, later) if isinstance(value, Declared) else value
        for name, value in values.items()
        if (name in FIRST_SETTINGS and not declaration(cls, name).is_later)
        or (later and value != getattr(cls, name))
    }


def fingerprint(parts: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(json.dumps(part, sort_keys=True, default=str).encode() + b"\n")
    return digest.hexdigest()
