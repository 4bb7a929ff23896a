"""Which processors each precision is for, and what this machine's is likely to do with it."""

from pathlib import Path

from keras_bert_zoo.backend import onednn
from keras_bert_zoo.errors import log, require

NEEDS = {
    "float32": "any processor",
    "bfloat16": "any processor, but is faster only on x86 with AVX-512 BF16 or AMX",
    "int8": "an x86 processor with VNNI or AMX, and no GPU",
}
_FLAGS = {
    "bfloat16": {"avx512_bf16", "amx_bf16"},
    "int8": {"avx512_vnni", "avx_vnni", "amx_int8"},
}
_WITHOUT = {
    "bfloat16": "AVX-512 BF16 or AMX. Without them, bfloat16 is slower than float32",
    "int8": "VNNI or AMX. Without them, int8's sums can saturate, and with only AVX2 it is "
    "hundreds of times slower than float32",
}
_NARROWEST = 256  # under which converting costs more than the products save
_CPU_INFO = Path("/proc/cpuinfo")


def flags() -> set[str]:
    """Empty where the system does not tell."""
    return set(_CPU_INFO.read_text().split()) if _CPU_INFO.exists() else set()


def gains(precision: str, hidden_size: int) -> bool:
    return bool(flags() & _FLAGS[precision]) and hidden_size >= _NARROWEST


def require_ops(precision: str) -> None:
    require(
        precision != "int8" or onednn.has_quantized_matmul(),
        f"int8 needs oneDNN's {onednn.QUANTIZED_MATMUL}, which this TensorFlow lacks. It is in the "
        "builds for x86. Use one of those, or float32.",
    )


def check(precision: str, hidden_size: int) -> None:
    require_ops(precision)
    if precision == "float32":
        return
    if not flags() & _FLAGS[precision]:
        log.warning("This processor does not show %s. Check the server's.", _WITHOUT[precision])
    if hidden_size < _NARROWEST:
        log.warning("At %d units, %s is smaller than float32, but slower.", hidden_size, precision)
