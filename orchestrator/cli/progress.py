"""A run's progress: a live table on a terminal, and plain lines anywhere else."""

import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import IO

from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from infersweep.orchestrator.cli import outlooks, tables
from infersweep.orchestrator.control.supervision.events import Event
from infersweep.orchestrator.history.outlook import Outlook, Timings, outlook_of
from infersweep.orchestrator.results.rows import Row
from infersweep.orchestrator.results.run_rows import job_rows, point_row
from infersweep.orchestrator.runs.logs import one_line
from infersweep.orchestrator.runs.ranking import targets_of
from infersweep.orchestrator.runs.records import Status
from infersweep.orchestrator.runs.state import JobState

BOARD_SECONDS, LINE_SECONDS = 1.0, 60.0
# The table of a large run is drawn less often, so that it takes no more than this share of a core.
CPU_SHARE = 0.04
_FIRST = {"running": 0, "queued": 1, "waiting": 2}


def say(text: str) -> None:
    with suppress(OSError):  # A closed pipe or terminal is no reason to abandon the jobs.
        print(one_line(text), file=sys.stderr, flush=True)


class Lines:
    """`earlier` has the timings of other runs. The outlook is told `every` so many seconds."""

    def __init__(
        self,
        states: Sequence[JobState],
        earlier: Timings | None = None,
        every: float = LINE_SECONDS,
    ) -> None:
        self._states, self._earlier = {state.job.id: state for state in states}, earlier or {}
        self._every, self._due = every, time.monotonic() + every

    def tick(self) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + self._every
            outlook = outlook_of(list(self._states.values()), time.time(), self._earlier)
            for line in outlooks.lines(outlook):
                say(f"{time.strftime('%H:%M:%S')} {line}")

    def on_event(self, event: Event) -> None:
        if event.type == "point":
            state = self._states[event.job]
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
        targets = [t for own in targets_of(s.job for s in states).values() for t in own]
        parts: list[RenderableType] = [Text(outlooks.totals(outlook), "bold"), ""]
        parts += [outlooks.jobs_table(jobs[:room]), ""]
        if done := [r for r in rows if r.kind == "benchmark" and r.status is not Status.PENDING]:
            parts += [tables.points_table(done[-room:], targets, self._console.width), ""]
        return Group(*parts, Text(tables.tally(rows)))


class Board:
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


def display(states: Sequence[JobState], earlier: Timings | None = None) -> Lines | Board:
    return Board(states, earlier) if sys.stderr.isatty() else Lines(states, earlier)
