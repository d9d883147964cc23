"""What the gate looks at, and what earlier nights have taught it to expect.

A run keeps a copy of `Expected`, so new fields need defaults.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from infersweep.orchestrator.model.metrics import INTERACTIVITY, THROUGHPUT, split_class
from infersweep.orchestrator.results.rows import Row

SCORE = "score"
# A point that no longer has one of these has lost what it was measured for.
MAIN = (THROUGHPUT, INTERACTIVITY, "median_ttft")
TAILS = ("p99_ttft", "p99_tpot", "p99_e2el")
GATED = (*MAIN, *TAILS)

# For the median and for a tail.
_DEVIATIONS = {"ttft": (0.10, 0.20), "itl": (0.05, 0.20)}
_LEAST_SECONDS = {"ttft": 0.010, "e2el": 0.010, "tpot": 0.001, "itl": 0.001}
# The default noise counts for as many degrees of freedom as this, beside what was observed.
PRIOR_WEIGHT = 4
# The part of the default deviation that all points of a curve share, such as the node and the day.
SHARED = 0.5
# The default dip, in default deviations.
DIP = 3.3


def gated_for(rows: Sequence[Row]) -> tuple[str, ...]:
    """The metrics that the gate tests: the usual ones, those of classes, and those of targets."""
    classes = dict.fromkeys(name for row in rows for name in row.class_names)
    of_classes = (
        f"{name}.{metric}" for name in classes for metric in GATED if metric != THROUGHPUT
    )
    targeted = (target.metric for row in rows for target in row.targets)
    return tuple(dict.fromkeys((*GATED, *of_classes, *targeted)))


def default_deviation(metric: str) -> float:
    """The standard deviation of the logarithm of one measurement."""
    statistic, _, quantity = split_class(metric)[1].partition("_")
    typical, tail = _DEVIATIONS.get(quantity, (0.02, 0.08))
    return tail if statistic.startswith("p") else typical


def least_difference(metric: str) -> float:
    """The smallest difference that counts, in the metric's unit. A timer's jitter is more."""
    return _LEAST_SECONDS.get(metric.rpartition("_")[2], 0)


@dataclass(frozen=True)
class Noise:
    """Variances of one measurement's logarithm: a point's `own`, and what its curve `shared`.

    `dip` is how far one measurement in twenty falls, only to come back.
    """

    own: float
    shared: float
    dip: float = 0
    freedom: float = 0

    @classmethod
    def default(cls, metric: str) -> "Noise":
        return cls.of(default_deviation(metric) ** 2)

    @classmethod
    def of(cls, own: float, freedom: float = 0) -> "Noise":
        """Where nothing shows how much is shared."""
        return cls(own, own * SHARED**2 / 2, DIP * own**0.5, freedom)

    def updated(self, seen: "Noise") -> "Noise":
        weight = seen.freedom / (seen.freedom + PRIOR_WEIGHT)
        own = self.own + weight * (seen.own - self.own)
        shared = self.shared + weight * (seen.shared - self.shared)
        return Noise(own, shared, self.dip + weight * (seen.dip - self.dip), seen.freedom)


@dataclass(frozen=True)
class Level:
    """Where a point has been, as a logarithm that is signed so that more is better.

    `usual` and `anchor` are medians over so many nights. `recent` are the last nights since.
    """

    usual: float
    nights: int
    anchor: float
    anchor_nights: int
    since: str
    recent: Sequence[float] = ()


@dataclass(frozen=True)
class Expected:
    """`noise` is by series or kind, and `levels` by series and pace. Then both are by metric.

    `wavering` has the paces of each series that good nights have lately done without. `coverage`
    is how many of the baseline's points the run has to have. With `confirmed`, whatever is flagged
    is measured again.
    """

    noise: Mapping[str, Mapping[str, Noise]] = field(default_factory=dict)
    levels: Mapping[str, Mapping[str, Mapping[str, Level]]] = field(default_factory=dict)
    wavering: Mapping[str, Sequence[str]] = field(default_factory=dict)
    coverage: Literal["any", "some", "all"] = "any"
    confirmed: bool = False

    def noise_of(self, row: Row, metric: str) -> Noise:
        for name in (row.series, row.family):
            if found := self.noise.get(name, {}).get(metric):
                return found
        return Noise.default(metric)

    def level_of(self, row: Row, metric: str) -> Level | None:
        return self.levels.get(row.series, {}).get(row.place, {}).get(metric)


def efficiency(count: int) -> float:
    """The variance of a median of so many values, as a share of that of one."""
    return (1 if count < 3 else 1.4) / count
