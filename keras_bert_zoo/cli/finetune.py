"""Fine-tunes a model on your files or on a benchmark.

  bert-zoo finetune --task=text-classification --model=bert-base-uncased \\
      --train_file=reviews.csv --output_dir=runs/reviews
"""

from absl.flags import FlagValues

from keras_bert_zoo.cli import flags as table
from keras_bert_zoo.cli import parsing, printing, startup
from keras_bert_zoo.runs.options import FinetuneOptions, TrainingOptions
from keras_bert_zoo.settings import Recipe

_NOT_TRAINED = ("top_k", "max_masks", "pooling", "normalize", "null_score_diff_threshold")
FLAGS = {
    **table.TASK,
    **table.MODEL,
    "train_file": table.text("A file or glob to train on."),
    **table.EVAL_FILE,
    "output_dir": table.text("The run folder to write."),
    **table.RECIPE,
    **table.DATASET,
    **table.COLUMNS,
    **table.TABLE,
    **table.SWEEP,
    **table.TRAINING,
    **table.TOKENIZING,
    **table.OPTIMIZER,
    **table.SHAPING,
    **{name: flag for name, flag in table.DECODING.items() if name not in _NOT_TRAINED},
    **table.RUNNING,
    **table.BATCH,
    "do_predict": table.switch("Also write the leaderboard's files for --dataset's test set."),
    **table.DRY_RUN,
    **table.OVERWRITE,
}


def run(flags: FlagValues) -> None:
    rates, seeds = (
        parsing.numbers(flags, "learning_rate", float),
        parsing.numbers(flags, "seed", int),
    )
    recipe = Recipe(rates[0], **{name: parsing.value(flags, name) for name in table.OPTIMIZER})
    training = {name: parsing.value(flags, name) for name in table.TRAINING}
    options = FinetuneOptions(
        model=parsing.model_options(flags),
        data=parsing.data_options(flags),
        training=TrainingOptions(recipe, seed=seeds[0], **training),
        output_dir=parsing.required(flags, "output_dir"),
        running=parsing.running_options(flags),
        learning_rates=rates,
        seeds=seeds,
        eval_batch_size=flags.eval_batch_size,
        do_predict=flags.do_predict,
        leave=parsing.leave(flags),
        dry_run=flags.dry_run,
        flagfile=parsing.as_flagfile(flags),
    )
    startup.load_tensorflow()
    from keras_bert_zoo.runs.finetune import finetune

    if metrics := finetune(options):
        printing.print_metrics(metrics)
