"""Drives a run in the foreground."""

import signal
import time
from contextlib import closing
from pathlib import Path

from infersweep.orchestrator.cli import EXIT_FAILED, EXIT_INTERRUPTED, plan_view, progress, tables
from infersweep.orchestrator.cli.sweep import Sweep
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.records import Status
from infersweep.orchestrator.runs.results import read_rows
from infersweep.orchestrator.submission import preflight
from infersweep.orchestrator.supervisor import Supervisor, supervising


def start(sweep: Sweep, runs: Path) -> int:
    preflight(sweep.files, sweep.cluster, sweep.jobs)
    run = RunFolder.create(runs, sweep.cluster, sweep.jobs)
    progress.say(f"{plan_view.summary(sweep.jobs)}, in {runs / run.path.name}")
    with supervising(run) as supervisor:
        _drive(supervisor)
    rows = read_rows(run, supervisor.states)
    tables.print_results(rows, tables.console())
    if run.cancelled.exists():
        return EXIT_INTERRUPTED
    return 0 if all(row.status is Status.OK for row in rows) else EXIT_FAILED


def _drive(supervisor: Supervisor) -> None:
    """A signal only sets a flag, so that it cannot fall between a submission and its record."""
    interrupts: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: interrupts.append(received))
    with closing(progress.display(supervisor.states)) as display:
        supervisor.listener = display.on_event
        while not supervisor.finished:
            if interrupts and not supervisor.stopping:
                progress.say("stopping every job; finished points are kept")
                supervisor.cancel()
            supervisor.step()
            wake = time.monotonic() + supervisor.backend.poll_interval
            while not supervisor.finished and time.monotonic() < wake:
                time.sleep(0.05)
