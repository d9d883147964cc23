"""Pictures: of the Pareto frontier, of each curve from night to night, and of a backtest."""

import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from infersweep.orchestrator.history.backtest import Backtest
from infersweep.orchestrator.history.priors import server_of
from infersweep.orchestrator.history.regression.trend import Line
from infersweep.orchestrator.model.metrics import (
    INTERACTIVITY,
    METRICS,
    THROUGHPUT,
    metric_called,
)
from infersweep.orchestrator.model.targets import Target
from infersweep.orchestrator.results.points import (
    curve_names,
    frontier_of,
    latest,
    lined_up,
    medians,
)
from infersweep.orchestrator.results.rows import Accuracy, Row

MAX_LEGEND = 12
_COLOURS, _MARKERS = 10, "osD^v"

Groups = Mapping[str, Sequence[Row]]
_PAGE = '<!doctype html>\n<meta charset="utf-8">\n<title>infersweep trend</title>\n'


def write_frontier(path: Path, rows: Sequence[Row]) -> None:
    """A panel for each model and workload, with the latest results."""
    panels = defaultdict(list)
    for row in medians(lined_up(rows)):
        panels[row.view].append(row)
    drawn = {view: own for view, own in panels.items() if any(map(_has_a_place, own))}
    with rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(8, 4.5 * max(1, len(drawn))), layout="constrained")
        for index, (title, own) in enumerate(drawn.items(), 1):
            systems = {f"{row.system} {row.variant}".strip() for row in own}
            title += f"\n{min(systems)}" * (len(systems) == 1)
            _draw(figure.add_subplot(len(drawn), 1, index, title=title), own)
        figure.savefig(path, dpi=120)


def _has_a_place(row: Row) -> bool:
    return row.status == "ok" and row.metrics.keys() >= {THROUGHPUT, INTERACTIVITY}


def _draw(axes: Axes, rows: Sequence[Row]) -> None:
    """Each curve of each run if the legend can name them, and else each hardware's frontier."""
    runs = _grouped(rows, [row.run for row in rows]).values()
    points = [row for own in runs for row in latest(own) if _has_a_place(row)]
    marks = (" (twin failed)" * (row.accuracy is Accuracy.FAILED) for row in points)
    names = [name + mark for name, mark in zip(curve_names(points), marks, strict=True)]
    if len(curves := _grouped(points, names)) <= MAX_LEGEND:
        for number, (name, curve) in enumerate(curves.items()):
            places = _places(sorted(curve, key=lambda row: row.pace.level))
            axes.plot(*places, marker=_marker(number), label=name)
    else:
        points = list(filter(_has_a_place, latest(rows)))
        _draw_frontiers(axes, _by_what_differs(points))
    axes.plot(*_frontier(points), "ko:", label="Pareto frontier", markersize=13, fillstyle="none")
    axes.set(xlabel=METRICS[INTERACTIVITY].label, ylabel=METRICS[THROUGHPUT].label)
    axes.update_datalim([(0, 0)])  # So that the margins are a share of the whole axis.
    axes.autoscale_view()
    axes.set_xlim(left=0)
    axes.set_ylim(bottom=0)
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")


def _draw_frontiers(axes: Axes, groups: Groups) -> None:
    for number, (name, own) in enumerate(groups.items()):
        marker = _marker(number)
        (line,) = axes.plot(*_frontier(own), marker=marker, markersize=4, label=name)
        axes.scatter(*_places(own), s=10, marker=marker, color=line.get_color(), alpha=0.35)


