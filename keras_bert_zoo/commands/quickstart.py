"""`bert-zoo quickstart`: fine-tunes on the shipped sample, exports, and asks the export."""

from pathlib import Path

from keras_bert_zoo.commands.finetune import finetune
from keras_bert_zoo.exporting import tf_serving
from keras_bert_zoo.exporting.export import export
from keras_bert_zoo.prediction.predictor import Predictor
from keras_bert_zoo.runs import verdict
from keras_bert_zoo.specs.commands import FinetuneOptions, QuickstartOptions
from keras_bert_zoo.specs.data import DataOptions
from keras_bert_zoo.specs.options import ModelOptions
from keras_bert_zoo.tasks import loading

SAMPLE = Path(__file__).parents[1] / "sample"
QUESTIONS = [
    "You took the money from my card twice this month.",
    "It has been nine days and the box still has not turned up.",
    "I can't get past the sign-in screen.",
    "These boots are too tight, can I send them back?",
    "The app freezes whenever I scroll through photos.",
]


def quickstart(options: QuickstartOptions) -> str:
    """Returns what there is to tell the user."""
    run_folder, export_dir = options.output_dir / "run", options.output_dir / "support"
    metrics = finetune(
        FinetuneOptions(
            output_dir=str(run_folder),
            model=ModelOptions(task="text-classification", sources=[options.source]),
            data=DataOptions(
                train_file=str(SAMPLE / "train.csv"), eval_file=str(SAMPLE / "test.csv")
            ),
        )
    )
    version = export(loading.load(run_folder), export_dir)
    predictions = Predictor(version)(QUESTIONS)
    accuracy = verdict.with_interval(metrics, "accuracy")
    lines = [
        f"Accuracy on {metrics['examples']} held-out rows: {accuracy}",
        f"TF-IDF on the same rows: {verdict.with_interval(metrics['baseline'], 'accuracy')}",
        "",
        f"The export in {version} answers:",
        *(
            f"  {row['label']:<9} {max(row['probabilities']):.2f}  {question}"
            for question, row in zip(QUESTIONS, predictions, strict=True)
        ),
        "",
        "To get an endpoint, and a page to try it on:",
        f"  {tf_serving.serve_line(version)}",
    ]
    return "\n".join(lines)
