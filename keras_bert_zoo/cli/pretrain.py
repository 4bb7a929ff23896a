"""Pre-trains a model from scratch, or continues one on your own text.

  bert-zoo pretrain --model=bert-base-uncased --input_file='notes/*.txt' --output_dir=runs/notes
  bert-zoo pretrain --architecture=base --input_file=records --num_train_steps=100000 \\
      --output_dir=runs/base

The flags from --max_seq_length to --packing apply to text. Records have been through `prepare`.
"""

from absl.flags import FlagValues

from keras_bert_zoo.cli import flags as table
from keras_bert_zoo.cli import parsing, pretraining_flags, printing, startup
from keras_bert_zoo.runs.options import ModelOptions, PretrainOptions
from keras_bert_zoo.settings import OBJECTIVES, Recipe, field_names

_SCHEDULE = {
    "num_train_steps": table.Flag(table.count, "Updates in all."),
    "num_train_epochs": table.number("Passes over the records, in place of steps (1)."),
    "train_batch_size": table.Flag(
        table.count, "Records per batch.", PretrainOptions.train_batch_size
    ),
    "seed": table.number(
        "For new weights, the order, masks and dropout.", PretrainOptions.seed, int
    ),
    "phase2_input_file": table.text("Longer records, for the last steps."),
    "phase2_share": table.number("The share of steps in that phase. With its file, 0.1."),
    "phase2_max_seq_length": table.Flag(
        table.count, "Its length, for text.", PretrainOptions.phase2_max_seq_length
    ),
    "phase2_train_batch_size": table.Flag(table.count, "Its batch size, if that is another."),
    "eval_steps": table.Flag(table.count, "Steps between scores. By default those between saves."),
    "max_eval_steps": table.Flag(
        table.count, "The most batches of a score during the run.", PretrainOptions.max_eval_steps
    ),
}
FLAGS = {
    **table.MODEL,
    "architecture": table.text(
        "From scratch: tiny, mini, small, medium, base, large, or 6-768-12."
    ),
    "tokenizer": table.text("For --architecture. By default that of the records."),
    "objective": table.Flag(
        table.choice(*OBJECTIVES), "By default mlm_nsp for pairs, and otherwise mlm."
    ),
    **pretraining_flags.CORPUS,
    "input_file": table.text("Records or text: files, folders or globs, joined by commas."),
    "eval_file": table.text("The same, to score. By default the held-out documents."),
    "output_dir": table.text("The run folder to write."),
    **table.RECIPE,
    **_SCHEDULE,
    "learning_rate": table.number("The peak rate.", 1e-4),
    **table.OPTIMIZER,
    "dropout_rate": table.SHAPING["dropout_rate"],
    "do_lower_case": table.TOKENIZING["do_lower_case"],
    **pretraining_flags.MASKING,
    **pretraining_flags.PREPARATION,
    "packing": pretraining_flags.packing("segment_pair for mlm_nsp, else doc_sentences"),
    **table.RUNNING,
    **table.BATCH,
    **table.DRY_RUN,
    **table.OVERWRITE,
}


def run(flags: FlagValues) -> None:
    overrides = parsing.given(flags, ("dropout_rate", "do_lower_case", *pretraining_flags.MASKING))
    given = parsing.given(
        flags, set(field_names(PretrainOptions)) - {"model", "output_dir", "recipe"}
    )
    given["encoding"] = parsing.encoding(flags)
    given["data_dir"] = parsing.path(flags, "data_dir")
    given.setdefault("phase2_share", 0.1 if flags.phase2_input_file else 0.0)
    packing = "segment_pair" if flags.objective == "mlm_nsp" else "doc_sentences"
    options = PretrainOptions(
        model=ModelOptions((flags.model or [])[-1:], None, flags.revision, overrides),
        output_dir=parsing.required(flags, "output_dir"),
        recipe=Recipe(**parsing.given(flags, field_names(Recipe))),
        preparation=pretraining_flags.preparation(flags, packing),
        running=parsing.running_options(flags),
        flagfile=parsing.as_flagfile(flags),
        leave=parsing.leave(flags),
        start_up=startup.load_tensorflow,
        **given,
    )
    startup.load_tensorflow()
    from keras_bert_zoo.runs.pretrain import pretrain

    if metrics := pretrain(options):
        printing.print_metrics(metrics)
