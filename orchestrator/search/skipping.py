"""Which points are not worth measuring, given those that have been.

More results never take a skip back. So a monitor, which knows only its own, skips nothing that the
supervisor would want, and nothing has to be recorded.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from infersweep.orchestrator.model.metrics import THROUGHPUT
from infersweep.orchestrator.model.plan import Job, Point, Stop
from infersweep.orchestrator.model.repeats import median_of
from infersweep.orchestrator.model.results import Result

# Saturation takes two such steps running: published curves climb again after one.
LEAST_GAIN = 0.05


def skipped(jobs: Iterable[Job], results: Mapping[str, Result]) -> dict[str, str]:
    """The reason for each point that has no result and needs none."""
    curves: dict[tuple[Stop, str], list[Point]] = defaultdict(list)
    for job in jobs:
        if job.stop:
            for point in job.points:
                curves[job.stop, point.measure].append(point)
    reasons: dict[str, str] = {}
    for (stop, _), points in curves.items():
        if end := _end(stop, points, results):
            last, reason = end
            reasons |= {
                p.id: reason for p in points if p.concurrency > last and p.id not in results
            }
    return reasons


def _end(
    stop: Stop, points: Sequence[Point], results: Mapping[str, Result]
) -> tuple[int, str] | None:
    """The lowest concurrency that is past the stop, and how it is."""
    repeats = defaultdict(list)
    for point in points:
        if (result := results.get(point.id)) and not result.failure:
            repeats[point.concurrency].append(result.metrics)
    medians = {users: median_of(all) for users, all in repeats.items() if len(all) == stop.repeats}
    for users, metrics in sorted(medians.items()):
        for target in stop.targets:
            if target.metric in metrics and not target.met_by(metrics):
                found = f"{target.metric} was {metrics[target.metric]:.3g}"
                return users, f"{found} at concurrency {users}, past the target of {target.value:g}"
        for half in _flat_from(users, medians) if stop.saturation else ():
            for fewer in _flat_from(half, medians):
                gain = metrics[THROUGHPUT] / medians[fewer][THROUGHPUT] - 1
                said = f"{gain:+.0%} throughput from concurrency {fewer} to {users}"
                return users, f"saturated: {said}"
    return None


def _flat_from(users: int, medians: Mapping[int, Mapping[str, float]]) -> list[int]:
    """The concurrencies of half this one or less, from which it has gained next to nothing."""
    reached = medians[users].get(THROUGHPUT, math.inf)
    lower = (fewer for fewer in sorted(medians, reverse=True) if 2 * fewer <= users)
    return [n for n in lower if reached < (1 + LEAST_GAIN) * medians[n].get(THROUGHPUT, 0)]
