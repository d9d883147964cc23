"""A row for every planned point, and the Pareto frontier among them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, TypeVar

from infersweep.orchestrator.cluster import Cluster
from infersweep.orchestrator.faults import Fault
from infersweep.orchestrator.planning.plan import Job, Point
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.records import Result, Status
from infersweep.orchestrator.runs.repeats import INTERACTIVITY as INTERACTIVITY
from infersweep.orchestrator.runs.repeats import THROUGHPUT as THROUGHPUT
from infersweep.orchestrator.runs.repeats import by_point, median_of, spread_of
from infersweep.orchestrator.runs.state import Attempt, JobState, read_states


@dataclass(frozen=True, kw_only=True)
class Row:
    """`artifacts` is relative to the run's folder, unless the point was reused."""

    id: str
    recipe: str
    kind: str
    shape: str
    workload: str
    concurrency: int
    gpus: int
    status: Status
    fault: Fault | None = None
    message: str | None = None
    attempts: int = 0
    reused: bool = False
    metrics: Mapping[str, float] = field(default_factory=dict)
    job: str
    model: str
    topology: str
    measure: str
    simulated: bool = False
    pareto: bool = False
    notes: tuple[str, ...] = ()
    evidence: tuple[str, ...] = ()
    artifacts: str | None = None
    reused_from: str | None = None
    measured: bool = False
    repeat: int = 0
    spread: str | None = None


def read_rows(run: RunFolder, states: Sequence[JobState] | None = None) -> list[Row]:
    cancelled = run.cancelled.exists()
    states = read_states(run) if states is None else states
    rows: list[Row] = []
    for state in states:
        image, own = state.job.image, job_rows(state, cancelled)
        if image and not image_of(state.job, run.manifest.cluster):
            note = f"the image {image} did not run, but what is installed on the node"
            own = (replace(r, notes=(*r.notes, note)) if r.measured else r for r in own)
        rows += own
    return with_frontier(rows)


def image_of(job: Job, cluster: Cluster) -> str | None:
    """The image that ran. An endpoint's is taken on trust."""
    return job.image if cluster.runs_images or not job.server.processes else None


def job_rows(state: JobState, cancelled: bool = False) -> Iterator[Row]:
    return (point_row(state, point, cancelled) for point in state.job.points)


def point_row(state: JobState, point: Point, cancelled: bool = False) -> Row:
    job = state.job
    attempts = [each for each in state.attempts if each.was_tried and point.id in each.points]
    last, reused = attempts[-1] if attempts else None, state.reused.get(point.id)
    own = reused.result if reused else last.results.get(point.id) if last else None
    status, result = _outcome(point, own, last, cancelled, state)
    artifacts = reused.artifacts if reused else None
    if last and last.folder.artifacts(point.id).is_dir():
        artifacts = str(last.folder.artifacts(point.id).relative_to(last.folder.run))
    failure = result.failure
    return Row(
        id=point.id,
        recipe=job.recipe,
        kind=job.kind,
        shape=job.shape,
        workload=point.workload,
        concurrency=point.concurrency,
        gpus=job.gpus,
        status=status,
        fault=failure.fault if failure else None,
        message=failure.message if failure else state.skipped.get(point.id),
        attempts=len(attempts),
        reused=bool(reused),
        reused_from=reused.run if reused else None,
        measured=bool(own),
        repeat=point.repeat,
        metrics=result.metrics,
        job=job.id,
        model=job.model,
        topology=job.topology,
        measure=point.measure,
        simulated=job.server.simulated,
        notes=result.notes,
        evidence=failure.evidence if failure else (),
        artifacts=artifacts,
    )


def _outcome(
    point: Point, own: Result | None, last: Attempt | None, cancelled: bool, state: JobState
) -> tuple[Status, Result]:
    """From the point's own result, or else from how its last attempt ended."""
    if own and not own.failure:
        return Status.OK, own
    if point.id in state.skipped:
        return Status.SKIPPED, Result(point.id)
    blank, ending = Result(point.id), last.ending if last else None
    again = state.ending or (state.attempts[-2].ending if len(state.attempts) > 1 else None)
    if not last or (again and point.id in again.retry and not state.live):
        return Status.CANCELLED if cancelled else Status.PENDING, blank
    if own and own.failure:
        # Its attempt goes on, and will be followed by another for it.
        waits = not ending and own.failure.fault is Fault.CRASHED
        return (Status.PENDING, blank) if waits else (Status.FAILED, own)
    if not ending:
        return Status.PENDING, blank
    return Status.FAILED if ending.failure else Status.CANCELLED, Result(point.id, ending.failure)


def with_frontier(rows: Sequence[Row]) -> list[Row]:
    """Mark the ok points that no other point of their model and load beats on both axes.

    Repeats compete as their median, and the one that is nearest to it gets the mark.
    """
    curves, changed = defaultdict(list), dict[str, Row]()
    for point in by_point(rows, lambda row: (row.job, row.measure, row.concurrency)):
        if ok := [row for row in point if row.status is Status.OK]:
            metrics = [row.metrics for row in ok]
            if spread := spread_of(metrics):
                changed |= {row.id: replace(row, spread=spread) for row in ok}
            if INTERACTIVITY in (median := median_of(metrics)):
                row = min(ok, key=lambda r: abs(r.metrics[THROUGHPUT] - median[THROUGHPUT]))
                curves[row.model, row.measure, row.simulated].append(_Point(row, median))
    for best in (point.row for curve in curves.values() for point in frontier(curve)):
        changed[best.id] = replace(changed.get(best.id, best), pareto=True)
    return [changed.get(row.id, row) for row in rows]


@dataclass(frozen=True)
class _Point:
    row: Row
    metrics: Mapping[str, float]


class Measured(Protocol):
    @property
    def metrics(self) -> Mapping[str, float]: ...


M = TypeVar("M", bound=Measured)


def frontier(rows: Iterable[M]) -> Iterator[M]:
    def position(row: M) -> tuple[float, float]:
        return row.metrics[INTERACTIVITY], row.metrics[THROUGHPUT]

    best = (math.inf, -math.inf)
    for row in sorted(rows, key=position, reverse=True):
        if position(row) == best or position(row)[1] > best[1]:
            best = position(row)
            yield row
