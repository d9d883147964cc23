"""The paces of a curve, the points of a plan that they stand for, and their results as trials."""

import math
from collections.abc import Iterator
from dataclasses import replace

from infersweep.orchestrator.model.faults import Fault
from infersweep.orchestrator.model.identity import point_id
from infersweep.orchestrator.model.plan import Job, Point
from infersweep.orchestrator.model.results import Result
from infersweep.orchestrator.model.search import Curve, Search, Trial
from infersweep.runners.pace import Pace

# A lighter load may not bring these on.
OF_THE_LOAD = (
    *(Fault.GPU_OOM, Fault.HOST_OOM, Fault.HUNG, Fault.CRASHED, Fault.KERNEL_FAULT),
    *(Fault.KV_TRANSFER, Fault.REQUEST_ERRORS, Fault.TIME_LIMIT),
)
# Each pace is this much above the last: closely where a curve is known, and else roughly.
FINE, COARSE = 1.01, 1.08


def point_on(job: Job, curve: Curve, level: float, repeat: int = 0) -> Point:
    own = (p for p in job.points if (p.measure, p.pace.kind) == (curve.measure, curve.kind))
    nearest = min(own, key=lambda point: abs(point.pace.level - level))
    return moved(job, nearest, nearest.pace.at(level), repeat)


def moved(job: Job, point: Point, pace: Pace, repeat: int = 0) -> Point:
    """It has the id that a recipe which listed this pace would give it."""
    at = {"concurrency": pace.concurrency, "request_rate": pace.request_rate, "speed": pace.speed}
    names = point.coordinates
    if job.kind == "benchmark":
        names = tuple(replace(each, **at) for each in names)  # type: ignore[arg-type]
    id = point_id(job.launch, point.measure, pace, repeat)
    return replace(point, id=id, repeat=repeat, coordinates=names, **at)  # type: ignore[arg-type]


def point_of(job: Job, result: Result) -> Point | None:
    """The one that a result is of, though the job was not planned with it."""
    guesses = (moved(job, p, result.pace or p.pace, result.repeat) for p in job.points)
    return next((point for point in guesses if point.id == result.point), None)


def curve_numbers(search: Search) -> dict[tuple[str, str, str], int]:
    """The number of each curve, by job, measure and kind of pace."""
    return {(c.job, c.measure, c.kind): number for number, c in enumerate(search.curves)}


def trial_of(curve: int, point: Point, result: Result, start: int) -> Trial:
    level, failure = point.pace.level, result.failure
    trial, at = (
        Trial(curve, level, point=point.id, repeat=point.repeat, start=start),
        f"{point.pace.kind} {level:.10g}",
    )
    if failure and failure.fault is Fault.HOPELESS:
        return replace(trial, metrics=result.metrics, trouble=f"it was hopeless at {at}")
    if failure:
        lasting = failure.fault not in OF_THE_LOAD
        return replace(trial, trouble=f"it failed with {failure.fault} at {at}", lasting=lasting)
    if result.overloaded:
        return replace(trial, trouble=f"the server was overloaded at {at}")
    return replace(trial, metrics=result.metrics, seconds=result.finished - result.started)


def between(low: float, high: float, whole: bool, step: float = FINE) -> Iterator[float]:
    """Levels from `low` to `high`, with both ends. A rate has three digits."""
    count = math.ceil(math.log(high / low, step))
    for level in (low * step**n for n in range(count)):
        yield min(high, max(low, round(level) if whole else float(f"{level:.3g}")))
    yield high


def levels_of(curve: Curve, step: float) -> list[float]:
    inner = (x for span in curve.spans for x in between(*span, not curve.is_open, step))
    return sorted({*curve.rungs, *inner})


def level_near(curve: Curve, level: float) -> float:
    return min(levels_of(curve, FINE), key=lambda each: abs(math.log(each / level)))
