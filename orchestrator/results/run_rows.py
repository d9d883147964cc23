"""A row for every planned point."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from infersweep.orchestrator.model.coordinates import Coordinates
from infersweep.orchestrator.model.metrics import THROUGHPUT
from infersweep.orchestrator.model.plan import Job, Point
from infersweep.orchestrator.model.prices import NO_PRICES, Prices, costs
from infersweep.orchestrator.model.results import Result
from infersweep.orchestrator.results.rows import Row
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.outcomes import latest_of, status_of
from infersweep.orchestrator.runs.provenance import digest_of, hardware_of, image_of, sizes_of
from infersweep.orchestrator.runs.ranking import targets_of, with_best, with_frontier
from infersweep.orchestrator.runs.records import Status
from infersweep.orchestrator.runs.state import JobState, read_states


def read_rows(
    run: RunFolder, states: Sequence[JobState] | None = None, prices: Prices = NO_PRICES
) -> list[Row]:
    return [row for *_, row in placed_rows(run, states, prices)]


def placed_rows(
    run: RunFolder, states: Sequence[JobState] | None = None, prices: Prices = NO_PRICES
) -> Iterator[tuple[Job, Point, Coordinates, Row]]:
    """A point that has several names is measured once, and has a row under each."""
    states = read_states(run) if states is None else states
    rows = with_frontier([row for state in states for row in _with_origin(run, state, prices)])
    placed = list(_under_each_name(states, {row.id: row for row in rows}))
    winners = {id for state in states if state.answer for id in state.answer.winners}
    judged = with_best([row for *_, row in placed], targets_of(run.manifest.jobs), winners)
    return ((job, point, at, row) for (job, point, at, _), row in zip(placed, judged, strict=True))


def _under_each_name(
    states: Sequence[JobState], by_id: Mapping[str, Row]
) -> Iterator[tuple[Job, Point, Coordinates, Row]]:
    for job in (state.job for state in states):
        further = []
        for point in job.points:
            row, (first, *others) = by_id[point.id], job.coordinates_of(point)
            yield job, point, first, row
            for at in others:
                names = {name: getattr(at, name) for name in ("recipe", "topology", "workload")}
                named = replace(row, matrix=at.matrix_values, **names)
                further.append((job, point, at, named))
        yield from further


def _with_origin(run: RunFolder, state: JobState, prices: Prices) -> Iterator[Row]:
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
    price = prices.of(origin["hardware"], cluster.gpu_hour_price)
    for row in job_rows(state, run.cancelled.exists()):
        notes, metrics = (*row.notes, *_undecided(job, row)), row.metrics
        output = metrics.get("output_tput", 0) / job.gpus
        if spent := costs(price, metrics.get(THROUGHPUT), output):
            metrics = {**metrics, **spent}
        if row.measured and job.image and not origin["image"]:
            notes += (f"the image {job.image} did not run, but what is installed on the node",)
        yield replace(row, notes=notes, metrics=metrics, **origin)


def _undecided(job: Job, row: Row) -> Iterator[str]:
    sent = row.metrics.get("requests", math.inf)
    for target in job.stop.targets if job.stop and row.status is Status.OK else ():
        if sent < target.requests_needed and target.metric in row.metrics and not row.overloaded:
            few = f"{sent:.0f} requests are too few to decide the target on {target.metric}"
            yield f"{few}, which takes {target.requests_needed}"


def job_rows(state: JobState, cancelled: bool = False) -> Iterator[Row]:
    return (point_row(state, point, cancelled) for point in state.job.points)


def point_row(state: JobState, point: Point, cancelled: bool = False) -> Row:
    job = state.job
    attempts, reused = state.attempts_at(point), state.reused.get(point.id)
    last, own = latest_of(point, attempts, reused)
    first, remarks = state.doubted(point.id), []
    if first:
        remarks.append(_of_the_second(state, point.id, first, own, cancelled))
        if not own or own.failure or own is first:
            last = next((each for each in attempts if each.results.get(point.id) is first), None)
            own, first = first, None
    reused = None if last else reused
    status, result = status_of(point, own, last, cancelled, state)
    artifacts = reused.artifacts if reused else None
    if last and last.folder.artifacts(point.id).is_dir():
        artifacts = str(last.folder.artifacts(point.id).relative_to(last.folder.run))
    failure, at = result.failure, job.coordinates_of(point)[0]
    message = failure.message if failure else state.skipped.get(point.id)
    left = state.answer.left.get(point.id) if state.answer else None
    predicted = left.predicted if left else {}
    if failure and status is Status.SKIPPED:  # It was hopeless, and its figures are estimates.
        failure, predicted, result = None, result.metrics, replace(result, metrics={})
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
        message=message,
        attempts=len(attempts),
        reused=bool(reused),
        reused_from=reused.run if reused else None,
        measured=bool(own) and status is not Status.SKIPPED,
        repeat=point.repeat,
        metrics=result.metrics,
        job=job.id,
        model=job.model,
        topology=at.topology,
        matrix=at.matrix_values,
        request_rate=point.request_rate,
        speed=point.speed,
        overloaded=result.overloaded,
        measure=point.measure,
        simulated=job.server.simulated,
        notes=(*result.notes, *remarks),
        first_metrics=first.metrics if first else {},
        evidence=failure.evidence if failure else (),
        artifacts=artifacts,
        finished=timestamp(result.finished) if result.finished else None,
        isl=point.load.prompt_length if point.load.type == "fixed" else None,
        osl=point.load.osl if point.load.type == "fixed" else None,
        start=None if point.load.type == "eval" else point.load.start,
        search=state.search,
        predicted=predicted,
        traces=tuple(f"{artifacts}/{trace}" for trace in result.traces),
    )


def pending_points(state: JobState) -> list[Point]:
    return [point for point in state.job.points if point_row(state, point).status is Status.PENDING]


def _of_the_second(
    state: JobState, point: str, first: Result, latest: Result | None, cancelled: bool
) -> str:
    if latest and latest is not first and not latest.failure:
        place = "on a fresh server" if state.job.server.processes else "on the same endpoint"
        made = state.doubts[point]
        if state.nodes(slice(made)) & state.nodes(slice(made, None)):
            place += ", on a node that it had before"
        return f"the gate flagged it, so it was measured again {place}; first_metrics has the first"
    if not state.settled and not cancelled:
        return "the gate flagged it, and it is yet to be measured again"
    why = (latest and latest.failure) or (state.ending and state.ending.failure)
    return "the gate flagged it, and it was not measured again" + (
        f": {why.message}" if why else ""
    )


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
