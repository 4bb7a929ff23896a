"""Answers each row of a file, as JSON Lines, CSV or TSV.

  bert-zoo predict --model=runs/reviews --input_file=new.csv --output_file=labels.jsonl

--model may be an export. Given several times, it is an ensemble.
"""

from absl.flags import FlagValues

from keras_bert_zoo.cli import flags as table
from keras_bert_zoo.cli import parsing, startup

FLAGS = {
    **table.MODEL,
    **table.INPUT_OUTPUT,
    "output_dir": table.text("Where to write the files that GLUE's or SQuAD's scorer expects."),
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
    from keras_bert_zoo.runs.predict import predict

    output_file, output_dir = parsing.path(flags, "output_file"), parsing.path(flags, "output_dir")
    predict(model, data, parsing.leave(flags), output_file, output_dir, flags.eval_batch_size)
