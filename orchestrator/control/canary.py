"""The point that a fail-fast run tries before any other."""

import math

from infersweep.orchestrator.model.plan import Job, Point
from infersweep.orchestrator.runs.records import Status
from infersweep.orchestrator.runs.results import point_row
from infersweep.orchestrator.runs.state import JobState


def cheapest(states: list[JobState]) -> tuple[JobState, Point] | None:
    """None once any point has shown that the set-up works."""

    rows = [(state, p, point_row(state, p)) for state in states for p in state.job.points]
    if any(row.status is Status.OK and not row.reused for *_, row in rows):
        return None
    planned = ((state, point, row) for state, point, row in rows if not state.search)
    pending = ((state, point) for state, point, row in planned if row.status is Status.PENDING)
    return min(pending, key=lambda pair: cost_of(pair[0].job, pair[1]), default=None)


def cost_of(job: Job, point: Point) -> tuple[float, ...]:
    """Only to put points in order."""
    load = point.load
    tokens = load.prompt_length + load.osl if load.type == "fixed" else math.inf
    return job.kind == "eval", tokens == math.inf, job.gpus, point.pace.level, tokens
