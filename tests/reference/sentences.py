"""What sentence-transformers makes of some texts, and folders as it saves them."""

import sentence_transformers as st
import torch
from sentence_transformers.sentence_transformer import modules


def build(model, folder, pooling, dense=(), normalize=False, transformer=None, **options):
    torch.manual_seed(0)
    first = modules.Transformer(model, **transformer or {})
    width = first.get_embedding_dimension()
    layers = [first, modules.Pooling(width, **pooling)]
    for layer in dense:
        activation = getattr(torch.nn, layer.pop("activation"))()
        layers += [modules.Dense(width, activation_function=activation, **layer), modules.Dropout()]
        width = layer["out_features"]
    layers += [modules.Normalize()] * normalize
    st.SentenceTransformer(modules=layers, **options).save(folder, create_model_card=False)


def answer(model, texts, **options):
    if isinstance(texts[0], list):
        return st.CrossEncoder(model).predict(texts).tolist()
    return st.SentenceTransformer(model).encode(texts, **options).tolist()


def main(model, texts=None, folder=None, activation=None, **options):
    if activation:
        st.CrossEncoder(model, activation_fn=getattr(torch.nn, activation)()).save(folder)
    elif folder:
        build(model, folder, **options)
    return answer(folder or model, texts, **{} if folder else options)
