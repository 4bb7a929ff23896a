"""`bert-zoo quickstart`: fine-tunes on the shipped sample, exports, and asks the export."""

from pathlib import Path

from keras_bert_zoo.files import flagfiles
from keras_bert_zoo.runs.finetune import finetune
from keras_bert_zoo.runs.options import DataOptions, FinetuneOptions, ModelOptions, TrainingOptions
from keras_bert_zoo.serving import client, server_files
from keras_bert_zoo.serving.export import export
from keras_bert_zoo.settings import Recipe
from keras_bert_zoo.tasks import loading

SAMPLE = Path(__file__).parents[1] / "sample"
QUESTIONS = [
    "You took the money from my card twice this month.",
    "It has been nine days and the box still has not turned up.",
    "I can't get past the sign-in screen.",
    "These boots are too tight, can I send them back?",
    "The app freezes whenever I scroll through photos.",
]


def quickstart(model: str, output_dir: Path) -> str:
    """Returns what there is to tell the user."""
    run_folder, export_dir = output_dir / "run", output_dir / "support"
    train_file, eval_file = (str(SAMPLE / name) for name in ("train.csv", "test.csv"))
    rate, epochs, batch_size = 2e-4, 4, 16
    flags = {
        "task": "text-classification",
        "model": model,
        "train_file": train_file,
        "eval_file": eval_file,
        "learning_rate": rate,
        "num_train_epochs": epochs,
        "train_batch_size": batch_size,
        "best_metric": "loss",
        "output_dir": run_folder,
    }
    metrics = finetune(
        FinetuneOptions(
            ModelOptions([model], "text-classification"),
            DataOptions(train_file, eval_file),
            TrainingOptions(Recipe(rate), epochs, batch_size, best_metric="loss"),
            run_folder,
            flagfile=flagfiles.render(flags),
        )
    )
    version = export(loading.load(run_folder), export_dir)
    answers = client.LocalExport(version).answer({"text": QUESTIONS})
    lines = [
        f"Accuracy on {metrics['examples']} held-out rows: {metrics['accuracy']:.3f}",
        "",
        f"The export in {version} answers:",
        *(
            f"  {row['label']:<9} {max(row['probabilities']):.2f}  {question}"
            for question, row in zip(QUESTIONS, answers, strict=True)
        ),
        "",
        server_files.instructions(version),
    ]
    return "\n".join(lines)
