"""How many bytes a model's weights take, by the way in which a worker splits them."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any

from infersweep.orchestrator.sizing.architecture import Architecture
from infersweep.runners.engines.memory import weight_bytes_of
from infersweep.runners.model_files import ModelFiles


class Part(Enum):
    EXPERTS = auto()  # The routed ones, which all of a worker's GPUs share.
    KEYS = auto()  # They cannot be split further than by their heads.
    ATTENTION = auto()
    WHOLE = auto()  # Each GPU has a copy.
    EMBEDDING = auto()
    OTHER_SENSES = auto()  # An engine may be told to leave them out.
    REST = auto()


# The first that a tensor's name matches says which part it is of.
_PARTS = {
    Part.OTHER_SENSES: re.compile(r"vis(ion|ual)|audio|image|projector"),
    Part.EXPERTS: re.compile(r"\.experts\."),
    Part.WHOLE: re.compile(r"norm|_a_proj|\.(gate|router)(\.|$)"),
    Part.KEYS: re.compile(r"\.[kv]_proj"),
    Part.ATTENTION: re.compile(r"attn|attention"),
    Part.EMBEDDING: re.compile(r"embed"),
    Part.REST: re.compile(""),
}
_NEVER_QUANTIZED = re.compile(r"embed|lm_head|norm|\.(gate|router)(\.|$)")
_LISTS_OF_EXCEPTIONS = (
    "modules_to_not_convert",
    "ignore",
    "exclude",
    "exclude_modules",
    "ignored_layers",
)
_LAYER = re.compile(r"layers\.(\d+)\.")
# For a method that the config names and that is not known here.
GUESSED_BYTES = 0.5


@dataclass(frozen=True)
class Checkpoint:
    """A model as it is stored."""

    files: ModelFiles

    def labelled(self, precision: str | None) -> "Checkpoint":
        """Where a label names a smaller form than the config does, the label may be right."""
        size = weight_bytes_of(precision or "")
        if not size or self.files.tensors or size >= (self._expert_bytes or self.weight_bytes or 2):
            return self
        config = {**self.architecture.config, "text_config": None, "quantization_config": None}
        return Checkpoint(ModelFiles(config, {"quant_method": precision}, is_the_one=False))

    @cached_property
    def architecture(self) -> Architecture:
        return Architecture.of(self.files.config)

    @cached_property
    def quantization(self) -> Mapping[str, Any]:
        found = (self.files.quantization, self.architecture.config.get("quantization_config"))
        return {k: x for each in found if isinstance(each, Mapping) for k, x in each.items()}

    @cached_property
    def weight_bytes(self) -> float | None:
        """Of one quantized weight. None if there is none, or its method is not known."""
        told = {key: value for key, value in self.quantization.items() if not _is_aside(key)}
        return weight_bytes_of(json.dumps(told))

    @property
    def _expert_bytes(self) -> float | None:
        fields = {**self.architecture.config, **self.quantization}
        return weight_bytes_of(str(fields.get("expert_dtype")))

    @property
    def kv_bytes(self) -> int | None:
        """Of one number in the cache, if the model itself asks for a small one."""
        keys = ("kv_cache_scheme", "kv_cache_quant_algo")
        return 1 if any(map(self.quantization.get, keys)) else None

    @property
    def block(self) -> int:
        """So many weights in a row share a scale, and have to stay on one GPU."""
        size = self.quantization.get("weight_block_size")
        return size[0] if isinstance(size, list) and size and type(size[0]) is int else 1

    @property
    def is_certain(self) -> bool:
        """Whether it surely has as many bytes as are counted."""
        is_known = self.architecture.is_familiar and bool(
            self.weight_bytes or not self.quantization
        )
        return self.files.is_the_one and (bool(self.files.tensors) or is_known)

    @cached_property
    def active(self) -> float:
        """The weights that one token goes through."""
        shares = {Part.EXPERTS: self.architecture.chosen, Part.EMBEDDING: 0}
        return sum(n * shares.get(_part_of(name), 1) for name, n in self.architecture.tensors())

    def bytes_by_part(self, plain: float, quantized: float | None) -> Counter[Part]:
        """A float takes `plain` bytes. An engine may have `quantized` a model that was not."""
        found = Counter[Part]()
        for (part, is_linear), (floats, fixed) in self._totals.items():
            each = quantized if quantized and is_linear and not self.quantization else plain
            found[part] += round(floats * each + fixed)
        return found

    @cached_property
    def _totals(self) -> dict[tuple[Part, bool], tuple[float, float]]:
        totals: dict[tuple[Part, bool], tuple[float, float]] = {}
        for name, floats, fixed in self._stored() if self.files.tensors else self._foreseen():
            key = _part_of(name), not _NEVER_QUANTIZED.search(name)
            before = totals.get(key, (0, 0))
            totals[key] = before[0] + floats, before[1] + fixed
        return totals

    def _stored(self) -> Iterator[tuple[str, float, float]]:
        """Each tensor's floats, which an engine converts, and its other bytes."""
        is_tied, layers = (
            self.architecture.config.get("tie_word_embeddings"),
            self.architecture.layers,
        )
        for name, (floats, size) in self.files.tensors.items():
            layer = _LAYER.search(name)
            is_a_draft = "mtp" in name or bool(layer and layers and int(layer[1]) >= layers)
            if not (is_a_draft or (is_tied and "lm_head" in name)):
                yield (name, floats, 0) if floats and "scale" not in name else (name, 0, size)

    def _foreseen(self) -> Iterator[tuple[str, float, float]]:
        usual = self.weight_bytes or GUESSED_BYTES
        of_experts = self._expert_bytes or usual
        exceptions = list(_exceptions(self.quantization))
        for name, count in self.architecture.tensors() if self.architecture.is_readable else ():
            is_plain = not self.quantization or _NEVER_QUANTIZED.search(name)
            if is_plain or any(each.search(name) for each in exceptions):
                yield name, count, 0
            else:
                yield name, 0, count * (of_experts if _part_of(name) is Part.EXPERTS else usual)


def _part_of(name: str) -> Part:
    return next(part for part, pattern in _PARTS.items() if pattern.search(name))


def _is_aside(key: str) -> bool:
    return key in _LISTS_OF_EXCEPTIONS or key.startswith(("kv_cache", "expert_dtype"))


def _exceptions(quantization: Mapping[str, Any]) -> Iterator[re.Pattern[str]]:
    """What the names of the tensors match that were left as they are."""
    lists = filter(lambda each: isinstance(each, list), map(quantization.get, _LISTS_OF_EXCEPTIONS))
    names = {str(name).replace("language_model.", "") for each in lists for name in each or ()}
    globs = [re.escape(name).replace(r"\*", ".*") for name in names if not name.startswith("re:")]
    if globs:
        yield re.compile(rf"(^|\.)({'|'.join(globs)})(\.|$)")
    for name in (name for name in names if name.startswith("re:")):
        with suppress(re.error):
            yield re.compile(name.removeprefix("re:"))
