"""A target on a latency or on attainment, as typed."""

import math
import re
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal

from infersweep.orchestrator.inputs.errors import suggest
from infersweep.orchestrator.model.metrics import (
    ATTAINMENT,
    METRICS,
    TARGETABLE,
    Better,
    split_class,
)

CONFIDENCE = 0.95
_PER = {"ms": 1000, "%": 100}


@dataclass(frozen=True)
class Target:
    """Its `metric` may be that of one workload, or of one class of a mix: `chat.p99_ttft`."""

    metric: str
    at_most: bool
    value: float

    @property
    def load_class(self) -> str:
        return split_class(self.metric)[0]

    @property
    def base(self) -> str:
        return split_class(self.metric)[1]

    def met_by(self, metrics: Mapping[str, float]) -> bool:
        found = metrics.get(self.metric)
        return found is not None and (found <= self.value if self.at_most else found >= self.value)

    def miss(self, metrics: Mapping[str, float], at: str) -> str:
        found = f"{self.metric} was {metrics[self.metric]:.3g}"
        return f"{found} at {at}, past the target of {self.value:g}"

    @property
    def seconds(self) -> float:
        """Its limit as a latency."""
        return 1 / (self.value or math.ulp(1)) if self.metric.endswith("_intvty") else self.value

    @property
    def is_an_upper_bound_on_load(self) -> bool:
        """Whether more load can only make it harder to meet. A least latency is an exception."""
        return self.at_most == (METRICS[self.base].better is Better.LOWER)

    @property
    def requests_needed(self) -> int:
        """The fewest that show, if none of them misses, that its share of all requests is met."""
        tail = re.match(r"p([\d.]+)_", self.base)
        share = self.value if self.base == ATTAINMENT else float(tail[1]) / 100 if tail else 0
        return math.ceil(math.log(1 - CONFIDENCE, share)) if 0 < share < 1 else 1


def bearing_on(
    targets: Iterable[Target], workload: str, classes: Container[str] = ()
) -> tuple[Target, ...]:
    """Those that a load is held to. One that names the workload itself is on its whole load."""
    kept = []
    for target in targets:
        if not target.load_class or target.load_class in classes:
            kept.append(target)
        elif target.load_class == workload:
            kept.append(replace(target, metric=target.base))
    return tuple(kept)


def parse_target(text: str) -> Target:
    match = re.fullmatch(r"\s*([^<>]+?)\s*([<>])=?\s*(\d+(?:\.\d+)?)\s*(ms|s|%)?\s*", text, re.I)
    if not match:
        raise ValueError(f"`{text}` is not a target; write it like p99_ttft<2s or median_intvty>50")
    load_class, metric = split_class(match[1])
    metric, unit = metric.lower(), (match[4] or "").lower()
    if metric not in TARGETABLE:
        raise ValueError(f"`{metric}` is no latency; {suggest(metric, TARGETABLE)}")
    name = f"{load_class}.{metric}" if load_class else metric
    target = Target(name, match[2] == "<", float(Decimal(match[3]) / _PER.get(unit, 1)))
    if metric == ATTAINMENT and (target.at_most or target.value > 1 or unit in ("ms", "s")):
        raise ValueError(f"`{text}` is not a least share; write it like {ATTAINMENT}>99%")
    if metric != ATTAINMENT and unit == "%":
        raise ValueError(f"`{metric}` is no share; give its limit without the %")
    return target
