"""Which points are not worth measuring, given those that have been.

More results never take a skip back. So a monitor, which knows only its own, skips nothing that the
supervisor would want, and nothing has to be recorded.
"""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from infersweep.orchestrator.planning.plan import Job, Point, Stop
from infersweep.orchestrator.runs.records import Result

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
    medians = {users: _median(all) for users, all in repeats.items() if len(all) == stop.repeats}
    for users, metrics in sorted(medians.items()):
        for target in stop.targets:
            if target.metric in metrics and not target.met_by(metrics):
                found = f"{target.metric} was {metrics[target.metric]:.3g}"
                return users, f"{found} at concurrency {users}, past the target of {target.value:g}"
        for fewer in sorted(medians, reverse=True) if stop.saturation else ():
            gain = metrics["tput_per_gpu"] / medians[fewer]["tput_per_gpu"] - 1
            if 2 * fewer <= users and gain < LEAST_GAIN:
                return (
                    users,
                    f"saturated: {gain:+.0%} throughput from concurrency {fewer} to {users}",
                )
    return None


def _median(repeats: Sequence[Mapping[str, float]]) -> dict[str, float]:
    shared = (name for name in repeats[0] if all(name in each for each in repeats))
    return {name: statistics.median(each[name] for each in repeats) for name in shared}
