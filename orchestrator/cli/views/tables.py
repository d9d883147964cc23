"""Jobs and results as tables. Every cell is plain text, never markup."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from typing import IO, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from infersweep.orchestrator.reporting import columns, exports
from infersweep.orchestrator.reporting.answers import run_answers
from infersweep.orchestrator.reporting.columns import Column
from infersweep.orchestrator.results.rows import Row
from infersweep.orchestrator.runs.logs import one_line
from infersweep.orchestrator.runs.records import Status
from infersweep.orchestrator.runs.retries import RESPONSES

PIPE_WIDTH = 10_000
_STYLES = {Status.OK: "green", Status.FAILED: "red", Status.PENDING: "dim"}
_JOB_STYLES = {"running": "cyan", "failed": "red", "queued": "dim", "waiting": "dim"}


def console(file: IO[str] | None = None) -> Console:
    """A pipe has no width to wrap at, and gets no colour whatever the environment asks."""
    file = file or sys.stdout
    if file.isatty():
        return Console(file=file, markup=False, highlight=False, emoji=False)
    return Console(file=file, markup=False, emoji=False, width=PIPE_WIDTH, force_terminal=False)


def table_of(left: Sequence[str], right: Sequence[str], last: Sequence[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in (*left, *right, *last):
        table.add_column(heading, justify="right" if heading in right else "left", overflow="fold")
    return table


def _status(row: Row) -> Text:
    style = None if row.overloaded else _STYLES.get(row.status)
    return Text(exports.status_text(row), style or "yellow")


def points_table(rows: Sequence[Row], width: int = PIPE_WIDTH) -> Table:
    """The table of rows of one kind. If it is too wide, the matrix is shown only in the label.

    The values of a tuning always are.
    """
    table = _points(rows, columns.of_the_matrix([row for row in rows if not row.is_variant]))
    fits = width >= PIPE_WIDTH or Console(width=PIPE_WIDTH).measure(table).maximum <= width
    return table if fits else _points(rows, ())


def _points(rows: Sequence[Row], matrix: Sequence[Column]) -> Table:
    twins = rows[0].kind == "eval"
    left = (
        *columns.of_fields("topology"),
        *matrix,
        *columns.of_the_engine(rows),
        Column("twin" if twins else "workload", attrgetter("workload")),
    )
    figures = columns.of_the_twins() if twins else columns.of_the_load(rows)
    right = (Column("GPUs", attrgetter("gpus")), *columns.of_the_pace(rows), *figures)
    last = ("status",) if twins else ("status", "Pareto")
    table = table_of([c.heading for c in left], [c.heading for c in right], last)
    for row in rows:
        cells = (one_line(column.text(row)) for column in (*left, *right))
        table.add_row(*cells, _status(row), *(() if twins else ("*" * row.pareto,)))
    return table


def _classes_table(rows: Sequence[Row]) -> Table:
    shown = columns.of_the_classes(rows)
    headings = [column.heading for column in shown]
    table = table_of(headings[:2], headings[2:], ())
    for row in rows:
        table.add_row(*(one_line(column.text(row)) for column in shown))
    return table


def chosen_table(rows: Sequence[Row], chosen: Sequence[Column]) -> Table:
    table = table_of([column.heading for column in chosen], (), ())
    for row in rows:
        table.add_row(*(one_line(column.text(row)) for column in chosen))
    return table


def print_rows(rows: Sequence[Row], out: Console) -> None:
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        groups.setdefault((row.recipe, row.kind), []).append(row)
    for (recipe, kind), group in groups.items():
        out.print(Text(recipe + (": accuracy" if kind == "eval" else ""), "bold"))
        if shown := [row for row in group if not row.is_spared]:
            out.print(points_table(shown, out.width))
        if classes := columns.class_rows(shown):
            out.print(_classes_table(classes))
        for line in run_answers(group):
            out.print(Text(one_line(line), "bold"), soft_wrap=True)
        out.print()
    print_remarks(rows, out)


def print_traces(rows: Sequence[Row], run: Path) -> None:
    for trace in dict.fromkeys(trace for row in rows for trace in row.traces):
        print(one_line(f"trace: {run / trace}"))


def print_remarks(rows: Sequence[Row], out: Console) -> None:
    for line in (*_remarks(rows), tally(rows)):
        out.print(Text(line), soft_wrap=True)


def _remarks(rows: Sequence[Row]) -> Iterator[str]:
    """Failures and notes, each once for all the points that share it."""
    shared: dict[tuple[str, str, tuple[str, ...]], list[Row]] = {}
    for row in (row for row in rows if not row.is_spared):
        for note in filter(None, (*map(str, row.notes), row.spread)):
            shared.setdefault((row.job, note, ()), []).append(row)
        if row.reused_from:
            shared.setdefault((row.job, f"reused from {row.reused_from}", ()), []).append(row)
        if row.message:
            text = f"{row.fault or row.status}: {with_advice(row)}"
            shared.setdefault((row.job, text, row.evidence), []).append(row)
    for (job, text, evidence), group in shared.items():
        points = ", ".join(dict.fromkeys(f"{r.workload} at {r.pace}" for r in group))
        yield one_line(f"{job} ({points}): {text}")
        yield from (f"  | {one_line(line)}" for line in evidence)
    if any(row.is_spared for row in rows):
        yield "`results --columns topology,concurrency,message` says why the search left a point"


def with_advice(row: Row) -> str:
    """Its message, and what to do about its fault."""
    return f"{row.message}" + (f"; {RESPONSES[row.fault].advice}" if row.fault else "")


def tally(rows: Iterable[Row]) -> str:
    return counted(Counter(row.status for row in rows))


def counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{counts[status]} {status}" for status in Status if status in counts)


def runs_table(runs: Iterable[Mapping[str, Any]]) -> Table:
    table = table_of(("run", "state", "points", "gate", "recipes", "links"), (), ())
    for run in runs:
        names = (run["verdict"] or "", ", ".join(run["recipes"]), ", ".join(run["links"]))
        table.add_row(run["run"], run["state"], counted(run["points"]), *map(one_line, names))
    return table


def activity(state: str, text: str) -> Text:
    return Text(one_line(text), _JOB_STYLES.get(state, ""))
