"""Where a run stands now, for commands that only read it."""

import time
from contextlib import closing
from dataclasses import replace

from infersweep.backends.base import Cause, JobStatus, State
from infersweep.backends.errors import swallowing
from infersweep.backends.locks import is_locked
from infersweep.orchestrator.model.faults import Failure, Fault, fault_of
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.logs import tail
from infersweep.orchestrator.runs.records import Ending
from infersweep.orchestrator.runs.retries import points_to_retry
from infersweep.orchestrator.runs.state import Attempt, JobState, note_skips, read_states


def is_supervised(run: RunFolder) -> bool:
    return is_locked(run.lock)


def current_states(run: RunFolder) -> list[JobState]:
    """The jobs' states from their files and, if no supervisor keeps those fresh, from the backend.

    No job is touched, and nothing is locked or recorded. A backend may fetch its jobs' files.
    """
    states = read_states(run)
    if any(state.live for state in states) and not is_supervised(run):
        with swallowing(OSError, doing=f"asking after the jobs of {run.path}"):
            _look(run, states)
    return states


def _look(run: RunFolder, states: list[JobState]) -> None:
    live = [(s, s.last, s.last.submission) for s in states if s.last and s.last.submission]
    with closing(run.manifest.cluster.connect(run.path)) as backend:
        statuses = backend.look([submission for *_, submission in live])
    for state, attempt, _ in live:
        state.refresh(attempt)
    note_skips(states)
    for state, attempt, submission in live:
        status = statuses[submission.request.name]
        if status.state is State.ENDED:
            ending = ending_of(attempt, status, run.cancelled.exists())
            attempt.ending = replace(ending, retry=points_to_retry(state, ending))
        elif status.state is not State.RUNNING:
            state.waiting = status.detail


def ending_of(attempt: Attempt, status: JobStatus, cancelled: bool) -> Ending:
    """The first cause wins: ours, then the scheduler's, then what the monitor made of it."""
    now, folder = time.time(), attempt.folder
    outcome = storage.read_if_whole(folder.outcome, Ending)
    if outcome and not outcome.failure and not outcome.cancelled:
        return replace(outcome, freed=now)
    ending = Ending(outcome.time if outcome else now, freed=now)
    if verdict := storage.read_if_whole(folder.verdict, Failure):
        return replace(ending, failure=verdict)
    if status.cause is Cause.CANCELLED:
        return replace(ending, cancelled=True)
    if status.cause:
        failure = Failure(fault_of(status.cause), status.detail, nodes=status.dead_nodes)
        return replace(ending, failure=failure)
    if outcome:
        return replace(outcome, freed=now)
    if cancelled:
        return replace(ending, cancelled=True)
    message = "the monitor died" + (f": {status.detail}" if status.detail else "")
    return replace(ending, failure=Failure(Fault.CRASHED, message, tail(folder.log("monitor"))))
