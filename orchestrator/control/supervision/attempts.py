"""Which points each attempt is given: at first, under --fail-fast, and after `resume`."""

import math
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from infersweep.orchestrator.model.basis import Basis
from infersweep.orchestrator.model.identity import digest
from infersweep.orchestrator.model.plan import Job, Point
from infersweep.orchestrator.monitor.request import request_for
from infersweep.orchestrator.results.run_rows import point_row
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import AttemptFolder, RunFolder
from infersweep.orchestrator.runs.records import Answer, Assignment, Briefing, Status
from infersweep.orchestrator.runs.state import Attempt, JobState, note_answers
from infersweep.runners.loads import mean_lengths


@dataclass(frozen=True)
class Order:
    """The points that a job is to measure. With a `briefing`, its monitor goes on to others."""

    state: JobState
    points: Sequence[Point]
    briefing: Briefing | None = None

    @classmethod
    def of_what_is_due(cls, state: JobState, first: str | None = None) -> Self:
        due = state.due
        points = (point for point in state.job.points if point.id in due)
        return cls(state, sorted(points, key=lambda point: point.id != first))


class Assigner:
    def __init__(self, run: RunFolder, states: Sequence[JobState]) -> None:
        self._run, self._states = run, states

    def attempt(self, order: Order) -> Attempt:
        """The one that is waiting to be submitted, or else a new one."""
        state, manifest = order.state, self._run.manifest
        if (last := state.last) and not last.was_tried:
            if storage.read_if_whole(last.folder.assignment, Assignment):
                return last
            state.attempts.pop()
        number = len(state.attempts) + 1
        attempt = state.begin(self._run.attempt(state.job.id, number))
        job = state.job if order.briefing else replace(state.job, points=tuple(order.points))
        request = request_for(job, manifest.cluster, manifest.id, number)
        others = (limit for id, limit in self._time_limits.items() if id != job.id)
        shun = tuple(sorted(state.nodes(slice(max(state.doubts.values(), default=0)))))
        request = replace(request, exclude=self.bad_nodes(), behind=sum(others), shun=shun)
        request = replace(request, withheld=self._secrets)
        if order.briefing and job.is_variant:  # It is planned with only the first of its points.
            limits = (self._time_limits[curve.job] for curve in order.briefing.search.listed)
            request = replace(request, time_limit=max(limits))
        attempt.folder.make()
        if state.search:
            _choose(order, attempt)
        assignment = Assignment(manifest.cluster, request, job, order.briefing, self._reused_bases)
        storage.write(attempt.folder.assignment, assignment)
        return attempt

    def bad_nodes(self) -> tuple[str, ...]:
        endings = (attempt.ending for state in self._states for attempt in state.attempts)
        return tuple(sorted({n for e in endings if e and e.failure for n in e.failure.nodes}))

    @cached_property
    def _reused_bases(self) -> tuple[Basis, ...]:
        attempts = {Path(each.artifacts).parents[1] for each in self._run.manifest.reused.values()}
        found = (storage.read_if_whole(AttemptFolder(path).basis, Basis) for path in attempts)
        return tuple(
            {digest(b.firm, b.gpus): Basis(b.firm, gpus=b.gpus) for b in found if b}.values()
        )

    @cached_property
    def _secrets(self) -> tuple[str, ...]:
        """Those of all the run's jobs, of which each gets only its own."""
        return tuple(sorted({name for state in self._states for name in state.job.server.secrets}))

    @cached_property
    def _time_limits(self) -> dict[str, float]:
        cluster = self._run.manifest.cluster
        return {s.job.id: request_for(s.job, cluster, "", 1).time_limit for s in self._states}


def _choose(order: Order, attempt: Attempt) -> None:
    """A supervisor that was killed before it wrote the assignment may have chosen others."""
    shutil.rmtree(attempt.folder.chosen, ignore_errors=True)
    attempt.folder.chosen.mkdir()
    for point in order.points:
        storage.write(attempt.folder.choice(point.id), point)
    order.state.refresh(attempt)


def cheapest(states: list[JobState]) -> tuple[JobState, Point] | None:
    """None once any point has shown that the set-up works."""

    rows = [(state, p, point_row(state, p)) for state in states for p in state.job.points]
    if any(row.status is Status.OK and not row.reused for *_, row in rows):
        return None
    planned = ((state, point, row) for state, point, row in rows if not state.search)
    pending = ((state, point) for state, point, row in planned if row.status is Status.PENDING)
    return min(pending, key=lambda pair: cost_of(pair[0].job, pair[1]), default=None)


def cost_of(job: Job, point: Point) -> tuple[float, ...]:
    """A rough cost, good only for putting points in order."""
    tokens = sum(mean_lengths(point.load) or [math.inf])
    return job.kind == "eval", tokens == math.inf, job.gpus, point.pace.level, tokens


def reopen(run: RunFolder, states: Sequence[JobState], failed: bool) -> None:
    """Every point that was never measured, and with `failed` the failed ones.

    A search that gets a point back is taken up again.
    """
    due = [(state, list(_unfinished(state, failed))) for state in states]
    if searches := {state.job.recipe for state, points in due if points and state.answer}:
        kept = {name: own for name, own in run.read_answers().items() if name not in searches}
        storage.write(run.answers, kept, dict[str, Answer])
        note_answers(kept, states)
    for state, points in due:
        for attempt, ids in _by_attempt(state, points):
            if attempt.ending:
                attempt.ending = replace(attempt.ending, retry=ids, reopened=True)
                storage.write(attempt.folder.ending, attempt.ending)


def _unfinished(state: JobState, failed: bool) -> Iterator[Point]:
    for point in state.job.points:
        row = point_row(state, point)
        unconfirmed = state.doubted(row.id) and not row.first_metrics
        settled = row.measured or row.is_evidence
        if unconfirmed or (not row.status.is_well and (failed or not settled)):
            yield point


def _by_attempt(
    state: JobState, points: Sequence[Point]
) -> Iterator[tuple[Attempt, tuple[str, ...]]]:
    """The job's last has them all, unless a search has given each attempt other points."""
    ids = defaultdict(list)
    for point in points:
        for attempt in (state.attempts_at(point) if state.search else state.attempts)[-1:]:
            ids[state.attempts.index(attempt)].append(point.id)
    return ((state.attempts[number], tuple(own)) for number, own in ids.items())
