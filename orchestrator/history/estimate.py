"""How long a plan will hold its GPUs."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from infersweep.orchestrator.history.nights import nights_in
from infersweep.orchestrator.model.plan import Job, Point
from infersweep.orchestrator.model.prices import NO_PRICES, Prices
from infersweep.orchestrator.model.search import GUESSED_START_SECONDS
from infersweep.orchestrator.recipe.cluster import Cluster
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.gpu_time import point_key, start_key
from infersweep.orchestrator.runs.provenance import hardware_of
from infersweep.runners.loads import planned_seconds

RECENT_RUNS = 10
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


def recent_timings(runs: Path, but: str = "") -> dict[str, float]:
    return {k: v for night in nights_in(runs, RECENT_RUNS, but) for k, v in night.timings.items()}


def timings_beside(run: RunFolder) -> dict[str, float]:
    return recent_timings(run.path.parent, but=run.path.name)


def estimate(
    jobs: Sequence[Job], runs: Path, price: Callable[[Job], float | None] = lambda _: None
) -> Estimate:
    known = recent_timings(runs)
    servers = [job for job in jobs if job.server.processes]
    hours = []
    for job in servers:
        start = known.get(start_key(job), GUESSED_START_SECONDS)
        points = (known.get(point_key(job, point), _guess(point)) for point in job.points)
        hours.append(job.gpus * (start + sum(points)) / 3600)
    timed = sum(point_key(job, point) in known for job in servers for point in job.points)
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


def _guess(point: Point) -> float:
    return planned_seconds(point.load, point.pace) or GUESSED_POINT_SECONDS
