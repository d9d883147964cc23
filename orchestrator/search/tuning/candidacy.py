"""The paces of one server of a tuning: where it starts, when it is left, and what it came to."""

import math
from dataclasses import replace
from functools import cached_property

from infersweep.orchestrator.model.search import Knowledge, Search
from infersweep.orchestrator.model.tuning import Purpose, Setup, Tweak, Variant
from infersweep.orchestrator.search.points import FINE, level_near, levels_of
from infersweep.orchestrator.search.policy import Policy, Step, step_after
from infersweep.orchestrator.search.standing import Contender
from infersweep.orchestrator.search.tuning.scores import ERRORS, Score, score_of
from infersweep.orchestrator.search.tuning.tuner import Entrant

# A pace is as good as another that is no further off, as a logarithm.
NEAR = 0.06
# A server that may be on either side of the bar gets up to so many points.
MOST_POINTS = 8
# It needs no more once its error is this share of the tolerance.
VAGUE = 0.55
# After a pace that leaves no figures comes this share of it, and then ever less.
LIGHTER = 0.7


class Candidacy:
    """The curve of that number, which is searched as if it were the only one."""

    def __init__(self, search: Search, known: Knowledge, number: int) -> None:
        self._search, self.number = search, number
        self.curve = search.curves[number]
        self.is_closed = self.curve.job in known.closed
        self.trials = [trial for trial in known.trials if trial.curve == number]
        own = replace(known, trials=tuple(replace(t, curve=0) for t in self.trials), shortages=())
        self._alone = Policy(replace(search, curves=(self.curve,)), own)
        self.starts = len({trial.start for trial in self.trials if trial.level})

    @property
    def best(self) -> Contender | None:
        return self._alone.standing.leader(self.curve.question)

    @property
    def is_confirmed(self) -> bool:
        return bool(self.best and self._alone.standing.is_confirmed(self.best))

    @property
    def misses_the_floor(self) -> bool:
        return any(not trial.level for trial in self.trials)

    @property
    def risky_tweaks(self) -> tuple[Tweak, ...]:
        """Those that are known to change answers."""
        setup = self.curve.variant.setup if self.curve.variant else Setup(self.number)
        keys = {knob.key for knob in self._search.curves[setup.base].knobs if knob.changes_answers}
        return tuple(tweak for tweak in setup.tweaks if tweak[0] in keys)

    @property
    def trouble(self) -> str:
        """What has ruled out its lowest pace that is ruled out."""
        return self._alone.standing.ceilings[0].reason

    @cached_property
    def step(self) -> Step | None:
        """What a variant is to measure next. It rests on its own trials, so it never flickers."""
        variant = self.curve.variant
        if not variant or self.is_closed:
            return None
        if not self.trials:
            return Step(self.number, variant.level)
        if self.starts > 1 or not variant.bar:
            score = self._score(variant.noise)
            return self._closer(score) or self._as_the_answer(score)
        return self._as_a_rival(variant)

    def _as_a_rival(self, variant: Variant) -> Step | None:
        """It needs only a score, unless a budget may not pay for a start to confirm it."""
        if not (score := self._score(variant.noise)):
            return self._lighter(MOST_POINTS if variant.purpose is Purpose.WITHOUT else 2)
        lead, count = score.hope - math.log(variant.bar), len(self.trials)
        is_wanted = variant.purpose is Purpose.WITHOUT or count == 1
        if (is_wanted or lead > 0) and (step := self._closer(score)):
            return step
        has_time = sum(trial.seconds for trial in self.trials) < (variant.patience or math.inf)
        is_vague = score.error > VAGUE * self._search.tolerance and count < MOST_POINTS and has_time
        if (is_vague and lead > -ERRORS * score.error) or count == 1:
            return self._at(score.level)
        return self._as_the_answer(score) if lead > 0 and self._search.budget else None

    def _as_the_answer(self, score: Score | None) -> Step | None:
        """It needs a pace just within the targets, that meets them each time."""
        if not (score and score.is_bound):
            return self._own_step
        ceiling, safe = self._alone.standing.ceilings[0].level, 1 - self._search.tolerance
        below = [x for x in levels_of(self.curve, FINE) if x < ceiling and x <= score.aim]
        if self.best and self.best.level >= safe * max(below, default=0):
            return None if self.is_confirmed else self._at(self.best.level)
        untried = set(below) - {trial.level for trial in self.trials}
        is_left = untried and max(untried) > (self.best.level if self.best else 0)
        return self._at(max(untried)) if is_left else self._own_step

    def _closer(self, score: Score | None) -> Step | None:
        """A pace nearer to its best, until one is near enough or it has had too many."""
        if not score or len(self.trials) >= MOST_POINTS + 2:
            return None
        step = self._at(score.aim)
        is_new = all(abs(math.log(step.level / t.level)) > NEAR for t in self.trials if t.level)
        return step if is_new else None

    def _lighter(self, most_points: int) -> Step | None:
        """Its pace has left no figures. A crash counts as two points, since it costs a start."""
        count, last = len(self.trials), min(self.trials, key=lambda trial: trial.level)
        has_crashed = not (last.metrics or self.curve.is_open)
        if count + has_crashed >= most_points or last.lasting or last.level <= self.curve.rungs[0]:
            return None
        return self._at(last.level * LIGHTER**count)

    def another(self) -> Step | None:
        """Its first point on a new server."""
        return self._at(self.best.level) if self.best else self._own_step

    @property
    def _own_step(self) -> Step | None:
        step = self._alone.on(self.curve.job)
        return step and replace(step, curve=self.number)

    def _at(self, level: float) -> Step:
        return step_after(self.trials, self.number, level_near(self.curve, level))

    def entrant(self, noise: float) -> Entrant:
        variant = self.curve.variant
        if self.step and self.starts < 2:
            return Entrant()
        if self.misses_the_floor:
            return Entrant(failed=True, suspects=self.risky_tweaks)
        is_rechecked = self.starts > 1 or bool(variant and variant.purpose is Purpose.ANSWER)
        is_lost = self.is_closed and not (is_rechecked and self.is_confirmed)
        has_no_pace = is_rechecked and not (self.best or self.step)
        score = None if is_lost or has_no_pace else self._score(noise)
        return Entrant(score, failed=not score, is_rechecked=is_rechecked)

    def _score(self, noise: float) -> Score | None:
        """The last start counts for half, or alone if it shows that the first was lucky."""
        last = max((trial.start for trial in self.trials), default=0)
        of_all, of_the_last = (
            score_of(self.curve, self._search.targets_of(self.curve), trials, noise)
            for trials in (self.trials, [trial for trial in self.trials if trial.start == last])
        )
        if not (of_all and of_the_last and self.curve.variant):
            return of_all
        if of_the_last.value + ERRORS * of_the_last.error < of_all.value:
            return of_the_last
        return replace(of_all, value=(of_all.value + of_the_last.value) / 2)
