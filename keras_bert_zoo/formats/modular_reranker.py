"""Reads a cross-encoder whose head is sentence-transformers' modules, as Ettin's rerankers are.

Pooling, a dense layer, a norm and a dense layer to one score are ModernBERT's own classifier.
"""

import dataclasses
from pathlib import Path
from typing import Any

from keras_bert_zoo.errors import located, require
from keras_bert_zoo.formats import sentence_transformers as st
from keras_bert_zoo.formats.checkpoint import Weight
from keras_bert_zoo.formats.tensor_files import TensorFiles
from keras_bert_zoo.specs.encoder import EncoderConfig

_MODULE_EPSILON = 1e-5  # of its LayerNorm module, which has no setting for it


def read(
    folder: Path, config: EncoderConfig
) -> tuple[EncoderConfig, dict[str, Any], dict[str, Weight]]:
    """Returns the config with this head, a regression's settings, and the head's weights."""
    _, *modules = (
        path for _, path in st.modules_in(folder, "Transformer Pooling Dense LayerNorm Dense")
    )
    for path in modules:
        st.check_is_there(path, folder)
    pooling, first, norm, last = modules
    pooler, logits = st.read_dense(first, 0), st.read_dense(last, 0, output="scores")
    require(
        config.head_style.shares_pooler and config.layer_norm_epsilon == _MODULE_EPSILON,
        f"{folder}: a head of modules is supported only on a ModernBERT whose norm_eps is "
        f"{_MODULE_EPSILON}.",
    )
    is_plain = not (pooler.settings["adds_input"] or logits.settings["adds_input"])
    gives_score = (logits.settings["units"], logits.settings["activation"]) == (1, "identity")
    require(
        is_plain and gives_score and pooler.settings["units"] == config.hidden_size,
        f"{folder}: the head must be a Dense module of the encoder's width, a LayerNorm, and a "
        "Dense module with one output and no activation.",
    )
    with located(folder):
        config = dataclasses.replace(
            config,
            summary=st.read_pooling(pooling / "config.json")["pooling"],
            pooler_activation=pooler.settings["activation"],
            pooler_bias=pooler.settings["has_bias"],
        )
    length = st.stated_length(
        folder, config.max_length, "feature-extraction", "last_hidden_state", "token_embeddings"
    )
    activation = st.stated_activation(folder, "torch.nn.Sigmoid")
    require(activation, f"{folder}: a softmax over one score is not supported.")
    settings = {"max_seq_length": length, "score_activation": activation, "pairs": True}
    weights = {n.replace("head/dense_0", "encoder/pooler"): w for n, w in pooler.weights.items()}
    return config, settings, weights | _norm_and_logits(norm, logits, config.norm_bias)


def _norm_and_logits(norm: Path, logits: st.Embedder, has_norm_bias: bool) -> dict[str, Weight]:
    """Where the encoder's norms have no bias, the last layer's bias takes in this norm's."""
    tensors = TensorFiles(norm, str(norm))
    gamma, beta = (st.read_weight(tensors, f"norm.{name}", norm) for name in ("weight", "bias"))
    kernel, bias = (logits.weights.get(f"head/dense_0/{name}") for name in ("kernel", "bias"))
    assert kernel
    shift = beta.read() @ kernel.read() * (not has_norm_bias)
    total = shift + bias.read() if bias else shift
    return {
        "encoder/pooler_norm/gamma": gamma,
        **({"encoder/pooler_norm/beta": beta} if has_norm_bias else {}),
        "head/logits/kernel": kernel,
        "head/logits/bias": Weight(lambda: total, (bias or beta).stored_as),
    }
