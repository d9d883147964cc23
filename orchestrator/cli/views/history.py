"""Trends, bisections and backtests in words."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from infersweep.orchestrator.model.metrics import figure_text
from infersweep.orchestrator.model.search import TOLERANCE
from infersweep.orchestrator.runs.logs import count, one_line

if TYPE_CHECKING:
    from infersweep import Backtest, Bisection, Trend
    from infersweep.orchestrator.control.bisection import Probe
    from infersweep.orchestrator.history.regression.trend import TrendChange


def trend_lines(trend: "Trend") -> Iterator[str]:
    yield from _changes(trend.changes)
    yield from trend.notes
    yield f"{len(trend.changes)} change(s) in {trend.curves} curve(s) over {trend.nights} night(s)"


def _changes(turns: Sequence["TrendChange"]) -> Iterator[str]:
    """The metrics that one curve changed in on one night share a heading."""
    together: dict[tuple[str, ...], list[TrendChange]] = {}
    for turn in turns:
        together.setdefault((turn.date, turn.run, turn.curve), []).append(turn)
    for (date, run, curve), own in together.items():
        yield one_line(f"{date} ({run}): {curve}")
        for turn in own:
            span = f" until {turn.until}" if turn.kind == "drift" else ""
            paces = ", ".join(point.pace for point in turn.points if point.pace)
            at = f", {'only ' * bool(turn.pace)}at {paces}" * bool(paces)
            values = f"from {figure_text(turn.base)} on {turn.before} to {figure_text(turn.new)}"
            size = f"{turn.change:+.1%} ({'worse' if turn.worse else 'better'})"
            yield f"  {turn.kind}{span}: {turn.metric} {size}, {values}{at}"
        changed = dict.fromkeys(f"changed {line}" for turn in own for line in turn.changed)
        reasons = dict.fromkeys(f"accepted: {turn.accepted}" for turn in own if turn.accepted)
        yield from (f"  {one_line(line)}" for line in (*changed, *reasons))


def print_probe(probe: "Probe") -> None:
    print(one_line(f"{probe.value}: {probe.verdict} ({probe.figure})"))


def bisection_line(found: "Bisection") -> str:
    if found.first_bad:
        earlier = "; none is good, so the cause is older, or lies in another key"
        return f"the first bad {found.key} is {found.first_bad}{earlier * (not found.last_good)}"
    if found.suspects:
        return f"some values could not be measured, so it may be any of {', '.join(found.suspects)}"
    return f"no value of {found.key} shows the loss"


def backtest_totals(groups: Sequence["Backtest"]) -> dict[str, float]:
    names = ("gpu_hours", "grid_gpu_hours")
    return {name: sum(getattr(group, name) for group in groups) for name in names}


def backtest_lines(groups: Sequence["Backtest"]) -> Iterator[str]:
    yield from (one_line(f"{group.setting}: {_backtest_outcome(group)}") for group in groups)
    spent, grid = backtest_totals(groups).values()
    answerable = [group for group in groups if group.table_best is not None]
    close = sum((group.share or 0) >= 1 - TOLERANCE for group in answerable)
    yield (
        f"{spent:,.1f} of {grid:,.1f} GPU-hours ({spent / grid:.0%}), and within {TOLERANCE:.0%} "
        f"of the best in {close} of {count(len(answerable), 'group')} with an answer"
    )


def _backtest_outcome(found: "Backtest") -> str:
    if found.share:
        answer = f"row {found.best} has {found.share:.1%} of the best throughput"
    else:
        answer = "no row meets the target" if found.table_best is None else "it found no answer"
    cost = f"{found.gpu_hours:,.1f} of {found.grid_gpu_hours:,.1f} GPU-hours"
    points = f"{len(found.measured)} of {count(found.points, 'point')}"
    return f"{answer}, after {points} and {count(len(found.starts), 'start')}, for {cost}"