def _marker(number: int) -> str:
    """Another one each time that the colours have gone round."""
    return _MARKERS[number // _COLOURS % len(_MARKERS)]


def _by_what_differs(points: Sequence[Row]) -> Groups:
    systems = [row.system for row in points]
    choices = ([row.hardware for row in points], systems, [row.layout for row in points])
    names = next((own for own in choices if len({*own}) > 1), systems)
    return dict(sorted(_grouped(points, names).items()))


def _grouped(rows: Sequence[Row], names: Sequence[str]) -> Groups:
    groups = defaultdict(list)
    for row, name in zip(rows, names, strict=True):
        groups[name].append(row)
    return groups


def _frontier(rows: Sequence[Row]) -> tuple[list[float], list[float]]:
    return _places(frontier_of(rows))


def _places(rows: Sequence[Row]) -> tuple[list[float], list[float]]:
    return [row.metrics[INTERACTIVITY] for row in rows], [row.metrics[THROUGHPUT] for row in rows]


def write_trend(path: Path, lines: Sequence[Line]) -> None:
    """A panel for each metric."""
    panels = defaultdict(list)
    for line in lines:
        panels[line.metric].append(line)
    with rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(11, 5 * max(1, len(panels))), layout="constrained")
        for index, (metric, own) in enumerate(panels.items(), 1):
            _draw_trend(
                figure.add_subplot(len(panels), 1, index, title=metric_called(metric).title), own
            )
        if path.suffix.lower() in (".png", ".svg"):
            figure.savefig(path, dpi=120)
            return
        figure.savefig(drawn := io.StringIO(), format="svg")
        path.write_text(_PAGE + "<svg" + drawn.getvalue().partition("<svg")[2], encoding="utf-8")


def _draw_trend(axes: Axes, lines: Sequence[Line]) -> None:
    """The curves that moved most have a colour and a name."""
    ranked = sorted(lines, key=lambda x: -max((abs(t.change) for t in x.turns), default=0))
    for line in ranked[_COLOURS:]:
        axes.plot(np.array(line.dates, "datetime64[D]"), line.values, color="0.8", zorder=1)
    for line in ranked[:_COLOURS]:
        days = np.array(line.dates, "datetime64[D]")
        (drawn,) = axes.plot(days, line.values, marker=".", label=line.curve)
        for turn in (turn for turn in line.turns if not turn.pace):
            first, last = line.dates.index(turn.date), line.dates.index(turn.until)
            axes.axvspan(days[first], days[last], color=drawn.get_color(), alpha=0.2)
            place = days[last], line.values[last]
            axes.annotate(f" {turn.kind} {turn.change:+.1%}", place, color=drawn.get_color())
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_ylabel("against the curve's median")
    axes.grid(alpha=0.3)
    axes.legend(fontsize="x-small", loc="upper center", bbox_to_anchor=(0.5, -0.08), ncols=2)


def write_backtest(
    path: Path, found: Sequence[Backtest], rows: Sequence[Row], targets: Sequence[Target]
) -> None:
    """A panel for each group."""
    drawable = list(filter(_has_a_place, rows))
    with rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(8, 4.5 * len(found)), layout="constrained")
        for index, each in enumerate(found, 1):
            share = each.gpu_hours / each.grid_gpu_hours
            spent = f"{len(each.measured)} of {each.points} points, for {share:.0%} of the GPU-time"
            axes = figure.add_subplot(len(found), 1, index, title=f"{each.setting}\n{spent}")
            _draw_backtest(axes, each, [row for row in drawable if row.number in each.rows])
            for target in (target for target in targets if target.metric == INTERACTIVITY):
                axes.axvline(target.value, color="grey", linestyle="--", label="target")
            axes.legend(fontsize="small")
        figure.savefig(path, dpi=120)


def _draw_backtest(axes: Axes, found: Backtest, rows: Sequence[Row]) -> None:
    curves = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row.gpus, row.pace.level)):
        curves[server_of(row)].append(row)
    for curve in curves.values():
        name = curve[0].topology if len(curves) <= MAX_LEGEND else None
        axes.plot(*_places(curve), alpha=0.6, label=name)
    measured = [row for row in rows if row.number in found.measured]
    spared = [row for row in rows if row.number not in found.measured]
    best = [row for row in rows if row.number == found.best]
    axes.plot(*_places(spared), "o", color="grey", markerfacecolor="white", label="spared")
    axes.plot(*_places(measured), "o", color="black", label="measured")
    axes.plot(*_places(best), "*", color="gold", mec="black", markersize=18, label="best")
    axes.set(xlabel=METRICS[INTERACTIVITY].label, ylabel=METRICS[THROUGHPUT].label)
    axes.set_xlim(left=0)
    axes.set_ylim(bottom=0)
    axes.grid(alpha=0.3)
