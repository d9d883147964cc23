"""Where each job of a run stands, read from its files alone."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from infersweep.backends.base import JobRequest, Submission
from infersweep.backends.errors import swallowing
from infersweep.orchestrator.model.faults import Fault
from infersweep.orchestrator.model.plan import Job, Point
from infersweep.orchestrator.model.results import Result
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import AttemptFolder, RunFolder
from infersweep.orchestrator.runs.records import (
    Answer,
    Assignment,
    Ending,
    Progress,
    Receipt,
    Reused,
    request_name,
)
from infersweep.orchestrator.search.points import point_of
from infersweep.orchestrator.search.skips import skipped
from infersweep.runners import json_files

T = TypeVar("T")


@dataclass
class Attempt:
    """`points` are the ids that it was to measure, and `torn` those whose result is damaged.

    No other damaged file loses anything, since the backend and the other files tell the same.
    If it `is_searched`, its points are those that have been `chosen` so far, and `recall` gives
    that of a result, should its own file be damaged.
    """

    folder: AttemptFolder
    points: frozenset[str]
    receipt: Receipt | None = None
    progress: Progress | None = None
    ending: Ending | None = None
    results: dict[str, Result] = field(default_factory=dict)
    torn: frozenset[str] = frozenset()
    is_searched: bool = False
    chosen: dict[str, Point] = field(default_factory=dict)
    recall: Callable[[Result], Point | None] = lambda _: None

    @cached_property
    def request(self) -> JobRequest:
        if assignment := storage.read_if_whole(self.folder.assignment, Assignment):
            return assignment.request
        # Enough to follow it and to cancel it.
        path, run = self.folder.path, RunFolder(self.folder.run).manifest.id
        name = request_name(run, path.parent.name, self.number)
        return JobRequest(name, str(path.relative_to(self.folder.run)), "", (), 0, run=run)

    @property
    def submission(self) -> Submission | None:
        """Set while the backend has the job."""
        return Submission(self.request, self.receipt.handle) if self.live and self.receipt else None

    @property
    def live(self) -> bool:
        return self.receipt is not None and self.ending is None

    @property
    def number(self) -> int:
        return int(self.folder.path.name)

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
        if self.is_searched:
            choices = _read_new(folder.chosen, Point, self.chosen)
            self.chosen |= {id: point for id, point in choices.items() if point}
        read = _read_new(folder.points, Result, self.results)
        if self.is_searched:
            lost = (result for id, result in read.items() if result and id not in self.chosen)
            self.chosen |= {point.id: point for point in map(self.recall, lost) if point}
            self.points = frozenset(self.chosen)
            read = {id: result for id, result in read.items() if id in self.points}
        self.torn = frozenset(id for id, result in read.items() if not result)
        new = sorted(filter(None, read.values()), key=_finished)
        self.results.update((result.point, result) for result in new)
        return new


def _read_new(folder: Path, kind: type[T], known: Container[str]) -> dict[str, T | None]:
    """Reads new records, by the ids of their points. A damaged one is None."""
    new = (path for path in folder.glob("[!.]*.json") if path.stem not in known)
    return {path.stem: storage.read_if_whole(path, kind) for path in new}


def _finished(result: Result) -> float:
    return result.finished


@dataclass
class JobState:
    """`waiting` is why the job has not started, where the backend has said.

    `doubts` are the points that the gate wants measured again, each with the number of attempts
    that had been made by then. `search` is the goal of the search that it is a candidate in, and
    `answer` how that ended. Its job then has the chosen points too.
    """

    job: Job
    reused: Mapping[str, Reused]
    attempts: list[Attempt] = field(default_factory=list)
    waiting: str = ""
    skipped: Mapping[str, str] = field(default_factory=dict)
    doubts: dict[str, int] = field(default_factory=dict)
    search: str | None = None
    answer: Answer | None = None

    @property
    def is_searching(self) -> bool:
        """Whether it runs only when its search orders that."""
        return bool(self.search and not self.answer)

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
        return waiting if due & self.doubts.keys() and not self.search else due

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
        if self.is_searching:
            return not self.live
        return bool(self.due or (self.job.hold and not (self.last and self.last.was_tried)))

    @property
    def settled(self) -> bool:
        return not self.live and not self.wanted

    def nodes(self, attempts: slice) -> set[str]:
        """Those that these attempts ran on, where the scheduler names them."""
        return {n for each in self.attempts[attempts] if each.progress for n in each.progress.nodes}

    def attempts_at(self, point: Point) -> list[Attempt]:
        return [each for each in self.attempts if each.was_tried and point.id in each.points]

    def points_of(self, attempt: Attempt) -> list[Point]:
        return [point for point in self.job.points if point.id in attempt.points]

    def begin(self, folder: AttemptFolder) -> Attempt:
        points = frozenset() if self.search else self.due
        recall = partial(point_of, self.job)
        self.attempts.append(Attempt(folder, points, is_searched=bool(self.search), recall=recall))
        return self.attempts[-1]

    def refresh(self, attempt: Attempt) -> list[Result]:
        """Read what is new of one of its attempts."""
        results = attempt.refresh()
        if attempt.chosen:
            self.job = _with_chosen(self.job, list(attempt.chosen.values()))
        return results


# By the ids of their jobs.
States = Mapping[str, JobState]


def _with_chosen(job: Job, chosen: Sequence[Point]) -> Job:
    """Each load's points stay in the order of their paces. A twin takes the planned one's place."""
    points = {p.measure if job.kind == "eval" else p.id: p for p in (*job.points, *chosen)}
    curves = list(dict.fromkeys((p.measure, p.pace.kind) for p in points.values()))

    def place(point: Point) -> tuple[float, ...]:
        return curves.index((point.measure, point.pace.kind)), point.pace.level, point.repeat

    return replace(job, points=tuple(sorted(points.values(), key=place)))


def read_states(run: RunFolder) -> list[JobState]:
    answers = run.read_answers()  # First, since an answer is written after all that it rests on.
    manifest = run.plan_now()
    goals = {job: search.goal for search in manifest.searches for job in search.jobs}
    jobs = (*manifest.jobs, *(job for job in manifest.reserve if _is_called_up(run, job)))
    states = [JobState(job, manifest.reused, search=goals.get(job.id)) for job in jobs]
    note_answers(answers, states)
    folders = [run.attempts(state.job.id) for state in states]
    # Read after the attempts are listed, since a doubt is written before its attempt.
    doubts = storage.read_if_whole(run.doubts, dict[str, int]) or {}
    for state, own in zip(states, folders, strict=True):
        state.doubts = _own(doubts, state)
        for folder in own:
            if state.last and not state.last.ending:
                state.refresh(state.last)  # It may have ended since.
                state.last.ending = state.last.ending or _ending_before(folder)
            state.refresh(state.begin(folder))
        if state.search:
            state.doubts = _own(doubts, state)
    note_skips(states)
    return states


def _is_called_up(run: RunFolder, twin: Job) -> bool:
    return bool(run.attempts(twin.id)) or any(p.id in run.manifest.reused for p in twin.points)


def _own(doubts: Mapping[str, int], state: JobState) -> dict[str, int]:
    return {point.id: doubts[point.id] for point in state.job.points if point.id in doubts}


def _ending_before(following: AttemptFolder) -> Ending:
    """An ending in place of a damaged one. The next attempt shows what was tried again."""
    assignment = storage.read_if_whole(following.assignment, Assignment)
    again = tuple(point.id for point in assignment.job.points) if assignment else ()
    return Ending(following.assignment.stat().st_mtime, retry=again)


def note_answers(answers: Mapping[str, Answer], states: Sequence[JobState]) -> None:
    reasons = {name: {id: str(x) for id, x in own.left.items()} for name, own in answers.items()}
    for state in (state for state in states if state.search):
        state.answer, state.skipped = (
            answers.get(state.job.recipe),
            reasons.get(state.job.recipe, {}),
        )


def note_skips(states: Sequence[JobState]) -> None:
    stopping = [state for state in states if state.job.stops and not state.search]
    results = {id: each.result for state in stopping[:1] for id, each in state.reused.items()}
    for attempt in (attempt for state in stopping for attempt in state.attempts):
        results |= attempt.results
    reasons = skipped((state.job for state in stopping), results)
    for state in stopping:
        state.skipped = reasons


def commands_of(state: JobState) -> defaultdict[str, dict[str, str]]:
    """The latest of each, by point and then by process. The server's have the empty point."""
    latest: dict[str, Any] = {}
    for attempt in state.attempts:
        with swallowing(ValueError, doing=f"reading {attempt.folder.commands}"):
            latest.update((c["name"], c) for c in json_files.appended(attempt.folder.commands))
    commands = defaultdict[str, dict[str, str]](dict)
    for name, command in latest.items():
        line = shlex.join(
            ["env", *(f"{k}={v}" for k, v in command["env"].items()), *command["argv"]]
        )
        point = name.removeprefix("client-") if name.startswith("client-") else ""
        commands[point]["client" if point else name] = line
    return commands
