"""A row for every planned point, and the Pareto frontier among them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Protocol, TypeVar

from infersweep.orchestrator.model.coordinates import Coordinates
from infersweep.orchestrator.model.faults import Failure, Fault
from infersweep.orchestrator.model.metrics import INTERACTIVITY, THROUGHPUT
from infersweep.orchestrator.model.plan import Job, Point
from infersweep.orchestrator.model.repeats import by_point, median_of, spread_of
from infersweep.orchestrator.model.results import Result
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.provenance import digest_of, hardware_of, image_of, sizes_of
from infersweep.orchestrator.runs.records import Status
from infersweep.orchestrator.runs.state import Attempt, JobState, read_states

_TORN = Failure(Fault.CRASHED, "the file of its result is damaged, and `resume` measures it again")


@dataclass(frozen=True, kw_only=True)
class Row:
    """A point under one of its names. docs/results.md explains each field."""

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
    run: str | None = None
    finished: str | None = None
    hardware: str | None = None
    engine: str | None = None
    precision: str | None = None
    image: str | None = None
    image_digest: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    nodes: int | None = None
    sizes: Mapping[str, int] = field(default_factory=dict)
    isl: int | None = None
    osl: int | None = None


def read_rows(run: RunFolder, states: Sequence[JobState] | None = None) -> list[Row]:
    return [row for *_, row in placed_rows(run, states)]


def placed_rows(
    run: RunFolder, states: Sequence[JobState] | None = None
) -> Iterator[tuple[Job, Point, Coordinates, Row]]:
    """A point that has several names is measured once, and has a row under each."""
    states = read_states(run) if states is None else states
    rows = with_frontier([row for state in states for row in _with_origin(run, state)])
    by_id = {row.id: row for row in rows}
    for job in (state.job for state in states):
        further = []
        for point in job.points:
            row, (first, *others) = by_id[point.id], job.coordinates_of(point)
            yield job, point, first, row
            for at in others:
                named = replace(row, recipe=at.recipe, topology=at.topology, workload=at.workload)
                further.append((job, point, at, named))
        yield from further


def _with_origin(run: RunFolder, state: JobState) -> Iterator[Row]:
    job, cluster = state.job, run.manifest.cluster
    origin: dict[str, Any] = {
        "run": run.path.name,
        "hardware": hardware_of(job, cluster),
        "engine": job.engine,
        "precision": job.precision,
        "image": image_of(job, cluster),
        "image_digest": digest_of(job, cluster),
        "labels": job.labels,
        "nodes": job.nodes,
        "sizes": sizes_of(job),
    }
    for row in job_rows(state, run.cancelled.exists()):
        notes = row.notes
        if row.measured and job.image and not origin["image"]:
            notes += (f"the image {job.image} did not run, but what is installed on the node",)
        yield replace(row, notes=notes, **origin)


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
        topology=job.coordinates_of(point)[0].topology,
        measure=point.measure,
        simulated=job.server.simulated,
        notes=result.notes,
        evidence=failure.evidence if failure else (),
        artifacts=artifacts,
        finished=timestamp(result.finished) if result.finished else None,
        isl=point.load.isl if point.load.type == "fixed" else None,
        osl=point.load.osl if point.load.type == "fixed" else None,
    )


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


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
    failure = _TORN if point.id in last.torn else ending.failure
    return Status.FAILED if failure else Status.CANCELLED, Result(point.id, failure)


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
