"""Rows as plain dicts, as CSV and as Markdown."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from infersweep.orchestrator.model.metrics import of_class
from infersweep.orchestrator.model.notes import NoteCode
from infersweep.orchestrator.reporting import columns
from infersweep.orchestrator.reporting.columns import Column
from infersweep.orchestrator.results.rows import PUBLIC_FIELDS, Row
from infersweep.orchestrator.runs.logs import one_line

_COLUMNS = (
    *("id", "recipe", "kind", "shape", "topology", "workload", "concurrency", "repeat", "gpus"),
    *("status", "fault", "message", "attempts", "reused", "simulated", "pareto"),
)
_LAST_COLUMNS = (
    *("spread", "run", "finished", "model", "precision", "engine", "hardware"),
    *("image", "image_digest", "nodes", "isl", "osl"),
)
_PACE_COLUMNS = (
    *("request_rate", "speed", "overloaded", "best", "start", "accuracy", "engine_version"),
)


def status_text(row: Row) -> str:
    status = row.fault or ("overloaded" if row.overloaded else row.status)
    has_failed_twin = any(note.code is NoteCode.TWIN_FAILED for note in row.notes)
    marks = ("simulated" * (row.simulated and bool(row.metrics)), "twin failed" * has_failed_twin)
    return status + (f" ({', '.join(filter(None, marks))})" if any(marks) else "")


def public_fields(row: Row) -> dict[str, Any]:
    notes = {"notes": [n.text for n in row.notes], "note_codes": [n.code for n in row.notes]}
    parts: dict[str, Any] = {"classes": row.classes}
    if parts["classes"]:
        parts["metrics"] = of_class("", row.metrics)
    return {name: getattr(row, name) for name in PUBLIC_FIELDS} | notes | parts


def as_dicts(rows: Sequence[Row]) -> list[dict[str, Any]]:
    """The rows in plain types, as JSON would give them back."""
    return [json.loads(json.dumps(public_fields(row))) for row in rows]


def as_json(objects: Iterable[Mapping[str, Any]]) -> str:
    """A list, written one object at a time to save memory."""
    text = ",".join(json.dumps([each], indent=1)[1:-2] for each in objects)
    return f"[{text}\n]\n" if text else "[]\n"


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
            " | ".join(map(str, row.notes)),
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


def as_markdown(rows: Sequence[Row], chosen: Sequence[Column] = ()) -> str:
    shown = chosen or (
        *columns.of_fields("recipe", "topology"),
        *columns.of_the_matrix(rows),
        *columns.of_the_engine(rows),
        *columns.of_fields("workload"),
        *columns.of_the_pace(rows),
        *columns.of_the_load(rows),
        columns.of_the_twins()[0],
        Column("status", status_text),
        Column("Pareto", lambda row: "yes" * row.pareto),
        Column("best", lambda row: "yes" * row.best),
        Column(
            "remarks",
            lambda row: "; ".join(filter(None, (row.message, *map(str, row.notes), row.spread))),
        ),
    )
    tables = [(rows, shown)]
    if not chosen and (classes := columns.class_rows(rows)):
        tables.append((classes, [*columns.of_fields("recipe"), *columns.of_the_classes(classes)]))
    return "\n".join(
        markdown_table([c.heading for c in own], ([c.text(row) for c in own] for row in lines))
        for lines, own in tables
    )


def markdown_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [list(map(markdown_text, headings)), ["---"] * len(headings)]
    lines += (list(map(markdown_text, row)) for row in rows)
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)
