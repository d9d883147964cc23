"""Turns earlier results into hints for a search's curves."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from infersweep.orchestrator.model.metrics import INTERACTIVITY, THROUGHPUT
from infersweep.orchestrator.model.ranking import median_of
from infersweep.orchestrator.model.search import Curve, Hint, Search
from infersweep.orchestrator.results.rows import Row

# What makes two settings alike, the most telling first.
_LIKENESS = (
    *("simulated", "model_name", "hardware", "framework", "precision"),
    *("traffic", "workload", "is_staggered"),
)


def settings_in(points: Iterable[Row]) -> list[list[Row]]:
    """The points whose servers compete: those of one model, system, precision and load."""
    settings: dict[Hashable, list[Row]] = defaultdict(list)
    for point in points:
        settings[point.pool, point.precision or "", point.is_staggered, point.traffic].append(point)
    return list(settings.values())


def setting_name(point: Row) -> str:
    system = " ".join(filter(None, (point.hardware, point.framework, point.precision)))
    names = (point.model_name, system, point.load, "staggered" * point.is_staggered)
    return ", ".join(filter(None, names))


def server_of(point: Row) -> Hashable:
    """Within its setting."""
    return point.recipe, point.topology, point.size, point.speculation


def hinted(
    search: Search, examples: Sequence[Row], prior: Sequence[Row]
) -> tuple[Search, list[str]]:
    """The search with its hints, and the names of the settings that those were taken from.

    `examples` has a point of each curve. All hints for one question come from one setting, so that
    their errors are alike.
    """
    questions, curves, used = defaultdict(list), list(search.curves), []
    for number, curve in enumerate(curves):
        questions[curve.question].append(number)
    settings = settings_in(prior)
    for question, numbers in questions.items():
        kept = (THROUGHPUT, INTERACTIVITY, *(x.metric for x in search.targets_in(question)))
        wanted, offers = examples[numbers[0]], []
        for points in (points for points in settings if _has_the_load(points[0], wanted)):
            hints = {n: _hints(curves[n], examples[n], points, kept) for n in numbers}
            if covered := sum(map(bool, hints.values())):
                offers.append(((*_likeness(points[0], wanted, _LIKENESS), covered), points, hints))
        if offers:
            _, points, hints = max(offers, key=lambda offer: offer[0])
            used.append(setting_name(points[0]))
            for number, own in hints.items():
                curves[number] = replace(curves[number], hints=own)
    return replace(search, curves=tuple(curves)), used


def _has_the_load(point: Row, wanted: Row) -> bool:
    if wanted.isl:
        return (point.isl, point.osl) == (wanted.isl, wanted.osl)
    return not point.isl and point.workload == wanted.workload


def _likeness(point: Row, wanted: Row, names: Sequence[str]) -> list[bool]:
    return [str(getattr(point, n)).lower() == str(getattr(wanted, n)).lower() for n in names]


def _hints(
    curve: Curve, wanted: Row, points: Sequence[Row], kept: Sequence[str]
) -> tuple[Hint, ...]:
    """Results of the most similar server of the same size. Of each pace, the last day counts."""
    sized = [point for point in points if point.size == wanted.size]
    if not sized:
        return ()
    closest = max(sized, key=lambda p: _likeness(p, wanted, ("topology", "speculation", "layout")))
    paces = defaultdict(list)
    for point in sized:
        if server_of(point) == server_of(closest) and point.pace.kind == curve.kind:
            paces[point.pace.level].append(point)
    hints = []
    for level, results in sorted(paces.items()):
        last = max(point.date for point in results)
        metrics = median_of([point.metrics for point in results if point.date == last])
        hints.append(Hint(level, {name: metrics[name] for name in kept if name in metrics}))
    return tuple(hint for hint in hints if hint.metrics)
