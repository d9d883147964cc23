"""When each curve moved, and what changed then. docs/methods.md gives the method."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, pairwise, takewhile
from statistics import fmean, geometric_mean, median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from infersweep.orchestrator.history.regression import matching
from infersweep.orchestrator.history.regression.changepoints import LIMIT, Move, despiked, moves
from infersweep.orchestrator.history.regression.expected import (
    PRIOR_WEIGHT,
    SCORE,
    default_deviation,
    least_difference,
)
from infersweep.orchestrator.history.regression.noise import steps_of, variance_of
from infersweep.orchestrator.history.regression.series import Array, NightTable, course
from infersweep.orchestrator.history.summaries import Summary
from infersweep.orchestrator.model.metrics import metric_called
from infersweep.orchestrator.results.rows import STAGGERED, TOGETHER

# In default deviations: the least change of a curve, and of a point that leaves its curve.
LEAST, LEAST_ALONE = 1.25, 5
# The points themselves have to show this share of that, since a week of them has more noise.
SHOWN = 0.6
# A point has to stay away from its curve for so many nights, or days.
ALONE_NIGHTS = 5
# A point's value on each side of a change is its median over so many days.
WEEK = 7


@dataclass(frozen=True)
class PointChange:
    """An accuracy twin has no `pace`."""

    pace: str | None
    base: float
    new: float


@dataclass(frozen=True)
class TrendChange:
    """A `step` or a `drift` of a curve, which began on `date`, in `run`, and lasted `until`.

    `points` are those that were measured both before it, last on the date `before`, and after it.
    `base` and `new` are their geometric means, and `change` the signed fraction between those.
    `changed` lists the settings that differ. It has a `pace` if only that point moved, and the
    reason for which it was `accepted`, if it was.
    """

    kind: str
    date: str
    curve: str
    metric: str
    change: float
    base: float
    new: float
    points: tuple[PointChange, ...]
    changed: tuple[str, ...]
    worse: bool
    run: str
    before: str
    until: str
    pace: str | None = None
    accepted: str | None = None


@dataclass(frozen=True)
class Line:
    """A curve's metric on each of its dates, as a fraction above or below its median."""

    curve: str
    metric: str
    dates: Sequence[str]
    values: Array
    turns: Sequence[TrendChange]
    runs: Sequence[str] = ()  # for each date


def lines_of(nights: Sequence[Summary], metrics: Sequence[str] = ()) -> Iterator[Line]:
    table = NightTable(nights)
    twice = table.measured_twice()
    facts = [{curve.series: curve.facts for curve in night.curves} for night in nights]
    for metric in metrics or table.metrics:
        merits = table.merits(metric)
        for series, paces in table.columns.items():
            columns = list(paces.values())
            if (rows := np.flatnonzero(np.isfinite(merits[:, columns]).any(axis=1))).size:
                own = [(nights[row], facts[row][series]) for row in rows.tolist()]
                name = table.curves[series].name + TOGETHER * (series + STAGGERED in table.curves)
                part = rows[:, None], columns
                yield _Curve(name, metric, own, list(paces), merits[part], twice[part]).line()


def changes_of(lines: Sequence[Line]) -> list[TrendChange]:
    """The oldest first."""
    return sorted((turn for line in lines for turn in line.turns), key=lambda t: (t.date, t.curve))


class _Sides(NamedTuple):
    """A point's merit before and after a change, and the last `night` on which it had the first."""

    base: float
    new: float
    night: int


# The rows of the last night before a change, and of its first and its last night.
Span = tuple[int, int, int]


