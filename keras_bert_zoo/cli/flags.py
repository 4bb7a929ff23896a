"""Every flag, defined once. A command names those that it takes."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from absl import flags

from keras_bert_zoo.runs.options import RunningOptions, TrainingOptions
from keras_bert_zoo.settings import Recipe


class Flag(NamedTuple):
    define: Callable[..., Any]
    help: str
    default: Any = None


count = functools.partial(flags.DEFINE_integer, lower_bound=1)


def choice(*choices: str) -> Callable[..., Any]:
    return lambda name, default, text, **options: flags.DEFINE_enum(
        name, default, choices, text, **options
    )


_text, _number, _integer = flags.DEFINE_string, flags.DEFINE_float, flags.DEFINE_integer
_switch, _list = flags.DEFINE_boolean, flags.DEFINE_list

MODEL = {
    "model": Flag(
        flags.DEFINE_multi_string, "A short name, a Hugging Face id, a folder or a .keras file."
    ),
    "revision": Flag(_text, "The branch, tag or commit of the model to download."),
}
TASK = {
    "task": Flag(
        _text,
        "text-classification, multi-label-classification, regression, token-classification, "
        "question-answering, multiple-choice, fill-mask or embedding. By default the model's own.",
    ),
}
COLUMNS = {
    "text_column": Flag(
        _text, "The column of texts, or in a CoNLL file its number. By default the model's own."
    ),
    "text_pair_column": Flag(_text, "The column of second texts, for pairs."),
    "label_column": Flag(
        _text,
        "The same for labels, scores, tags, entities or answers; or one for each label: a,b,c.",
    ),
    "question_column": Flag(_text, "The column of questions."),
    "context_column": Flag(_text, "The column of contexts."),
    "choices_column": Flag(_text, "The column that lists the choices, or one for each: a,b,c."),
}
ENCODING = {"encoding": Flag(_text, "Of the input files, such as cp1252. By default detected.")}
TABLE = {
    **ENCODING,
    "column_names": Flag(_list, "Names for the columns of a file that has no header."),
    "label_separator": Flag(_text, "What stands between several labels in one cell."),
}
DATASET = {
    "dataset": Flag(
        _text, "A benchmark in place of files: glue/NAME, squad/v1.1, squad/v2.0, conll2003."
    ),
    "data_dir": Flag(
        _text, "A local copy of --dataset. Without it, tensorflow-datasets fetches it."
    ),
}
# These reach `from_pretrained` as overrides, and only if they are given.
TOKENIZING = {
    "max_seq_length": Flag(
        count, "The most tokens in a window. By default the model's own, else 128."
    ),
    "do_lower_case": Flag(
        _switch, "Whether to lower-case. By default as the tokenizer's files say."
    ),
}
DECODING = {
    "doc_stride": Flag(
        count, "The step between the windows of a long text (answers 128, tags 64)."
    ),
    "max_query_length": Flag(count, "The most pieces of a question (64)."),
    "max_answer_length": Flag(count, "The most pieces of an answer (30)."),
    "n_best_size": Flag(count, "The spans per question in nbest_predictions.json (20)."),
    "version_2_with_negative": Flag(_switch, "Whether a question may get no answer."),
    "null_score_diff_threshold": Flag(_number, "By how much no answer must beat the best span."),
    "document_context": Flag(_switch, "Show the tagger as much of a sentence's document as fits."),
    "tag_unit": Flag(
        choice("auto", "word", "piece"),
        "What a tagger tags. auto takes pieces if over 1% of the training spans cut a word.",
    ),
    "positive_label": Flag(_text, "The label whose F1 is reported. Of two labels, the last."),
    "threshold": Flag(_number, "The least probability of a label, among several (0.5)."),
    "top_k": Flag(count, "The tokens offered for each [MASK] (5)."),
    "max_masks": Flag(count, "The most masks that are filled in one text (64)."),
    "pooling": Flag(choice("mean", "cls"), "How an embedder pools the tokens."),
    "normalize": Flag(_switch, "Whether embeddings have length 1."),
}
SHAPING = {
    "dropout_rate": Flag(
        _number, "Of the layers, the attention and the head. By default the model's."
    ),
    "feature_layers": Flag(
        _text,
        "What a token or span head reads: last, embeddings, second_to_last, sum_last_four, "
        "concat_last_four or sum_all.",
    ),
    "bilstm_layers": Flag(_integer, "BiLSTM layers under a token or span head (0)."),
    "bilstm_size": Flag(count, "Their width, both directions together (768)."),
    "masked_lm_prob": Flag(_number, "The share of tokens that fill-mask training predicts (0.15)."),
}
LIMITS = {
    "max_windows": Flag(count, "The most windows or choices that one row may cost (128)."),
}
OVERRIDES = TOKENIZING | DECODING | SHAPING | LIMITS

OPTIMIZER = {
    "warmup_proportion": Flag(
        _number, "The share of steps over which the rate rises.", Recipe.warmup_proportion
    ),
    "num_warmup_steps": Flag(_integer, "The same as a number of steps, which wins."),
    "weight_decay": Flag(_number, "Decoupled; it skips biases and norms.", Recipe.weight_decay),
    "adam_beta1": Flag(_number, "The decay of Adam's mean.", Recipe.adam_beta1),
    "adam_beta2": Flag(_number, "The decay of Adam's variance.", Recipe.adam_beta2),
    "adam_epsilon": Flag(_number, "Adam's epsilon.", Recipe.adam_epsilon),
    "bias_correction": Flag(_switch, "Adam's, which the original lacks.", Recipe.bias_correction),
    "max_grad_norm": Flag(_number, "The global norm to clip to; 0 for none.", Recipe.max_grad_norm),
}
SWEEP = {
    "learning_rate": Flag(
        _list, "The peak rate. Several, joined by commas, are swept.", str(Recipe.learning_rate)
    ),
    "seed": Flag(
        _list, "For the head, the order and dropout. Several are swept.", str(TrainingOptions.seed)
    ),
}
TRAINING = {
    "num_train_epochs": Flag(_number, "Passes over the data.", TrainingOptions.num_train_epochs),
    "train_batch_size": Flag(
        count, "Windows per batch, over all replicas.", TrainingOptions.train_batch_size
    ),
    "held_out_share": Flag(
        _number, "Of the training rows, with no --eval_file.", TrainingOptions.held_out_share
    ),
    "held_out_seed": Flag(_integer, "Chooses those rows. By default the first --seed."),
    "best_metric": Flag(_text, "Chooses the best epoch. By default the task's official one."),
    "early_stopping_patience": Flag(count, "Stop after this many epochs without a better score."),
    "class_weight": Flag(_text, "balanced, or weights such as spam:5,ham:1."),
    "freeze_encoder": Flag(_switch, "Train the head alone.", False),
}
RUNNING = {
    "distribution_strategy": Flag(
        choice("auto", "one_device", "mirrored", "multi_worker_mirrored", "tpu"),
        "auto takes --tpu, else the workers of TF_CONFIG, else every local GPU.",
        RunningOptions.distribution_strategy,
    ),
    "tpu": Flag(_text, "The TPU's name, or local on a TPU VM."),
    "dtype": Flag(
        choice("float32", "mixed_bfloat16", "mixed_float16"),
        "Of the computation. Weights stay float32.",
        RunningOptions.dtype,
    ),
    "gradient_accumulation_steps": Flag(count, "Batches of --train_batch_size per update.", 1),
    "recompute_activations": Flag(_switch, "Less memory, for a second forward pass.", False),
    "steps_per_execution": Flag(count, "Updates per call into TensorFlow: 1, or 100 with --tpu."),
    "save_checkpoints_steps": Flag(
        count, "Steps between checkpoints.", RunningOptions.save_checkpoints_steps
    ),
    "keep_checkpoint_max": Flag(count, "How many are kept.", RunningOptions.keep_checkpoint_max),
}
RECIPE = {"recipe": Flag(_text, "The name of a flagfile in configs/. Other flags win over it.")}
DRY_RUN = {"dry_run": Flag(_switch, "Check and describe the data and the model, and stop.", False)}
EVAL_FILE = {
    "eval_file": Flag(
        _text, "A file or glob to score. Several, joined by commas, are scored apart."
    )
}
INPUT_OUTPUT = {
    "input_file": Flag(
        _text, "A file, a glob or a pipe to read. By default, or with -, standard input."
    ),
    "output_file": Flag(_text, "JSON Lines, or a .csv or .tsv file. By default standard output."),
}
BATCH = {"eval_batch_size": Flag(count, "Examples per batch when not training.", 64)}
OVERWRITE = {
    "overwrite_output_dir": Flag(_switch, "Replace files of the same names that are there.", False)
}


def text(help: str, default: str | None = None) -> Flag:
    return Flag(_text, help, default)


def number(help: str, default: float | None = None, kind: type = float) -> Flag:
    return Flag(_integer if kind is int else _number, help, default)


def switch(help: str) -> Flag:
    return Flag(_switch, help, False)
