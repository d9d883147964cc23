"""A run's progress: a live table on a terminal, and plain lines anywhere else."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from infersweep.orchestrator.cli import tables
from infersweep.orchestrator.control.events import Event
from infersweep.orchestrator.runs.logs import one_line
from infersweep.orchestrator.runs.ranking import targets_of
from infersweep.orchestrator.runs.records import Status
from infersweep.orchestrator.runs.results import Row, job_rows, point_row
from infersweep.orchestrator.runs.state import JobState


def say(text: str) -> None:
    with suppress(OSError):  # A closed pipe or terminal is no reason to abandon the jobs.
        print(one_line(text), file=sys.stderr, flush=True)


class Lines:
    def __init__(self, states: Sequence[JobState]) -> None:
        self._states = {state.job.id: state for state in states}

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
    elif row.kind == "eval":
        text = f"ok, score {metrics['score']:.3f}"
    else:
        text = (
            f"{'overloaded' if row.overloaded else 'ok'}, {metrics['tput_per_gpu']:,.1f} tok/s/GPU"
        )
    return f"{row.workload} at {row.pace}: {text}" + (" (simulated)" if row.simulated else "")


class Board:
    def __init__(self, states: Sequence[JobState]) -> None:
        self._states = states
        self._targets = [t for own in targets_of(s.job for s in states).values() for t in own]
        self._console = tables.console(sys.stderr)
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._live.start()

    def on_event(self, event: Event) -> None:
        if not event.job:
            say(event.message)
        with suppress(OSError):
            self._live.update(self._render(), refresh=True)

    def close(self) -> None:
        with suppress(OSError):
            self._live.stop()

    def _render(self) -> RenderableType:
        """When the screen cannot hold everything, running jobs and the latest points win."""
        room = max(2, (self._console.height - 8) // 2)
        states = sorted(self._states, key=lambda s: (s.settled, not s.live))
        rows = [row for state in self._states for row in job_rows(state)]
        parts: list[RenderableType] = [tables.jobs_table(states[:room], False), ""]
        if done := [r for r in rows if r.kind == "benchmark" and r.status is not Status.PENDING]:
            parts += [tables.points_table(done[-room:], self._targets, self._console.width), ""]
        return Group(*parts, Text(tables.tally(rows)))


def display(states: Sequence[JobState]) -> Lines | Board:
    return Board(states) if sys.stderr.isatty() else Lines(states)
