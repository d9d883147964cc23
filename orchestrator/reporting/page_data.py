"""All that the report's page is given. It filters and ranks by itself, since a reader decides."""

import shlex
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from infersweep.orchestrator.history.regression.baseline import acceptance_of, verdict_of
from infersweep.orchestrator.history.regression.comparison import Comparison
from infersweep.orchestrator.history.summaries import by_day, is_day
from infersweep.orchestrator.history.two_values import as_typed
from infersweep.orchestrator.model.metrics import METRICS, metric_called, split_class
from infersweep.orchestrator.model.targets import Target
from infersweep.orchestrator.model.tuning import Tuning
from infersweep.orchestrator.reporting import page_pairs, tunings, verdict
from infersweep.orchestrator.reporting.answers import search_lines
from infersweep.orchestrator.reporting.bottleneck import bottleneck_of
from infersweep.orchestrator.results.points import (
    curve_names,
    lined_up,
    medians,
    on_all_gpus,
    question_of,
    replaced_by,
    without_spared_repeats,
)
from infersweep.orchestrator.results.rows import Row
from infersweep.orchestrator.runs.folder import RunFolder, timeline_in
from infersweep.orchestrator.runs.gpu_time import GpuTime, gpu_time
from infersweep.orchestrator.runs.provenance import timestamp
from infersweep.orchestrator.runs.retries import RESPONSES
from infersweep.orchestrator.runs.state import JobState, commands_of

# Only the newest points bring theirs, so that a year of nights still opens.
MOST_TIMELINES = 2000
_AS_THEY_ARE = (
    *("id", "run", "hardware", "framework", "variant", "recipe", "topology", "server", "workload"),
    *("view", "date", "status", "reason", "evidence", "overloaded", "accuracy", "unconfirmed"),
    *("class_names", "engine_version", "floor", "gpus", "concurrency", "request_rate", "speed"),
    *("is_twin", "is_spared", "is_searched", "is_sound", "can_win", "outcome_in_search"),
)


@dataclass(frozen=True)
class RunFacts:
    """What the page shows of a run beside its rows. `searched` says what its searches have cost."""

    path: Path
    created: float
    gpu_time: GpuTime
    searched: Sequence[str]
    tunings: Sequence[Tuning]
    comparison: Comparison | None
    accepted: str | None
    commands: Mapping[str, Mapping[str, Mapping[str, str]]]  # by job, point and process

    @classmethod
    def of(cls, run: RunFolder, states: Sequence[JobState]) -> Self:
        return cls(
            run.path,
            run.manifest.created,
            gpu_time(states),
            list(search_lines(run, states, with_tunings=False)),
            [each for answer in run.read_answers().values() for each in answer.tunings],
            verdict_of(run, states),
            acceptance_of(run),
            {state.job.id: commands_of(state) for state in states},
        )


def data_of(
    rows: Sequence[Row], runs: Mapping[str, RunFacts], targets: Sequence[Target]
) -> dict[str, Any]:
    """Points go by their number among the medians. `page/data.d.ts` declares what is returned."""
    rows = lined_up(rows)
    merged = medians(without_spared_repeats(rows))
    points, commands = list(map(_on_one_basis, merged)), _Numbers()
    fields = _fields(points, runs, commands)
    folders = {name: facts.path for name, facts in runs.items()}
    gated = (
        pair
        for name, facts in runs.items()
        if facts.comparison
        for pair in page_pairs.with_the_baseline(points, name, facts.path, facts.comparison)
    )
    return {
        "count": len(points),
        "fields": {name: _column(values) for name, values in fields.items()},
        "repeats": {str(n): point.repeats for n, point in enumerate(points) if point.repeats},
        "commands": list(commands),
        "metrics": _metrics(points, targets),
        "targets": list(map(_target, targets)),
        "runs": {name: _run(facts) for name, facts in runs.items()},
        "courses": dict(_courses(points, runs)),
        "trends": list(_trends(rows, points)),
        "pairs": list(page_pairs.of_points(points)),
        "ratios": list(page_pairs.at_equal_speeds(points)),
        "answers": [*page_pairs.of_twins(points, folders), *gated],
    }


def _run(facts: RunFacts) -> dict[str, Any]:
    comparison = facts.comparison
    is_red = comparison and comparison.failed
    opening = list(verdict.opening(comparison, facts.path)) if comparison and is_red else []
    return {
        "created": timestamp(facts.created),
        "time": asdict(facts.gpu_time),
        "searched": facts.searched,
        "tunings": list(map(_tuning, facts.tunings)),
        "verdict": comparison and comparison.verdict,
        "headline": comparison and verdict.headline(comparison, facts.accepted),
        "opening": opening,
        "lines": list(verdict.lines(comparison))[:-1] if comparison else [],
    }


def _tuning(tuning: Tuning) -> dict[str, Any]:
    kept = [(each.change, tunings.worth_of(each), each.evidence) for each in tuning.kept]
    return {
        "headline": tunings.headline(tuning),
        "kept": kept,
        "remarks": tuning.remarks,
        "path": [asdict(each) | {"is_the_answer": each.job == tuning.job} for each in tuning.path],
    }


