"""Folders in the spellings of today's released embedders and rerankers, with random weights."""

import sentence_transformers as st
import torch
import transformers
from sentence_transformers.sentence_transformer import modules


def save_ettin_reranker(model, folder, pairs):
    torch.manual_seed(0)
    first = modules.Transformer(model)
    width = first.get_embedding_dimension()
    norm = modules.LayerNorm(width)
    for weight in norm.parameters():
        weight.data += torch.randn(width) / 3
    layers = [
        first,
        modules.Pooling(width, pooling_mode="cls"),
        modules.Dense(width, width, bias=False, activation_function=torch.nn.GELU()),
        norm,
        modules.Dense(
            width, 1, activation_function=torch.nn.Identity(), module_output_name="scores"
        ),
    ]
    reranker = st.CrossEncoder(modules=layers, num_labels=1, activation_fn=torch.nn.Identity())
    reranker.save(folder, create_model_card=False)
    return st.CrossEncoder(folder).predict(pairs).tolist()


def save_in_released_names(model, folder, head, inputs):
    """transformers writes the released names of the weights, from its own table of them."""
    network = getattr(transformers, f"AutoModel{head}").from_pretrained(model)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    weights = transformers.core_model_loading.revert_weight_conversion(
        type(network)(network.config), network.state_dict()
    )
    network.save_pretrained(folder, state_dict=weights, save_original_format=False)
    tokenizer.save_pretrained(folder)
    with torch.no_grad():
        return network.eval()(**tokenizer(**inputs, padding=True, return_tensors="pt"))[0].tolist()


def main(model, folder, pairs=None, **job):
    if pairs:
        return save_ettin_reranker(model, folder, pairs)
    return save_in_released_names(model, folder, **job)
