"""What each engine's flags say of how a worker uses the memory of its GPUs."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from infersweep.runners.launch import Args

# The bytes of a weight with its scales, by the words that name its form. The smallest comes first.
_WEIGHT_BYTES = {
    r'bits": [123]\b': 0.125,
    r"mxfp4": 0.53,
    r"fp4": 0.5625,
    r'int4|w4|bits": 4|4bit": true|^awq|^gptq': 0.52,
    r'fp8|int8|w8|bits": 8|8bit": true': 1,
}
# With one of these flags the model, or where its weights are kept, is not as its files say.
_ALTERING = re.compile(
    r"cpu-offload|offload-(group|mode|backend)|overrid(es|e-args)|model-kwargs|^kt-|^config$"
    r"|hf-config-path|^device$|elastic|hisparse|^(model-loader|quantization)-config|torchao"
)
SHARE_FLAGS = ("gpu-memory-utilization", "mem-fraction-static")


@dataclass(frozen=True, kw_only=True)
class MemoryUse:
    """Weights and cache take a `share` of a GPU, and surely no more than the `most_share`.

    Of what the weights leave, the cache gets `cache_share`, unless `cache_bytes` on each GPU or
    `cache_tokens` on each rank set its size. It refuses to start with no room for its `context`.
    The `offload_` fields give the cache in host memory, in bytes for a worker or as a multiple.
    """

    share: float = 0.9
    most_share: float = 1
    cache_share: float = 1
    step_tokens: int = 8192
    cache_bytes: int | None = None
    cache_tokens: int | None = None
    cache_shards: int = 1
    kv_bytes: float | None = None
    float_bytes: int = 2
    weight_bytes: float | None = None
    context: int = 0
    sequences: int = 0  # for which it keeps room to sample
    offload_bytes: float = 0
    offload_ratio: float = 0
    shares_mlp: bool = False  # Its data-parallel ranks split all but attention.
    is_certain: bool = False  # Nothing else bears on it.


def weight_bytes_of(text: str) -> float | None:
    """What a quantized weight takes, by the text that tells its method."""
    found = (size for words, size in _WEIGHT_BYTES.items() if re.search(words, text, re.I))
    return next(found, None)


def amount(args: Args, *flags: str) -> float | None:
    """The first of these flags that has a positive number."""
    for flag in flags:
        with suppress(TypeError, ValueError, KeyError):
            if 0 < (value := float(args[flag])) < float("inf"):
                return value
    return None


def common_use(args: Args, kv_type: Any) -> dict[str, Any]:
    """The fields of a `MemoryUse` that all engines spell alike."""
    method, form = str(args.get("quantization") or ""), args.get("load-format", "auto")
    is_altered = any(value and _ALTERING.search(flag) for flag, value in args.items())
    is_unknown = bool(method) and not (
        weight_bytes_of(method) or method.startswith(("modelopt", "compressed"))
    )
    kv_bytes = None
    if kv_type and kv_type != "auto":
        kv_bytes = 2 if "16" in str(kv_type) else 1 if "8" in str(kv_type) else 0.25
    return {
        "kv_bytes": kv_bytes,
        "float_bytes": 4 if args.get("dtype") in ("float", "float32") else 2,
        "weight_bytes": weight_bytes_of(method),
        "is_certain": not (is_altered or is_unknown or form in ("gguf", "bitsandbytes")),
    }


def section(args: Args, flag: str) -> Mapping[str, Any]:
    return found if isinstance(found := args.get(flag), Mapping) else {}
