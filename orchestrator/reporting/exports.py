"""Rows as CSV, as Markdown and as InferenceX's result JSON."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from infersweep.orchestrator.model.plan import Job, Point
from infersweep.orchestrator.model.targets import Target
from infersweep.orchestrator.reporting import columns
from infersweep.orchestrator.reporting.columns import Column
from infersweep.orchestrator.results.inferencex import TWIN_NAMES, size_fields
from infersweep.orchestrator.results.rows import Row
from infersweep.orchestrator.runs.logs import one_line
from infersweep.orchestrator.runs.provenance import framework_of, hardware_of, image_of, model_of
from infersweep.orchestrator.runs.records import Manifest, Status
from infersweep.orchestrator.search.points import moved

_COLUMNS = (
    *("id", "recipe", "kind", "shape", "topology", "workload", "concurrency", "repeat", "gpus"),
    *("status", "fault", "message", "attempts", "reused", "simulated", "pareto"),
)
_LAST_COLUMNS = (
    *("spread", "run", "finished", "model", "precision", "engine", "hardware"),
    *("image", "image_digest", "nodes", "isl", "osl"),
)
_PACE_COLUMNS = ("request_rate", "speed", "overloaded", "best", "start")
_COORDINATES = ("recipe", "topology", "workload", "concurrency", "named")
_FILTERS = {
    "exact_match,strict-match": "em_strict",
    "exact_match_stderr,strict-match": "em_strict_se",
    "exact_match,flexible-extract": "em_flexible",
    "exact_match_stderr,flexible-extract": "em_flexible_se",
}


def figure_text(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def status_text(row: Row) -> str:
    status = row.fault or ("overloaded" if row.overloaded else row.status)
    return status + (" (simulated)" if row.simulated and row.metrics else "")


def as_dicts(rows: Sequence[Row]) -> list[dict[str, Any]]:
    """Of plain types alone, as JSON would give them back."""
    return list(json.loads(json.dumps([vars(row) for row in rows])))


def as_table(rows: Sequence[Row]) -> tuple[list[str], list[list[Any]]]:
    """Headings and cells, with a column for each metric, size, label and matrix key."""
    metrics = sorted({name for row in rows for name in row.metrics})
    sizes = list(dict.fromkeys(name for row in rows for name in row.sizes))
    labels = sorted({name for row in rows for name in row.labels})
    headings = [*_COLUMNS, *metrics, "notes", *_LAST_COLUMNS, *sizes]
    first = columns.of_fields(*_COLUMNS)
    last = [*columns.of_fields(*_PACE_COLUMNS), *columns.of_the_matrix(rows, "matrix.")]
    cells = [
        [
            *(column.value(row) for column in first),
            *map(row.metrics.get, metrics),
            " | ".join(row.notes),
            *(getattr(row, name) for name in _LAST_COLUMNS),
            *map(row.sizes.get, sizes),
            *map(row.labels.get, labels),
            *(column.value(row) for column in last),
        ]
        for row in rows
    ]
    return [*headings, *(f"labels.{name}" for name in labels), *(c.heading for c in last)], cells


def as_csv(rows: Sequence[Row], chosen: Sequence[Column] = ()) -> str:
    if chosen:
        headings, cells = [c.heading for c in chosen], [[c.value(r) for c in chosen] for r in rows]
    else:
        headings, cells = as_table(rows)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_inert, x) for x in (headings, *cells))
    return text.getvalue()


def _inert(value: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    return (
        f"'{value}"
        if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@"))
        else value
    )


def markdown_text(text: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$@#!:])", r"\\\1", one_line(str(text)))


def as_markdown(
    rows: Sequence[Row], targets: Iterable[Target] = (), chosen: Sequence[Column] = ()
) -> str:
    shown = chosen or (
        *columns.of_fields("recipe", "topology"),
        *columns.of_the_matrix(rows),
        *columns.of_fields("workload"),
        *columns.of_the_pace(rows),
        *columns.of_the_load(rows, targets),
        columns.of_the_twins()[0],
        Column("status", status_text),
        Column("Pareto", lambda row: "yes" * row.pareto),
        Column("best", lambda row: "yes" * row.best),
        Column(
            "remarks", lambda row: "; ".join(filter(None, (row.message, *row.notes, row.spread)))
        ),
    )
    cells = ([column.text(row) for column in shown] for row in rows)
    return markdown_table([column.heading for column in shown], cells)


def markdown_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [list(map(markdown_text, headings)), ["---"] * len(headings)]
    lines += (list(map(markdown_text, row)) for row in rows)
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def as_inferencex(manifest: Manifest, rows: Sequence[Row]) -> list[dict[str, Any]]:
    """Only ok points that kept up, since the format has no status."""
    points = {point.id: (job, point) for job in manifest.jobs for point in job.points}
    loads = {(job.id, point.measure): (job, point) for job, point in points.values()}

    def placed(row: Row) -> tuple[Job, Point]:
        """A search measures points that are not in the plan."""
        job, other = loads[row.job, row.measure]
        return points.get(row.id) or (job, moved(job, other, row.pace, row.repeat))

    sound = (row for row in rows if row.status is Status.OK and not row.overloaded)
    return [inferencex_row(manifest, *placed(row), row) for row in sound]


def inferencex_row(manifest: Manifest, job: Job, point: Point, row: Row) -> dict[str, Any]:
    found: dict[str, Any] = {
        "hardware": hardware_of(job, manifest.cluster),
        "framework": framework_of(job),
        "model": model_of(job),
        "precision": job.precision,
        "spec_method": job.labels.get("spec-decoding", "none"),
        **size_fields(job),
    }
    metrics = dict(row.metrics)
    if "total_power_w" not in metrics:  # Earlier releases stored the total under this name.
        metrics.pop("avg_power_w", None)
    if point.load.type == "fixed":
        found |= {"isl": point.load.prompt_length, "osl": point.load.osl}
    elif point.load.type == "eval":
        found["task"] = point.load.task
        metrics |= {theirs: metrics[ours] for ours, theirs in TWIN_NAMES.items() if ours in metrics}
        metrics |= {theirs: metrics[ours] for ours, theirs in _FILTERS.items() if ours in metrics}
    else:
        found |= {"isl": None, "osl": None, "workload": point.workload}
        metrics = _as_agentic(metrics, job.gpus)
    image = image_of(job, manifest.cluster)
    date = datetime.fromtimestamp(manifest.created, UTC).date().isoformat()
    found |= {"conc": point.concurrency, "image": image, "metrics": metrics, "date": date}
    for at in job.coordinates_of(point):
        if (at.recipe, at.topology, at.workload) == (row.recipe, row.topology, row.workload):
            found["coordinates"] = {name: getattr(at, name) for name in _COORDINATES}
    ours = {"simulated": row.simulated, "repeat": row.repeat, "notes": list(row.notes)}
    ours |= {"request_rate": row.request_rate, "speed": row.speed, "matrix": row.matrix}
    ours["start"] = row.start == "staggered" and row.start  # InferenceX's own start together.
    return found | {name: value for name, value in ours.items() if value}


def _as_agentic(metrics: dict[str, float], gpus: int) -> dict[str, float]:
    """For a replay, InferenceX divides both directions by all GPUs, and its ITL is its TPOT."""
    found = {name: value for name, value in metrics.items() if not name.endswith("_itl")}
    for name, value in metrics.items():
        if name.endswith("_tpot"):
            found[name.replace("_tpot", "_itl")] = value
        elif name in ("input_tput", "output_tput"):
            found[f"{name}_per_gpu"] = value / gpus
    return found
