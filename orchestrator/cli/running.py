"""Commands that drive a run."""

import signal
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from infersweep.backends.base import BackendError
from infersweep.orchestrator.cli import (
    EXIT_FAILED,
    actions,
    checking,
    linting,
    plan_view,
    progress,
    tables,
)
from infersweep.orchestrator.cli.closing import baseline_of, conclude
from infersweep.orchestrator.cli.sweep import Sweep
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.lint.linter import lint
from infersweep.orchestrator.locking import current_states, is_supervised, supervising
from infersweep.orchestrator.reporting import gate
from infersweep.orchestrator.reporting.samples import Sample, load_samples, run_samples
from infersweep.orchestrator.reuse import find_reusable
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.results import read_rows
from infersweep.orchestrator.runs.state import read_states
from infersweep.orchestrator.submission import preflight
from infersweep.orchestrator.supervisor import Supervisor

TICK_SECONDS = 0.05
CANCEL_PATIENCE_SECONDS = 180


def start(sweep: Sweep, runs: Path, *, detach: bool, **options: Any) -> int:
    """`options` are those of `create`."""
    run = create(sweep, runs, **options)
    if not isinstance(run, RunFolder):
        return run
    return _detach(run) if detach else supervise(run)


def create(
    sweep: Sweep,
    runs: Path,
    *,
    fail_fast: bool = False,
    reuse: bool = False,
    baseline: Path | None = None,
    check: bool = True,
) -> RunFolder | int:
    """A run that is ready to be supervised, or else the exit status."""
    # What cannot run is bad input, and `preflight` says so.
    findings = [f for f in lint(sweep.files, sweep.cluster, sweep.drafts) if f.rule != "cannot-run"]
    linting.show(findings, sys.stderr)
    if any(finding.severity == "error" for finding in findings):
        return EXIT_FAILED
    preflight(sweep.files, sweep.cluster, sweep.jobs, runs)
    samples = load_samples(baseline) if baseline else None
    if check:
        sweep = checking.checked(sweep, runs)
    if not sweep.jobs:
        progress.say("no point has changed, so there is nothing to run")
        return 0
    reused = find_reusable(runs, sweep.cluster, sweep.jobs) if reuse else {}
    run = RunFolder.create(runs, sweep.cluster, sweep.jobs, fail_fast=fail_fast, reused=reused)
    if samples:
        storage.write(
            run.baseline, [replace(sample, commands=()) for sample in samples], list[Sample]
        )
    actions.set_outputs(run=run.path)
    progress.say(f"{plan_view.summary(sweep.jobs)}, in {runs / run.path.name}")
    return run


def resume(path: Path, detach: bool, failed: bool) -> int:
    run = RunFolder.open(path)
    with supervising(run) as supervisor:
        supervisor.reopen(failed)
        if not detach:
            drive(supervisor)
    return _detach(run) if detach else conclude(run)


def cancel(path: Path) -> int:
    run = RunFolder.open(path)
    if not all(state.settled for state in current_states(run)):
        run.cancelled.touch()
        # Not left to the run's own supervisor, which may be suspended.
        live = [s.last.submission for s in read_states(run) if s.last and s.last.submission]
        try:
            run.manifest.cluster.connect(run.path).cancel(live)
        except BackendError as error:
            raise refuse(Where(str(path)), str(error)) from error
        with supervising(run, CANCEL_PATIENCE_SECONDS) as supervisor:
            drive(supervisor)
    print(tables.tally(read_rows(run)))
    return 0


def supervise(run: RunFolder) -> int:
    with supervising(run) as supervisor:
        drive(supervisor)
    return conclude(run)


def _detach(run: RunFolder) -> int:
    """Leave a supervisor behind, to submit the jobs that have to wait their turn."""
    argv = [sys.executable, "-m", "infersweep.orchestrator", "supervise", str(run.path)]
    with run.log.open("ab") as log:
        supervisor = subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
    while supervisor.poll() is None and not is_supervised(run):
        time.sleep(TICK_SECONDS)
    print(run.path)
    return supervisor.returncode or 0


def drive(supervisor: Supervisor, shown: progress.Lines | None = None) -> None:
    """A signal only sets a flag, so that it cannot fall between a submission and its record."""
    interrupts: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: interrupts.append(received))
    with closing(shown or progress.display(supervisor.states)) as display:
        supervisor.listener = display.on_event
        if baseline := baseline_of(supervisor.run):
            supervisor.before_submitting = _Gate(supervisor, baseline).check
        while not supervisor.finished:
            heard = len(interrupts)
            if heard and not supervisor.stopping:
                progress.say("stopping every job; finished points are kept")
                supervisor.cancel()
            elif interrupts.count(signal.SIGINT) > 1:
                progress.say("not waiting for the jobs to end; `infersweep cancel` makes sure")
                return
            supervisor.step()
            wake = 0 if supervisor.finished else time.monotonic() + supervisor.backend.poll_interval
            while len(interrupts) == heard and time.monotonic() < wake:
                time.sleep(TICK_SECONDS)


class _Gate:
    """Judges results against the run's baseline as they arrive."""

    def __init__(self, supervisor: Supervisor, baseline: list[Sample]) -> None:
        self._supervisor, self._baseline = supervisor, baseline
        self._results = 0
        self._told: set[tuple[str, str]] = set()

    def check(self) -> None:
        supervisor = self._supervisor
        results = sum(
            len(attempt.results) for state in supervisor.states for attempt in state.attempts
        )
        if results == self._results or supervisor.stopping:
            return
        self._results = results
        samples = run_samples(supervisor.run, supervisor.states)
        for change in gate.compare(self._baseline, samples).regressions:
            if (change.what, change.metric) not in self._told:
                self._told.add((change.what, change.metric))
                progress.say(f"regression: {change}")
        if self._told and supervisor.run.manifest.fail_fast:
            supervisor.cancel("regression")
