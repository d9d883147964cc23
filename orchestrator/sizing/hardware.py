"""The table of GPUs, and which of them a hardware's name means."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

GIB = 2**30


@dataclass(frozen=True)
class GpuType:
    """`memory_gib` is what a program can have. `link_gbs` is one way, to another GPU.

    `tflops` are dense, for 16-bit weights. `fp8` and `fp4` are how many times as fast those are.
    So many `linked` GPUs share the link, and any others are reached over the network.
    """

    memory_gib: float
    bandwidth_tbs: float
    tflops: float
    fp8: float = 2
    fp4: float = 1
    link_gbs: float = 450
    linked: int = 8
    is_amd: bool = False

    def flops(self, weight_bytes: float) -> float:
        faster = self.fp4 if weight_bytes < 1 else self.fp8 if weight_bytes < 2 else 1
        return 1e12 * self.tflops * faster


# A name with no size stands for the largest, so that nothing is refused which may fit.
GPU_TYPES = {
    "a100": GpuType(79.3, 2.04, 312, fp8=1, link_gbs=300),
    "a100 40gb": GpuType(39.5, 1.56, 312, fp8=1, link_gbs=300),
    "l4": GpuType(22.3, 0.3, 121, link_gbs=32),
    "l40s": GpuType(44.5, 0.86, 362, link_gbs=32),
    "h100": GpuType(79.2, 3.35, 989),
    "h100 pcie": GpuType(79.2, 2, 756, link_gbs=64),
    "h100 nvl": GpuType(93.1, 3.9, 835, link_gbs=300, linked=2),
    "h200": GpuType(139.8, 4.8, 989),
    "b200": GpuType(179, 7.7, 2250, fp4=4, link_gbs=900),
    "b300": GpuType(268, 7.7, 2250, fp4=6.2, link_gbs=900),
    "gb200": GpuType(185, 8, 2500, fp4=4, link_gbs=900, linked=72),
    "gb300": GpuType(277, 8, 2500, fp4=6, link_gbs=900, linked=72),
    "mi300x": GpuType(192, 5.3, 1307, link_gbs=448, is_amd=True),
    "mi325x": GpuType(256, 6, 1307, link_gbs=448, is_amd=True),
    "mi355x": GpuType(288, 8, 2516, fp4=4, link_gbs=576, is_amd=True),
}


def gpu_type(hardware: str, added: Mapping[str, GpuType]) -> GpuType | None:
    """The one that has the most words, all of them in the name. One that was `added` comes first.

    None if the name has no kind of GPU, or several.
    """
    for table in (added, GPU_TYPES):
        named = {_words(name): gpu for name, gpu in table.items()}
        found = [words for words in named if words <= _words(hardware)]
        if longest := max(found, key=len, default=None):
            return named[longest] if all(words <= longest for words in found) else None
    return None


def _words(name: str) -> frozenset[str]:
    return frozenset(re.findall("[a-z0-9]+", name.lower()))
