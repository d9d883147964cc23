"""Where each job of a run stands, read from its files alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from infersweep.backends.base import JobRequest, Submission
from infersweep.orchestrator.model.faults import Fault
from infersweep.orchestrator.model.plan import Job, Point
from infersweep.orchestrator.model.results import Result
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import AttemptFolder, RunFolder
from infersweep.orchestrator.runs.records import (
    Assignment,
    Ending,
    Progress,
    Receipt,
    Reused,
    request_name,
)
from infersweep.orchestrator.search.skipping import skipped


@dataclass
class Attempt:
    """`points` are the ids that it was to measure, and `torn` those whose result is damaged.

    No other damaged file loses anything, since the backend and the other files tell the same.
    """

    folder: AttemptFolder
    points: frozenset[str]
    receipt: Receipt | None = None
    progress: Progress | None = None
    ending: Ending | None = None
    results: dict[str, Result] = field(default_factory=dict)
    torn: frozenset[str] = frozenset()

    @cached_property
    def request(self) -> JobRequest:
        if assignment := storage.read_if_whole(self.folder.assignment, Assignment):
            return assignment.request
        # Enough to follow it and to cancel it.
        path, run = self.folder.path, RunFolder(self.folder.run).manifest.id
        name = request_name(run, path.parent.name, int(path.name))
        return JobRequest(name, str(path.relative_to(self.folder.run)), "", (), 0, run=run)

    @property
    def submission(self) -> Submission | None:
        """Set while the backend has the job."""
        return Submission(self.request, self.receipt.handle) if self.live and self.receipt else None

    @property
    def live(self) -> bool:
        return self.receipt is not None and self.ending is None

    @property
    def was_tried(self) -> bool:
        return bool(self.receipt or self.ending)

    def refresh(self) -> list[Result]:
        """Read what is new. The ending comes first, so that no result is missed before it."""
        folder = self.folder
        self.ending = self.ending or storage.read_if_whole(folder.ending, Ending)
        if not self.receipt and folder.receipt.exists():
            unknown = Receipt("", folder.receipt.stat().st_mtime)
            self.receipt = storage.read_if_whole(folder.receipt, Receipt) or unknown
        self.progress = storage.read_if_whole(folder.progress, Progress)
        read = {
            path.stem: storage.read_if_whole(path, Result)
            for path in folder.points.glob("[!.]*.json")
            if path.stem not in self.results
        }
        self.torn = frozenset(id for id, result in read.items() if not result)
        new = sorted(filter(None, read.values()), key=_finished)
        self.results.update((result.point, result) for result in new)
        return new


def _finished(result: Result) -> float:
    return result.finished


@dataclass
class JobState:
    """`waiting` is why the job has not started, where the backend has said.

    `doubts` are the points that the gate wants measured again, each with the number of attempts
    that had been made by then.
    """

    job: Job
    reused: Mapping[str, Reused]
    attempts: list[Attempt] = field(default_factory=list)
    waiting: str = ""
    skipped: Mapping[str, str] = field(default_factory=dict)
    doubts: dict[str, int] = field(default_factory=dict)

    @property
    def last(self) -> Attempt | None:
        return self.attempts[-1] if self.attempts else None

    @property
    def ending(self) -> Ending | None:
        return self.last.ending if self.last else None

    @property
    def live(self) -> bool:
        return bool(self.last and self.last.live)

    @property
    def is_lost(self) -> bool:
        """It was given up because the backend did not answer, and may be running still."""
        failure = self.ending and self.ending.failure
        return bool(failure and failure.fault is Fault.UNREACHABLE)

    @property
    def due(self) -> frozenset[str]:
        """The points that are waiting to be submitted."""
        waiting = self._unsubmitted()
        due = frozenset(id for id in waiting if id not in self.skipped)
        # A second measurement may lift a skip, and its server then goes on to those points.
        return waiting if due & self.doubts.keys() else due

    def _unsubmitted(self) -> frozenset[str]:
        doubted = frozenset(id for id, made in self.doubts.items() if made == len(self.attempts))
        if not (last := self.last):
            return doubted | {point.id for point in self.job.points if point.id not in self.reused}
        if last.ending:
            return doubted.union(last.ending.retry)
        return frozenset() if last.receipt else last.points

    def doubted(self, point: str) -> Result | None:
        """The point's result as it stood when the gate wanted another."""
        if point not in self.doubts:
            return None
        for attempt in reversed(self.attempts[: self.doubts[point]]):
            if result := attempt.results.get(point):
                return None if result.failure else result
        return self.reused[point].result if point in self.reused else None

    @property
    def wanted(self) -> bool:
        """Whether it is waiting to be submitted. A server that is only held is started once."""
        return bool(self.due or (self.job.hold and not (self.last and self.last.was_tried)))

    @property
    def settled(self) -> bool:
        return not self.live and not self.wanted

    def nodes(self, attempts: slice) -> set[str]:
        """Those that these attempts ran on, where the scheduler names them."""
        return {n for each in self.attempts[attempts] if each.progress for n in each.progress.nodes}

    def points_of(self, attempt: Attempt) -> list[Point]:
        return [point for point in self.job.points if point.id in attempt.points]

    def begin(self, folder: AttemptFolder) -> Attempt:
        self.attempts.append(Attempt(folder, self.due))
        return self.attempts[-1]


def read_states(run: RunFolder) -> list[JobState]:
    states = [JobState(job, run.manifest.reused) for job in run.manifest.jobs]
    folders = [run.attempts(state.job.id) for state in states]
    # Read after the attempts are listed, since a doubt is written before its attempt.
    doubts = storage.read(run.doubts, dict[str, int]) or {}
    for state, own in zip(states, folders, strict=True):
        state.doubts = {
            point.id: doubts[point.id] for point in state.job.points if point.id in doubts
        }
        for folder in own:
            if state.last and not state.last.ending:
                state.last.refresh()  # It may have ended since.
                state.last.ending = state.last.ending or _ending_before(folder)
            state.begin(folder).refresh()
    note_skips(states)
    return states


def _ending_before(following: AttemptFolder) -> Ending:
    """In place of a damaged one. What was tried again shows in the next attempt."""
    assignment = storage.read_if_whole(following.assignment, Assignment)
    again = tuple(point.id for point in assignment.job.points) if assignment else ()
    return Ending(following.assignment.stat().st_mtime, retry=again)


def note_skips(states: Sequence[JobState]) -> None:
    stopping = [state for state in states if state.job.stop]
    results = {id: each.result for state in stopping[:1] for id, each in state.reused.items()}
    for attempt in (attempt for state in stopping for attempt in state.attempts):
        results |= attempt.results
    reasons = skipped((state.job for state in stopping), results)
    for state in stopping:
        state.skipped = reasons
