"""How long servers took to start and points to run, by keys that outlast a new image or flag."""

import itertools
from collections.abc import Iterable

from infersweep.orchestrator.model.identity import digest
from infersweep.orchestrator.model.plan import Job, Point
from infersweep.orchestrator.runs.gpu_time import seconds_to_start
from infersweep.orchestrator.runs.state import JobState


def start_key(job: Job) -> str:
    return digest([job.model, job.engine, job.topology, job.server.simulated])[:12]


def point_key(job: Job, point: Point) -> str:
    return digest([start_key(job), point.measure, point.pace.parts])[:12]


def timings_of(states: Iterable[JobState]) -> dict[str, float]:
    """In seconds."""
    known: dict[str, float] = {}
    for state in states:
        job = state.job
        for seconds in filter(None, map(seconds_to_start, state.attempts)):
            known[start_key(job)] = seconds
        for attempt, point in itertools.product(state.attempts, job.points):
            if (result := attempt.results.get(point.id)) and not (result.failure or result.traces):
                known[point_key(job, point)] = result.finished - result.started
    return known
