"""Jobs and results as tables. Every cell is plain text, never markup."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from infersweep.orchestrator.history.listing import Entry
from infersweep.orchestrator.reporting import exports
from infersweep.orchestrator.runs.logs import one_line
from infersweep.orchestrator.runs.records import Status
from infersweep.orchestrator.runs.results import Row, job_rows
from infersweep.orchestrator.runs.retries import RESPONSES
from infersweep.orchestrator.runs.state import JobState

_STYLES = {Status.OK: "green", Status.FAILED: "red", Status.PENDING: "dim"}


def console(file: IO[str] | None = None) -> Console:
    """A pipe has no width to wrap at, and gets no colour whatever the environment asks."""
    file = file or sys.stdout
    if file.isatty():
        return Console(file=file, markup=False, highlight=False, emoji=False)
    return Console(file=file, markup=False, emoji=False, width=10_000, force_terminal=False)


def _table(left: Sequence[str], right: Sequence[str], last: Sequence[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in (*left, *right, *last):
        table.add_column(heading, justify="right" if heading in right else "left", overflow="fold")
    return table


def _status(row: Row) -> Text:
    return Text(exports.status_text(row), _STYLES.get(row.status, "yellow"))


def points_table(rows: Sequence[Row]) -> Table:
    """For rows of one kind."""
    twins = rows[0].kind == "eval"
    columns = exports.EVAL_COLUMNS if twins else exports.LOAD_COLUMNS
    numbers = ("GPUs", "conc", *(heading for heading, *_ in columns))
    left = ("topology", "twin" if twins else "workload")
    table = _table(left, numbers, ("status",) if twins else ("status", "Pareto"))
    for row in rows:
        cells = exports.figures(row, columns)
        mark = () if twins else ("*" if row.pareto else "",)
        size = (str(row.gpus), str(row.concurrency))
        table.add_row(row.topology, row.workload, *size, *cells, _status(row), *mark)
    return table


def print_results(rows: Sequence[Row], out: Console) -> None:
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        groups.setdefault((row.recipe, row.kind), []).append(row)
    for (recipe, kind), group in groups.items():
        out.print(Text(recipe + (": accuracy" if kind == "eval" else ""), "bold"))
        out.print(points_table(group))
        out.print()
    for line in (*_remarks(rows), tally(rows)):
        out.print(Text(line), soft_wrap=True)


def _remarks(rows: Sequence[Row]) -> Iterator[str]:
    """Failures and notes, each once for all the points that share it."""
    shared: dict[tuple[str, str, tuple[str, ...]], list[Row]] = {}
    for row in rows:
        for note in filter(None, (*row.notes, row.spread)):
            shared.setdefault((row.job, note, ()), []).append(row)
        if row.reused_from:
            shared.setdefault((row.job, f"reused from {row.reused_from}", ()), []).append(row)
        if row.message:
            advice = f"; {RESPONSES[row.fault].advice}" if row.fault else ""
            text = f"{row.fault or row.status}: {row.message}{advice}"
            shared.setdefault((row.job, text, row.evidence), []).append(row)
    for (job, text, evidence), group in shared.items():
        points = ", ".join(dict.fromkeys(f"{r.workload} at {r.concurrency}" for r in group))
        yield one_line(f"{job} ({points}): {text}")
        yield from (f"  | {one_line(line)}" for line in evidence)


def tally(rows: Iterable[Row]) -> str:
    return _counted(Counter(row.status for row in rows))


def _counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{counts[status]} {status}" for status in Status if status in counts)


def jobs_table(states: Iterable[JobState], cancelled: bool) -> Table:
    table = _table(("job", "topology"), ("GPUs",), ("points", "state"))
    for state in states:
        job, points = state.job, tally(job_rows(state, cancelled))
        table.add_row(job.id, job.label, str(job.gpus), points, _activity(state, cancelled))
    return table


def runs_table(entries: Iterable[Entry]) -> Table:
    table = _table(("run", "state", "points", "recipes", "links"), (), ())
    for entry in entries:
        names = (", ".join(entry.recipes), ", ".join(entry.links))
        table.add_row(entry.run, entry.state, _counted(entry.points), *map(one_line, names))
    return table


def _activity(state: JobState, cancelled: bool) -> Text:
    attempt = state.last
    if ending := state.ending:
        again = "; to be tried again" if ending.retry and not cancelled else ""
        return Text(one_line(ending.summary) + again, "red" if ending.failure else "")
    if state.settled:
        return Text("skipped" if any(p.id in state.skipped for p in state.job.points) else "reused")
    if attempt and attempt.progress:
        return Text(attempt.progress.activity, "cyan")
    if attempt and attempt.live:
        return Text(one_line(f"queued: {state.waiting}") if state.waiting else "queued", "dim")
    return Text("cancelled" if cancelled else "not submitted yet", "dim")
