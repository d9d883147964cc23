"""The Pareto chart as a picture."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from infersweep.orchestrator.history.samples import Sample
from infersweep.orchestrator.model.metrics import INTERACTIVITY, METRICS, THROUGHPUT
from infersweep.orchestrator.reporting.names import curve_names
from infersweep.orchestrator.results.points import latest, lined_up, medians
from infersweep.orchestrator.runs.ranking import frontier

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_LEGEND = 12
_COLOURS, _MARKERS = 10, "osD^v"

Groups = Mapping[str, Sequence[Sample]]


def write_picture(path: Path, samples: Sequence[Sample]) -> None:
    """A panel for each model and workload, with the latest results."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    panels = defaultdict(list)
    for sample in medians(lined_up(samples)):
        panels[sample.view].append(sample)
    drawn = {view: own for view, own in panels.items() if any(map(_has_a_place, own))}
    with rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(8, 4.5 * max(1, len(drawn))), layout="constrained")
        for index, (title, own) in enumerate(drawn.items(), 1):
            _draw(figure.add_subplot(len(drawn), 1, index, title=title), own)
        figure.savefig(path, dpi=120)


def _has_a_place(sample: Sample) -> bool:
    return sample.status == "ok" and sample.metrics.keys() >= {THROUGHPUT, INTERACTIVITY}


def _draw(axes: "Axes", samples: Sequence[Sample]) -> None:
    """Each curve of each run if the legend can name them, and else each hardware's frontier."""
    runs = _grouped(samples, [sample.source for sample in samples]).values()
    points = [sample for own in runs for sample in latest(own) if _has_a_place(sample)]
    if len(curves := _grouped(points, curve_names(points))) <= MAX_LEGEND:
        for number, (name, curve) in enumerate(curves.items()):
            places = _places(sorted(curve, key=lambda s: s.pace.level))
            axes.plot(*places, marker=_marker(number), label=name)
    else:
        points = list(filter(_has_a_place, latest(samples)))
        _draw_frontiers(axes, _by_what_differs(points))
    axes.plot(*_frontier(points), "ko:", label="Pareto frontier", markersize=13, fillstyle="none")
    axes.set(xlabel=METRICS[INTERACTIVITY].label, ylabel=METRICS[THROUGHPUT].label)
    axes.update_datalim([(0, 0)])  # So that the margins are a share of the whole axis.
    axes.autoscale_view()
    axes.set_xlim(left=0)
    axes.set_ylim(bottom=0)
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")


def _draw_frontiers(axes: "Axes", groups: Groups) -> None:
    for number, (name, own) in enumerate(groups.items()):
        marker = _marker(number)
        (line,) = axes.plot(*_frontier(own), marker=marker, markersize=4, label=name)
        axes.scatter(*_places(own), s=10, marker=marker, color=line.get_color(), alpha=0.35)


def _marker(number: int) -> str:
    """Another one each time that the colours have gone round."""
    return _MARKERS[number // _COLOURS % len(_MARKERS)]


def _by_what_differs(points: Sequence[Sample]) -> Groups:
    systems = [s.system for s in points]
    choices = ([s.hardware for s in points], systems, [s.sizes or s.topology for s in points])
    names = next((own for own in choices if len({*own}) > 1), systems)
    return dict(sorted(_grouped(points, names).items()))


def _grouped(samples: Sequence[Sample], names: Sequence[str]) -> Groups:
    groups = defaultdict(list)
    for sample, name in zip(samples, names, strict=True):
        groups[name].append(sample)
    return groups


def _frontier(samples: Sequence[Sample]) -> tuple[list[float], list[float]]:
    return _places(list(frontier(sample for sample in samples if not sample.overloaded)))


def _places(samples: Sequence[Sample]) -> tuple[list[float], list[float]]:
    return [s.metrics[INTERACTIVITY] for s in samples], [s.metrics[THROUGHPUT] for s in samples]
