"""Submits a run's jobs, follows them and retries them. All that it knows is in the run folder."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from infersweep.backends.base import (
    Backend,
    BackendError,
    JobStatus,
    NotNow,
    State,
    Submission,
)
from infersweep.backends.errors import swallowing
from infersweep.orchestrator.control.supervision import attempts
from infersweep.orchestrator.control.supervision.attempts import Assigner, Order, cheapest
from infersweep.orchestrator.control.supervision.deadlines import WaitLimits
from infersweep.orchestrator.control.supervision.events import Event
from infersweep.orchestrator.model.faults import Failure, Fault, fault_of
from infersweep.orchestrator.model.plan import Job
from infersweep.orchestrator.results.run_rows import job_rows, point_row, twins_due
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.live_state import ending_of
from infersweep.orchestrator.runs.records import Ending, Receipt, Status
from infersweep.orchestrator.runs.retries import ENDS_THE_RUN, points_to_retry
from infersweep.orchestrator.runs.secrets import Secrets
from infersweep.orchestrator.runs.state import Attempt, JobState, note_skips, read_states

if TYPE_CHECKING:
    from infersweep.orchestrator.control.supervision.searcher import Searcher

_log = logging.getLogger(__name__)

FAILED_FAST = "fail-fast"


class Supervisor:
    """Only one may exist for a run: get it from `locking.supervising`."""

    def __init__(self, run: RunFolder, backend: Backend[Any] | None = None) -> None:
        self.run = run
        self.states = read_states(run)
        self.backend = backend or run.manifest.cluster.connect(run.path)
        self.listener: Callable[[Event], None] = lambda _: None
        self.before_submitting: Callable[[], None] = lambda: None
        self.stopping = run.cancelled.exists()
        self._news: list[JobState] = []
        self._waits = WaitLimits(self.states)
        self._assigner = Assigner(run, self.states)
        self._searchers = _searchers(run, self.states, self.tell)
        self._unsure = self._adopt()
        self._canary = cheapest(self.states) if run.manifest.fail_fast else None
        self._settled: list[bool] = []
        self._call_up_twins()

    @property
    def finished(self) -> bool:
        waiting = self._unsure if self.stopping else any(s.wanted for s in self.states)
        return not waiting and not any(state.live for state in self.states)

    def step(self) -> None:
        if self.stopping or self.run.cancelled.exists():
            self.cancel()
        self.observe()
        self._drop_skipped()
        self._fail_fast()
        self.before_submitting()
        self._call_up_twins()
        live = [state.job for state in self.states if state.live]
        for order in () if self.stopping else self._orders():
            state = order.state
            # In order, or small jobs would starve a large one.
            if not self._has_room(state.job, live) or not self._submit(order):
                break
            live += [state.job] if state.live else []
            self._fail_fast()
            if self.stopping:
                break

    def cancel(self, reason: str = "") -> None:
        self.stopping = True
        self._unsure = self._waits.still_unsure(self._adopt())
        self.backend.cancel([submission for _, _, submission in self._live()])
        if not self.run.cancelled.exists():
            storage.write_bytes(self.run.cancelled, reason.encode())

    def observe(self) -> None:
        live = list(self._live())
        statuses = self.backend.poll([submission for _, _, submission in live]) if live else {}
        seen = [(state, attempt, statuses[sent.request.name]) for state, attempt, sent in live]
        for state, attempt, status in seen:
            if status.state is not State.PENDING:
                self._read_news(state, attempt)
            self._waits.observe(attempt, status)
        for state, attempt, status in seen:
            self._act_on(state, attempt, status)

    def take_up_lost(self) -> None:
        """Follow again the jobs that were given up because the backend did not answer."""
        for state in self.states:
            if state.last and state.is_lost:
                state.last.folder.ending.unlink()
                state.last.ending = None

    def abandon(self) -> None:
        """Call off the jobs, with no need for the run's folder."""
        live = [submission for _, _, submission in self._live()]
        for act in (self.backend.cancel, self.backend.poll):
            with swallowing(OSError, BackendError, doing="calling off the jobs"):
                act(live)

    def reopen(self, failed: bool) -> None:
        """Make due again every point that was never measured, and with `failed` the failed ones."""
        self.take_up_lost()
        self.observe()
        for outdated in (self.run.cancelled, self.run.summary, self.run.comparison):
            outdated.unlink(missing_ok=True)
        self.stopping = False
        attempts.reopen(self.run, self.states, failed)
        self._canary = cheapest(self.states) if self.run.manifest.fail_fast else None
        self._call_up_twins()

    def close(self) -> None:
        self.backend.close()

    def _call_up_twins(self) -> None:
        """A server in the lead gets its twin from the reserve. That can only change as jobs end."""
        manifest, settled = self.run.manifest, [state.settled for state in self.states]
        if manifest.reserve and not self.stopping and settled != self._settled:
            self._settled = settled
            self.states += (
                JobState(job, manifest.reused) for job in twins_due(self.run, self.states)
            )

    def _live(self) -> Iterator[tuple[JobState, Attempt, Submission]]:
        for state in self.states:
            if state.last and (submission := state.last.submission):
                yield state, state.last, submission

    def _act_on(self, state: JobState, attempt: Attempt, status: JobStatus) -> None:
        if lost := self._waits.lost(state, status, self.stopping):
            self._close(state, attempt, Ending(time.time(), lost))
        elif self._waits.lingers(attempt, status, self.stopping) or status.state is State.ENDED:
            self._end(state, attempt, ending_of(attempt, status, self.stopping))
        elif status.state is not State.RUNNING:
            self._wait(state, status.detail)
            queued = attempt.receipt if status.state is State.PENDING else None
            if queued and (late := self._waits.in_the_queue(state, queued.time)):
                self._give_up(state, late)

    def _adopt(self) -> bool:
        """Take up jobs whose submission left no receipt. True if the backend could not say."""
        for state in self.states:
            attempt = state.last
            try:
                if (
                    attempt
                    and not attempt.was_tried
                    and (handle := self.backend.find(attempt.request))
                ):
                    self._submitted(state, attempt, handle)
            except NotNow as reason:
                _log.info("cannot tell yet whether %s was submitted: %s", state.job.id, reason)
                return True
            except BackendError as error:  # Submitting it again will say why.
                _log.info("cannot look for %s: %s", state.job.id, error)
        return False

    def _orders(self) -> Iterator[Order]:
        """What to submit. Under --fail-fast, nothing but the canary until that is ok."""
        states, searchers, first = self.states, self._searchers, None
        if self._canary and point_row(*self._canary).status is Status.PENDING:
            states, searchers, first = [self._canary[0]], [], self._canary[1].id
        for state in (state for state in states if state.wanted and not state.is_searching):
            yield Order.of_what_is_due(state, first)
        for searcher in (searcher for searcher in searchers if searcher.is_open):
            yield from searcher.orders()

    def _has_room(self, job: Job, live: list[Job]) -> bool:
        cluster = self.run.manifest.cluster
        # Two jobs on one endpoint would measure each other's load.
        if not job.server.processes and any(job.server.entry == j.server.entry for j in live):
            return False
        if cluster.max_nodes and job.nodes + sum(other.nodes for other in live) > cluster.max_nodes:
            return False
        return len(live) < (cluster.max_jobs or math.inf)

    def _submit(self, order: Order) -> bool:
        state, attempt = order.state, self._assigner.attempt(order)
        try:
            self._submitted(state, attempt, self.backend.submit(attempt.request))
        except NotNow as reason:
            self._wait(state, str(reason))
            if not (late := self._waits.unaccepted(state)):
                return False
            self._close(state, attempt, Ending(time.time(), late))
        except BackendError as error:
            self._end(
                state, attempt, Ending(time.time(), Failure(fault_of(error.cause), str(error)))
            )
        return True

    def _submitted(self, state: JobState, attempt: Attempt, handle: str) -> None:
        self._waits.accepted()
        attempt.receipt, state.waiting = Receipt(handle, time.time()), ""
        storage.write(attempt.folder.receipt, attempt.receipt)
        self.tell(Event("submitted", state.job.id, f"submitted as {handle}"))

    def _wait(self, state: JobState, reason: str) -> None:
        if reason and reason != state.waiting:
            state.waiting = reason
            self.tell(Event("waiting", state.job.id, reason))

    def _give_up(self, state: JobState, failure: Failure) -> None:
        if state.last and (submission := state.last.submission):
            storage.write(state.last.folder.verdict, failure)
            self.backend.cancel([submission])
        elif state.due or (state.wanted and not state.search):
            attempt = self._assigner.attempt(Order.of_what_is_due(state))
            self._close(state, attempt, Ending(time.time(), failure))

    def _drop_skipped(self) -> None:
        """Cancel the jobs that other jobs' results have left with nothing to measure."""
        measuring = ((state, at, sent) for state, at, sent in self._live() if at.points)
        idle = [sent for state, at, sent in measuring if at.points <= state.skipped.keys()]
        for searcher in (each for each in self._searchers if each.is_open and not self.stopping):
            idle += searcher.dismissed()
        if idle:
            self.backend.cancel(idle)

    def _read_news(self, state: JobState, attempt: Attempt) -> None:
        before = attempt.progress
        results = state.refresh(attempt)
        if results and state.job.stops:
            note_skips(self.states)
        for result in results:
            self._news.append(state)
            message = result.failure.message if result.failure else "ok"
            self.tell(Event("point", state.job.id, message, result.point))
        if (now := attempt.progress) and now != before and now.point not in attempt.results:
            self.tell(Event("progress", state.job.id, now.activity, now.point))

    def _end(self, state: JobState, attempt: Attempt, ending: Ending) -> None:
        if not attempt.folder.outcome.exists():  # Its monitor may have had no time for this.
            with swallowing(OSError, doing="masking secrets"):
                for folder in (attempt.folder.logs, attempt.folder.artifacts("")):
                    Secrets(attempt.request.secrets).scrub(folder)
        self._close(state, attempt, replace(ending, retry=points_to_retry(state, ending)))
        if not (failure := ending.failure):
            return
        if failure.nodes:
            self.backend.avoid(
                [submission for _, _, submission in self._live()], self._assigner.bad_nodes()
            )
        for other in self.states if failure.fault is Fault.IMAGE_MISSING else ():
            started = other.last and other.last.progress and other.last.progress.ready
            if other.job.image == state.job.image and not started:
                self._give_up(other, failure)

    def _close(self, state: JobState, attempt: Attempt, ending: Ending) -> None:
        attempt.ending = ending
        storage.write(attempt.folder.ending, ending)
        self._news.append(state)
        tries_again = ending.retry and not state.is_searching
        again = f"; trying {len(ending.retry)} point(s) again" if tries_again else ""
        self.tell(Event("ended", state.job.id, ending.summary + again))

    def _fail_fast(self) -> None:
        news, self._news = self._news, []
        if not self.run.manifest.fail_fast:  # Only an ending can stop it then.
            news = [state for state in news if state.ending]
        rows = (row for state in news for row in job_rows(state) if row.is_a_setback)
        for row in () if self.stopping else rows:
            if row.fault in ENDS_THE_RUN or self.run.manifest.fail_fast:
                self.tell(Event("stopping", row.job, f"{row.fault} is final; stopping every job"))
                self.cancel(FAILED_FAST if self.run.manifest.fail_fast else str(row.fault))
                return

    def tell(self, event: Event) -> None:
        # On a full disk the jobs still have to be followed.
        with swallowing(OSError, doing="recording an event"):
            storage.append(self.run.events, event)
        _log.debug("%s %s: %s", event.type, event.job, event.message)
        self.listener(event)


def _searchers(
    run: RunFolder, states: list[JobState], tell: Callable[[Event], None]
) -> list["Searcher"]:
    if not run.manifest.searches:
        return []
    from infersweep.orchestrator.control.supervision.searcher import (
        Searcher,  # numpy is slow to import.
    )

    return [Searcher(run, search, states, tell) for search in run.plan_now().searches]
