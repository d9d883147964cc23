"""A row for every planned point, and the Pareto frontier among them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from infersweep.orchestrator.planning.plan import Point
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.records import Fault, Result, Status
from infersweep.orchestrator.runs.state import JobState, read_states

THROUGHPUT, INTERACTIVITY = "tput_per_gpu", "median_intvty"


@dataclass(frozen=True, kw_only=True)
class Row:
    """`artifacts` is relative to the run's folder."""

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


def read_rows(run: RunFolder, states: Sequence[JobState] | None = None) -> list[Row]:
    cancelled = run.cancelled.exists()
    states = read_states(run) if states is None else states
    return with_frontier([row for state in states for row in job_rows(state, cancelled)])


def job_rows(state: JobState, cancelled: bool = False) -> Iterator[Row]:
    return (point_row(state, point, cancelled) for point in state.job.points)


def point_row(state: JobState, point: Point, cancelled: bool = False) -> Row:
    job = state.job
    attempts = [attempt for attempt in state.attempts if attempt.receipt or attempt.ending]
    status, artifacts, result = Status.PENDING, None, Result(point.id)
    if attempts and point.id in attempts[-1].results:
        folder = attempts[-1].folder
        result = attempts[-1].results[point.id]
        artifacts = str(folder.artifacts(point.id).relative_to(folder.run))
        status = Status.FAILED if result.failure else Status.OK
    elif ending := state.ending:
        result = Result(point.id, ending.failure)
        status = Status.FAILED if ending.failure else Status.CANCELLED
    elif cancelled and not attempts:
        status = Status.CANCELLED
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
        message=failure.message if failure else None,
        attempts=len(attempts),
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


def with_frontier(rows: Sequence[Row]) -> list[Row]:
    """Mark the ok points that no other point of their model and load beats on both axes."""
    curves = defaultdict(list)
    for row in rows:
        if row.status is Status.OK and INTERACTIVITY in row.metrics:
            curves[row.model, row.measure, row.simulated].append(row)
    best = {row.id for curve in curves.values() for row in frontier(curve)}
    return [replace(row, pareto=True) if row.id in best else row for row in rows]


def frontier(rows: Iterable[Row]) -> Iterator[Row]:
    def position(row: Row) -> tuple[float, float]:
        return row.metrics[INTERACTIVITY], row.metrics[THROUGHPUT]

    best = (math.inf, -math.inf)
    for row in sorted(rows, key=position, reverse=True):
        if position(row) == best or position(row)[1] > best[1]:
            best = position(row)
            yield row
