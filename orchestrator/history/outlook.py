"""Where a run stands at one moment: what it has taken, what is running, and what is left."""

import heapq
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from infersweep.orchestrator.history.estimate import GUESSED_POINT_SECONDS
from infersweep.orchestrator.model.plan import Point
from infersweep.orchestrator.model.search import GUESSED_START_SECONDS
from infersweep.orchestrator.results.run_rows import job_rows
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.gpu_time import (
    point_key,
    seconds_held,
    seconds_to_start,
    start_key,
    timings_of,
)
from infersweep.orchestrator.runs.records import PointProgress, Status
from infersweep.orchestrator.runs.state import JobState
from infersweep.runners.loads import planned_seconds

Timings = Mapping[str, float]


@dataclass(frozen=True, kw_only=True)
class CurrentPoint:
    """The point that a job is at. `tput_per_gpu` is so far, and without its warm-up."""

    id: str
    workload: str
    pace: str
    elapsed: float
    requests_planned: int | None
    requests_done: int
    warmup_done: int
    errors: int
    tput_per_gpu: float | None


@dataclass(frozen=True, kw_only=True)
class JobOutlook:
    """`state` is waiting, queued, running, done, failed or cancelled. Times are in seconds."""

    id: str
    recipe: str
    topology: str
    gpus: int
    state: str
    activity: str
    points: Mapping[str, int]
    attempts: int
    scheduler_id: str | None
    nodes: tuple[str, ...]
    gpu_hours: float
    left: float
    point: CurrentPoint | None


@dataclass(frozen=True, kw_only=True)
class Outlook:
    """`elapsed` counts the seconds in which a job was queued or running.

    `left` leaves out waits in the queue, and is None while a search has yet to choose its points.
    """

    elapsed: float
    left: float | None
    gpu_hours: float
    points: Mapping[str, int]
    jobs: Sequence[JobOutlook]


def outlook_of(
    states: Sequence[JobState], now: float, earlier: Timings, cancelled: bool = False
) -> Outlook:
    """`earlier` has the timings of other runs."""
    clock = _Clock(states, earlier, now)
    jobs = [_of_a_job(state, clock, cancelled) for state in states]
    is_searching = any(state.is_searching for state in states) and not cancelled
    return Outlook(
        elapsed=_elapsed(states, now),
        left=None if is_searching else _makespan(jobs),
        gpu_hours=sum(job.gpu_hours for job in jobs),
        points=dict(sum((Counter(job.points) for job in jobs), Counter[str]())),
        jobs=jobs,
    )


def _of_a_job(state: JobState, clock: "_Clock", cancelled: bool) -> JobOutlook:
    job, last, now = state.job, state.last, clock.now
    pulse, (phase, activity) = _pulse(state), standing_of(state, cancelled)
    statuses = {row.id: str(row.status) for row in reversed(list(job_rows(state, cancelled)))}
    pending = [point for point in job.points if statuses[point.id] == Status.PENDING]
    held = sum(seconds_held(each, now) for each in state.attempts) if job.server.processes else 0
    return JobOutlook(
        id=job.id,
        recipe=job.recipe,
        topology=job.label,
        gpus=job.gpus,
        state=phase,
        activity=activity,
        points=dict(Counter(statuses.values())),
        attempts=len(state.attempts),
        scheduler_id=last.receipt.handle if last and last.receipt else None,
        nodes=last.progress.nodes if last and last.progress else (),
        gpu_hours=job.gpus * held / 3600,
        left=0 if cancelled or state.settled else clock.left(state, pending, pulse),
        point=_running(state, pulse, now) if pulse else None,
    )


def standing_of(state: JobState, cancelled: bool) -> tuple[str, str]:
    """A job's state in one word, and what it is doing."""
    attempt = state.last
    if ending := state.ending:
        if (ending.retry or state.wanted) and not (cancelled or state.search):
            return "waiting", f"{ending.summary}; to be tried again"
        phase = "failed" if ending.failure else "cancelled" if ending.cancelled else "done"
        return phase, ending.summary
    if state.settled:
        is_skipped = any(point.id in state.skipped for point in state.job.points)
        return "done", "skipped" if is_skipped else "reused"
    if attempt and attempt.progress:
        return "running", attempt.progress.activity
    if attempt and attempt.live:
        return "queued", f"queued: {state.waiting}" if state.waiting else "queued"
    if cancelled:
        return "cancelled", "cancelled"
    return "waiting", "a candidate" if state.is_searching else "not submitted yet"


