"""`bert-zoo features`: chosen layers' vectors for each token, as JSON Lines, streamed."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert_zoo.data import examples, sentences
from keras_bert_zoo.errors import require
from keras_bert_zoo.runs import outputs
from keras_bert_zoo.runs.leave import Leave
from keras_bert_zoo.runs.options import DataOptions, ModelOptions
from keras_bert_zoo.tasks import loading
from keras_bert_zoo.training import progress
from keras_bert_zoo.training.traced import Traced

_DECIMALS = 6


def features(
    model: ModelOptions,
    data: DataOptions,
    leave: Leave,
    layers: Sequence[int],
    output_file: Path | None = None,
    batch_size: int = 32,
) -> None:
    """Layers count as in the original: 0 is the first block, -1 the last. One further back are the
    embeddings."""
    leave.spare_inputs(output_file or "/dev/stdout")
    found = examples.stream(
        sentences.read_texts_or_pairs, str(data.input_file), data.columns, False
    )
    overrides = {"pooling": "mean", **model.overrides}  # a pooling that is never used cannot matter
    embedder = loading.load(model.source, "embedding", model.revision, **overrides)
    depth, tokens = embedder.encoder.config.num_layers, embedder.tokenizer.vocabulary.tokens
    require(
        layers and all(-depth - 1 <= index < depth for index in layers),
        f"--layers must be from {-depth - 1} (the embeddings) to {depth - 1}, since the model has "
        f"{depth} blocks.",
    )

    def encode(texts: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        batch = embedder.windows(texts)
        states, layout = embedder.encoder.encode(batch)
        vectors = [layout.pad(states[index if index < 0 else index + 1]) for index in layers]
        return batch | {"vectors": tf.stack(vectors, axis=2)}

    def describe(batch: dict[str, np.ndarray], row: int) -> Iterator[dict[str, Any]]:
        for position in range(batch["lengths"][row]):
            vectors = batch["vectors"][row, position].astype(float).round(_DECIMALS).tolist()
            yield {
                "token": tokens[batch["input_ids"][row, position]],
                "start": int(batch["starts"][row, position]),
                "end": int(batch["ends"][row, position]),
                "layers": [{"index": i, "values": v} for i, v in zip(layers, vectors, strict=True)],
            }

    traced = Traced(encode)
    with (
        outputs.row_writer(output_file) as write,
        progress.bar("Encoding") as bar,
    ):
        while group := examples.take(found, batch_size):
            texts = {
                name: embedder.strings(column) for name, column in examples.unzip(group)[0].items()
            }
            batch = {name: value.numpy() for name, value in traced(texts).items()}
            for row, truncated in enumerate(batch["truncated"].tolist()):
                write({"features": list(describe(batch, row)), "truncated": truncated})
            bar.update(len(group))
