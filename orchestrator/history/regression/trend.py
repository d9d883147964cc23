"""When each curve moved, and what changed then. docs/methods.md gives the method."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, takewhile

import numpy as np

from infersweep.orchestrator.history.regression import matching
from infersweep.orchestrator.history.regression.changepoints import Move, moves
from infersweep.orchestrator.history.regression.expected import (
    PRIOR_WEIGHT,
    default_deviation,
    least_difference,
)
from infersweep.orchestrator.history.regression.noise import steps_of, variance_of
from infersweep.orchestrator.history.regression.series import Array, NightTable, middle, offsets
from infersweep.orchestrator.history.summaries import Summary
from infersweep.orchestrator.model.metrics import METRICS
from infersweep.orchestrator.results.rows import STAGGERED, TOGETHER

# In default deviations: the least change of a curve, and of a point that leaves its curve.
LEAST, LEAST_ALONE = 1.25, 5
# A point has to stay away from its curve for so many nights.
ALONE_NIGHTS = 5


@dataclass(frozen=True)
class TrendChange:
    """A `step` or a `drift` of a curve, which began on `date`, in `run`, and lasted `until`.

    `change` is a signed fraction, and `changed` lists what differs from the night before. It has a
    `pace` if only that point moved, and the reason for which it was `accepted`, if it was.
    """

    kind: str
    date: str
    curve: str
    metric: str
    change: float
    changed: tuple[str, ...]
    worse: bool
    run: str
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
                curve = _Curve(name, metric, own)
                sure = twice[rows[-1], columns].tolist()
                yield curve.line(merits[:, columns][rows], list(paces), sure)


def changes_of(lines: Sequence[Line]) -> list[TrendChange]:
    """The oldest first."""
    return sorted((turn for line in lines for turn in line.turns), key=lambda t: (t.date, t.curve))


@dataclass(frozen=True)
class _Curve:
    name: str
    metric: str
    nights: Sequence[tuple[Summary, Mapping[str, str]]]

    def line(self, merits: Array, paces: Sequence[str], sure: Sequence[bool]) -> Line:
        """`sure` is whether each point was measured twice on the last night."""
        sign, whole = int(METRICS[self.metric].better), offsets(merits)
        typical = np.exp(sign * middle(merits, 0))
        found = self._moves(whole, LEAST, float(np.nanmedian(typical)), all(sure))
        turns = [self._turn(move, range(len(whole))) for move in found]
        for column, pace in enumerate(paces) if len(paces) > 1 else ():
            apart = merits[:, column] - whole
            rows = np.flatnonzero(apart == apart)
            for move in self._alone(apart[rows], float(typical[column]), sure[column]):
                turns.append(self._turn(move, rows.tolist(), pace))
        dates = [night.date for night, _ in self.nights]
        runs = [night.run for night, _ in self.nights]
        return Line(self.name, self.metric, dates, np.expm1(sign * whole), turns, runs)

    def _moves(self, values: Array, deviations: float, typical: float, sure: bool) -> list[Move]:
        default, count = default_deviation(self.metric), len(values) - 1
        least = max(deviations * default, math.log1p(least_difference(self.metric) / typical))
        if count < 1 or np.ptp(values) < least:
            return []
        # Two steps cannot tell which of them is the noise.
        seen = variance_of(steps_of(values[:, None]), self.metric, count) if count > 2 else 0
        variance = (PRIOR_WEIGHT * (default / 2) ** 2 + count * seen) / (PRIOR_WEIGHT + count)
        return moves(values, math.sqrt(variance), least, sure)

    def _alone(self, apart: Array, typical: float, sure: bool) -> Iterator[Move]:
        """Lone points dip far more often than curves do."""
        found = self._moves(apart, LEAST_ALONE, typical, sure) if apart.size else []
        edges = [0, *(move.first for move in found), len(apart)]
        for before, move, after in zip(edges, found, edges[2:], strict=False):
            lasts = min(move.first - before, after - move.first) >= ALONE_NIGHTS
            if lasts or (sure and after == len(apart)):
                yield move

    def _turn(self, move: Move, rows: Sequence[int], pace: str | None = None) -> TrendChange:
        before, first, last = (
            self.nights[rows[n]] for n in (move.first - 1, move.first, move.last)
        )
        # A loss may be accepted on any of the red nights that follow it.
        later = (night for night, _ in self.nights[rows[move.last] + 1 :])
        during = (night for night, _ in self.nights[rows[move.first] : rows[move.last] + 1])
        reasons = (night.accepted for night in chain(during, takewhile(_is_red, later)))
        return TrendChange(
            kind="step" if move.first == move.last else "drift",
            date=first[0].date,
            curve=self.name,
            metric=self.metric,
            change=math.expm1(METRICS[self.metric].better * move.size),
            changed=tuple(matching.changed_settings(before[1], last[1])),
            worse=move.size < 0,
            run=first[0].run,
            until=last[0].date,
            pace=pace,
            accepted=next(filter(None, reasons), None),
        )


def _is_red(night: Summary) -> bool:
    return not night.passed
