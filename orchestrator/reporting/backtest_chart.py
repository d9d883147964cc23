"""A picture of what a search would have measured of a table, and what it would have spared."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from infersweep.orchestrator.history.backtest import Backtest
from infersweep.orchestrator.history.entries import Entry
from infersweep.orchestrator.model.metrics import INTERACTIVITY, METRICS, THROUGHPUT
from infersweep.orchestrator.model.targets import Target
from infersweep.orchestrator.reporting.picture import MAX_LEGEND

AXES = (INTERACTIVITY, THROUGHPUT)


def write(
    path: Path, found: Sequence[Backtest], rows: Sequence[Entry], targets: Sequence[Target]
) -> None:
    """A panel for each group."""
    drawable = [row for row in rows if row.metrics.keys() >= set(AXES)]
    with rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(8, 4.5 * len(found)), layout="constrained")
        for index, each in enumerate(found, 1):
            share = each.gpu_hours / each.grid_gpu_hours
            spent = f"{len(each.measured)} of {each.points} points, for {share:.0%} of the GPU-time"
            axes = figure.add_subplot(len(found), 1, index, title=f"{each.setting}\n{spent}")
            _draw(axes, each, [row for row in drawable if str(row.source.setting) == each.setting])
            for target in (target for target in targets if target.metric == INTERACTIVITY):
                axes.axvline(target.value, color="grey", linestyle="--", label="target")
            axes.legend(fontsize="small")
        figure.savefig(path, dpi=120)


def _draw(axes: Axes, found: Backtest, rows: Sequence[Entry]) -> None:
    curves = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row.source.size.gpus, row.pace.level)):
        curves[row.source].append(row)
    for source, curve in curves.items():
        name = (source.name or source.sizes) if len(curves) <= MAX_LEGEND else None
        axes.plot(*_positions(curve), alpha=0.6, label=name)
    measured = [row for row in rows if row.number in found.measured]
    spared = [row for row in rows if row.number not in found.measured]
    best = [row for row in rows if row.number == found.best]
    axes.plot(*_positions(spared), "o", color="grey", markerfacecolor="white", label="spared")
    axes.plot(*_positions(measured), "o", color="black", label="measured")
    axes.plot(*_positions(best), "*", color="gold", mec="black", markersize=18, label="best")
    axes.set(xlabel=METRICS[INTERACTIVITY].label, ylabel=METRICS[THROUGHPUT].label)
    axes.set_xlim(left=0)
    axes.set_ylim(bottom=0)
    axes.grid(alpha=0.3)


def _positions(rows: Sequence[Entry]) -> list[list[float]]:
    return [[row.metrics[name] for row in rows] for name in AXES]
