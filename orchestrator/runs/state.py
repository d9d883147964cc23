"""Where each job of a run stands, read from its files alone."""

from dataclasses import dataclass, field
from functools import cached_property

from infersweep.backends.base import JobRequest, Submission
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.planning.plan import Job
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import AttemptFolder, RunFolder
from infersweep.orchestrator.runs.records import Assignment, Ending, Progress, Receipt, Result


@dataclass
class Attempt:
    folder: AttemptFolder
    receipt: Receipt | None = None
    progress: Progress | None = None
    ending: Ending | None = None
    results: dict[str, Result] = field(default_factory=dict)

    @cached_property
    def request(self) -> JobRequest:
        if assignment := storage.read(self.folder.assignment, Assignment):
            return assignment.request
        raise refuse(Where(str(self.folder.assignment)), "is missing; restore it")

    @property
    def submission(self) -> Submission | None:
        """Set while the backend has the job."""
        return Submission(self.request, self.receipt.handle) if self.live and self.receipt else None

    @property
    def live(self) -> bool:
        return self.receipt is not None and self.ending is None

    def refresh(self) -> list[Result]:
        """Read what is new. The ending comes first, so that no result is missed before it."""
        folder = self.folder
        self.ending = self.ending or storage.read(folder.ending, Ending)
        self.receipt = self.receipt or storage.read(folder.receipt, Receipt)
        self.progress = storage.read(folder.progress, Progress)
        unread = (
            path for path in folder.points.glob("[!.]*.json") if path.stem not in self.results
        )
        new = sorted(filter(None, (storage.read(p, Result) for p in unread)), key=_finished)
        self.results.update((result.point, result) for result in new)
        return new


def _finished(result: Result) -> float:
    return result.finished


@dataclass
class JobState:
    """`waiting` is why the job has not started, where the backend has said."""

    job: Job
    attempts: list[Attempt]
    waiting: str = ""

    @property
    def last(self) -> Attempt | None:
        return self.attempts[-1] if self.attempts else None

    @property
    def ending(self) -> Ending | None:
        return self.last.ending if self.last else None


def read_states(run: RunFolder) -> list[JobState]:
    states = []
    for job in run.manifest.jobs:
        attempts = [Attempt(folder) for folder in run.attempts(job.id)]
        for attempt in attempts:
            attempt.refresh()
        states.append(JobState(job, attempts))
    return states
