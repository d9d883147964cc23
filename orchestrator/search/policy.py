"""What a search measures next. docs/methods.md gives the method."""

import math
import statistics
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

from infersweep.orchestrator.model.metrics import THROUGHPUT
from infersweep.orchestrator.model.search import (
    FRONTIER,
    GUESSED_START_SECONDS,
    Knowledge,
    Search,
    Trial,
    Unmeasured,
)
from infersweep.orchestrator.search import points
from infersweep.orchestrator.search.bounds import ThroughputBounds
from infersweep.orchestrator.search.flow import families
from infersweep.orchestrator.search.loading import precedence
from infersweep.orchestrator.search.prospects import Prospect, Prospects
from infersweep.orchestrator.search.standing import Contender, Standing

# A pace is worth measuring from this chance to change the answer, or this while there is none.
WORTH, WORTH_WITH_NO_ANSWER = 0.075, 0.005
# A peak may be narrow, and so unlikely to be at any one pace, but far above the leader. There, a
# pace is worth measuring if it is expected to add this share of the leader's throughput.
WORTH_AT_A_PEAK = 0.006
# A leader that may be past a peak is compared with so many times fewer users.
LIGHTER = 3


@dataclass(frozen=True)
class Step:
    """A pace to measure on the curve of that number. With a `repeat`, it confirms a leader."""

    curve: int
    level: float
    repeat: int = 0


