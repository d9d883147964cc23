"""Submits a run's jobs and follows them. All that it knows is in the run folder."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from infersweep.backends.base import BackendError, Cause, JobStatus, NotNow, State, Submission
from infersweep.backends.locks import is_locked, try_lock
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.planning.plan import Job
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.logs import tail
from infersweep.orchestrator.runs.records import (
    Assignment,
    Ending,
    Failure,
    Fault,
    Receipt,
    fault_of,
)
from infersweep.orchestrator.runs.state import Attempt, JobState, read_states
from infersweep.orchestrator.submission import request_for


@dataclass(frozen=True)
class Event:
    """`type` is submitted, waiting, progress, point or ended."""

    type: str
    job: str
    message: str = ""
    point: str | None = None
    time: float = field(default_factory=time.time)


class Supervisor:
    """Get one from `supervising`, which holds the run's lock."""

    def __init__(self, run: RunFolder) -> None:
        self.run = run
        self.states = read_states(run)
        self.backend = run.manifest.cluster.connect(run.path)
        self.listener: Callable[[Event], None] = lambda _: None
        self.stopping = run.cancelled.exists()
        self._unsure = self._adopt()

    @property
    def finished(self) -> bool:
        waiting = self._unsure if self.stopping else any(self._unsubmitted())
        return not waiting and not any(self._live())

    def step(self) -> None:
        if self.stopping or self.run.cancelled.exists():
            self.cancel()
        self.observe()
        for state in () if self.stopping else self._unsubmitted():
            if not self._submit(state):
                break  # In order, or small jobs would starve a large one.

    def cancel(self) -> None:
        self.stopping = True
        self._unsure = self._adopt()
        self.backend.cancel([submission for _, _, submission in self._live()])
        self.run.cancelled.touch()

    def observe(self) -> None:
        live = list(self._live())
        statuses = self.backend.poll([submission for _, _, submission in live]) if live else {}
        for state, attempt, submission in live:
            status = statuses[submission.request.name]
            if status.state is not State.PENDING:
                self._read_news(state, attempt)
            if status.state is State.ENDED:
                self._end(state, attempt, _ending(attempt, status, self.stopping))
            elif status.state is not State.RUNNING:
                self._wait(state, status.detail)
                if status.state is State.PENDING:
                    self._check_queue(state, attempt, submission)

    def close(self) -> None:
        self.backend.close()

    def _adopt(self) -> bool:
        """Take up jobs whose submission left no receipt. True if the backend could not say."""
        for state in self._unsubmitted():
            try:
                if state.last and (handle := self.backend.find(state.last.request)):
                    self._submitted(state, state.last, handle)
            except NotNow:
                return True
            except BackendError:
                continue  # Submitting it again will say why.
        return False

    def _has_room(self, job: Job) -> bool:
        cluster = self.run.manifest.cluster
        live = [state.job for state, _, _ in self._live()]
        # Two jobs on one endpoint would measure each other's load.
        if not job.server.processes and any(job.server.entry == j.server.entry for j in live):
            return False
        nodes = job.nodes + sum(other.nodes for other in live)
        return len(live) < (cluster.max_jobs or math.inf) and nodes <= (cluster.max_nodes or nodes)

    def _live(self) -> Iterator[tuple[JobState, Attempt, Submission]]:
        for state in self.states:
            if state.last and (submission := state.last.submission):
                yield state, state.last, submission

    def _unsubmitted(self) -> Iterator[JobState]:
        return (s for s in self.states if not s.last or not (s.last.receipt or s.last.ending))

    def _submit(self, state: JobState) -> bool:
        job, manifest = state.job, self.run.manifest
        if not self._has_room(job):
            return False
        if not (attempt := state.last):
            attempt = Attempt(self.run.attempt(job.id, 1))
            attempt.folder.make()
            request = request_for(job, manifest.cluster, manifest.id, 1)
            assignment = Assignment(manifest.cluster, request, job)
            storage.write(attempt.folder.assignment, assignment)
            state.attempts.append(attempt)
        try:
            self._submitted(state, attempt, self.backend.submit(attempt.request))
        except NotNow as reason:
            self._wait(state, str(reason))
            return False
        except BackendError as error:
            failure = Failure(fault_of(error.cause), str(error))
            self._end(state, attempt, Ending(time.time(), failure))
        return True

    def _submitted(self, state: JobState, attempt: Attempt, handle: str) -> None:
        attempt.receipt, state.waiting = Receipt(handle, time.time()), ""
        storage.write(attempt.folder.receipt, attempt.receipt)
        self._tell(Event("submitted", state.job.id, f"submitted as {handle}"))

    def _wait(self, state: JobState, reason: str) -> None:
        if reason and reason != state.waiting:
            state.waiting = reason
            self._tell(Event("waiting", state.job.id, reason))

    def _check_queue(self, state: JobState, attempt: Attempt, submission: Submission) -> None:
        limit = state.job.deadlines.queue
        if attempt.receipt and time.time() - attempt.receipt.time > limit:
            message = f"not started within {limit:g} s: {state.waiting or 'no reason given'}"
            storage.write(attempt.folder.verdict, Failure(Fault.QUEUE_TIMEOUT, message))
            self.backend.cancel([submission])

    def _read_news(self, state: JobState, attempt: Attempt) -> None:
        before = attempt.progress
        for result in attempt.refresh():
            message = result.failure.message if result.failure else "ok"
            self._tell(Event("point", state.job.id, message, result.point))
        if (now := attempt.progress) and now != before and now.point not in attempt.results:
            self._tell(Event("progress", state.job.id, now.activity, now.point))

    def _end(self, state: JobState, attempt: Attempt, ending: Ending) -> None:
        attempt.ending = ending
        storage.write(attempt.folder.ending, ending)
        message = "cancelled" if ending.cancelled else "done"
        if ending.failure:
            message = f"{ending.failure.fault}: {ending.failure.message}"
        self._tell(Event("ended", state.job.id, message))

    def _tell(self, event: Event) -> None:
        storage.append(self.run.events, event)
        self.listener(event)