def _on_one_basis(point: Row) -> Row:
    """An axis must not mix throughput for each GPU with that for each GPU of one role."""
    metrics = on_all_gpus(point, point.metrics)
    return point if metrics is point.metrics else replace(point, metrics=metrics)


def _remedy(point: Row, runs: Mapping[str, RunFacts]) -> tuple[str, ...]:
    """For a point that has failed: what to do, the command for its logs, and their folder."""
    if not point.fault or point.run not in runs:
        return ()
    run = runs[point.run].path
    logs = shlex.join(["infersweep", "logs", str(run), point.job])
    return RESPONSES[point.fault].advice, logs, str(run / "jobs" / point.job)


class _Numbers(dict[Hashable, int]):
    """Gives each value the next number when it is first asked for."""

    def __missing__(self, value: Hashable) -> int:
        return self.setdefault(value, len(self))


def _column(values: Iterable[Hashable]) -> dict[str, list[Any]]:
    numbers = _Numbers()
    index = [numbers[value] for value in values]
    return {"values": list(numbers), "index": index}


def _fields(
    points: Sequence[Row], runs: Mapping[str, RunFacts], commands: _Numbers
) -> dict[str, list[Any]]:
    def started_for(point: Row) -> tuple[int, ...]:
        of_the_job = runs[point.run].commands[point.job] if point.run in runs else {}
        own = (each for key in ("", point.id) for each in of_the_job.get(key, {}).items())
        return tuple(commands[each] for each in own)

    scopes = _Numbers()
    return {
        **{name: [getattr(p, name) for p in points] for name in _AS_THEY_ARE},
        "model": [p.model_name for p in points],
        "curve": curve_names(points, with_run=False),
        "question": [scopes[question_of(p)] for p in points],
        "series": [scopes[p.curve] for p in points],
        "replaces": [scopes[scope] if (scope := replaced_by(p)) else None for p in points],
        "pace": [str(p.concurrency or "" if p.is_twin else p.pace) for p in points],
        "pace_kind": [p.pace.kind for p in points],
        "level": [p.pace.level for p in points],
        "image": [p.image or "" for p in points],
        "notes": [(*map(str, p.notes), *filter(None, [p.spread])) for p in points],
        "matrix": [tuple((k, as_typed(v)) for k, v in p.matrix.items()) for p in points],
        "predicted": [tuple(p.predicted.items()) for p in points],
        "targets": [tuple(map(_target, p.targets)) for p in points],
        "commands": list(map(started_for, points)),
        "remedy": [_remedy(p, runs) for p in points],
    }


def _target(target: Target) -> str:
    return f"{target.metric}{'<' if target.at_most else '>'}{target.value!r}".removesuffix(".0")


def _metrics(points: Sequence[Row], targets: Sequence[Target]) -> dict[str, dict[str, Any]]:
    """Each metric, in the order of their table. One that only a target names has no values."""
    used = {name for row in points for name in (*row.metrics, *row.predicted)}
    named = {x.metric for row in points for x in row.targets} | {x.metric for x in targets}
    found = {}
    for name in (*METRICS, *sorted((used | named) - METRICS.keys())):
        metric = metric_called(name)
        about = {"name": name, "title": metric.title, "unit": metric.unit, "label": metric.label}
        values = [row.metrics.get(name) for row in points] if name in used else []
        found[name] = {
            **about,
            "of": split_class(name)[0],
            "better": int(metric.better),
            "values": values,
        }
    return found


def _courses(
    points: Sequence[Row], runs: Mapping[str, RunFacts]
) -> Iterator[tuple[str, dict[str, Any]]]:
    """What bound each load point of a run, and its timeline. Of repeats, the typical one's."""
    own = [(n, row) for n, row in enumerate(points) if row.run in runs and row.artifacts]
    own = [(n, row) for n, row in own if not row.is_twin and row.status != "profiled"]
    own.sort(key=lambda each: -runs[each[1].run].created)
    for number, row in own[:MOST_TIMELINES]:
        timeline = timeline_in(runs[row.run].path, row.artifacts)
        if timeline or row.metrics:
            bound = bottleneck_of(timeline, row.metrics, row.notes, row.concurrency)
            yield str(number), {"bound": bound.sentence, "timeline": timeline}


def _trends(rows: Sequence[Row], points: Sequence[Row]) -> Iterator[dict[str, Any]]:
    """Each line has the latest point of its curve, by which it is filtered and named."""
    dated = [row for row in rows if is_day(row.date)]
    if len({(row.date, row.run) for row in dated}) < 2:
        return
    from infersweep.orchestrator.history.regression.trend import (
        lines_of,  # numpy is slow to import.
    )

    numbers = {row.curve: n for n, row in sorted(enumerate(points), key=lambda each: each[1].date)}
    for line in lines_of(by_day(dated)):
        if len(line.dates) > 1:
            yield {**vars(line), "point": numbers[line.curve], "values": line.values.tolist()}
