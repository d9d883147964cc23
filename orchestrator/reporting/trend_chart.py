"""Each curve from night to night, with its steps and drifts marked."""

import io
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from infersweep.orchestrator.history.regression.trend import Line
from infersweep.orchestrator.model.metrics import METRICS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOURS = 10
_PAGE = '<!doctype html>\n<meta charset="utf-8">\n<title>infersweep trend</title>\n'


def write_chart(path: Path, lines: Sequence[Line]) -> None:
    """A panel for each metric."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    panels = defaultdict(list)
    for line in lines:
        panels[line.metric].append(line)
    with rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(11, 5 * max(1, len(panels))), layout="constrained")
        for index, (metric, own) in enumerate(panels.items(), 1):
            _draw(figure.add_subplot(len(panels), 1, index, title=METRICS[metric].title), own)
        if path.suffix.lower() in (".png", ".svg"):
            figure.savefig(path, dpi=120)
            return
        figure.savefig(drawn := io.StringIO(), format="svg")
        path.write_text(_PAGE + "<svg" + drawn.getvalue().partition("<svg")[2], encoding="utf-8")


def _draw(axes: "Axes", lines: Sequence[Line]) -> None:
    """The curves that moved most have a colour and a name."""
    from matplotlib.ticker import PercentFormatter

    ranked = sorted(lines, key=lambda x: -max((abs(t.change) for t in x.turns), default=0))
    for line in ranked[COLOURS:]:
        axes.plot(np.array(line.dates, "datetime64[D]"), line.values, color="0.8", zorder=1)
    for line in ranked[:COLOURS]:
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
