"""BERT (Devlin et al. 2019), with the miniatures of Turc et al. 2019."""

from keras_bert_zoo.families.family import Family, sized

MINIATURES = {"tiny": (2, 128), "mini": (4, 256), "small": (4, 512), "medium": (8, 512)}
_IDS = {s: f"google/bert_uncased_L-{n}_H-{h}_A-{h // 64}" for s, (n, h) in MINIATURES.items()}

FAMILY = Family(
    "bert",
    "Bert",
    models={
        **{_IDS[size]: sized(*shape) for size, shape in MINIATURES.items()},
        "google-bert/bert-base-uncased": sized(12, 768),
        "google-bert/bert-base-cased": sized(12, 768, vocab_size=28996),
        "google-bert/bert-base-multilingual-uncased": sized(12, 768, vocab_size=105879),
        "google-bert/bert-base-multilingual-cased": sized(12, 768, vocab_size=119547),
        "google-bert/bert-base-chinese": sized(12, 768, vocab_size=21128),
        "google-bert/bert-large-uncased": sized(24, 1024),
        "google-bert/bert-large-cased": sized(24, 1024, vocab_size=28996),
        "google-bert/bert-large-uncased-whole-word-masking": sized(24, 1024),
        "google-bert/bert-large-cased-whole-word-masking": sized(24, 1024, vocab_size=28996),
        "sentence-transformers/all-MiniLM-L6-v2": sized(6, 384, num_heads=12),
        "intfloat/e5-small-v2": sized(12, 384, num_heads=12),
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": sized(
            12, 384, num_heads=12, vocab_size=250037
        ),
    },
    short_names={repository: f"bert-{size}" for size, repository in _IDS.items()},
    is_default=True,
    keras_nlp_fixes={"activation": "gelu_tanh", "layer_norm_epsilon": 1e-12},
)