@dataclass(frozen=True)
class _Curve:
    """`merits` and `twice`, which marks second measurements, have a row for each of the nights."""

    name: str
    metric: str
    nights: Sequence[tuple[Summary, Mapping[str, str]]]
    paces: Sequence[str]
    merits: Array
    twice: NDArray[np.bool_]

    def line(self) -> Line:
        whole, columns = course(self.merits), list(range(len(self.paces)))
        of_all = dict(self._changes(whole, np.arange(len(whole)), columns, LEAST))
        turns = list(of_all.values())
        for column in columns if len(columns) > 1 else ():
            turns += self._alone(column, whole, list(of_all))
        dates = [night.date for night, _ in self.nights]
        runs = [night.run for night, _ in self.nights]
        return Line(self.name, self.metric, dates, np.expm1(self._sign * whole), turns, runs)

    @cached_property
    def _sign(self) -> int:
        return int(metric_called(self.metric).better)

    @cached_property
    def _days(self) -> NDArray[np.int64]:
        return np.array([night.date for night, _ in self.nights], "datetime64[D]").astype(np.int64)

    @cached_property
    def _is_quiet(self) -> NDArray[np.bool_]:
        """Whether each night has the settings of the night before."""
        return np.array([True, *(a == b for (_, a), (_, b) in pairwise(self.nights))])

    def _alone(self, column: int, whole: Array, of_all: Sequence[Span]) -> Iterator[TrendChange]:
        """A point's lasting changes that are not its curve's. Lone points dip far more often."""
        rows = np.flatnonzero(np.isfinite(self.merits[:, column]))
        found = dict(self._changes(self.merits[rows, column], rows, [column], LEAST_ALONE))
        least = SHOWN * LEAST_ALONE * default_deviation(self.metric)
        edges = [0, *(first for _, first, _ in found), len(self.nights)]
        for number, ((before, first, last), turn) in enumerate(found.items()):
            start, end = edges[number], edges[number + 2]
            is_sure = end == len(self.nights) and self.twice[rows[-1], column]
            lasts = is_sure or (self._lasts(start, first) and self._lasts(first, end))
            apart = self.merits[:, column] - whole
            leaves = abs(np.nanmedian(apart[last:end]) - np.nanmedian(apart[start:first])) >= least
            if lasts and leaves and not any(before < b and a <= last for _, a, b in of_all):
                yield replace(turn, pace=self.paces[column])

    def _lasts(self, start: int, end: int) -> bool:
        days = self._days[min(end, len(self.nights) - 1)] - self._days[start]
        return bool(max(days, end - start) >= ALONE_NIGHTS)

    def _changes(
        self, series: Array, rows: NDArray[np.intp], columns: list[int], deviations: float
    ) -> Iterator[tuple[Span, TrendChange]]:
        """Finds changes in a series of those nights, and keeps those that the points bear out."""
        least = deviations * default_deviation(self.metric)
        if len(series) < 2 or np.ptp(series) < least:
            return
        deviation, merits = self._deviation(series, rows), self.merits[rows[:, None], columns]
        values = despiked(series, deviation, partial(self._stands, rows, columns))
        merits[np.abs(series - values) > LIMIT * deviation] = np.nan
        found = moves(values, deviation, least)
        starts = [0, *(move.last for move in found)]
        ends = [*(move.first for move in found[1:]), len(series)]
        for start, move, end in zip(starts, found, ends, strict=False):
            sides = _sides(merits, self._days[rows], start, move, end)
            points = {self.paces[columns[column]]: side for column, side in sides.items()}
            if points and self._is_borne_out(list(points.values()), move, least):
                before = max(side.night for side in points.values())
                span = int(rows[before]), int(rows[move.first]), int(rows[move.last])
                yield span, self._turn(span, points)

    def _deviation(self, series: Array, rows: NDArray[np.intp]) -> float:
        """That of one night. Steps that have a known cause tell it only if most have one."""
        once = self.twice[rows].sum(axis=1) == 0
        quiet = self._is_quiet[rows[1:]] & once[1:] & once[:-1]
        chosen = quiet if quiet.mean() >= 0.25 else np.full(len(quiet), True)
        count, seen = int(chosen.sum()), 0.0
        if count > 2:  # Two steps cannot tell which of them is the noise.
            # Several steps one way would pass for a slope, and leave noise where there is none.
            steps = steps_of(series[:, None])[:, 0], 2 * np.diff(series)
            seen = min(variance_of(each[chosen], self.metric, count // 2) for each in steps)
        usual = (default_deviation(self.metric) / 2) ** 2
        return math.sqrt((PRIOR_WEIGHT * usual + count * seen) / (PRIOR_WEIGHT + count))

    def _stands(self, rows: NDArray[np.intp], columns: list[int], at: int) -> bool:
        """Whether a value of one night is no accident.

        It is none if it was measured twice, came and went with settings, or stood for over a day.
        """
        if self.twice[rows[at], columns][np.isfinite(self.merits[rows[at], columns])].all():
            return True
        if at + 1 == len(rows):
            return False
        stood = self._days[rows[at + 1]] - self._days[rows[at]]
        return bool(stood > 1 or not self._is_quiet[rows[at : at + 2]].any())

    def _is_borne_out(self, sides: Sequence[_Sides], move: Move, least: float) -> bool:
        way = math.copysign(1, move.size)
        sizes = [way * (side.new - side.base) for side in sides]
        apart = (abs(math.exp(self._sign * s.new) - math.exp(self._sign * s.base)) for s in sides)
        is_large = fmean(sizes) >= SHOWN * least and median(apart) >= least_difference(self.metric)
        return is_large and median(sizes) >= SHOWN * least / 2

    def _turn(self, span: Span, sides: Mapping[str, _Sides]) -> TrendChange:
        before, first, last = (self.nights[row] for row in span)
        sign, has_pace = self._sign, self.metric != SCORE
        points = tuple(
            PointChange(pace if has_pace else None, math.exp(sign * base), math.exp(sign * new))
            for pace, (base, new, _) in sides.items()
        )
        base, new = geometric_mean(p.base for p in points), geometric_mean(p.new for p in points)
        # A loss may be accepted on any of the red nights that follow it.
        later = (night for night, _ in self.nights[span[2] + 1 :])
        during = (night for night, _ in self.nights[span[1] : span[2] + 1])
        reasons = (night.accepted for night in chain(during, takewhile(_is_red, later)))
        return TrendChange(
            kind="step" if first is last else "drift",
            date=first[0].date,
            curve=self.name,
            metric=self.metric,
            change=new / base - 1,
            base=base,
            new=new,
            points=points,
            changed=tuple(matching.changed_settings(before[1], last[1])),
            worse=self._sign * (new - base) < 0,
            run=first[0].run,
            before=before[0].date,
            until=last[0].date,
            accepted=next(filter(None, reasons), None),
        )


def _sides(
    merits: Array, days: NDArray[np.int64], start: int, move: Move, end: int
) -> dict[int, _Sides]:
    """The points that were measured as the move ended, and also before it, by their columns.

    Each side is a median over a week, between the changes at `start` and `end`. A point that has
    none there has its last measurement before the move.
    """
    sides, known = {}, ~np.isnan(merits)
    sound = np.flatnonzero(known.any(axis=1))
    last = sound[sound >= move.last][:1]  # The move's own last night may have been an accident.
    for column, values in enumerate(merits.T):
        rows = np.flatnonzero(known[:, column])
        before, after = rows[rows < move.first], rows[(rows >= move.last) & (rows < end)]
        if before.size and after.size and (after[0] in last or move.first < move.last):
            week = before[(before >= start) & (days[before] >= days[move.first] - WEEK)]
            base = np.median(values[week if week.size else before[-1:]])
            new = np.median(values[after[days[after] < days[after[0]] + WEEK]])
            sides[column] = _Sides(float(base), float(new), int(before[-1]))
    return sides


def _is_red(night: Summary) -> bool:
    return not night.passed
