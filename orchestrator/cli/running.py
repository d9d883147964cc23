"""Commands that drive a run."""

import math
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from infersweep.orchestrator.checking.preflight import preflight_again
from infersweep.orchestrator.cli import EXIT_FAILED, actions, linting, plan_view, progress, tables
from infersweep.orchestrator.cli.closing import conclude
from infersweep.orchestrator.control import creation
from infersweep.orchestrator.control.supervision import session
from infersweep.orchestrator.control.supervision.session import supervising
from infersweep.orchestrator.control.supervision.supervisor import Supervisor
from infersweep.orchestrator.history.estimate import timings_beside
from infersweep.orchestrator.planning.sweep import Sweep
from infersweep.orchestrator.results.run_rows import read_rows
from infersweep.orchestrator.runs.folder import RunFolder


def start(sweep: Sweep, runs: Path, *, detach: bool, **options: Any) -> int:
    """`options` are those of `create`."""
    run = create(sweep, runs, **options)
    if not isinstance(run, RunFolder):
        return run
    return _detach(run) if detach else supervise(run)


def create(sweep: Sweep, runs: Path, **options: Any) -> RunFolder | int:
    """A run that is ready to be supervised, or else the exit status.

    `options` are those of `Plan.submit`.
    """
    plan_view.note_repeats(sweep)
    warn = partial(linting.show, out=sys.stderr)
    try:
        with sigterm_interrupts():
            run = creation.create(sweep, runs, say=progress.say, warn=warn, **options)
    except creation.LintError:  # Its findings have been shown.
        return EXIT_FAILED
    if not run:
        progress.say("no point has changed, so there is nothing to run")
        return 0
    actions.set_outputs(run=run.path)
    progress.say(f"{plan_view.summary(run.manifest.jobs)}, in {runs / run.path.name}")
    return run


def resume(path: Path, detach: bool, failed: bool) -> int:
    run = RunFolder.open(path)
    with supervising(run) as supervisor:
        preflight_again(run, supervisor.states, failed)
        supervisor.reopen(failed)
        if not detach:
            drive(supervisor)
            return conclude(run)
    return _detach(run)


def cancel(path: Path) -> int:
    run = RunFolder.open(path)
    session.cancel(run, drive)
    print(tables.tally(read_rows(run)))
    return 0


def supervise(run: RunFolder, is_watched: bool = True) -> int:
    """A log that nobody reads until the run has ended needs no line each minute."""
    with supervising(run) as supervisor:
        drive(supervisor, None if is_watched else progress.Lines(supervisor.states, every=math.inf))
        return conclude(run)


def _detach(run: RunFolder) -> int:
    supervisor = session.detach(run)
    print(run.path)
    return supervisor.returncode or 0


def drive(supervisor: Supervisor, shown: progress.Lines | None = None) -> None:
    """A signal is only noted, so that it cannot fall between a submission and its record."""
    interrupts: list[int] = []

    def note(received: int, _: object) -> None:
        if not interrupts or received == signal.SIGINT:  # Only Ctrl-C can be a second one.
            interrupts.append(received)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, note)
    earlier = {} if shown else timings_beside(supervisor.run)
    with closing(shown or progress.display(supervisor.states, earlier)) as display:
        supervisor.listener = display.on_event
        session.follow(supervisor, interrupts, display.tick)


@contextmanager
def sigterm_interrupts() -> Iterator[None]:
    """As on Ctrl-C, the jobs of the engines' parsers are then called off."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, before)
        yield
