"""A search, as a run stores it. New fields need defaults, so that old runs still open."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from infersweep.orchestrator.model.metrics import MUCH_REUSE
from infersweep.orchestrator.model.targets import Target, bearing_on
from infersweep.orchestrator.model.tuning import Knob, Variant
from infersweep.runners.pace import Pace

BEST, FRONTIER = "best", "frontier"
TOLERANCE = 0.02
# For a server that has never been timed.
GUESSED_START_SECONDS = 600.0
# The share of its prompts that a trace of conversations repeats, if that cannot be read from it.
USUAL_REUSE = 0.8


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
    """A load, roughly. A point lasts `seconds`, or else for `rounds` requests of each user.

    An endless cache would hit the share `reuse` of a trace's prompts. A real one is expected to
    give way at `cliff` users for each prompt that it can hold.
    """

    isl: int = 1024
    osl: int = 256
    rounds: float = 12
    seconds: float | None = None
    reuse: float = 0
    cliff: float = 0.9

    @property
    def has_a_cliff(self) -> bool:
        return self.reuse >= MUCH_REUSE


@dataclass(frozen=True)
class Speed:
    """The seconds that a worker is guessed to take: for a `prompt`, and for a step.

    A step has a `fixed` part, a part for `each` user, and a part for reading all `experts`, of
    which one token needs the share that is `chosen`.
    """

    fixed: float
    each: float
    prompt: float
    experts: float = 0
    chosen: float = 1

    def step(self, users: Any) -> Any:
        """It takes a number or an array."""
        return self.fixed + self.each * users + self.experts * (1 - (1 - self.chosen) ** users)

    def tpot(self, users: Any, stall: float) -> Any:
        """Between two of its tokens, a user waits for the share `stall` of each other's prompt."""
        return self.step(users) + (users - 1) * stall * self.prompt


@dataclass(frozen=True, kw_only=True)
class Crew:
    """The workers of one role. Workers of one `kind` differ only in the next three.

    Each has `gpus`, of which so many `shards` split every weight, and may use a `share` of their
    memory. The rest is guessed. A user who is served takes up `user_tokens` of `kv_tokens`, and
    host memory keeps `offloaded` tokens.
    """

    workers: int = 1
    kind: str = ""
    gpus: int = 1
    shards: int = 1
    share: float = 1
    kv_tokens: float | None = None
    user_tokens: float | None = None
    offloaded: float = 0
    speed: Speed | None = None

    @property
    def worker(self) -> tuple[str, int, int, float]:
        """The same for workers that are."""
        return self.kind, self.gpus, self.shards, self.share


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
    in which servers may differ beside their size. `crews` are by role, and an `obstacle` says why
    the server cannot start. A listed server may have `knobs` to tune, and one that has been made
    with them is a `variant`. Its load is the `workload`, which may be a mix of `classes`.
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
    crews: Mapping[str, Crew] = field(default_factory=dict)
    obstacle: str = ""
    knobs: tuple[Knob, ...] = ()
    variant: Variant | None = None
    workload: str = ""
    classes: tuple[str, ...] = ()

    @property
    def is_open(self) -> bool:
        """Whether its paces are rates or speeds, and not numbers of users."""
        return not self.kind.endswith("concurrency")

    @property
    def reading(self) -> Crew:
        """The workers that read prompts, and keep their prefixes."""
        return self.crews.get("prefill") or self.writing

    @property
    def writing(self) -> Crew:
        """The workers that write answers."""
        return self.crews.get("decode") or self.crews.get("agg") or Crew(workers=self.size.workers)

    @property
    def is_one_of_each(self) -> bool:
        return all(crew.workers == 1 for crew in self.crews.values())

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

    `budget` is in GPU-hours. `twins` has, for each job, the jobs of its accuracy twins. The
    `unmade` variants were refused before they had a job.
    """

    recipe: str = ""
    curves: tuple[Curve, ...]
    targets: tuple[Target, ...] = ()
    goal: str = BEST
    tolerance: float = TOLERANCE
    measurements: int = 2
    budget: float | None = None
    twins: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    unmade: tuple[Variant, ...] = ()

    @property
    def is_tuned(self) -> bool:
        return any(curve.knobs for curve in self.curves)

    @property
    def listed(self) -> tuple[Curve, ...]:
        """The curves of the recipe as it was written. They come first."""
        return tuple(curve for curve in self.curves if not curve.variant)

    @cached_property
    def jobs(self) -> frozenset[str]:
        """The ids of those that run only if the search wants them."""
        return frozenset(curve.job for curve in self.curves).union(*self.twins.values())

    def targets_of(self, curve: Curve) -> tuple[Target, ...]:
        return bearing_on(self.targets, curve.workload, curve.classes)

    def targets_in(self, question: str) -> tuple[Target, ...]:
        return self.targets_of(next(each for each in self.curves if each.question == question))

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
    load is unlikely to mend it. `start` is the number of the job's attempt that measured it.
    """

    curve: int
    level: float
    metrics: Mapping[str, float] = field(default_factory=dict)
    trouble: str = ""
    seconds: float = 0
    point: str = ""
    repeat: int = 0
    lasting: bool = False
    start: int = 0


@dataclass(frozen=True)
class Shortage:
    """The workers of a `role` ran out of memory while they loaded. It may not be known which.

    It is `of_the_share` if the engine said that its share of the memory was too small.
    """

    job: str
    role: str = ""
    of_the_share: bool = False


@dataclass(frozen=True)
class Knowledge:
    """`starts` are the seconds that servers took to get ready, and `spent` is in GPU-seconds.

    `closed` are the jobs that cannot be started, each with the reason. Those of them that ran out
    of memory have their `shortages`, and the `unlucky` have failed in a way that no flag causes.
    """

    trials: tuple[Trial, ...] = ()
    starts: tuple[float, ...] = ()
    spent: float = 0
    closed: Mapping[str, str] = field(default_factory=dict)
    shortages: tuple[Shortage, ...] = ()
    unlucky: tuple[str, ...] = ()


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
