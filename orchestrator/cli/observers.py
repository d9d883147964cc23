"""The command line as the observer of a run: it shows the progress, and takes the signals."""

import math
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from infersweep.orchestrator.cli import actions
from infersweep.orchestrator.cli.views import messages
from infersweep.orchestrator.control.observer import Observer
from infersweep.orchestrator.history.estimate import timings_beside
from infersweep.orchestrator.lint.linter import Finding
from infersweep.orchestrator.planning.sweep import Sweep
from infersweep.orchestrator.reporting.preview import summary
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.secrets import Secrets
from infersweep.orchestrator.runs.state import JobState

if TYPE_CHECKING:
    from infersweep import Run
    from infersweep.orchestrator.cli.views.progress import DownloadBars, LiveDisplay, LogDisplay
    from infersweep.orchestrator.control.supervision.supervisor import Supervisor

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Terminal(Observer):
    """Shows a run at the terminal, unless it is to `detach`.

    `runs` is the folder as it was typed.
    """

    def __init__(self, runs: Path | None = None, detach: bool = False) -> None:
        self._runs, self.stays = runs, not detach

    def say(self, text: str) -> None:
        messages.say(text)

    def warn(self, findings: Sequence[Finding]) -> None:
        messages.show_findings(findings, sys.stderr)

    def planned(self, sweep: Sweep) -> None:
        if sweep.repeats:
            self.say(f"note: {sweep.repeats} point(s) repeat an earlier one, and run once")

    @contextmanager
    def checking(self) -> Iterator[None]:
        """SIGTERM then acts as Ctrl-C does, which calls off the jobs of the engines' parsers."""
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in _SIGNALS:
                    before = signal.signal(number, signal.default_int_handler)
                    stack.callback(signal.signal, number, before)
            yield

    def metering(self) -> "closing[DownloadBars]":
        from infersweep.orchestrator.cli.views.progress import DownloadBars

        return closing(DownloadBars())

    def created(self, run: RunFolder | None) -> None:
        if not run:
            self.say("no point has changed, so there is nothing to run")
            raise typer.Exit
        actions.set_outputs(run=run.path)
        path = self._runs / run.path.relative_to(self._runs.resolve()) if self._runs else run.path
        self.say(f"{summary(run.manifest.jobs)}, in {path}")

    def follow(self, supervisor: "Supervisor") -> None:
        """A signal is only noted, so that it cannot fall between a submission and its record."""
        from infersweep.orchestrator.control.supervision.session import follow

        interrupts: list[int] = []

        def note(received: int, _: object) -> None:
            if not interrupts or received == signal.SIGINT:  # Only Ctrl-C can be a second one.
                interrupts.append(received)

        for number in _SIGNALS:
            signal.signal(number, note)
        with closing(self._display(supervisor)) as display:
            supervisor.listener = display.on_event
            follow(supervisor, interrupts, display.tick)

    def _display(self, supervisor: "Supervisor") -> "LogDisplay | LiveDisplay":
        from infersweep.orchestrator.cli.views.progress import display

        return display(supervisor.states, timings_beside(supervisor.run))


class Cron(Terminal):
    """It gathers the `secrets` that its output must not show."""

    def __init__(self, runs: Path, secrets: Secrets) -> None:
        super().__init__(runs)
        self.secrets = [secrets]

    def planned(self, sweep: Sweep) -> None:
        self.secrets.append(Secrets.of(sweep.cluster, sweep.jobs))
        super().planned(sweep)

    def _display(self, supervisor: "Supervisor") -> "LogDisplay | LiveDisplay":
        """A log that nobody reads until the run has ended needs no line each minute."""
        from infersweep.orchestrator.cli.views.progress import LogDisplay

        if actions.in_actions():
            return super()._display(supervisor)
        return LogDisplay(supervisor.states, every=math.inf)


class UrlPrinter(Terminal):
    """For `serve`: it prints the server's URL once that is ready."""

    def __init__(self, runs: Path, hold: str) -> None:
        super().__init__(runs)
        self._hold, self._has_announced = hold, False

    def _display(self, supervisor: "Supervisor") -> "LogDisplay":
        from infersweep.orchestrator.cli.views.progress import LogDisplay

        supervisor.before_submitting = partial(self._announce, *supervisor.states)
        return LogDisplay(supervisor.states)

    def _announce(self, state: JobState) -> None:
        now = state.last and state.last.progress
        if self._has_announced or not now or not now.url:
            return
        self._has_announced = True
        print(now.url, flush=True)
        self.say(f"the model is {state.job.server.served_name}, at {now.url}/v1")
        if now.directions:
            port = now.url.rpartition(":")[2]
            self.say(f"for http://127.0.0.1:{port} on your own machine: {now.directions}")
        self.say(f"it is held for {self._hold}; Ctrl-C or `infersweep cancel` ends it sooner")


def observed(path: Path, detach: bool = False) -> "Run":
    """The run in that folder, with the terminal as its observer."""
    from infersweep import Run

    return Run(RunFolder.open(path), Terminal(detach=detach))
