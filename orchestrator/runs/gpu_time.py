"""Where a run's GPU time went, and how long its servers and points took."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from infersweep.orchestrator.model.identity import digest
from infersweep.orchestrator.model.plan import Job, Point
from infersweep.orchestrator.model.results import Result
from infersweep.orchestrator.runs.state import Attempt, JobState


@dataclass(frozen=True)
class GpuTime:
    """Where GPU-seconds went. Overhead is probes, warm-up, clients' set-up and failed points."""

    loading: float
    measuring: float
    overhead: float

    @property
    def total(self) -> float:
        return self.loading + self.measuring + self.overhead

    def __str__(self) -> str:
        return f"{amount_of(self.total)}: " + ", ".join(
            f"{t / (self.total or 1):.0%} {name}" for name, t in vars(self).items()
        )


def amount_of(seconds: float) -> str:
    return (
        f"{seconds / 3600:.1f} GPU-hours" if seconds >= 3600 else f"{seconds / 60:.1f} GPU-minutes"
    )


def seconds_held(attempt: Attempt, now: float) -> float:
    progress = attempt.progress
    if not (progress and progress.allocated):
        return 0
    return max(0, (attempt.ending.time if attempt.ending else now) - progress.allocated)


def seconds_to_start(attempt: Attempt) -> float | None:
    """None unless its server got ready."""
    if not ((progress := attempt.progress) and progress.ready):
        return None
    return progress.ready - (progress.allocated or progress.started)


def gpu_time(states: Sequence[JobState]) -> GpuTime:
    loading = measuring = held = 0.0
    for state in states:
        for attempt in state.attempts:
            progress, ending, gpus = attempt.progress, attempt.ending, state.job.gpus
            if not (progress and ending and state.job.server.processes):
                continue
            start = progress.allocated or (progress.started if attempt.results else ending.time)
            ready = progress.ready or min(
                (r.started for r in attempt.results.values()), default=ending.time
            )
            held += gpus * (ending.time - start)
            loading += gpus * (ready - start)
            measuring += gpus * sum(map(_measured, attempt.results.values()))
    return GpuTime(loading, measuring, max(0, held - loading - measuring))


def _measured(result: Result) -> float:
    return 0 if result.failure else result.metrics.get("duration", result.finished - result.started)


def start_key(job: Job) -> str:
    return digest([job.model, job.engine, job.topology, job.server.simulated])[:12]


def point_key(job: Job, point: Point) -> str:
    return digest([start_key(job), point.measure, point.pace.parts])[:12]


def timings_of(states: Iterable[JobState]) -> dict[str, float]:
    """How long each start and each point took, in seconds."""
    known: dict[str, float] = {}
    for state in states:
        job = state.job
        for seconds in filter(None, map(seconds_to_start, state.attempts)):
            known[start_key(job)] = seconds
        for attempt, point in itertools.product(state.attempts, job.points):
            if (result := attempt.results.get(point.id)) and not (result.failure or result.traces):
                known[point_key(job, point)] = result.finished - result.started
    return known
