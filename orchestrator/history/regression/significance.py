"""Which of a sweep's many shifts are beyond its noise."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import product
from operator import attrgetter
from statistics import NormalDist, median

from infersweep.orchestrator.history.regression.comparison import Change
from infersweep.orchestrator.history.regression.expected import Expected, gated_for
from infersweep.orchestrator.history.regression.shifts import (
    Pair,
    ShiftTest,
    is_overloaded,
    judged,
    of_scores,
    shifts_of,
)
from infersweep.orchestrator.results.rows import Row

# The chance that a whole sweep with no real change raises any alarm, if its noise is Gaussian.
FALSE_ALARMS = 0.05
_z = attrgetter("z")


def moved(
    shared: Mapping[str, Pair], ok: Mapping[str, Pair], pending: Set[str], expected: Expected
) -> tuple[list[Change], list[Change], list[Change]]:
    """Every change, those beyond the noise with the worst first, and the unsure losses.

    A second measurement allows a lower limit. A drift is told only where no step is.
    """
    groups = _groups(new[0] for _, new in shared.values())
    leaders = (shared[keys[0]][1][0] for keys in groups.values())
    chance = FALSE_ALARMS / max(
        1, sum(1 if row.is_twin else len(gated_for([row])) for row in leaders)
    )
    # Paired twins share a chance of their own, or a sweep with more loads would see less in them.
    of_a_twin = FALSE_ALARMS / max(1, sum(new[0].is_twin for _, new in shared.values()))
    strict, lax, paired = (-NormalDist().inv_cdf(p) for p in (chance, math.sqrt(chance), of_a_twin))
    whole = {what: keys for what, keys in groups.items() if pending.isdisjoint(keys)}
    ready = {key: pair for key, pair in ok.items() if _is_comparable(pair)}
    tests = list(_tests(whole, ready, expected, len(shared)))
    beyond: dict[tuple[str, str], Change] = {}
    unsure = []
    for test in tests:
        change, gain = test.change, paired if test.is_paired else strict
        loss = lax if expected.confirmed and test.settled else gain
        if test.counts and (change.z < -loss or (change.z > gain and not change.since)):
            if test.sure:
                beyond.setdefault((change.what, change.metric), change)
            elif change.z < 0:
                unsure.append(change)
    changes, pools = [test.change for test in tests], {new[0].pool for _, new in shared.values()}
    told = _without_echoes(list(beyond.values()), changes, pools)
    return changes, sorted(told, key=_z), sorted(_not_within(unsure, beyond.values()), key=_z)


def _not_within(unsure: Iterable[Change], sure: Iterable[Change]) -> Iterator[Change]:
    """A point's loss is not in doubt if that of its whole curve is sure."""
    told = {(key, change.metric) for change in sure if change.z < 0 for key in change.keys}
    return (each for each in unsure if not told.issuperset(product(each.keys, [each.metric])))


def _without_echoes(
    beyond: Sequence[Change], changes: Sequence[Change], pools: Set[str]
) -> Iterator[Change]:
    """A pool is not told of if it moved only by those of its curves and points that are."""
    sizes = {(c.what, c.metric, bool(c.since)): c.change for c in changes}
    told = {(key, c.metric) for c in beyond if c.what not in pools for key in c.keys}
    for change in beyond:
        metric, drift = change.metric, bool(change.since)
        rest = [
            sizes.get((key, metric, drift), 0) for key in change.keys if (key, metric) not in told
        ]
        if len(rest) in (0, change.points) or median(rest) / change.change > 0.5:
            yield change


def _is_comparable(pair: Pair) -> bool:
    """An overloaded point was cut short, and one that is reused from BASE would hide others."""
    old, new = pair
    copied = new[0].reused and old[0].metrics == new[0].metrics
    return not (copied or is_overloaded(old) or is_overloaded(new))


def _groups(rows: Iterable[Row]) -> dict[str, list[str]]:
    """Each point, each curve, and each pool of curves, with none twice."""
    groups = defaultdict(list)
    for row in rows:
        for name in dict.fromkeys((row.key, row.curve, row.pool)):
            groups[name].append(row.key)
    unique: dict[tuple[str, ...], str] = {}
    for name, keys in groups.items():
        unique.setdefault(tuple(keys), name)
    return {name: list(keys) for keys, name in unique.items()}


def _tests(
    groups: Mapping[str, Sequence[str]], ready: Mapping[str, Pair], expected: Expected, count: int
) -> Iterator[ShiftTest]:
    twins = {key: pair for key, pair in ready.items() if pair[1][0].is_twin}
    by_metric: dict[str, dict[str, Pair]] = defaultdict(dict)
    for key, (old, new) in ready.items():
        for metric in () if key in twins else gated_for([old[0], new[0]]):
            by_metric[metric][key] = old, new
    shifts = defaultdict(list)
    for metric, pairs in by_metric.items():
        for shift in shifts_of(pairs, metric, expected, count):
            shifts[shift.key].append((metric, shift))
    for what, keys in groups.items():
        together = defaultdict(list)
        for metric, shift in (each for key in keys for each in shifts[key]):
            together[metric, bool(shift.since)].append(shift)
        yield from (judged(what, metric, alike, count) for (metric, _), alike in together.items())
        yield from of_scores(what, {key: twins[key] for key in keys if key in twins}, expected)
