"""A run's progress: a live table on a terminal, and plain lines anywhere else."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import IO

from rich.console import Group, RenderableType
from rich.filesize import decimal
from rich.live import Live
from rich.progress import (
    BarColumn,
    DownloadColumn,
    Progress,
    TaskID,
    TextColumn,
    TimeRemainingColumn,
    TransferSpeedColumn,
)
from rich.text import Text

from infersweep.orchestrator.cli.views import tables
from infersweep.orchestrator.cli.views.messages import say
from infersweep.orchestrator.control.supervision.events import Event
from infersweep.orchestrator.history.outlook import (
    CurrentPoint,
    JobOutlook,
    Outlook,
    Timings,
    outlook_of,
)
from infersweep.orchestrator.results.rows import Row
from infersweep.orchestrator.results.run_rows import job_rows, point_row
from infersweep.orchestrator.runs.gpu_time import amount_of
from infersweep.orchestrator.runs.logs import count, one_line
from infersweep.orchestrator.runs.records import Status
from infersweep.orchestrator.runs.state import JobState

BOARD_SECONDS, LINE_SECONDS = 1.0, 60.0
# The table of a large run is drawn less often, so that it takes no more than this share of a core.
CPU_SHARE = 0.04
_FIRST = {"running": 0, "queued": 1, "waiting": 2}
NODES_NAMED = 4


class LogDisplay:
    """`earlier` has the timings of other runs. The outlook is told `every` so many seconds."""

    def __init__(
        self,
        states: Sequence[JobState],
        earlier: Timings | None = None,
        every: float = LINE_SECONDS,
    ) -> None:
        self._states, self._earlier = states, earlier or {}
        self._every, self._due = every, time.monotonic() + every

    def tick(self) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + self._every
            outlook = outlook_of(self._states, time.time(), self._earlier)
            for line in outlook_lines(outlook):
                say(f"{time.strftime('%H:%M:%S')} {line}")

    def on_event(self, event: Event) -> None:
        if event.type == "point":
            state = next(state for state in self._states if state.job.id == event.job)
            point = next(point for point in state.job.points if point.id == event.point)
            event = replace(event, message=_describe(point_row(state, point)))
        say(str(replace(event, point=None)) if event.job else event.message)

    def close(self) -> None:
        pass


def _describe(row: Row) -> str:
    metrics = row.metrics
    if row.status is Status.PENDING:
        text = "the client crashed"
    elif row.message:
        text = f"{row.fault or row.status}: {row.message}"
    elif row.traces:
        text = f"profiled, {len(row.traces)} trace(s)"
    elif row.kind == "eval":
        text = f"ok, score {metrics['score']:.3f}"
    else:
        text = (
            f"{'overloaded' if row.overloaded else 'ok'}, {metrics['tput_per_gpu']:,.1f} tok/s/GPU"
        )
    return f"{row.workload} at {row.pace}: {text}" + (" (simulated)" if row.simulated else "")


class Screen:
    """The live table."""

    def __init__(self, file: IO[str]) -> None:
        self._console = tables.console(file)
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._live.start()

    def show(self, states: Sequence[JobState], outlook: Outlook) -> None:
        with suppress(OSError):
            self._live.update(self._render(states, outlook), refresh=True)

    def close(self) -> None:
        with suppress(OSError):
            self._live.stop()

    def _render(self, states: Sequence[JobState], outlook: Outlook) -> RenderableType:
        """When the screen cannot hold everything, running jobs and the latest points win."""
        room = max(2, (self._console.height - 9) // 3)
        jobs = sorted(outlook.jobs, key=lambda job: _FIRST.get(job.state, len(_FIRST)))
        rows = [row for state in states for row in job_rows(state)]
        parts: list[RenderableType] = [Text(totals(outlook), "bold"), ""]
        parts += [jobs_table(jobs[:room]), ""]
        if done := [r for r in rows if r.kind == "benchmark" and r.status is not Status.PENDING]:
            parts += [tables.points_table(done[-room:], self._console.width), ""]
        return Group(*parts, Text(tables.tally(rows)))


class LiveDisplay:
    """`earlier` has the timings of other runs."""

    def __init__(self, states: Sequence[JobState], earlier: Timings | None = None) -> None:
        self._states, self._earlier = states, earlier or {}
        self._screen = Screen(sys.stderr)
        self._due = self._rested = 0.0

    def on_event(self, event: Event) -> None:
        if not event.job:
            say(event.message)
        self._due = self._rested
        self.tick()

    def tick(self) -> None:
        if time.monotonic() >= self._due:
            began = time.process_time()
            self._screen.show(self._states, outlook_of(self._states, time.time(), self._earlier))
            self._rested = time.monotonic() + (time.process_time() - began) / CPU_SHARE
            self._due = max(self._rested, time.monotonic() + BOARD_SECONDS)

    def close(self) -> None:
        self._screen.close()


def display(states: Sequence[JobState], earlier: Timings | None = None) -> LogDisplay | LiveDisplay:
    return LiveDisplay(states, earlier) if sys.stderr.isatty() else LogDisplay(states, earlier)


class DownloadBars:
    """A bar for each model on a terminal, and anywhere else a line for each tenth."""

    def __init__(self) -> None:
        columns = (TextColumn("downloading {task.description}", markup=False), BarColumn())
        amounts = (DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn())
        self._bars = Progress(*columns, *amounts, console=tables.console(sys.stderr))
        self._tasks: dict[str, TaskID] = {}
        self._tenths: dict[str, int] = {}

    def __call__(self, model: str, done: int, total: int) -> None:
        if sys.stderr.isatty():
            if model not in self._tasks:
                self._bars.start()
                self._tasks[model] = self._bars.add_task(one_line(model), total=total or None)
            self._bars.update(self._tasks[model], completed=done)
        elif self._tenths.get(model) != (tenth := 10 * done // total if total else 0):
            self._tenths[model] = tenth
            share = f": {10 * tenth}% of {decimal(total)}" if total else ""
            say(f"downloading {model}{share}")

    def close(self) -> None:
        if self._tasks:
            self._bars.stop()


def span(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h {minutes % 60:02}m"
    return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"


def totals(outlook: Outlook) -> str:
    parts = [f"{span(outlook.elapsed)} so far"]
    if outlook.left is None:
        parts.append("the search decides what is left")
    elif any(job.state in ("waiting", "queued", "running") for job in outlook.jobs):
        parts.append(f"about {span(outlook.left)} left" if outlook.left >= 1 else "due to end")
    return ", ".join([*parts, amount_of(3600 * outlook.gpu_hours)])


def course(point: CurrentPoint) -> str:
    done = f"{point.requests_done:,}"
    if point.requests_planned:
        done += f" of {point.requests_planned:,}"
    parts = [f"{done} requests done"]
    if point.warmup_done and not point.requests_done:
        parts = [f"warming up, {point.warmup_done:,} requests done"]
    if point.tput_per_gpu:
        parts.append(f"{point.tput_per_gpu:,.1f} tok/s/GPU")
    return ", ".join([*parts, count(point.errors, "error"), span(point.elapsed)])


def place(job: JobOutlook) -> str:
    named, more = ",".join(job.nodes[:NODES_NAMED]), len(job.nodes) - NODES_NAMED
    nodes = named and f"on {named}" + f" and {more} more" * (more > 0)
    return " ".join(filter(None, (job.scheduler_id, nodes)))


def outlook_lines(outlook: Outlook) -> Iterator[str]:
    """One for the run, and one for each running job."""
    yield "; ".join(filter(None, (tables.counted(outlook.points), totals(outlook))))
    for job in (job for job in outlook.jobs if job.state == "running"):
        doing = job.activity + (f": {course(job.point)}" if job.point else "")
        yield f"{job.id} ({place(job)}) {doing}"


def jobs_table(jobs: Sequence[JobOutlook]) -> Group:
    """The jobs, and below them a line for each running point, which would not fit in a row."""
    table = tables.table_of(("job", "topology"), ("GPUs",), ("points", "runs as", "state"))
    for job in jobs:
        cells = (job.id, job.topology, str(job.gpus), tables.counted(job.points), place(job))
        table.add_row(*map(one_line, cells), tables.activity(job.state, job.activity))
    points = [
        Text(one_line(f"{job.id}, {at.workload} at {at.pace}: {course(at)}"), "cyan")
        for job in jobs
        if (at := job.point)
    ]
    return Group(table, "", *points) if points else Group(table)
