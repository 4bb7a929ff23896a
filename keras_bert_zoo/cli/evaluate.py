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
    **table.TASK,
    **table.DATASET,
    **table.COLUMNS,
    **table.TABLE,
    **table.TOKENIZING,
    **table.DECODING,
    **table.BATCH,
}


def run(flags: FlagValues) -> None:
    model, data = parsing.model_options(flags, ensemble=True), parsing.data_options(flags)
    startup.load_tensorflow()
    from keras_bert_zoo.runs.evaluate import evaluate

    output_dir, predictions = (
        parsing.path(flags, "output_dir"),
        parsing.path(flags, "predictions_file"),
    )
    printing.print_metrics(evaluate(model, data, output_dir, predictions, flags.eval_batch_size))
