"""The options of a training run: its schedule, and where it takes place."""

from dataclasses import dataclass

from keras_bert_zoo.errors import require
from keras_bert_zoo.specs import checks
from keras_bert_zoo.specs.declaring import (
    Declared,
    setting,
)
from keras_bert_zoo.specs.training import Execution, Recipe


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(Declared):
    """One trial of `finetune`."""

    section = "Training"

    recipe: Recipe = Recipe()
    num_train_epochs: float | None = setting(
        None,
        "The number of epochs. By default 3, or up to 20 for a small file.",
        checks.EPOCHS,
    )
    train_batch_size: int = setting(
        32,
        "The global batch size, in examples. In token classification and question answering, "
        "each window of a long text counts as one.",
        checks.COUNT,
    )
    seed: int = setting(
        42, "The seed for new weights, the order of examples, masks and dropout.", checks.SEED
    )
    held_out_share: float = setting(
        0.1,
        "The share of training rows that is held out for scoring, if there is no --eval_file.",
        checks.SHARE,
    )
    held_out_seed: int | None = setting(
        None, "The seed that chooses the held-out rows. By default the first --seed."
    )
    best_metric: str | None = setting(
        None, "The metric by which the best epoch is chosen. By default the task's official one."
    )
    early_stopping_patience: int | None = setting(
        None, "Stops training after this many epochs without a better score.", checks.COUNT
    )
    keep_best_epoch: bool | None = setting(
        None,
        "Whether to keep the best epoch's weights and not the last's. By default it does, except "
        "with --few_shot, or with under 200 eval rows and no --num_train_epochs.",
    )
    eval_epochs: int | None = setting(
        None,
        "The number of epochs between evaluations, each of which saves a checkpoint. By default "
        "1. Without --num_train_epochs it is a fifth of the epochs, or a third with mean pooling.",
        checks.COUNT,
    )
    class_weight: str | None = setting(
        None, "Weights for each label's loss: balanced, or a list such as spam:5,ham:1."
    )
    freeze_encoder: bool = setting(False, "Freezes the encoder, and trains only the head.")
    calibrate: bool | None = setting(
        None,
        "Calibrates the scores by temperature scaling on the eval rows, so that a score of 0.9 "
        "is right nine times in ten. By default a classifier is calibrated if there are 50 eval "
        "rows.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.keep_best_epoch is not False or not self.early_stopping_patience,
            "--early_stopping_patience keeps the best epoch, so leave out --nokeep_best_epoch.",
        )

    @property
    def asks_for_best_epoch(self) -> bool:
        return bool(self.best_metric or self.early_stopping_patience)


@dataclass(frozen=True, kw_only=True)
class RunningOptions(Declared):
    """The devices, precision and checkpoints of a training."""

    section = "Devices and checkpoints"

    distribution_strategy: str = setting(
        "auto",
        "Where to train. auto takes --tpu if it is given, else the workers of TF_CONFIG, else "
        "every local GPU.",
        checks.one_of("auto", "one_device", "mirrored", "multi_worker_mirrored", "tpu"),
    )
    tpu: str | None = setting(None, "The name of the TPU to train on, or local on a TPU VM.")
    dtype: str = setting(
        "auto",
        "The precision of the computation. The weights stay float32. auto takes mixed_bfloat16 "
        "where that is faster, and otherwise float32.",
        checks.one_of("auto", "float32", "mixed_bfloat16", "mixed_float16"),
    )
    steps_per_execution: int | None = setting(
        None,
        "The number of training steps in one call to the devices. By default 1, or 100 with --tpu.",
        checks.COUNT,
    )
    execution: Execution = Execution()
    save_checkpoints_steps: int = setting(
        1000, "The number of training steps between checkpoints.", checks.COUNT
    )
    keep_checkpoint_max: int = setting(3, "The number of checkpoints that are kept.", checks.COUNT)
