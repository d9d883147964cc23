"""Which points are not worth measuring, given those that have been.

More results never take a skip back. So a monitor, which knows only its own, skips nothing that the
supervisor would want, and nothing has to be recorded.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from infersweep.orchestrator.model.metrics import THROUGHPUT
from infersweep.orchestrator.model.plan import Job, Point, Stop
from infersweep.orchestrator.model.ranking import is_overloaded, median_of
from infersweep.orchestrator.model.results import Result

# Saturation takes two such steps running: published curves climb again after one.
LEAST_GAIN = 0.05


def skipped(jobs: Iterable[Job], results: Mapping[str, Result]) -> dict[str, str]:
    """The reason for each point that has no result, and needs none under any of its names."""
    curves: dict[tuple[Stop, str, str], list[Point]] = defaultdict(list)
    needed = set(results)
    for job in jobs:
        for point in job.points:
            for stop in {terms.stop for terms in point.terms} or {job.stop}:
                if stop:
                    curves[stop, point.measure, point.pace.kind].append(point)
                else:
                    needed.add(point.id)
    reasons: dict[str, str] = {}
    for (stop, _, kind), points in curves.items():
        last, reason = _end(stop, kind, points, results) or (math.inf, "")
        for point in points:
            if point.pace.level > last:
                reasons[point.id] = min(reason, reasons.get(point.id, reason))
            else:
                needed.add(point.id)
    return {id: reason for id, reason in reasons.items() if id not in needed}


def _end(
    stop: Stop, kind: str, points: Sequence[Point], results: Mapping[str, Result]
) -> tuple[float, str] | None:
    """The lowest pace that is past the stop, and how it is."""
    repeats = defaultdict(list)
    for point in points:
        if (result := results.get(point.id)) and (result.overloaded or not result.failure):
            repeats[point.pace.level].append(result)
    whole = (pair for pair in repeats.items() if len(pair[1]) == stop.repeats)
    medians = {level: median_of([each.metrics for each in all]) for level, all in whole}
    for level, metrics in sorted(medians.items()):
        at = f"{kind} {level:.10g}"
        if is_overloaded([result.overloaded for result in repeats[level]]):
            return level, f"the server was overloaded at {at}"
        for target in stop.targets:
            if target.metric in metrics and not target.met_by(metrics):
                return level, target.miss(metrics, at)
        for half in _flat_from(level, medians) if stop.saturation else ():
            for lower in _flat_from(half, medians):
                gain = metrics[THROUGHPUT] / medians[lower][THROUGHPUT] - 1
                said = f"{gain:+.0%} throughput from {kind} {lower:.10g} to {level:.10g}"
                return level, f"saturated: {said}"
    return None


def _flat_from(level: float, medians: Mapping[float, Mapping[str, float]]) -> list[float]:
    """The paces of half this one or less, from which it has gained next to nothing."""
    reached = medians[level].get(THROUGHPUT, math.inf)
    lower = (each for each in sorted(medians, reverse=True) if 2 * each <= level)
    return [n for n in lower if reached < (1 + LEAST_GAIN) * medians[n].get(THROUGHPUT, 0)]
