"""The little that later runs need to know of a run. New fields need defaults."""

import datetime
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from infersweep.orchestrator.history.regression.expected import SCORE, gated_for
from infersweep.orchestrator.model.metrics import THROUGHPUT
from infersweep.orchestrator.model.ranking import is_overloaded, median_of
from infersweep.orchestrator.results.rows import Row
from infersweep.orchestrator.runs.secrets import hidden

Figures = Mapping[str, float]
Columns = Mapping[str, Sequence[float | None]]
# The states of a point that has figures of that night's own.
MEASURED = ("ok", "missed")


@dataclass(frozen=True, slots=True)
class CurveInfo:
    """`facts` are its settings and its origin."""

    series: str
    name: str
    kind: str
    facts: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class Summary:
    """One night. `curve`, `pace`, `state` and each metric are columns, with a row for each point.

    A `state` is a status, or overloaded, reused, or missed for an ok point that misses a target.
    `first` has the first measurements of the points that were measured again, by their row.
    `baseline` names what it was gated against, and `unsound` lists the series that failed that.
    `ids` are those of the points that it measured well.
    """

    run: str
    created: float
    date: str
    curves: Sequence[CurveInfo]
    curve: Sequence[int]
    pace: Sequence[str]
    state: Sequence[str]
    metrics: Columns
    first: Mapping[int, Figures] = field(default_factory=dict)
    baseline: str | None = None
    passed: bool = True
    unsound: Sequence[str] = ()
    accepted: str | None = None
    ids: Sequence[str] = ()
    tools: Mapping[str, str] = field(default_factory=dict)
    timings: Mapping[str, float] = field(default_factory=dict)


def summarise(rows: Sequence[Row], run: str, created: float, date: str) -> Summary:
    """The summary of one night's rows. A point has the median of its repeats."""
    points, curves = defaultdict(list), defaultdict(list)
    for row in rows:
        points[row.series, row.place].append(row)
        curves[row.series].append(row)
    numbers = {series: number for number, series in enumerate(curves)}
    names = (*gated_for(rows), SCORE)
    oks = [[row for row in point if row.status == "ok"] for point in points.values()]
    figures = [median_of([row.metrics for row in ok]) if ok else {} for ok in oks]
    firsts = {n: [row.first_metrics for row in ok if row.first_metrics] for n, ok in enumerate(oks)}
    return Summary(
        run=run,
        created=created,
        date=date,
        curves=[curve_of(own[0], _facts(own)) for own in curves.values()],
        curve=[numbers[series] for series, _ in points],
        pace=[pace for _, pace in points],
        state=list(map(_state, points.values(), figures)),
        metrics=columns_of([_kept(each, names) for each in figures], names),
        first={n: _kept(median_of(own), names) for n, own in firsts.items() if own},
    )


def curve_of(row: Row, facts: Mapping[str, str]) -> CurveInfo:
    return CurveInfo(row.series, row.curve, row.family, facts)


def columns_of(points: Sequence[Figures], names: Iterable[str]) -> Columns:
    columns = {name: [figures.get(name) for figures in points] for name in names}
    return {name: own for name, own in columns.items() if own.count(None) < len(own)}


def by_day(rows: Iterable[Row]) -> list[Summary]:
    """The oldest first."""
    days = defaultdict(list)
    for row in rows:
        days[row.date, row.run].append(row)
    return [summarise(days[date, source], source, 0, date) for date, source in sorted(days)]


def _kept(figures: Figures, names: Iterable[str]) -> Figures:
    return {name: float(f"{figures[name]:.6g}") for name in names if name in figures}


def _state(repeats: Sequence[Row], figures: Figures) -> str:
    if not (ok := [row for row in repeats if row.status == "ok"]):
        return str(repeats[0].status)
    if is_overloaded([row.overloaded for row in ok]):
        return "overloaded"
    if all(row.reused for row in ok):
        return "reused"
    return "ok" if all(target.met_by(figures) for target in ok[0].targets) else "missed"


def _facts(curve: Sequence[Row]) -> dict[str, str]:
    """A flag may follow the concurrency, and then has several values."""
    values: dict[str, dict[str, None]] = defaultdict(dict)
    for row in curve:
        described = {"model": row.model_name, "variant": row.variant, "lengths": row.lengths}
        for name, value in {**described, **row.settings}.items():
            values[name][value] = None
    shown = ((name, " | ".join(own)) for name, own in values.items())
    return {name: hidden(name.rpartition(" ")[2], value) for name, value in shown if value}


def distinct(nights: Iterable[Summary]) -> list[Summary]:
    """The nights, the oldest first, without the measurements that a file only repeats."""
    days = defaultdict(list)
    for night in nights:
        days[night.date].append(night)
    kept = (night for own in days.values() for night in (_once(own) if len(own) > 1 else own))
    return sorted(kept, key=lambda night: (night.date, night.created))


def _once(nights: Sequence[Summary]) -> Iterator[Summary]:
    """A day's runs, which have a time, and then what each of its files adds to them."""
    seen: set[object] = set()
    for night in sorted(nights, key=lambda night: not night.created):
        marks = list(_marks(night))
        if night.created:
            yield night
        elif not seen.issuperset(marks):
            states = zip(marks, night.state, strict=True)
            yield replace(night, state=["reused" if m in seen else state for m, state in states])
        seen.update(marks)


def _marks(night: Summary) -> Iterator[object]:
    """What identifies each of its measurements."""
    columns = [night.metrics[name] for name in (THROUGHPUT, SCORE) if name in night.metrics]
    for row, (curve, pace) in enumerate(zip(night.curve, night.pace, strict=True)):
        figures = (f"{column[row]:.5g}" for column in columns if column[row] is not None)
        yield night.curves[curve].series, pace, *figures


@cache
def is_day(text: str) -> bool:
    """Whether a row's `date` is one that can be put in order. A file may have any text there."""
    try:
        return datetime.date.fromisoformat(text).isoformat() == text
    except ValueError:
        return False