class Policy:
    """A pure function of a search and of what is known so far."""

    def __init__(self, search: Search, known: Knowledge) -> None:
        self._search, self._known = search, known
        self._precedence = precedence(search.curves, known)
        self._worthwhile = cache(self._worthwhile_on)

    @cached_property
    def standing(self) -> Standing:
        return Standing(self._search, self._known)

    @cached_property
    def _prospects(self) -> Prospects:
        return Prospects(self._search, self._known.trials, self.standing)

    def on(self, job: str) -> Step | None:
        """What to measure on a server that is up. None frees its GPUs."""
        if step := self._best(self._curves_of(job), up=job):
            return step
        here = (each for each in self._unconfirmed() if self._job_of(each) == job)
        due = (_again(each) for each in here if self._confirms_now(each))
        return next(due, None) if self.has_budget() else None

    def needs(self, job: str) -> bool:
        """Whether its server has anything left that can change the answer, whatever that costs."""
        leads = any(self._job_of(leader) == job for leader in self._unconfirmed())
        return leads or any(map(self._worthwhile, self._curves_of(job)))

    def to_start(self, busy: Container[str] = ()) -> Step | None:
        """The first point of the server that is most worth starting, of those not `busy`."""
        return self._best(n for n, c in enumerate(self._search.curves) if c.job not in busy)

    def to_confirm(self) -> Step | None:
        """The leader to measure again, once nothing else is worth measuring."""
        leaders = self._unconfirmed()
        return next((_again(each) for each in leaders if self.can_start(self._job_of(each))), None)

    def has_budget(self, for_another: float = 0) -> bool:
        """Whether the budget can pay `for_another` so many GPU-seconds."""
        return self._known.spent + for_another < 3600 * (self._search.budget or math.inf)

    def can_start(self, job: str) -> bool:
        """A guess at a cost refuses nothing."""
        return self.has_budget(self._gpus[job] * self._start if self._known.starts else 0)

    @property
    def is_short_of_budget(self) -> bool:
        return any(map(self._worthwhile, range(len(self._search.curves))))

    def seconds_for(self, curve: int, levels: Sequence[float]) -> list[float]:
        """How long each of these paces has taken, or would. No throughput passes its bounds."""
        own, taken = self._search.curves[curve], {}
        for trial in (t for t in self._known.trials if t.curve == curve and t.seconds):
            taken[trial.level] = trial.seconds
        most = ThroughputBounds(own, self.standing.tried[curve]).most
        return [
            taken.get(each.level)
            or self._slowness
            * own.seconds(each.level, min(each.predicted[THROUGHPUT], most(each.level)))
            for each in self._prospects.of(curve, levels)
        ]

    def left(self, curve: int, at: Iterable[float]) -> dict[float, Unmeasured]:
        """Why each of these paces is not measured."""
        ceiling, found = self.standing.ceilings[curve], {}
        own = self._search.curves[curve]
        is_guessed = own.writing.speed and not own.work.has_a_cliff
        is_foreseen = is_guessed or own.hints or own.question in self._asked
        has_grounds = is_foreseen and not own.obstacle
        for prospect in self._prospects.of(curve, sorted(at)):
            for_budget = False
            if prospect.level >= ceiling.level:
                reason = ceiling.reason
            elif prospect.level in self.standing.tried[curve]:
                reason = "only the winner is measured again"
            elif for_budget := self._is_worthwhile(prospect):
                reason = f"the budget was spent, though it had {self._odds(prospect)}"
            else:
                reason = f"it had {self._odds(prospect)}"
            predicted = prospect.predicted if has_grounds else {}
            found[prospect.level] = Unmeasured(reason, predicted, for_budget)
        return found

    def _odds(self, prospect: Prospect) -> str:
        odds = f"a chance of {prospect.chance:.0%}" if prospect.chance >= 0.01 else "no real chance"
        if not self.standing.leader(self._search.curves[prospect.curve].question):
            return f"{odds} to meet the target"
        rival = "the frontier" if self._search.goal == FRONTIER else "the best"
        within = " within the target" * bool(self._search.targets)
        return f"{odds} to beat {rival}{within}"

    def _worthwhile_on(self, curve: int) -> list[Prospect]:
        if (pilot := self._pilots.get(curve)) is None:
            return self._promising(curve) or self._lighter(curve)
        if pilot != curve:
            return []
        curves = self._search.curves
        theirs = (x for n, its in self._pilots.items() if its == curve for x in self._promising(n))
        if not (best := max(theirs, key=lambda each: self._merit(each, self._start), default=None)):
            return []
        users = best.level / curves[best.curve].size.workers
        level = min(self._untried(curve), key=lambda each: abs(math.log(each / users)))
        return [replace(*self._prospects.of(curve, [level]), chance=best.chance, gain=best.gain)]

    def _untried(self, curve: int) -> list[float]:
        tried, ceiling = self.standing.tried[curve], self.standing.ceilings[curve].level
        every = points.levels_of(
            self._search.curves[curve], points.FINE if tried else points.COARSE
        )
        return [level for level in every if level < ceiling and level not in tried]

    def _promising(self, curve: int) -> list[Prospect]:
        if not (untried := self._untried(curve)):
            return []
        return list(filter(self._is_worthwhile, self._prospects.of(curve, untried)))

    def _lighter(self, curve: int) -> list[Prospect]:
        """A pace that shows whether the leader is past a peak that nothing has foretold."""
        own = self._search.curves[curve]
        leader = self.standing.leader(own.question)
        if own.is_open or not leader or leader.curve != curve or self._prospects.has_a_peak(curve):
            return []
        if not (level := self.standing.unproven_from(leader)):
            return []
        below = [each for each in self._untried(curve) if each <= level / LIGHTER][-1:]
        gain = self._search.tolerance * leader.metrics[THROUGHPUT]
        return [replace(x, chance=WORTH, gain=gain) for x in self._prospects.of(curve, below)]

    @cached_property
    def _pilots(self) -> dict[int, int]:
        """For each split of workers that have yet to be measured, the curve of their 1p1d."""
        curves, found = self._search.curves, dict[int, int]()
        for members in families(curves):
            pilots = [n for n in members if curves[n].is_one_of_each and curves[n].spans]
            if not any(map(self.standing.tried.get, members)):
                found |= {n: pilot for pilot in filter(self._untried, pilots) for n in members}
        return found

    def _is_worthwhile(self, prospect: Prospect) -> bool:
        """No answer is given up before a server has missed the target at its lightest."""
        curve = self._search.curves[prospect.curve]
        if leader := self.standing.leader(curve.question):
            if self._prospects.has_a_peak(prospect.curve):
                return prospect.gain >= WORTH_AT_A_PEAK * leader.metrics[THROUGHPUT]
            return prospect.chance >= WORTH
        is_last_hope = self.standing.tried[prospect.curve] and prospect.level == curve.rungs[0]
        is_first = curve.question not in self._asked
        return bool(prospect.chance >= WORTH_WITH_NO_ANSWER or is_last_hope or is_first)

    def _best(self, curves: Iterable[int], up: str = "") -> Step | None:
        scores = {}
        for prospect in (each for curve in curves for each in self._worthwhile(curve)):
            own = self._search.curves[prospect.curve]
            start = 0 if own.job == up else self._start
            seconds = self._seconds(prospect)
            if self._can_afford(own.job, start, seconds):
                first, merit = self._precedence[prospect.curve], self._merit(prospect, start)
                scores[Step(prospect.curve, prospect.level)] = first, merit, -prospect.level
        return max(scores, key=scores.__getitem__, default=None)

    def _merit(self, prospect: Prospect, start: float) -> float:
        """The gain for its cost. A sure gain counts for more, since it raises the bar."""
        gpus = self._search.curves[prospect.curve].size.gpus
        return prospect.gain * prospect.chance / (gpus * (start + self._seconds(prospect)))

    def _can_afford(self, job: str, start: float, seconds: float) -> bool:
        """Whether the budget pays for a point, and for confirming it and its twin should it win."""
        if not (self._known.starts and self.standing.leaders()):
            return self.can_start(job) if start else self.has_budget()
        twins = len(self._search.twins.get(job, ())) * self._start
        return self.has_budget(
            self._gpus[job] * (start + self._search.measurements * seconds + twins)
        )

    def _unconfirmed(self) -> Iterator[Contender]:
        return (each for each in self.standing.leaders() if not self.standing.is_confirmed(each))

    def _confirms_now(self, leader: Contender) -> bool:
        """Whether that is likely to cost less than to come back, which a budget may not allow."""
        curves = self._search.curves
        rivals = (n for n, c in enumerate(curves) if c.question == curves[leader.curve].question)
        stays = math.prod(
            1 - max((p.chance for p in self._worthwhile(n)), default=0) for n in rivals
        )
        return (
            bool(self._search.budget)
            or stays * self._start >= (1 - stays) * leader.trials[0].seconds
        )

    def _seconds(self, prospect: Prospect) -> float:
        curve = self._search.curves[prospect.curve]
        return self._slowness * curve.seconds(prospect.level, prospect.predicted[THROUGHPUT])

    @cached_property
    def _slowness(self) -> float:
        """How many times their nominal seconds points have taken."""
        timed = [t for t in self._known.trials if t.seconds and not t.trouble]
        curves = self._search.curves
        ratios = [
            t.seconds / curves[t.curve].seconds(t.level, t.metrics[THROUGHPUT]) for t in timed
        ]
        return statistics.median(ratios or [1])

    @cached_property
    def _start(self) -> float:
        return statistics.median(self._known.starts or [GUESSED_START_SECONDS])

    @cached_property
    def _gpus(self) -> dict[str, int]:
        return {curve.job: curve.size.gpus for curve in self._search.curves}

    @cached_property
    def _asked(self) -> set[str]:
        """The questions of which anything has been measured."""
        return {self._search.curves[t.curve].question for t in self._known.trials if t.metrics}

    def _curves_of(self, job: str) -> list[int]:
        return [number for number, curve in enumerate(self._search.curves) if curve.job == job]

    def _job_of(self, contender: Contender) -> str:
        return self._search.curves[contender.curve].job


