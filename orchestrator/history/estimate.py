"""How long a plan will hold its GPUs."""

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

from infersweep.backends.swallowing import swallowing
from infersweep.orchestrator.inputs.errors import InputError
from infersweep.orchestrator.model.plan import Job, Point
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.state import read_states

RECENT_RUNS = 10
GUESSED_START_SECONDS = 600.0
GUESSED_POINT_SECONDS = 300.0


@dataclass(frozen=True)
class Estimate:
    """What a plan will cost. `points_timed` were timed by an earlier run; the rest are guesses."""

    server_starts: int
    gpu_hours: float
    points_timed: int


def estimate(jobs: Sequence[Job], runs: Path) -> Estimate:
    known = _timings(runs)
    servers = [job for job in jobs if job.server.processes]
    gpu_seconds = 0.0
    for job in servers:
        start = known.get(_server(job), GUESSED_START_SECONDS)
        points = (known.get(_load(job, point), _guess(point)) for point in job.points)
        gpu_seconds += job.gpus * (start + sum(points))
    timed = sum(_load(job, point) in known for job in servers for point in job.points)
    return Estimate(len(servers), gpu_seconds / 3600, timed)


def _server(job: Job) -> Hashable:
    """Looser than an id, so that a new image or flag keeps its estimate."""
    return job.model, job.engine, job.topology, job.server.simulated


def _load(job: Job, point: Point) -> Hashable:
    return _server(job), point.measure, point.concurrency


def _guess(point: Point) -> float:
    return (point.load.type == "replay" and point.load.duration) or GUESSED_POINT_SECONDS


def _timings(runs: Path) -> dict[Hashable, float]:
    """In seconds, each from the newest run that has it."""
    known: dict[Hashable, float] = {}
    for plan in sorted(runs.glob("[0-9]*/plan.json"))[-RECENT_RUNS:]:
        with swallowing(InputError, doing=f"timing {plan.parent}"):
            for state in read_states(RunFolder.open(plan.parent)):
                job = state.job
                for progress in (attempt.progress for attempt in state.attempts):
                    if progress and progress.ready:
                        known[_server(job)] = progress.ready - (
                            progress.allocated or progress.started
                        )
                for attempt, point in itertools.product(state.attempts, job.points):
                    if (result := attempt.results.get(point.id)) and not result.failure:
                        known[_load(job, point)] = result.finished - result.started
    return known
