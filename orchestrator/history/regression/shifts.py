"""How far points have moved, against how far noise moves them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, geometric_mean, median
from typing import NamedTuple

from infersweep.orchestrator.history.regression import questions
from infersweep.orchestrator.history.regression.comparison import WIDTH, Change
from infersweep.orchestrator.history.regression.expected import (
    SCORE,
    Expected,
    Level,
    Noise,
    default_deviation,
    efficiency,
    least_difference,
)
from infersweep.orchestrator.model import ranking
from infersweep.orchestrator.model.metrics import is_ours, metric_called
from infersweep.orchestrator.results.rows import Row

LEAST_CHANGE = 0.01
# The same for the score of a twin that is paired by question.
LEAST_PAIRED = 0.005
# In a nightly, the least step and the least drift, in default deviations.
LEAST_STEP, LEAST_DRIFT = 1.8, 1.5
# A lone point has to fall by so many dips, or by a part of that if it stays there.
DIPS, LASTING = 2.8, 0.5
# What is measured only once is a sure loss from so many default deviations: for a lone point, for
# two, and for more. Three in four of the points also have to fall by `SURE_OF_MOST`.
SURE_ALONE, SURE_OF_TWO, SURE_OF_MORE, SURE_OF_MOST = 6, 5, 2.8, 2
# Among many points a lone one has to fall further, by at most this much.
SURE_AMONG_MANY = 0.5
# So many repeats on both sides show their own noise.
SURE_REPEATS = 3

# The repeats of a point in the baseline, and in the new results.
Pair = tuple[list[Row], list[Row]]


class Doubt(NamedTuple):
    """What a single measurement has to exceed: some of this `deviation`, and its own `margin`."""

    deviation: float
    margin: float


@dataclass(frozen=True)
class Shift:
    """The change of one point, between logarithms that are signed so that more is better.

    `own` and `shared` are variances, and `dip` is as in `Noise`. With `settled`, its level and its
    noise come from enough nights. `doubt` is None if it was measured often enough.
    """

    key: str
    base: float
    new: float
    own: float
    shared: float
    dip: float = 0
    settled: bool = False
    since: str | None = None
    doubt: Doubt | None = None


@dataclass(frozen=True)
class ShiftTest:
    """`counts` is whether the change is large enough to matter, should it be real.

    It is `sure` unless it rests on one measurement, and is as small as those often are by chance.
    """

    change: Change
    counts: bool
    settled: bool = False
    sure: bool = True
    is_paired: bool = False  # It is of two twins, question by question.


def at_its_better(row: Row) -> Row:
    """The row with the better of each figure, if it was measured twice. Both must show a loss."""
    better = {
        name: value
        for name, value in row.first_metrics.items()
        if is_ours(name)
        and (
            name not in row.metrics or metric_called(name).better * (value - row.metrics[name]) > 0
        )
    }
    marks = row.first_marks if SCORE in better else row.marks
    return replace(row, metrics={**row.metrics, **better}, marks=marks) if better else row


def shifts_of(
    pairs: Mapping[str, Pair], metric: str, expected: Expected, count: int
) -> Iterator[Shift]:
    """Each point's change from its usual level, or else its baseline, and then from its anchor.

    `count` is that of all points. Dips have a long tail, so the deepest grows with it.
    """
    repeated = _of_repeats((side for pair in pairs.values() for side in pair), metric)
    for key, (old, new) in pairs.items():
        if not (before := _merits(old, metric)) or not (after := _merits(new, metric)):
            continue
        noise, level = expected.noise_of(old[0], metric), expected.level_of(old[0], metric)
        if not noise.freedom and (seen := repeated.get(old[0].family)):
            noise = noise.updated(seen)
        # Noise that was learned from nights is that of all a night's repeats together.
        repeats = (1, 1) if noise.freedom and level else (1 / len(before), 1 / len(after))
        base, nights = (level.usual, efficiency(level.nights)) if level else (fmean(before), 1)
        own, shared = noise.own * (nights * repeats[0] + repeats[1]), noise.shared * (nights + 1)
        settled = bool(level and level.nights >= 3)
        dip = noise.dip * DIPS * count**0.25 if level or expected.noise else 0
        doubt = None if expected.confirmed else _doubt((old, new), metric, noise)
        shift = Shift(key, base, fmean(after), own, shared, dip, settled, doubt=doubt)
        yield shift
        if level and level.recent:
            yield _drift(shift, level, noise)


def _doubt(pair: Pair, metric: str, noise: Noise) -> Doubt | None:
    """Nights whose dips were shallower than is usual lower the deviation."""
    if min(map(len, pair)) >= SURE_REPEATS or pair[1][0].first_metrics:
        return None
    calm = min(1, noise.dip / Noise.default(metric).dip)
    margins = (side[0].metrics.get(f"{metric}_margin", 0) for side in pair)
    return Doubt(default_deviation(metric) * math.sqrt(calm), math.log1p(math.hypot(*margins)))


def _is_sure(shifts: Sequence[Shift], moved: float, among: int) -> bool:
    if not (doubts := [each.doubt for each in shifts if each.doubt]):
        return True
    deviation, margin = map(fmean, zip(*doubts, strict=True))
    alone = SURE_ALONE * deviation
    alone = min(alone * math.sqrt(among), alone + SURE_AMONG_MANY)
    least = {1: alone, 2: SURE_OF_TWO * deviation}.get(len(shifts), SURE_OF_MORE * deviation)
    sizes = sorted(math.copysign(1, moved) * (each.new - each.base) for each in shifts)
    is_general = sizes[len(sizes) // 4] >= SURE_OF_MOST * deviation
    return is_general and abs(moved) >= max(least, margin / math.sqrt(len(shifts)))


def _drift(tonight: Shift, level: Level, noise: Noise) -> Shift:
    """The recent nights have to show it, and so has this one."""
    nights = [*level.recent, tonight.new]
    share = efficiency(level.anchor_nights) + efficiency(len(nights))
    new, dip = max(median(nights), tonight.new), tonight.dip * (1 if len(nights) < 3 else LASTING)
    own, shared = noise.own * share, noise.shared * share
    return Shift(tonight.key, level.anchor, new, own, shared, dip, tonight.settled, level.since)


def judged(what: str, metric: str, shifts: Sequence[Shift], among: int) -> ShiftTest:
    """Tests the shifts by a robust mean, so that one bad point cannot fail its whole curve.

    `among` is the number of points in the sweep.
    """
    sign, count, since = metric_called(metric).better, len(shifts), shifts[0].since
    own, shared = fmean(each.own for each in shifts), fmean(each.shared for each in shifts)
    error, reach = math.sqrt(own / count + shared), math.sqrt(own)
    centre = median(sizes := [each.new - each.base for each in shifts])
    moved = fmean(min(max(size, centre - reach), centre + reach) for size in sizes)
    low, high = (math.expm1(sign * moved + side * WIDTH * error) for side in (-1, 1))
    values = [(math.exp(sign * each.base), math.exp(sign * each.new)) for each in shifts]
    base, new = map(geometric_mean, zip(*values, strict=True))
    relative, keys = math.expm1(sign * moved), tuple(each.key for each in shifts)
    change = Change(
        what, metric, count, relative, moved / error, (low, high), base, new, since, keys
    )
    settled = all(each.settled for each in shifts)
    least = LEAST_DRIFT if since else LEAST_STEP * settled
    counts = (
        abs(relative) >= LEAST_CHANGE
        and abs(moved) >= least * default_deviation(metric)
        and median(abs(b - a) for a, b in values) >= least_difference(metric)
        and (count > 2 or abs(moved) * count > shifts[0].dip)
    )
    return ShiftTest(change, counts, settled, _is_sure(shifts, moved, among))


def of_scores(what: str, pairs: Mapping[str, Pair], expected: Expected) -> Iterator[ShiftTest]:
    """First from the baseline, and then from the anchor.

    One twin is paired with its baseline by question, if it can be. Any other test goes by the
    standard errors.
    """
    sides = {
        key: [[row.metrics for row in side if SCORE in row.metrics] for side in pair]
        for key, pair in pairs.items()
    }
    if not (scored := {key: pair for key, pair in sides.items() if all(pair)}):
        return
    base, new = (fmean(fmean(m[SCORE] for m in p[n]) for p in scored.values()) for n in (0, 1))
    errors = (fmean(map(_error, side)) for pair in scored.values() for side in pair)
    error, count = math.hypot(*errors) / len(scored), len(scored)

    def test(base: float, since: str | None = None) -> ShiftTest:
        moved = new - base
        interval = (moved - WIDTH * error, moved + WIDTH * error)
        found = Change(what, SCORE, count, moved, moved / error, interval, base, new, since)
        return ShiftTest(replace(found, keys=tuple(scored)), abs(moved) >= LEAST_CHANGE)

    (old, now), *others = pairs.values()
    by_question = None if others else questions.change_of(what, old[0], now[0])
    yield (
        ShiftTest(by_question, abs(by_question.change) >= LEAST_PAIRED, is_paired=True)
        if by_question
        else test(base)
    )
    levels = [level for key in scored if (level := expected.level_of(pairs[key][0][0], SCORE))]
    if len(levels) == count and levels[0].nights > 1:
        yield test(fmean(math.exp(level.anchor) for level in levels), levels[0].since)


def _error(twin: Mapping[str, float]) -> float:
    """A perfect score would make it zero."""
    questions = twin.get("samples") or twin.get("n_eff", 100)
    return max(twin.get("stderr", 0), 1 / max(1, questions))


def _merits(rows: Iterable[Row], metric: str) -> list[float]:
    sign = metric_called(metric).better
    return [sign * math.log(row.metrics[metric]) for row in rows if row.metrics.get(metric, 0) > 0]


def _of_repeats(points: Iterable[list[Row]], metric: str) -> dict[str, Noise]:
    """The noise of each kind, as far as repeats show it."""
    squares, freedom = defaultdict[str, float](float), defaultdict[str, int](int)
    for repeats in (each for each in points if len(each) > 1):
        if len(merits := _merits(repeats, metric)) > 1:
            mean = fmean(merits)
            squares[repeats[0].family] += sum((x - mean) ** 2 for x in merits)
            freedom[repeats[0].family] += len(merits) - 1
    return {kind: Noise.of(squares[kind] / n, n) for kind, n in freedom.items()}


def is_overloaded(repeats: Sequence[Row]) -> bool:
    return ranking.is_overloaded([row.overloaded for row in repeats])
