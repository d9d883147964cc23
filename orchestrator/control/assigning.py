"""Makes the attempts that a supervisor submits."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from infersweep.orchestrator.model.basis import Basis
from infersweep.orchestrator.model.identity import digest
from infersweep.orchestrator.model.plan import Point
from infersweep.orchestrator.monitor.request import request_for
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import AttemptFolder, RunFolder
from infersweep.orchestrator.runs.records import Assignment, Briefing
from infersweep.orchestrator.runs.state import Attempt, JobState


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
