"""How long a plan will hold its GPUs."""

import itertools
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

from infersweep.backends.swallowing import swallowing
from infersweep.orchestrator.inputs.errors import InputError
from infersweep.orchestrator.model.plan import Job, Point
from infersweep.orchestrator.model.prices import NO_PRICES, Prices
from infersweep.orchestrator.recipe.cluster import Cluster
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.provenance import hardware_of
from infersweep.orchestrator.runs.state import read_states
from infersweep.runners.loads import planned_seconds

RECENT_RUNS = 10
GUESSED_START_SECONDS = 600.0
GUESSED_POINT_SECONDS = 300.0


@dataclass(frozen=True)
class Estimate:
    """What a plan will cost. `points_timed` were timed by an earlier run; the rest are guesses.

    `cost` is in dollars, if the GPUs have a price.
    """

    server_starts: int
    gpu_hours: float
    points_timed: int
    cost: float | None = None


def estimate(
    jobs: Sequence[Job], runs: Path, price: Callable[[Job], float | None] = lambda _: None
) -> Estimate:
    known = _timings(runs)
    servers = [job for job in jobs if job.server.processes]
    hours = []
    for job in servers:
        start = known.get(_server(job), GUESSED_START_SECONDS)
        points = (known.get(_load(job, point), _guess(point)) for point in job.points)
        hours.append(job.gpus * (start + sum(points)) / 3600)
    timed = sum(_load(job, point) in known for job in servers for point in job.points)
    prices = [each for each in map(price, servers) if each is not None]
    priced = prices and len(prices) == len(servers)
    cost = sum(map(operator.mul, hours, prices)) if priced else None
    return Estimate(len(servers), sum(hours, 0.0), timed, cost)


def estimate_on(
    cluster: Cluster, jobs: Sequence[Job], runs: Path, prices: Prices = NO_PRICES
) -> Estimate:
    return estimate(
        jobs, runs, lambda j: prices.of(hardware_of(j, cluster), cluster.gpu_hour_price)
    )


def _server(job: Job) -> Hashable:
    """Looser than an id, so that a new image or flag keeps its estimate."""
    return job.model, job.engine, job.topology, job.server.simulated


def _load(job: Job, point: Point) -> Hashable:
    return _server(job), point.measure, point.pace


def _guess(point: Point) -> float:
    return planned_seconds(point.load, point.pace) or GUESSED_POINT_SECONDS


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
