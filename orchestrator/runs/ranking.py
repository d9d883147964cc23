"""Which rows are on the Pareto frontier, and which is the answer to its recipe's targets."""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

from infersweep.orchestrator.model.faults import Fault
from infersweep.orchestrator.model.metrics import INTERACTIVITY, THROUGHPUT
from infersweep.orchestrator.model.plan import Job
from infersweep.orchestrator.model.ranking import by_point, is_overloaded, median_of, spread_of
from infersweep.orchestrator.model.targets import Target
from infersweep.orchestrator.results.rows import Row
from infersweep.orchestrator.runs.records import Status
from infersweep.runners.pace import Pace

# By the name of the recipe.
Targets = Mapping[str, Sequence[Target]]


def targets_of(jobs: Iterable[Job]) -> Targets:
    return {job.recipe: job.stop.targets for job in jobs if job.stop}


@dataclass(frozen=True)
class _Point:
    """The median of a point's repeats, and the row that is nearest to it."""

    row: Row
    metrics: Mapping[str, float]

    @property
    def pace(self) -> Pace:
        return self.row.pace


def _ok_repeats(rows: Iterable[Row]) -> Iterator[list[Row]]:
    for point in by_point(
        rows, lambda row: (row.job, row.measure, row.pace, row.recipe, row.topology, row.workload)
    ):
        if ok := [row for row in point if row.status is Status.OK]:
            yield ok


def _competing(repeats: Iterable[Sequence[Row]]) -> Iterator[_Point]:
    for ok in repeats:
        median = median_of([row.metrics for row in ok])
        if THROUGHPUT in median and not is_overloaded(ok):
            steady = (row for row in ok if not row.overloaded)
            row = min(steady, key=lambda row: abs(row.metrics[THROUGHPUT] - median[THROUGHPUT]))
            yield _Point(row, median)


def with_frontier(rows: Sequence[Row]) -> list[Row]:
    """Mark the ok points that no other point of their model and load beats on both axes."""
    curves, spreads = defaultdict(list), dict[str, str]()
    repeats = list(_ok_repeats(rows))
    for ok in repeats:
        if spread := spread_of([row.metrics for row in ok]):
            spreads |= dict.fromkeys((row.id for row in ok), spread)
    for point in _competing(repeats):
        if INTERACTIVITY in point.metrics:
            curves[point.row.model, point.row.measure, point.row.simulated].append(point)
    marked = {point.row.id for curve in curves.values() for point in frontier(curve)}
    return [
        replace(row, pareto=row.id in marked, spread=spreads.get(row.id))
        if row.id in marked or row.id in spreads
        else row
        for row in rows
    ]


def with_best(rows: Sequence[Row], targets: Targets, winners: Container[str] = ()) -> list[Row]:
    """Mark the most throughput per GPU that meets every target, for each recipe, model and load.

    A topology whose twin has missed its floor is no answer, however fast it is. Of a search's
    points, only its `winners` are.
    """
    wrong = {(row.recipe, row.topology) for row in rows if row.fault is Fault.ACCURACY}
    rivals = defaultdict(list)
    for point in _competing(_ok_repeats(r for r in rows if not r.search or r.id in winners)):
        row = point.row
        meets = all(target.met_by(point.metrics) for target in targets.get(row.recipe, ()))
        if meets and (row.recipe, server_label(row.topology, row.workload)) not in wrong:
            rivals[row.recipe, row.model, row.measure, row.simulated].append(point)
    marked = {id(winner(points).row) for points in rivals.values()}
    return [replace(row, best=True) if id(row) in marked else row for row in rows]


def server_label(topology: str, workload: str) -> str:
    """As its twin has it: without the values of a matrix over the workload, which end it."""
    return topology.partition(f" {workload}.")[0]


class Measured(Protocol):
    @property
    def metrics(self) -> Mapping[str, float]: ...


class Paced(Measured, Protocol):
    @property
    def pace(self) -> Pace: ...


M = TypeVar("M", bound=Measured)
P = TypeVar("P", bound=Paced)


def winner(points: Sequence[P]) -> P:
    """The most throughput per GPU, and then the quickest answers.

    Servers that keep up with one open loop on as many GPUs differ in throughput only by chance.
    """

    def load(point: P) -> tuple[Pace, int]:
        metrics = point.metrics
        return point.pace, round(metrics.get("total_tput", 0) / (metrics[THROUGHPUT] or 1))

    top = max(points, key=lambda point: point.metrics[THROUGHPUT])
    tied = [point for point in points if top.pace.is_open and load(point) == load(top)]
    return min([top, *tied], key=lambda point: point.metrics.get("mean_e2el", math.inf))


def frontier(rows: Iterable[M]) -> Iterator[M]:
    def position(row: M) -> tuple[float, float]:
        return row.metrics[INTERACTIVITY], row.metrics[THROUGHPUT]

    best = (math.inf, -math.inf)
    for row in sorted(rows, key=position, reverse=True):
        if position(row) == best or position(row)[1] > best[1]:
            best = position(row)
            yield row
