"""Which server to try next for one workload, and which changes are worth keeping."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from infersweep.orchestrator.model.tuning import Knob, Purpose, Setup, Tweak
from infersweep.orchestrator.search.gaussian import Array
from infersweep.orchestrator.search.tuning.crashes import Crashes
from infersweep.orchestrator.search.tuning.effects import Effects
from infersweep.orchestrator.search.tuning.scores import Score

# A server is worth a start if it is expected to add this share of the tolerance.
WORTH = 0.05
# It differs from the leader in at most so many keys, and is the best of so many that are drawn.
STRIDE, DRAWN = 8, 400
# A server that is less likely to work is not worth learning about.
VIABLE = 0.2
# With nothing that works, so many servers are tried.
RESCUES = 4
# Of the servers that a recipe lists, so many are explored.
MOST_BASES = 3
# A change has to add this share of the tolerance, and a server that is yet to be started this.
OF_A_CHANGE, OF_A_NEW_SERVER = 0.3, 0.4
# A change is kept from this chance that it gains. Before it is tried without, from this.
SURE, LIKELY = 0.8, 0.6
# The tuning of few values may still take so many starts.
FEWEST_STARTS = 12


@dataclass(frozen=True)
class Entrant:
    """A server that was made. It has a `score` or has `failed`, unless it is yet to be measured.

    `suspects` are changes that are known to have made it fail, and that no answer may have. It
    `is_rechecked` if it has been started since it was found to be good.
    """

    score: Score | None = None
    failed: bool = False
    suspects: tuple[Tweak, ...] = ()
    is_rechecked: bool = False


@dataclass(frozen=True)
class Pick:
    """A server to start. If it has been measured, that is to be done again."""

    setup: Setup
    purpose: Purpose
    evidence: str = ""


class Tuner:
    """`knobs` are those of each listed server. `starts` counts those since the first of them."""

    def __init__(
        self,
        knobs: Mapping[int, Sequence[Knob]],
        entrants: Mapping[Setup, Entrant],
        starts: int,
        tolerance: float,
    ) -> None:
        self.knobs, self.entrants = knobs, entrants
        values = max(
            sum(len(knob.values) + 1 for knob in own if knob.values) for own in knobs.values()
        )
        self._starts_left, self._tolerance = max(FEWEST_STARTS, 1 + values) - starts, tolerance
        self._keys = list(dict.fromkeys(k.key for own in knobs.values() for k in own if k.values))
        self.scores = {setup: each.score for setup, each in entrants.items() if each.score}
        failed = {setup: each.suspects for setup, each in entrants.items() if each.failed}
        self.crashes = Crashes(self._keys, self.scores, failed)
        barred = {tweak for suspects in failed.values() for tweak in suspects}
        self._sound = [setup for setup in self.scores if barred.isdisjoint(setup.tweaks)]
        self.pending = [setup for setup in entrants if setup not in {*self.scores, *failed}]

    @property
    def may_go_on(self) -> bool:
        """Whether there are starts left, beside those that it takes to check the answer."""
        return self.starts_to_finish < self._starts_left

    @property
    def starts_to_finish(self) -> int:
        """One is to spare, since a check may take a change out."""
        return len(self.checks) + 1

    def to_explore(self, blindly: bool = False) -> Pick | None:
        """The server that is expected to teach the most. `blindly`, every key may change."""
        if not self.scores:
            return self._rescue()
        leader, works = self._leader, self.crashes.chance_to_work
        others = [each for each in self._runners_up() if each.base != leader.base]
        steps = [step for each in (leader, *others) for step in self._steps(each, blindly)]
        rivals = [each for each in dict.fromkeys(steps) if each != leader and works(each) >= VIABLE]
        around = (x for each in (leader, *others[:1]) for x in self._around(each, blindly))
        fresh = [each for each in dict.fromkeys([*rivals, *around]) if each not in self.entrants]
        if not (fresh and rivals):
            return None
        merits = self._effects.lessons(fresh, leader, rivals) * list(map(works, fresh))
        is_worth_it = merits.max() >= WORTH * self._tolerance
        return Pick(fresh[merits.argmax()], Purpose.EXPLORE) if is_worth_it else None

    def _runners_up(self) -> list[Setup]:
        """The best that has come of each of the best few listed servers."""
        best_first = sorted(self._sound, key=lambda each: -self.scores[each].value)
        firsts = {setup.base: setup for setup in reversed(best_first)}
        return [setup for setup in best_first if firsts[setup.base] == setup][:MOST_BASES]

    def _rescue(self) -> Pick | None:
        """No server has worked, so it is the one that is least like them."""
        first = next(iter(self.entrants))
        fresh = [each for each in self._around(first, True) if each not in self.entrants]
        if not fresh or len(self.entrants) > RESCUES:
            return None
        return Pick(max(fresh, key=self.crashes.chance_to_work), Purpose.EXPLORE)

    def fallbacks(self) -> list[Setup]:
        """The measured servers that surely beat the recipe's, with the best first."""
        listed = [each for each in self.scores if not each.tweaks]
        bar = max(listed, key=lambda each: self.scores[each].value, default=None)
        better = [x for x in self._sound if not bar or self._effects.chance(x, bar) >= SURE]
        merits = dict(zip(better, self._merits(better), strict=True)) if better else {}
        return sorted(better, key=merits.__getitem__, reverse=True)

    @cached_property
    def checks(self) -> list[Pick]:
        """What is left to do before the answer stands. The last start is kept for that itself."""
        due = self._checks_of(self.answer) if self.scores else ()
        return [each for each in due if each.purpose is Purpose.ANSWER or self._starts_left > 1]

    @cached_property
    def answer(self) -> Setup:
        """The best server with no change that is in doubt. It may be yet to be measured.

        Of those that are about as good, it is one that the starts which are left can check.
        """
        best = self._pruned(self._leader)
        if len(list(self._checks_of(best))) <= self._starts_left:
            return best
        rivals = list(dict.fromkeys([best, *map(self._pruned, self._sound)]))
        merits = dict(zip(rivals, self._effects.expected(rivals), strict=True))
        close = (each for each in rivals if merits[each] >= merits[best] - self._tolerance)

        def overrun(setup: Setup) -> tuple[bool, int, float]:
            purposes = [each.purpose for each in self._checks_of(setup)]
            is_too_late = Purpose.ANSWER in purposes and self._starts_left < 1
            return is_too_late, max(self._starts_left, len(purposes)), -merits[setup]

        return min(close, key=overrun)

    def _checks_of(self, setup: Setup) -> Iterator[Pick]:
        """Its own figures, those without each change, and a new start. Doubts come first."""
        if setup not in self.entrants:
            yield Pick(setup, Purpose.ANSWER)
        for key in sorted(dict(setup.tweaks), key=lambda key: self._chance(setup, key)):
            without = setup.changed(key, None)
            if without not in self.entrants and not self.contrast(setup, key):
                yield Pick(without, Purpose.WITHOUT)
        if setup.tweaks and setup in self.scores and not self.entrants[setup].is_rechecked:
            yield Pick(setup, Purpose.ANSWER)

    def _pruned(self, setup: Setup) -> Setup:
        while doubts := {k: x for k, _ in setup.tweaks if (x := self._doubt(setup, k)) > 0}:
            setup = setup.changed(max(doubts, key=doubts.__getitem__), None)
        return setup

    def contrast(self, setup: Setup, key: str) -> tuple[Setup, Setup] | None:
        """Two servers that differ only in that change, and have all the other changes."""
        own = set(setup.tweaks)
        for other in sorted(self.scores, key=lambda each: len(each.tweaks)):
            without = other.changed(key, None)
            is_settled = without in self.entrants and without not in self.pending
            if other.base == setup.base and own <= set(other.tweaks) and is_settled:
                return other, without
        return None

    def _doubt(self, setup: Setup, key: str) -> float:
        """By how much a change is short of being kept."""
        if not self.crashes.chance_to_work(setup.changed(key, None)):
            return 0
        if not (pair := self.contrast(setup, key)):
            return (LIKELY if self._starts_left > 1 else SURE) - self._chance(setup, key)
        having, without = (self.scores.get(each) for each in pair)
        has_gained = not (having and without) or having.value > without.value
        return SURE - has_gained * self._chance(setup, key)

    def _chance(self, setup: Setup, key: str) -> float:
        return self._effects.chance(setup, setup.changed(key, None))

    @cached_property
    def _leader(self) -> Setup:
        """The server of the most merit, among those whose values have all been seen to work."""
        worked = {tweak for setup in self._sound for tweak in setup.tweaks}
        rivals, leader = self._sound or list(self.scores), None
        while leader != (leader := rivals[self._merits(rivals).argmax()]):
            steps = (each for each in self._steps(leader, True) if worked >= set(each.tweaks))
            rivals = [leader, *(x for x in steps if self.crashes.chance_to_work(x) >= LIKELY)]
        return leader

    def _merits(self, setups: Sequence[Setup]) -> Array:
        """The score to expect of each, less a price for each change and for a first start."""
        prices = [
            OF_A_CHANGE * len(each.tweaks) + OF_A_NEW_SERVER * (each not in self.scores)
            for each in setups
        ]
        return np.asarray(self._effects.expected(setups) - self._tolerance * np.array(prices))

    def _steps(self, setup: Setup, blindly: bool) -> Iterator[Setup]:
        """The servers that differ from it in one key, or in the listed server."""
        yield from (setup.changed(*change) for change in self._changes(setup, blindly))
        for base in sorted({each.base for each in self.scores} - {setup.base}):
            known = {(knob.key, value) for knob in self.knobs[base] for value in knob.values}
            yield Setup(base, tuple(tweak for tweak in setup.tweaks if tweak in known))

    def _changes(self, setup: Setup, blindly: bool) -> Iterator[tuple[str, str | None]]:
        own = dict(setup.tweaks)
        for knob in (knob for knob in self.knobs[setup.base] if blindly or knob.explores):
            yield from ((knob.key, x) for x in (None, *knob.values) if x != own.get(knob.key))

    def _around(self, setup: Setup, blindly: bool) -> list[Setup]:
        """Itself, all that are one step away, and some that are more."""
        found, changes = [setup, *self._steps(setup, blindly)], list(self._changes(setup, blindly))
        draw = random.Random(len(self.entrants))
        for _ in range(DRAWN if changes else 0):
            values = dict([*setup.tweaks, *draw.choices(changes, k=draw.randint(2, STRIDE))])
            tweaks = sorted((key, value) for key, value in values.items() if value is not None)
            found.append(Setup(setup.base, tuple(tweaks)))
        return list(dict.fromkeys(found))

    @cached_property
    def _effects(self) -> Effects:
        return Effects(self._keys, self.scores, self.pending)
