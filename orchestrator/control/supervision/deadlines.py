"""The deadlines of a supervisor's waits."""

import time
from collections.abc import Sequence

from infersweep.backends.base import Cause, JobStatus, State
from infersweep.orchestrator.model.faults import Failure, Fault
from infersweep.orchestrator.runs.state import Attempt, JobState

# For a state that stays unknown: in an outage, when we are refused, and when the run is stopping.
OUTAGE_SECONDS, REFUSED_SECONDS, STOPPING_SECONDS = 1800.0, 120.0, 30.0
# For a job that is over or cancelled, and that the scheduler still shows.
LEAVING_SECONDS = 900.0


class WaitLimits:
    def __init__(self, states: Sequence[JobState]) -> None:
        ran = (a.ending.time for s in states for a in s.attempts if a.ending and a.progress)
        self._last_ran = max(ran, default=0.0)
        self._since: dict[object, float] = {}

    def observe(self, attempt: Attempt, status: JobStatus) -> None:
        """Time in the queue counts only while no job of the run is running."""
        running = status.state is State.RUNNING and not attempt.folder.verdict.exists()
        if running or (status.state is State.ENDED and attempt.progress):
            self._last_ran = time.time()

    def in_the_queue(self, state: JobState, since: float) -> Failure | None:
        limit = state.job.deadlines.queue
        if time.time() - max(since, self._last_ran) <= limit:
            return None
        message = f"not started within {limit:g} s: {state.waiting or 'no reason given'}"
        return Failure(Fault.QUEUE_TIMEOUT, message)

    def unaccepted(self, state: JobState) -> Failure | None:
        """One clock serves the run, or each job would wait in its turn."""
        return self.in_the_queue(state, self._since.setdefault("submission", time.time()))

    def accepted(self) -> None:
        self._since.pop("submission", None)

    def still_unsure(self, unsure: bool) -> bool:
        """Whether a run that is stopping should wait to learn if a submission went through."""
        return self._lasted("adoption", unsure) <= STOPPING_SECONDS and unsure

    def lost(self, state: JobState, status: JobStatus, stopping: bool) -> Failure | None:
        unknown = status.state is State.UNKNOWN
        limit = REFUSED_SECONDS if status.cause is Cause.REFUSED else OUTAGE_SECONDS
        limit = STOPPING_SECONDS if stopping else min(limit, state.job.deadlines.queue)
        if self._lasted((state.job.id, "unknown"), unknown) <= limit:
            return None
        return Failure(Fault.UNREACHABLE, f"its state was unknown for {limit:g} s: {status.detail}")

    def lingers(self, attempt: Attempt, status: JobStatus, stopping: bool) -> bool:
        """Whether a job that should have ended is still there, as on a node that hangs."""
        folder = attempt.folder
        leaving = status.state is State.RUNNING and (
            stopping or folder.outcome.exists() or folder.verdict.exists()
        )
        return self._lasted((folder.path, "leaving"), leaving) > LEAVING_SECONDS

    def _lasted(self, what: object, holds: bool) -> float:
        if not holds:
            self._since.pop(what, None)
            return 0
        return time.time() - self._since.setdefault(what, time.time())
