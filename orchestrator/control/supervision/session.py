"""Holds a run's lock while a supervisor takes it to its end, in this process or in its own."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sized
from contextlib import closing, contextmanager

from infersweep.backends.base import BackendError
from infersweep.backends.errors import swallowing
from infersweep.backends.locks import try_lock
from infersweep.orchestrator.control.supervision.events import Event
from infersweep.orchestrator.control.supervision.gatekeeper import Gatekeeper
from infersweep.orchestrator.control.supervision.supervisor import Supervisor
from infersweep.orchestrator.history.nights import summarised
from infersweep.orchestrator.history.regression.baseline import verdict_of
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.reporting import report
from infersweep.orchestrator.reporting.page_data import RunFacts
from infersweep.orchestrator.results.run_rows import read_rows
from infersweep.orchestrator.results.sources import baseline_of
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.live_state import current_states, is_supervised
from infersweep.orchestrator.runs.state import read_states

TICK_SECONDS = 0.05
CANCEL_PATIENCE_SECONDS = 180


@contextmanager
def writing_to(run: RunFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"cannot be written ({error.strerror}); mend that, or work on a copy"
        raise refuse(Where(str(run.path)), message) from error


@contextmanager
def supervising(run: RunFolder, patience: float = 5.0) -> Iterator[Supervisor]:
    """`patience` outlasts the moment in which a command asks whether the run is supervised."""
    deadline = time.monotonic() + patience
    with writing_to(run):
        while not (lock := try_lock(run.lock)):
            if time.monotonic() > deadline:
                message = "has a supervisor already; follow it with `status`"
                raise refuse(Where(str(run.path)), message)
            time.sleep(0.1)
    with lock, closing(Supervisor(run)) as supervisor:
        yield supervisor


def follow(
    supervisor: Supervisor, interrupts: Sized = (), tick: Callable[[], None] = lambda: None
) -> None:
    """Returns when no job is left. `interrupts` may grow meanwhile, as from a signal handler.

    The first one cancels the jobs, and the second returns without waiting for them to end.
    `tick` is called many times a second.
    """
    if baseline := baseline_of(supervisor.run):
        supervisor.before_submitting = Gatekeeper(supervisor, baseline).check
        supervisor.before_submitting()  # Its jobs may all have ended unjudged.
    while not supervisor.finished:
        heard = len(interrupts)
        if heard and not supervisor.stopping:
            supervisor.tell(Event("stopping", "", "stopping every job; finished points are kept"))
            supervisor.cancel()
        elif heard > 1:
            said = "not waiting for the jobs to end; `infersweep cancel` makes sure"
            supervisor.tell(Event("stopping", "", said))
            return
        _step(supervisor)
        if supervisor.finished:  # A search ends within a step, and is then yet to be judged.
            supervisor.before_submitting()
        wake = 0 if supervisor.finished else time.monotonic() + supervisor.backend.poll_interval
        while len(interrupts) == heard and time.monotonic() < wake:
            tick()
            time.sleep(TICK_SECONDS)
    with swallowing(OSError, doing="recording the verdict and the summary"):
        record(supervisor.run)


def _step(supervisor: Supervisor) -> None:
    """Takes a step. It stops the jobs if the folder is gone, since their results would be lost."""
    run = supervisor.run
    try:
        run.plan.stat()
        supervisor.step()
    except OSError as error:
        if not run.plan.exists():
            supervisor.abandon()
            message = "was moved or deleted, so its jobs are cancelled; `resume` it where it is now"
            raise refuse(Where(str(run.path)), message) from error
        if storage.is_disk_full(error):
            supervisor.abandon()
        raise


def detach(run: RunFolder) -> subprocess.Popen[bytes]:
    """Leave a supervisor behind. Returns once it has taken over, or has ended."""
    argv = [sys.executable, "-m", "infersweep", "supervise", str(run.path)]
    with run.log.open("ab") as log:
        supervisor = subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
    while supervisor.poll() is None and not is_supervised(run):
        time.sleep(TICK_SECONDS)
    return supervisor


def cancel(run: RunFolder, drive: Callable[[Supervisor], None] = follow) -> None:
    """Cancels the jobs. It also records and clears up those that have ended unwatched."""
    unfinished = any(state.is_lost or not state.settled for state in current_states(run))
    if unfinished:
        with writing_to(run):
            run.cancelled.touch()
    live = [s.last.submission for s in read_states(run) if s.last and s.last.submission]
    if unfinished:  # Not left to the run's own supervisor, which may be suspended.
        try:
            run.manifest.cluster.connect(run.path).cancel(live)
        except BackendError as error:
            raise refuse(Where(str(run.path)), str(error)) from error
    if unfinished or live:
        with supervising(run, CANCEL_PATIENCE_SECONDS) as supervisor:
            supervisor.take_up_lost()
            drive(supervisor)
        if lost := sum(state.is_lost for state in supervisor.states):
            message = f"{lost} job(s) could not be reached; `cancel` again once the cluster answers"
            raise refuse(Where(str(run.path)), message)


def record(run: RunFolder) -> None:
    """Writes the records of a run that has ended."""
    run.comparison.unlink(missing_ok=True)
    if found := verdict_of(run, read_states(run)):
        storage.write(run.comparison, found)
    storage.write(run.summary, summarised(run), indent=None)


def write_report(run: RunFolder) -> None:
    states = read_states(run)
    report.write_html(run.report, read_rows(run, states), {run.path.name: RunFacts.of(run, states)})
