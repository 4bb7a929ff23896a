"""keras-nlp's classifier under XLA, on batches that are padded to their longest row."""

import os
from pathlib import Path
from typing import Any

os.environ.update(KERAS_BACKEND="tensorflow", TF_ENABLE_ONEDNN_OPTS="1", TF_CPP_MIN_LOG_LEVEL="3")

import keras
import keras_nlp
import numpy as np
import safetensors
import tensorflow as tf
import tokenizers
import turns
from turns import Job


def _tokenized(tokenizer: Any, batch: dict[str, Any]) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
    columns = list(batch["x"].values())
    found = tokenizer.encode_batch(list(zip(*columns, strict=True)) if columns[1:] else columns[0])
    names = {"token_ids": "ids", "segment_ids": "type_ids", "padding_mask": "attention_mask"}
    x = {name: tf.constant([getattr(row, part) for row in found]) for name, part in names.items()}
    return x, tf.constant(batch["y"])


def finetune(job: Job) -> None:
    tokenizer = tokenizers.Tokenizer.from_file(str(Path(job["model"], "tokenizer.json")))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(128)
    backbone = keras_nlp.models.BertBackbone.from_preset(f"{job['model']}-preset")
    model = keras_nlp.models.BertTextClassifier(backbone, num_classes=2, preprocessor=None)
    with safetensors.safe_open(Path(job["model"], "model.safetensors"), "np") as stored:
        head = [stored.get_tensor(f"classifier.{name}").T for name in ("weight", "bias")]
    model.output_dense.set_weights(head)
    batches = [_tokenized(tokenizer, batch) for batch in job["batches"]]
    turns.send({"outputs": np.array(model(batches[0][0])).tolist()})

    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(
        keras.optimizers.AdamW(2e-5, global_clipnorm=1.0), loss, metrics=[], jit_compile=True
    )
    turns.take(lambda batch: model.train_on_batch(*batch), turns.in_order(job, batches))


if __name__ == "__main__":
    turns.serve(finetune)