def _pulse(state: JobState) -> PointProgress | None:
    last = state.last
    if not (last and last.live and last.progress and last.progress.point):
        return None
    pulse = storage.read_if_whole(last.folder.pulse, PointProgress)
    is_current = pulse and pulse.point == last.progress.point and pulse.point not in last.results
    return pulse if is_current else None


def _running(state: JobState, pulse: PointProgress, now: float) -> CurrentPoint | None:
    if not (point := next((p for p in state.job.points if p.id == pulse.point), None)):
        return None
    return CurrentPoint(
        id=point.id,
        workload=point.workload,
        pace=str(point.pace),
        elapsed=max(0, now - pulse.started),
        requests_planned=pulse.planned,
        requests_done=pulse.done,
        warmup_done=pulse.warmups,
        errors=pulse.failed,
        tput_per_gpu=pulse.throughput and pulse.throughput / state.job.gpus,
    )


class _Clock:
    """How long things take: as they did before, else as planned, else as this run's others did."""

    def __init__(self, states: Sequence[JobState], earlier: Timings, now: float) -> None:
        self.now, self._states, self._earlier = now, states, earlier
        attempts = [attempt for state in states for attempt in state.attempts]
        results = (each for attempt in attempts for each in attempt.results.values())
        self._start = _usual(map(seconds_to_start, attempts), GUESSED_START_SECONDS)
        self._point = _usual((r.finished - r.started for r in results), GUESSED_POINT_SECONDS)

    @cached_property
    def _known(self) -> Timings:
        return {**self._earlier, **timings_of(self._states)}

    def left(self, state: JobState, pending: Sequence[Point], pulse: PointProgress | None) -> float:
        job = state.job
        progress = state.last.progress if state.last and state.live else None
        left = job.hold - (self.now - progress.ready if progress and progress.ready else 0)
        left = max(0, left)
        if job.server.processes and not (progress and progress.ready):
            loading = self.now - progress.allocated if progress and progress.allocated else 0
            left += max(0, self._known.get(start_key(job), self._start) - loading)
        for point in pending:
            whole = self._known.get(point_key(job, point)) if self._known else None
            whole = whole or planned_seconds(point.load, point.pace) or self._point
            left += self._rest(point, pulse, whole) if pulse and pulse.point == point.id else whole
        return left

    def _rest(self, point: Point, pulse: PointProgress, whole: float) -> float:
        """The seconds left of the running point, going by its progress once it has made some."""
        spent = self.now - (pulse.measuring or pulse.started)
        if pulse.measuring and (seconds := planned_seconds(point.load, point.pace)):
            return max(0, seconds - spent)
        if pulse.planned and pulse.done >= min(point.concurrency or 1, pulse.planned):
            return max(0, spent * (pulse.planned - pulse.failed - pulse.done) / pulse.done)
        return max(0, whole - (self.now - pulse.started))


def _usual(seconds: Iterable[float | None], guess: float) -> float:
    return statistics.median(list(filter(None, seconds)) or [guess])


def _makespan(jobs: Sequence[JobOutlook]) -> float:
    """The waiting jobs follow in order, with as many at once as are running now."""
    lanes = [job.left for job in jobs if job.state == "running"] or [0]
    heapq.heapify(lanes)
    for job in (job for job in jobs if job.state != "running"):
        heapq.heapreplace(lanes, lanes[0] + job.left)
    return max(lanes)


def _elapsed(states: Sequence[JobState], now: float) -> float:
    """A run that is resumed a day later has not taken a day."""
    attempts = (attempt for state in states for attempt in state.attempts)
    spans = [(a.receipt.time, a.ending.time if a.ending else now) for a in attempts if a.receipt]
    total = reached = 0.0
    for start, end in sorted(spans):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total
