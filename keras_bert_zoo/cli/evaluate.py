"""Scores a model, an ensemble or a predictions file on labelled data.

  bert-zoo evaluate --model=runs/reviews --eval_file=test.csv
  bert-zoo evaluate --task=question-answering --eval_file=dev-v1.1.json --predictions_file=out.json

--model given several times is an ensemble.
"""

from absl.flags import FlagValues

from keras_bert_zoo.cli import flags as table
from keras_bert_zoo.cli import parsing, printing, startup

FLAGS = {
    **table.MODEL,
    **table.EVAL_FILE,
    "output_dir": table.text("Where to write metrics.json, and the predictions files of SQuAD."),
    "predictions_file": table.text("SQuAD or CoNLL predictions to score, in place of --model."),
    "mistakes_file": table.text("Where to list the most confident mistakes: .csv, .tsv or .jsonl."),
    "max_mistakes": table.Flag(table.count, "How many of them.", 100),
    **table.TASK,
    **table.DATASET,
    **table.COLUMNS,
    **table.TABLE,
    **table.TOKENIZING,
    **table.DECODING,
    **table.BATCH,
    **table.OVERWRITE,
}


def run(flags: FlagValues) -> None:
    model, data = parsing.model_options(flags, ensemble=True), parsing.data_options(flags)
    startup.load_tensorflow()
    from keras_bert_zoo.runs.evaluate import evaluate

    output_dir, mistakes = (parsing.path(flags, name) for name in ("output_dir", "mistakes_file"))
    files = (output_dir, flags.predictions_file, flags.eval_batch_size, mistakes)
    metrics = evaluate(model, data, parsing.leave(flags), *files, flags.max_mistakes)
    printing.print_metrics(metrics)