@contextmanager
def supervising(run: RunFolder, patience: float = 10.0) -> Iterator[Supervisor]:
    """`patience` outlasts a command that only looks."""
    deadline = time.monotonic() + patience
    while not (lock := try_lock(run.lock)):
        if time.monotonic() > deadline:
            raise refuse(Where(str(run.path)), "has a supervisor already; wait for it to end")
        time.sleep(0.1)
    with lock, closing(Supervisor(run)) as supervisor:
        yield supervisor


def is_supervised(run: RunFolder) -> bool:
    return is_locked(run.lock)


def current_states(run: RunFolder) -> list[JobState]:
    """As the files have them and, if no supervisor keeps those up to date, the backend."""
    states = read_states(run)
    unsettled = any(state.last and not state.ending for state in states)
    if unsettled and os.access(run.path, os.W_OK) and (lock := try_lock(run.lock)):
        with lock, closing(Supervisor(run)) as supervisor:
            supervisor.observe()
            return supervisor.states
    return states


def _ending(attempt: Attempt, status: JobStatus, cancelled: bool) -> Ending:
    """The first cause wins: ours, then the scheduler's, then what the monitor made of it."""
    now, folder = time.time(), attempt.folder
    outcome = storage.read(folder.outcome, Ending)
    if outcome and not outcome.failure and not outcome.cancelled:
        return outcome
    if verdict := storage.read(folder.verdict, Failure):
        return Ending(now, verdict)
    if status.cause is Cause.CANCELLED:
        return Ending(now, cancelled=True)
    if status.cause:
        return Ending(now, Failure(fault_of(status.cause), status.detail))
    if outcome:
        return outcome
    if cancelled:
        return Ending(now, cancelled=True)
    message = "the monitor died" + (f": {status.detail}" if status.detail else "")
    return Ending(now, Failure(Fault.CRASHED, message, tail(folder.log("monitor"))))
