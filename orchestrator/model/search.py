"""A search, as a run stores it. New fields need defaults, so that old runs still open."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from infersweep.orchestrator.model.targets import Target
from infersweep.runners.pace import Pace

BEST, FRONTIER = "best", "frontier"
TOLERANCE = 0.02
# For a server that has never been timed.
GUESSED_START_SECONDS = 600.0


@dataclass(frozen=True)
class Size:
    """A server's GPUs. Each of the `workers` that decode has `worker_gpus`, in so many `ranks`."""

    gpus: int
    workers: int = 1
    worker_gpus: int = 1
    ranks: int = 1
    disaggregated: bool = False


@dataclass(frozen=True)
class Work:
    """A load, roughly. A point lasts `seconds`, or else for `rounds` requests of each user."""

    isl: int = 1024
    osl: int = 256
    rounds: float = 12
    seconds: float | None = None


@dataclass(frozen=True)
class Hint:
    """What a prior says of one pace. It is never a measurement."""

    level: float
    metrics: Mapping[str, float]


@dataclass(frozen=True, kw_only=True)
class Curve:
    """One job's server under one load, at the paces of one kind.

    Curves with one `question` compete. `rungs` are the paces that the recipe lists, and `spans`
    the ranges in which the same server may be measured between them. `traits` are the settings
    in which servers may differ beside their size.
    """

    job: str
    question: str
    measure: str = ""
    kind: str = "concurrency"
    size: Size
    work: Work = Work()
    rungs: tuple[float, ...]
    spans: tuple[tuple[float, float], ...] = ()
    traits: Mapping[str, str] = field(default_factory=dict)
    hints: tuple[Hint, ...] = ()

    @property
    def is_open(self) -> bool:
        """Whether its paces are rates or speeds, and not numbers of users."""
        return not self.kind.endswith("concurrency")

    def pace_at(self, level: float) -> Pace:
        """The pace at a level, without the rate that a number of users may cap."""
        if not self.is_open:
            return Pace(int(level))
        return Pace(speed=level) if self.kind == "speed" else Pace(request_rate=level)

    def seconds(self, level: float, throughput: float) -> float:
        """How long a point takes at that throughput per GPU."""
        tokens = self.work.rounds * level * (self.work.isl + self.work.osl)
        return self.work.seconds or tokens / (throughput * self.size.gpus)


@dataclass(frozen=True, kw_only=True)
class Search:
    """That of one recipe. A winner has met the targets in so many `measurements`.

    `budget` is in GPU-hours. `twins` has, for each job, the jobs of its accuracy twins.
    """

    recipe: str = ""
    curves: tuple[Curve, ...]
    targets: tuple[Target, ...] = ()
    goal: str = BEST
    tolerance: float = TOLERANCE
    measurements: int = 2
    budget: float | None = None
    twins: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @cached_property
    def jobs(self) -> frozenset[str]:
        """The ids of those that run only if the search wants them."""
        return frozenset(curve.job for curve in self.curves).union(*self.twins.values())

    def with_telling_traits(self) -> Self:
        """The search, without the traits that all of its curves share."""
        common = set.intersection(*(set(curve.traits.items()) for curve in self.curves))
        curves = (replace(c, traits=dict(sorted(c.traits.items() - common))) for c in self.curves)
        return replace(self, curves=tuple(curves))


@dataclass(frozen=True)
class Trial:
    """What one pace of the curve of that number has shown.

    One with `trouble` rules out its own pace and the higher ones, and so all at level 0. Any
    metrics that it has are estimates, from a part of the load. Trouble is `lasting` if a lighter
    load is unlikely to mend it.
    """

    curve: int
    level: float
    metrics: Mapping[str, float] = field(default_factory=dict)
    trouble: str = ""
    seconds: float = 0
    point: str = ""
    repeat: int = 0
    lasting: bool = False


@dataclass(frozen=True)
class Knowledge:
    """`starts` are the seconds that servers took to get ready, and `spent` is in GPU-seconds.

    `closed` are the jobs that cannot be started, each with the reason.
    """

    trials: tuple[Trial, ...] = ()
    starts: tuple[float, ...] = ()
    spent: float = 0
    closed: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Unmeasured:
    """Why a point was not measured, and what was expected of it."""

    reason: str
    predicted: Mapping[str, float] = field(default_factory=dict)
    for_budget: bool = False  # It was worth measuring.

    def __str__(self) -> str:
        figures = ", ".join(f"{name} {_roughly(value)}" for name, value in self.predicted.items())
        return f"not measured: {self.reason}" + (f"; predicted: {figures}" if figures else "")


def _roughly(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.10g}"
