"""A latency target, as typed."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from infersweep.orchestrator.inputs.errors import suggest
from infersweep.orchestrator.model.metrics import TARGETABLE


@dataclass(frozen=True)
class Target:
    metric: str
    at_most: bool
    value: float

    def met_by(self, metrics: Mapping[str, float]) -> bool:
        found = metrics.get(self.metric)
        return found is not None and (found <= self.value if self.at_most else found >= self.value)


def parse_target(text: str) -> Target:
    match = re.fullmatch(r"\s*([\w.]+)\s*([<>])=?\s*(\d+(?:\.\d+)?)\s*(ms|s)?\s*", text.lower())
    if not match:
        raise ValueError(f"`{text}` is not a target; write it like p99_ttft<2s or median_intvty>50")
    if match[1] not in TARGETABLE:
        raise ValueError(f"`{match[1]}` is no latency; {suggest(match[1], TARGETABLE)}")
    return Target(match[1], match[2] == "<", float(match[3]) / (1000 if match[4] == "ms" else 1))
