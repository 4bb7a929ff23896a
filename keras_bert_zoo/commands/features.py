"""`bert-zoo features`: chosen layers' vectors for each token, as JSON Lines, streamed."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert_zoo import progress
from keras_bert_zoo.backend.traced import Traced
from keras_bert_zoo.errors import require
from keras_bert_zoo.files.overwrite import OverwritePolicy
from keras_bert_zoo.prediction.writers import row_files
from keras_bert_zoo.readers import examples, sentences
from keras_bert_zoo.readers.sets import DataSource
from keras_bert_zoo.specs.commands import FeaturesOptions
from keras_bert_zoo.tasks import loading

_DECIMALS = 6


def features(options: FeaturesOptions) -> None:
    """Layers count as in the original: 0 is the first block, -1 the last. One further back are the
    embeddings."""
    model, layers = options.model, options.layers
    OverwritePolicy.of(options).spare_inputs(options.output_file or "/dev/stdout")
    inputs = DataSource(options.data).inputs(sentences.read_texts_or_pairs, options.data.columns())
    overrides = {"pooling": "mean", **model.overrides}  # a pooling that is never used cannot matter
    embedder = loading.load_trained(model.source, "embedding", model.revision, **overrides)
    depth, tokens = embedder.encoder.config.num_layers, embedder.tokenizer.vocabulary.tokens
    require(
        all(-depth - 1 <= index < depth for index in layers),
        f"--layers must be from {-depth - 1} (the embeddings) to {depth - 1}, since the model has "
        f"{depth} blocks.",
    )

    def encode(texts: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        windows = embedder.tokenizer.windows(texts)
        batch = windows.batch.as_dict()
        states, layout = embedder.encoder.encode(batch)
        vectors = [layout.pad(states[index if index < 0 else index + 1]) for index in layers]
        offsets = {"starts": windows.starts, "ends": windows.ends, "truncated": windows.truncated}
        return batch | offsets | {"vectors": tf.stack(vectors, axis=2)}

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
    with row_files.row_writer(options.output_file) as write, progress.bar("Encoding") as bar:
        while group := examples.take(inputs, options.eval_batch_size):
            texts = {n: embedder.tokenizer.starts(c) for n, c in examples.unzip(group)[0].items()}
            batch = {name: value.numpy() for name, value in traced(texts).items()}
            for row, truncated in enumerate(batch["truncated"].tolist()):
                write({"features": list(describe(batch, row)), "truncated": truncated})
            bar.update(len(group))
