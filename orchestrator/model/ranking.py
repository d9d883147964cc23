"""Which point is best, and which are on the Pareto frontier. Every command asks this module.

The report ranks in the browser, by `reporting/page/ranking.js`. The cases in tests/ranking.json
hold the two to the same answers.
"""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import Protocol, TypeVar

from infersweep.orchestrator.model.metrics import COSTS, INTERACTIVITY, THROUGHPUT, metric_called
from infersweep.orchestrator.model.results import Metrics
from infersweep.orchestrator.model.targets import Target
from infersweep.runners.pace import Pace


class Candidate(Protocol):
    """A point with its repeats taken together."""

    @property
    def metrics(self) -> Metrics:
        """The median of its repeats."""

    @property
    def repeats(self) -> Sequence[Metrics]:
        """The figures of each repeat. It may be empty if there is only one."""

    @property
    def pace(self) -> Pace: ...

    @property
    def gpus(self) -> int: ...

    @property
    def is_searched(self) -> bool: ...


C = TypeVar("C", bound=Candidate)


def median_of(repeats: Sequence[Metrics]) -> Metrics:
    """The median of each metric that all repeats have. A cost is that of the median throughput."""
    if len(repeats) == 1:
        return repeats[0]
    median = {}
    for name in repeats[0]:
        values = [metrics[name] for metrics in repeats if name in metrics]
        if len(values) < len(repeats):
            continue
        if name in COSTS and all(values):
            median[name] = 1 / statistics.median(1 / value for value in values)
        else:
            median[name] = statistics.median(values)
    return median


def is_overloaded(repeats: Sequence[bool]) -> bool:
    """Whether a point counts as overloaded, given which of its repeats were. It takes most."""
    return 2 * sum(repeats) > len(repeats)


def all_met(targets: Sequence[Target], metrics: Metrics) -> bool:
    return all(target.met_by(metrics) for target in targets)


def meets(point: Candidate, targets: Sequence[Target]) -> bool:
    """Its median has to meet every target, and so has one repeat. In a search, each repeat has.

    A search measures its leader again because, of many points, the leader may just be the luckiest.
    """
    repeats = [all_met(targets, metrics) for metrics in point.repeats] or [True]
    return all_met(targets, point.metrics) and (all if point.is_searched else any)(repeats)


def best(points: Iterable[C], targets: Sequence[Target]) -> C | None:
    """The most throughput per GPU that meets the targets. Of equals, the quickest, then the first.

    Servers that keep up with the same open loop for each GPU differ in throughput only by chance,
    so those are equals too.
    """
    rivals = [point for point in points if THROUGHPUT in point.metrics and meets(point, targets)]
    if not rivals:
        return None
    most = max(point.metrics[THROUGHPUT] for point in rivals)
    tops = [point for point in rivals if point.metrics[THROUGHPUT] == most]
    loads = {_load_per_gpu(point) for point in tops if point.pace.is_open}
    equals = (p for p in rivals if p.metrics[THROUGHPUT] == most or _load_per_gpu(p) in loads)
    return min(equals, key=lambda p: (p.metrics.get("mean_e2el", math.inf), -p.metrics[THROUGHPUT]))


def _load_per_gpu(point: Candidate) -> tuple[str, float]:
    return point.pace.kind, float(f"{point.pace.level / (point.gpus or 1):.9g}")


def frontier(points: Iterable[C], across: str = INTERACTIVITY, up: str = THROUGHPUT) -> list[C]:
    """The points that no other beats on both metrics, the best by `across` first."""
    signs = {name: metric_called(name).better for name in (across, up)}
    if not all(signs.values()):
        return []

    def position(point: C) -> tuple[float, float]:
        return signs[across] * point.metrics[across], signs[up] * point.metrics[up]

    placed = (point for point in points if across in point.metrics and up in point.metrics)
    last, unbeaten = (math.inf, -math.inf), []
    for point in sorted(placed, key=position, reverse=True):
        if position(point) == last or position(point)[1] > last[1]:
            last = position(point)
            unbeaten.append(point)
    return unbeaten
