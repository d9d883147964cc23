"""Which points are not worth measuring, given those that have been.

More results never take a skip back. So a monitor, which knows only its own, skips nothing that the
supervisor would want, and nothing has to be recorded.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from infersweep.orchestrator.model.metrics import LOST, THROUGHPUT, lost_hits
from infersweep.orchestrator.model.plan import Job, Point, Stop
from infersweep.orchestrator.model.ranking import is_overloaded, median_of
from infersweep.orchestrator.model.results import Metrics, Result
from infersweep.runners.loads import has_conversations

# Saturation takes two such steps running: published curves climb again after one.
LEAST_GAIN = 0.05
# A server that is saturated has answers that take at least so many times as long.
SLOWER = 1.25
# Past the cache cliff, throughput is at most this share of what it was.
COLLAPSED = 0.7
# Flags that often follow the concurrency, and leave the cache as it is.
_OF_THE_BATCH = re.compile(r"seqs|batch|running|graph|concurren|compilation")


def skipped(jobs: Iterable[Job], results: Mapping[str, Result]) -> dict[str, str]:
    """The reason for each point that has no result, and needs none under any of its names."""
    curves: dict[tuple[Stop, str, str, str], list[Point]] = defaultdict(list)
    needed = set(results)
    for job in jobs:
        for point in job.points:
            for stop in {terms.stop for _, terms in job.names_of(point)}:
                if stop:
                    curves[stop, point.measure, point.pace.kind, _caching(job, point)].append(point)
                else:
                    needed.add(point.id)
    reasons: dict[str, str] = {}
    for (stop, _, kind, _), points in curves.items():
        last, reason = _end(stop, kind, points, results) or (math.inf, "")
        for point in points:
            if point.pace.level > last:
                reasons[point.id] = min(reason, reasons.get(point.id, reason))
            else:
                needed.add(point.id)
    return {id: reason for id, reason in reasons.items() if id not in needed}


def _caching(job: Job, point: Point) -> str:
    """With conversations, a pace says nothing of a server with another cache, or with offload."""
    if not has_conversations(point.load):
        return ""
    settings = (each for p in job.server.processes for each in (*p.flags().items(), *p.env.items()))
    return repr([each for each in settings if not _OF_THE_BATCH.search(each[0].lower())])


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
        for lower, how in (
            _spent(level, medians, has_conversations(points[0].load)) if stop.saturation else ()
        ):
            gain = metrics[THROUGHPUT] / medians[lower][THROUGHPUT] - 1
            return level, f"{how}: {gain:+.0%} throughput from {kind} {lower:.10g} to {level:.10g}"
    return None


def _spent(
    level: float, medians: Mapping[float, Metrics], has_pauses: bool
) -> Iterator[tuple[float, str]]:
    """Each lower pace that shows that there is no more throughput to be had, and how.

    A trace's throughput also stays flat while its own pauses bound it, but its answers stay quick.
    """
    metrics = medians[level]
    reached, seconds = metrics.get(THROUGHPUT, math.inf), metrics.get("mean_e2el", math.inf)
    for lower in sorted(each for each in medians if each < level):
        has_fallen = reached < COLLAPSED * medians[lower].get(THROUGHPUT, 0)
        if has_fallen and (lost_hits(metrics) or 0) > (lost_hits(medians[lower]) or 0) + LOST:
            yield lower, "past the cache cliff"
    for half in _flat_from(level, medians):
        for lower in _flat_from(half, medians):
            if not has_pauses or seconds >= SLOWER * medians[lower].get("mean_e2el", 0):
                yield lower, "saturated"


def _flat_from(level: float, medians: Mapping[float, Metrics]) -> list[float]:
    """The paces of half this one or less, from which it has gained next to nothing."""
    reached = medians[level].get(THROUGHPUT, math.inf)
    lower = (each for each in sorted(medians, reverse=True) if 2 * each <= level)
    return [n for n in lower if reached < (1 + LEAST_GAIN) * medians[n].get(THROUGHPUT, 0)]
