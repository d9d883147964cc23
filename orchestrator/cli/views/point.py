"""`show`: one point in full."""

import statistics
from collections.abc import Iterator, Sequence

from infersweep.orchestrator.cli.views import tables
from infersweep.orchestrator.control.snapshot import Snapshot
from infersweep.orchestrator.model.metrics import (
    DISTRIBUTIONS,
    LEVELS,
    figure_text,
    metric_called,
    of_class,
)
from infersweep.orchestrator.model.results import Metrics
from infersweep.orchestrator.model.timeline import Series, Timeline
from infersweep.orchestrator.reporting import exports
from infersweep.orchestrator.reporting.answers import achievement
from infersweep.orchestrator.results.lookup import name_of
from infersweep.orchestrator.results.rows import Row
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.logs import one_line

_STATISTICS = (*LEVELS, "std")
_ORIGIN = (
    *("id", "job", "model", "precision", "engine", "engine_version"),
    *("image", "image_digest", "hardware"),
    *("start", "gpus", "nodes", "attempts", "finished", "reused_from"),
)
_BARS = "▁▂▃▄▅▆▇█"
_TRACKS = {
    "waiting": "waiting",
    "running": "running",
    "kv_usage": "KV cache used",
    "cache_hit_rate": "cache hit rate",
    "preemptions": "preemptions",
}
_USAGE = {"gpu_busy": "GPUs busy", "cpu": "CPU cores", "frontend": "frontend's CPU spent"}


def print_point(run: RunFolder, name: str) -> None:
    details = Snapshot(run).point(name)
    row, bound, timeline = details.row, details.bottleneck, details.timeline
    sections: dict[str, Sequence[str]] = {
        f"{row.recipe}: {name_of(row)}": list(_outcome(row)) + ([bound.sentence] if bound else []),
        "notes": [*map(str, row.notes), *filter(None, [row.spread])],
        "latencies": _aligned(list(_latencies(row.metrics))),
        "metrics": _aligned(list(_metrics(of_class("", row.metrics)))),
        **{
            f"class {name}": [*_aligned(list(_latencies(own))), *_aligned(list(_metrics(own)))]
            for name, own in row.classes.items()
        },
        "over time": list(_over_time(timeline)) if timeline else [],
        "traces": [str(run.path / trace) for trace in row.traces],
        "origin": _aligned(list(_origin(run, row))),
        "commands": details.commands,
    }
    texts = ([title, *(f"  {x}" for x in lines)] for title, lines in sections.items() if lines)
    print("\n\n".join("\n".join(map(one_line, text)) for text in texts))


def _outcome(row: Row) -> Iterator[str]:
    marks = ["on the Pareto frontier" * row.pareto]
    if row.best:
        marks.append(
            f"the best of its workload, with {achievement(row.median_metrics or row.metrics)}"
        )
    yield ", ".join(filter(None, (exports.status_text(row), *marks)))
    if row.message:
        yield tables.with_advice(row)
    yield from (f"| {line}" for line in row.evidence)
    if row.predicted:
        yield "predicted: " + ", ".join(f"{k} {figure_text(v)}" for k, v in row.predicted.items())


def _latencies(metrics: Metrics) -> Iterator[Sequence[str]]:
    lines = [
        [each.label, *(figure_text(metrics.get(f"{s}_{each.name}")) for s in _STATISTICS)]
        for each in DISTRIBUTIONS
    ]
    if given := [line for line in lines if any(line[1:])]:
        yield from (("", *_STATISTICS), *given)


def _metrics(metrics: Metrics) -> Iterator[Sequence[str]]:
    latencies = {f"{level}_{each.name}" for each in DISTRIBUTIONS for level in _STATISTICS}
    for name, value in sorted(metrics.items()):
        if name not in latencies:
            yield metric_called(name).label, figure_text(value), name


def _over_time(timeline: Timeline) -> Iterator[str]:
    lines: list[Sequence[str]] = [("", "", "mean", "most")]
    for each in (each for each in DISTRIBUTIONS if each.name in timeline.latencies):
        lines += _series(each.label, timeline.latencies[each.name])
    for name, track in timeline.workers.items():
        for field, title in _TRACKS.items():
            lines += _series(f"{name} {title}", getattr(track, field))
    for name, usage in timeline.processes.items():
        for field, title in _USAGE.items():
            lines += _series(f"{name} {title}", getattr(usage, field))
    if lines[1:]:
        yield from _aligned(lines)
        yield f"Each bar is {timeline.step:.3g} s, and the tallest is that line's most."


def _series(title: str, series: Series) -> Iterator[Sequence[str]]:
    if known := [value for value in series if value is not None]:
        step = max(known) / (len(_BARS) - 1) or 1
        bars = "".join(" " if value is None else _BARS[round(value / step)] for value in series)
        yield title, bars, figure_text(statistics.fmean(known)), figure_text(max(known))


def _origin(run: RunFolder, row: Row) -> Iterator[Sequence[str]]:
    facts = {name: getattr(row, name) for name in _ORIGIN} | {**row.matrix, **row.labels}
    facts["artifacts"] = row.artifacts and run.path / row.artifacts
    return ((name, str(value)) for name, value in facts.items() if value is not None)


def _aligned(lines: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
