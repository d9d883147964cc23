"""All that the report's page is given. It filters and ranks by itself, since a reader decides."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from infersweep.orchestrator.history.regression.gate import as_typed, pairs_across
from infersweep.orchestrator.history.samples import Sample
from infersweep.orchestrator.history.summaries import by_day
from infersweep.orchestrator.model.metrics import METRICS, metric_called
from infersweep.orchestrator.model.targets import Target
from infersweep.orchestrator.reporting import searches, verdict
from infersweep.orchestrator.reporting.bottleneck import bottleneck_of
from infersweep.orchestrator.reporting.names import curve_names
from infersweep.orchestrator.reporting.targets import inaccuracy_in
from infersweep.orchestrator.results.points import lined_up, medians, question_of, replaced_by
from infersweep.orchestrator.results.run_rows import timestamp
from infersweep.orchestrator.runs.folder import RunFolder, timeline_in
from infersweep.orchestrator.runs.gpu_time import GpuTime
from infersweep.orchestrator.runs.state import JobState

# Only the newest points bring theirs, so that a year of nights still opens.
MOST_TIMELINES = 2000
_AS_THEY_ARE = (
    *("source", "model", "hardware", "framework", "variant", "recipe", "topology", "workload"),
    *("view", "date", "status", "reason", "evidence", "twin", "overloaded", "spared", "searched"),
    *("best", "floor", "point", "concurrency", "request_rate", "speed"),
)


@dataclass(frozen=True)
class Origin:
    """What a run adds to its samples. `searched` says what its searches have cost."""

    path: Path
    created: float
    searched: Sequence[str] = ()


def origin_of(run: RunFolder, states: Sequence[JobState]) -> Origin:
    return Origin(run.path, run.manifest.created, list(searches.lines(run, states)))


def data_of(
    samples: Sequence[Sample],
    times: Mapping[str, GpuTime],
    verdicts: Mapping[str, Sequence[str]],
    targets: Sequence[Target],
    origins: Mapping[str, Origin],
) -> dict[str, Any]:
    """Points go by their number among the medians."""
    samples = lined_up(samples)
    points, commands = medians(samples), _Numbers()
    fields = _fields(points, commands)
    return {
        "count": len(points),
        "fields": {name: _column(values) for name, values in fields.items()},
        "commands": list(commands),
        "metrics": _metrics(points),
        "targets": [_target(each) for each in targets],
        "verdicts": [
            {"run": run, "lines": lines, "failed": verdict.WORSE in lines[-1]}
            for run, lines in verdicts.items()
            if lines
        ],
        "times": {run: asdict(time) for run, time in times.items()},
        "runs": {
            run: {"created": timestamp(origin.created), "searched": origin.searched}
            for run, origin in origins.items()
        },
        "courses": dict(_courses(points, origins)),
        "trends": list(_trends(samples, points)),
        "pairs": list(_pairs(points)),
    }


class _Numbers(dict[Hashable, int]):
    """Gives each value the next number when it is first asked for."""

    def __missing__(self, value: Hashable) -> int:
        return self.setdefault(value, len(self))


def _column(values: Iterable[Hashable]) -> dict[str, list[Any]]:
    numbers = _Numbers()
    index = [numbers[value] for value in values]
    return {"values": list(numbers), "index": index}


def _fields(points: Sequence[Sample], commands: _Numbers) -> dict[str, list[Any]]:
    scopes, is_inaccurate = _Numbers(), inaccuracy_in(points)
    return {
        **{name: [getattr(s, name) for s in points] for name in _AS_THEY_ARE},
        "curve": curve_names(points, with_run=False),
        "question": [scopes[question_of(s)] for s in points],
        "series": [scopes[s.curve] for s in points],
        "replaces": [scopes[own] if (own := replaced_by(s)) else None for s in points],
        "pace": [str(s.concurrency or "" if s.twin else s.pace) for s in points],
        "paceKind": [s.pace.kind for s in points],
        "level": [s.pace.level for s in points],
        "inaccurate": list(map(is_inaccurate, points)),
        "image": [s.settings.get("image", "") for s in points],
        "notes": [(*s.notes, *filter(None, [s.spread])) for s in points],
        "matrix": [tuple((k, as_typed(v)) for k, v in s.matrix.items()) for s in points],
        "predicted": [tuple(s.predicted.items()) for s in points],
        "targets": [tuple(map(_target, s.targets)) for s in points],
        "commands": [tuple(commands[each] for each in s.commands) for s in points],
    }


def _target(target: Target) -> str:
    return f"{target.metric}{'<' if target.at_most else '>'}{target.value!r}".removesuffix(".0")


def _metrics(points: Sequence[Sample]) -> dict[str, dict[str, Any]]:
    """In the order of the table of metrics. One that only a target names has no values."""
    used = {name for s in points for name in (*s.metrics, *s.predicted)}
    found = {}
    for name in (*METRICS, *sorted(used - METRICS.keys())):
        metric = metric_called(name)
        about = {"title": metric.title, "unit": metric.unit, "label": metric.label}
        values = [s.metrics.get(name) for s in points] if name in used else []
        found[name] = {**about, "better": int(metric.better), "values": values}
    return found


def _courses(
    points: Sequence[Sample], origins: Mapping[str, Origin]
) -> Iterator[tuple[str, dict[str, Any]]]:
    """What bound each load point of a run, and its timeline. Of repeats, the first one's."""
    own = [(n, s) for n, s in enumerate(points) if s.source in origins and s.artifacts]
    own = [(n, s) for n, s in own if not s.twin and s.status != "profiled"]
    own.sort(key=lambda each: -origins[each[1].source].created)
    for number, sample in own[:MOST_TIMELINES]:
        timeline = timeline_in(origins[sample.source].path, sample.artifacts)
        if timeline or sample.metrics:
            bound = bottleneck_of(timeline, sample.metrics, sample.notes)
            yield str(number), {"bound": bound.sentence, "timeline": timeline}


def _trends(samples: Sequence[Sample], points: Sequence[Sample]) -> Iterator[dict[str, Any]]:
    """Each line has the latest point of its curve, by which it is filtered and named."""
    dated = [s for s in samples if re.fullmatch(r"\d{4}-\d\d-\d\d", s.date)]
    if len({(s.date, s.source) for s in dated}) < 2:
        return
    from infersweep.orchestrator.history.regression.trend import (
        lines_of,  # numpy is slow to import.
    )

    numbers = {s.curve: n for n, s in sorted(enumerate(points), key=lambda each: each[1].date)}
    for line in lines_of(by_day(dated)):
        if len(line.dates) > 1:
            yield {**vars(line), "point": numbers[line.curve], "values": line.values.tolist()}


def _pairs(points: Sequence[Sample]) -> Iterator[tuple[str, int, int]]:
    """A matrix key, a point with its first value, and one that differs in that key alone."""
    sides: dict[tuple[str, ...], dict[str, dict[str, Sample]]] = defaultdict(dict)
    numbers = {id(sample): number for number, sample in enumerate(points)}
    for s in (s for s in points if not s.twin):
        for key, value in s.matrix.items():
            side = sides[s.source, s.date, s.recipe, key].setdefault(as_typed(value), {})
            if s.status == "ok" and not s.overloaded:
                side[s.key] = s
    for (*_, key), values in sides.items():
        base, *others = [side for side in values.values() if side] or [{}]
        for other in others:
            for old, new in pairs_across(key, base, other).items():
                yield key, numbers[id(base[old])], numbers[id(other[new])]
