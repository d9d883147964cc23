"""The point that a fail-fast run tries before any other."""

import math

from infersweep.orchestrator.model.plan import Point
from infersweep.orchestrator.runs.records import Status
from infersweep.orchestrator.runs.results import point_row
from infersweep.orchestrator.runs.state import JobState


def cheapest(states: list[JobState]) -> tuple[JobState, Point] | None:
    """None once any point has shown that the set-up works."""

    def cost(pair: tuple[JobState, Point]) -> tuple[float, ...]:
        job, load, users = pair[0].job, pair[1].load, pair[1].pace.level
        tokens = load.prompt_length + load.osl if load.type == "fixed" else math.inf
        return job.kind == "eval", tokens == math.inf, job.gpus, users, tokens

    rows = [(state, p, point_row(state, p)) for state in states for p in state.job.points]
    if any(row.status is Status.OK and not row.reused for *_, row in rows):
        return None
    return min(
        ((s, p) for s, p, row in rows if row.status is Status.PENDING), key=cost, default=None
    )