def step_after(trials: Iterable[Trial], curve: int, level: float) -> Step:
    """The first repeat of that pace which they lack. Those of an earlier run may have gaps."""
    made = {trial.repeat for trial in trials if trial.level == level}
    return Step(curve, level, min(set(range(len(made) + 1)) - made))


def _again(leader: Contender) -> Step:
    return step_after(leader.trials, leader.curve, leader.level)


@dataclass(frozen=True)
class Course:
    """The `steps` in order, those that needed a server start, and each question's winner."""

    steps: list[Step]
    starts: list[Step]
    winners: list[Contender]


def replay(search: Search, measure: Callable[[Step], Trial]) -> Course:
    """One server at a time."""
    steps: list[Step] = []
    starts: list[Step] = []
    known, up = Knowledge(), ""
    while True:
        policy = Policy(search, known)
        if not (step := policy.on(up)):
            if not (step := policy.to_start() or policy.to_confirm()):
                return Course(steps, starts, policy.standing.leaders())
            starts.append(step)
        trial = replace(measure(step), repeat=step.repeat)
        crashed = trial.trouble and not trial.metrics and not search.curves[step.curve].is_open
        up = "" if crashed else search.curves[step.curve].job
        steps.append(step)
        known = Knowledge((*known.trials, trial))
