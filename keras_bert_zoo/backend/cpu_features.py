"""Which processors each precision is for, and what this machine's is likely to do with it."""

from pathlib import Path

from keras_bert_zoo.backend import onednn
from keras_bert_zoo.errors import log, require

NEEDS = {
    "float32": "any processor",
    "bfloat16": "any processor, but is faster only on x86 with AVX-512 BF16 or AMX",
    "int8": "any x86 processor, and no GPU",
}
_BFLOAT16_FLAGS = {"avx512_bf16", "amx_bf16"}
_NARROWEST = 256  # under which converting costs more than the products save
_CPU_INFO = Path("/proc/cpuinfo")


def flags() -> set[str]:
    """Empty where the system does not tell."""
    return set(_CPU_INFO.read_text().split()) if _CPU_INFO.exists() else set()


def gains_from_bfloat16(hidden_size: int) -> bool:
    return bool(flags() & _BFLOAT16_FLAGS) and hidden_size >= _NARROWEST


def require_ops(precision: str) -> None:
    require(
        precision != "int8" or onednn.has_quantized_matmul(),
        f"int8 needs oneDNN's {onednn.QUANTIZED_CONVOLUTION}, which this TensorFlow lacks. It "
        "is in the builds for x86. Use one of those, or float32.",
    )


def check(precision: str, hidden_size: int) -> None:
    require_ops(precision)
    if precision == "bfloat16" and not flags() & _BFLOAT16_FLAGS:
        log.warning(
            "This processor does not show AVX-512 BF16 or AMX. Without them, bfloat16 is slower "
            "than float32."
        )
    if precision != "float32" and hidden_size < _NARROWEST:
        log.warning("At %d units, %s is smaller than float32, but slower.", hidden_size, precision)
