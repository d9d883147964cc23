"""Steers one recipe's search: which server to start, which to let go, and when it is over."""

from collections.abc import Callable, Container, Iterator
from dataclasses import replace
from functools import partial

from infersweep.backends.base import Submission
from infersweep.orchestrator.control.supervision import answers, variants
from infersweep.orchestrator.control.supervision.attempts import Order
from infersweep.orchestrator.control.supervision.events import Event
from infersweep.orchestrator.model.plan import Job, Point
from infersweep.orchestrator.model.ranking import frontier
from infersweep.orchestrator.model.search import FRONTIER, Search
from infersweep.orchestrator.model.tuning import Variant
from infersweep.orchestrator.planning.drafts import OPEN_LOOP_TWIN_USERS
from infersweep.orchestrator.reporting import tunings
from infersweep.orchestrator.results.run_rows import pending_points
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.knowledge import knowledge_of, spent_by
from infersweep.orchestrator.runs.records import Briefing
from infersweep.orchestrator.runs.state import JobState, note_answers
from infersweep.orchestrator.search.points import moved, point_on
from infersweep.orchestrator.search.policy import Policy, Step
from infersweep.orchestrator.search.standing import Contender
from infersweep.orchestrator.search.tuning.policy import TunedPolicy, policy_for
from infersweep.runners.pace import Pace


class Searcher:
    """It adds the jobs of a tuning's variants to `states`, which are those of the whole run."""

    def __init__(
        self, run: RunFolder, search: Search, states: list[JobState], tell: Callable[[Event], None]
    ) -> None:
        self._run, self._search, self._all, self._tell = run, search, states, tell
        self._states = {state.job.id: state for state in states if state.job.id in search.jobs}
        self._clue = partial(variants.clue_of, run, self._states)
        self._seen: object = None
        self._decided: Policy | None = None
        self._had_none: Policy | None = None
        self._overrun: str | None = None  # the point that may end after the budget has

    @property
    def is_open(self) -> bool:
        return any(state.is_searching for state in self._states.values())

    def orders(self) -> Iterator[Order]:
        """Each follows from those before it, which are to be submitted in turn.

        When nothing is left to start or to wait for, the search is concluded.
        """
        unsent = [s for s in self._states.values() if s.last and not s.last.was_tried]
        for state in unsent:
            yield Order(state, list(state.attempts[-1].chosen.values()))
        while len(self._live) < (self._run.manifest.cluster.max_jobs or 1):
            if order := self._next():
                yield order
                continue
            if not self._live:
                answers.conclude(self._run, self._search, self._states, self._policy, self._clue)
                note_answers(self._run.read_answers(), list(self._states.values()))
            return

    def dismissed(self) -> Iterator[Submission]:
        """Live jobs that can no longer change the answer, or that the budget cannot pay for."""
        for attempt in (state.attempts[-1] for state in self._idle()):
            attempt.folder.dismissed.touch()
            yield from filter(None, [attempt.submission])

    def _idle(self) -> list[JobState]:
        """A monitor that has a result judges for itself, and one point may overrun the budget."""
        live = [state for state in self._live if not state.attempts[-1].folder.outcome.exists()]
        if self._is_over_budget:
            self._overrun = self._overrun or next(filter(None, map(_point_of, live)), None)
            return [state for state in live if _point_of(state) != (self._overrun or "")]
        starting = (s for s in live if s.job.kind == "benchmark" and not s.attempts[-1].results)
        return [state for state in starting if not self._policy.needs(state.job.id)]

    @property
    def _live(self) -> list[JobState]:
        return [state for state in self._states.values() if state.live]

    @property
    def _is_over_budget(self) -> bool:
        budget = self._search.budget
        return bool(budget and spent_by(self._states.values()) >= 3600 * budget)

    @property
    def _policy(self) -> Policy:
        seen = [(len(a.results), a.ending) for s in self._states.values() for a in s.attempts]
        if not self._decided or seen != self._seen:
            self._decided = policy_for(self._search, knowledge_of(self._search, self._states))
            self._seen = seen
        return self._decided

    def _next(self) -> Order | None:
        """Others are tried before a leader is confirmed, and that before its twin is run."""
        if self._is_over_budget:
            return None
        busy = {state.job.id for state in self._live}
        step = self._policy.to_start(busy)
        while not step and (variant := self._variant(busy)):
            self._add(variant)
            step = self._policy.to_start(busy)
        if not step and any(state.job.kind == "benchmark" for state in self._live):
            return None
        if step := step or self._policy.to_confirm():
            return self._to_measure(step)
        return next(self._twins(), None)

    def _variant(self, busy: Container[str]) -> Variant | None:
        """It is asked at every step while a server is up, and so remembers when it had none."""
        policy = self._policy
        if not isinstance(policy, TunedPolicy) or self._had_none is policy:
            return None
        variant = policy.to_make(busy, self._clue)
        self._had_none = None if variant else policy
        return variant

    def _add(self, variant: Variant) -> None:
        addition = variants.addition_for(self._run, self._search, self._states, variant)
        self._run.add(addition)
        self._search, self._decided = addition.added_to(self._search), None
        for job in (job for job in addition.jobs if job.id not in self._states):
            self._states[job.id] = JobState(
                job, self._run.manifest.reused, search=self._search.goal
            )
            self._all.append(self._states[job.id])
        id = addition.curve.job if addition.curve else ""
        self._tell(Event("tuning", id, tunings.announcement(addition)))

    def _to_measure(self, step: Step) -> Order:
        curve, states = self._search.curves[step.curve], self._states
        first = point_on(states[curve.job].job, curve, step.level, step.repeat)
        # The monitor itself reads the live attempts, but not a twin's, whose score may be in.
        past = {
            id: replace(s, attempts=[a for a in s.attempts if a.ending or s.job.kind == "eval"])
            for id, s in states.items()
        }
        known = knowledge_of(self._search, past)
        ended = {id: len(state.attempts) for id, state in past.items() if state.attempts}
        return Order(states[curve.job], [first], Briefing(self._search, known, ended, first))

    def _twins(self) -> Iterator[Order]:
        for finalist in self._finalists():
            curve = self._search.curves[finalist.curve]
            if not self._policy.can_start(curve.job):
                continue
            for state in (self._states[id] for id in self._search.twins.get(curve.job, ())):
                due = pending_points(state)
                if due and not state.live:
                    yield Order(state, [self._borne(state.job, point, finalist) for point in due])

    def _borne(self, job: Job, twin: Point, finalist: Contender) -> Point:
        """A twin is planned for its topology's highest concurrency, which the server may not bear.

        A variant's is planned for the first pace of that server. Neither is to crawl along at
        a winner's very low one.
        """
        has_broken = self._policy.standing.ceilings[finalist.curve].broke
        users = int(max(finalist.level, 1 if has_broken else OPEN_LOOP_TWIN_USERS))
        curve = self._search.curves[finalist.curve]
        most = curve.rungs[-1] if curve.variant else twin.pace.level
        return twin if curve.is_open else moved(job, twin, Pace(int(min(users, most))))

    def _finalists(self) -> Iterator[Contender]:
        standing = self._policy.standing
        yield from filter(standing.is_confirmed, standing.leaders())
        if self._search.goal == FRONTIER:
            for rivals in list(standing.contenders.values()):
                yield from frontier(rivals)


def _point_of(state: JobState) -> str | None:
    progress = state.attempts[-1].progress
    return progress.point if progress else None
