"""One HTML file that works offline, and the same chart as a picture."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from infersweep.orchestrator.history.samples import Sample, lined_up, medians
from infersweep.orchestrator.model.metrics import INTERACTIVITY, METRICS, THROUGHPUT
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.gpu_time import GpuTime
from infersweep.orchestrator.runs.ranking import frontier

if TYPE_CHECKING:
    from matplotlib.axes import Axes

HERE = Path(__file__).parent
MAX_LEGEND = 12


def curve_names(samples: Sequence[Sample]) -> list[str]:
    """With the run and the recipe only where there are several."""
    sources = len({sample.source for sample in samples}) > 1
    recipes = len({sample.recipe for sample in samples} - {""}) > 1
    parts = (
        (sources * s.source, s.system, s.variant, recipes * s.recipe, s.topology, s.paced_by)
        for s in samples
    )
    return [" ".join(filter(None, each)) for each in parts]


def write_html(
    path: Path,
    samples: Sequence[Sample],
    times: Mapping[str, GpuTime],
    verdicts: Mapping[str, Sequence[str]] | None = None,
) -> None:
    """`verdicts` has the lines of each run's gate, with the verdict itself last."""
    commands: dict[str, int] = {}  # A server's are shared by all its points.
    samples = medians(lined_up(samples))
    rows = [
        {
            **{each.name: getattr(s, each.name) for each in fields(s)},
            "view": s.view,
            "curve": curve,
            "pace": str(s.concurrency if s.twin else s.pace),
            "level": s.pace.level,
            **dict.fromkeys(("settings", "first", "targets", "matrix", "origin")),
            "commands": [commands.setdefault(c, len(commands)) for c in s.commands],
        }
        for s, curve in zip(samples, curve_names(samples), strict=True)
    ]
    data = {
        "samples": rows,
        "metrics": {name: {**asdict(each), "label": each.label} for name, each in METRICS.items()},
        "commands": list(commands),
        "times": {k: asdict(v) for k, v in times.items()},
        "verdicts": {run: lines for run, lines in (verdicts or {}).items() if lines},
    }
    plotly = find_spec("plotly")  # Importing it would take a second, and only its script is wanted.
    assert plotly and plotly.origin
    scripts = (
        (Path(plotly.origin).parent / "package_data/plotly.min.js").read_text(encoding="utf-8"),
        "const DATA = " + json.dumps(data).replace("<", "\\u003c") + ";",
        (HERE / "report.js").read_text(encoding="utf-8"),
    )
    page = (HERE / "report.html").read_text(encoding="utf-8")
    body = "".join(f"<script>{script}</script>\n" for script in scripts)
    storage.write_bytes(path, page.replace("<!-- scripts -->", body).encode())


def write_picture(path: Path, samples: Sequence[Sample]) -> None:
    """A panel for each model and workload."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    panels: dict[str, dict[str, list[Sample]]] = defaultdict(lambda: defaultdict(list))
    samples = medians(lined_up(samples))
    for sample, curve in zip(samples, curve_names(samples), strict=True):
        if sample.status == "ok" and sample.metrics.keys() >= {THROUGHPUT, INTERACTIVITY}:
            panels[sample.view][curve].append(sample)
    with rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(8, 4.5 * max(1, len(panels))), layout="constrained")
        for index, (title, curves) in enumerate(panels.items(), 1):
            _draw(figure.add_subplot(len(panels), 1, index, title=title), curves)
        figure.savefig(path, dpi=120)


def _draw(axes: "Axes", curves: Mapping[str, Sequence[Sample]]) -> None:
    for name, curve in curves.items():
        label = name if len(curves) <= MAX_LEGEND else None
        axes.plot(*_coordinates(sorted(curve, key=lambda s: s.pace.level)), marker="o", label=label)
    points = [sample for curve in curves.values() for sample in curve if not sample.overloaded]
    axes.plot(
        *_coordinates(list(frontier(points))),
        color="black",
        label="Pareto frontier",
        linestyle=":",
        marker="o",
        markersize=13,
        fillstyle="none",
    )
    axes.set(xlabel=METRICS[INTERACTIVITY].label, ylabel=METRICS[THROUGHPUT].label)
    axes.update_datalim([(0, 0)])  # So that the margins are a share of the whole axis.
    axes.autoscale_view()
    axes.set_xlim(left=0)
    axes.set_ylim(bottom=0)
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")


def _coordinates(samples: Sequence[Sample]) -> list[list[float]]:
    return [[sample.metrics[name] for sample in samples] for name in (INTERACTIVITY, THROUGHPUT)]
