"""Which processors each precision is for, and what this machine's is likely to do with it."""

from pathlib import Path

from keras_bert_zoo.errors import log, require

ANY = "any processor"
_NEEDS = {
    "float32": ANY,
    "bfloat16": "any processor, but is faster only on x86 with AVX-512 BF16 or AMX",
    "int8": "any x86 processor, and no GPU",
}
_BFLOAT16_FLAGS = {"avx512_bf16", "amx_bf16"}
_NARROWEST = 256  # under which converting costs more than the products save
_NARROWEST_TO_TRAIN = 512  # 384 units gain only a tenth
_CPU_INFO = Path("/proc/cpuinfo")


def flags() -> set[str]:
    """Empty where the system does not tell."""
    return set(_CPU_INFO.read_text().split()) if _CPU_INFO.exists() else set()


def trains_faster_in_bfloat16(hidden_size: int) -> bool:
    return bool(flags() & _BFLOAT16_FLAGS) and hidden_size >= _NARROWEST_TO_TRAIN


def lacks_vnni() -> bool:
    """Whether this is an x86 processor without instructions for int8 products."""
    return "avx2" in (own := flags()) and not own & {"avx_vnni", "avx512_vnni"}


def usable_cores() -> int:
    import joblib  # slow to import. It knows a container's share of the cores

    return joblib.cpu_count()


def has_int8_ops() -> bool:
    """Whether TensorFlow has them. LiteRT has its own, on every processor."""
    from keras_bert_zoo.backend import onednn  # which imports TensorFlow

    return onednn.has_quantized_matmul()


def needs(precision: str) -> str:
    """Returns what a SavedModel that is traced on this machine runs on."""
    return _NEEDS[precision] if precision != "int8" or has_int8_ops() else ANY


def require_int8_ops() -> None:
    require(
        has_int8_ops(),
        "this SavedModel needs oneDNN's int8 ops, which only TensorFlow's builds for x86 have. "
        "Export the model again, and leave --runtime at auto, so that LiteRT runs it.",
    )


def check(precision: str, hidden_size: int) -> None:
    """Warns where TensorFlow would be slower in this precision than in float32."""
    if precision == "int8" and not has_int8_ops():
        log.warning(
            "This TensorFlow has no int8 ops, so the SavedModel multiplies in float32, and is slow "
            "in TF-Serving. `bert-zoo serve` and `predict` run it in int8, with LiteRT."
        )
    if precision == "bfloat16" and not flags() & _BFLOAT16_FLAGS:
        log.warning(
            "This processor does not show AVX-512 BF16 or AMX. Without them, bfloat16 is slower "
            "than float32."
        )
    if precision != "float32" and hidden_size < _NARROWEST:
        log.warning(
            "At %d units, %s is smaller than float32, but slower in TensorFlow.",
            hidden_size,
            precision,
        )
