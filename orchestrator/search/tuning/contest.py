"""The tuning for one workload: its servers, the next one to make, and its winner."""

import statistics
from collections.abc import Callable, Sequence
from functools import cached_property

from infersweep.orchestrator.model.metrics import THROUGHPUT
from infersweep.orchestrator.model.search import Knowledge, Search, Trial
from infersweep.orchestrator.model.tuning import Clue, Purpose, Setup, Variant
from infersweep.orchestrator.search.points import level_near
from infersweep.orchestrator.search.standing import Contender
from infersweep.orchestrator.search.tuning.candidacy import Candidacy
from infersweep.orchestrator.search.tuning.remedies import to_mend
from infersweep.orchestrator.search.tuning.scores import APART, noise_in
from infersweep.orchestrator.search.tuning.tuner import Entrant, Pick, Tuner
from infersweep.runners.engines.tunables import Lack

# What bound the point of a trial. None if that is not known.
Diagnose = Callable[[Trial], Clue | None]
# After so many twins that miss the floor for no known reason, no change is kept.
MISSES = 2


class Contest:
    """`untuned` is the best point of the servers that the recipe lists."""

    def __init__(
        self, search: Search, known: Knowledge, question: str, untuned: Contender | None
    ) -> None:
        self._search, self._known, self.untuned = search, known, untuned
        self._noise = noise_in(known.trials)
        self.servers = {
            curve.variant.setup if curve.variant else Setup(n): Candidacy(search, known, n)
            for n, curve in enumerate(search.curves)
            if curve.question == question
        }
        self.variants = [each for each in self.servers.values() if each.curve.variant]
        self.starts = 1 + sum(max(1, each.starts) for each in self.variants)

    @cached_property
    def tuner(self) -> Tuner:
        entrants = {setup: each.entrant(self._noise) for setup, each in self.servers.items()}
        for setup in [each for each in entrants if not each.tweaks and not entrants[each].score]:
            if self.untuned or not self._may_be_rescued(self.servers[setup]):
                del entrants[setup]
        unmade = (each.setup for each in self._search.unmade)
        entrants |= {x: Entrant(failed=True) for x in unmade if Setup(x.base) in self.servers}
        knobs = {setup.base: self._search.curves[setup.base].knobs for setup in self.servers}
        return Tuner(knobs, entrants, self.starts, self._search.tolerance)

    @property
    def is_halted(self) -> bool:
        """Whether it has nothing to start from, or has met with what no flag can mend."""
        is_unlucky = any(each.curve.job in self._known.unlucky for each in self.variants)
        return is_unlucky or self._answers_wrongly or not self.tuner.entrants

    @property
    def _answers_wrongly(self) -> bool:
        """Whether its twins keep missing the floor, with no change to blame for that."""
        return sum(x.misses_the_floor and not x.risky_tweaks for x in self.variants) >= MISSES

    def to_try(self, diagnose: Diagnose) -> Pick | None:
        """The server that a diagnosis calls for, or else that which is expected to teach most."""
        tuner = self.tuner
        if self.is_halted or not tuner.may_go_on:
            return None
        is_blind = not any(self.clues(setup, diagnose) for setup in tuner.scores)
        made = filter(None, (each.curve.variant for each in self.variants))
        mended = [variant.setup for variant in made if variant.purpose is Purpose.MEND]
        mend = to_mend(tuner, mended, lambda setup: self.clues(setup, diagnose))
        return mend or tuner.to_explore(is_blind)

    @property
    def checks(self) -> Sequence[Pick]:
        """They wait for the servers that may yet change the answer."""
        pending = (self.servers[setup].curve.variant for setup in self.tuner.pending)
        waits = any(each and each.purpose is not Purpose.WITHOUT for each in pending)
        return () if self.is_halted or waits else self.tuner.checks

    def clues(self, setup: Setup, diagnose: Diagnose) -> list[Clue]:
        """Those of its best pace and of one well above that, with the plainest lack first."""
        if not (server := self.servers.get(setup)):
            return []
        least = server.best.level if server.best else 0
        latest = {trial.level: trial for trial in server.trials if trial.metrics}
        levels = sorted(level for level in latest if level >= least)
        above = [level for level in levels if level >= APART * levels[0]][:1] or levels[1:][-1:]
        clues = (diagnose(latest[level]) for level in (*levels[:1], *above))
        order = [*Lack, None]
        return sorted(filter(None, clues), key=lambda x: order.index(x.want and x.want.lack))

    def variant(self, pick: Pick) -> Variant:
        """It starts at the pace of the server that is most like it, and has to beat the best."""
        scores, curve = self.tuner.scores, self._search.curves[pick.setup.base]

        def likeness(other: Setup) -> tuple[bool, int, float]:
            differences = {key for key, _ in set(other.tweaks) ^ set(pick.setup.tweaks)}
            return other.base == pick.setup.base, -len(differences), scores[other].value

        near = scores[max(scores, key=likeness)].level if scores else curve.rungs[0]
        is_a_rival = pick.purpose is not Purpose.ANSWER
        return Variant(
            pick.setup,
            pick.purpose,
            level=level_near(curve, near),
            bar=max((score.throughput for score in scores.values() if is_a_rival), default=0),
            noise=self._noise,
            patience=statistics.median(self._known.starts) if self._known.starts else None,
            evidence=pick.evidence,
        )

    @cached_property
    def winner(self) -> Setup | None:
        """None if no change is kept. If the answer could not be checked, the best that has been."""
        tuner = self.tuner
        if self._answers_wrongly or not tuner.scores:
            return None
        least = self.untuned.metrics[THROUGHPUT] if self.untuned else 0
        for setup in (tuner.answer, *tuner.fallbacks()):
            if not setup.tweaks:
                break
            if (server := self.servers.get(setup)) and server.best and server.is_confirmed:
                return setup if server.best.metrics[THROUGHPUT] > least else None
        return None

    def _may_be_rescued(self, listed: Candidacy) -> bool:
        """Whether other flags may mend it: it has missed the targets, or run out of memory."""
        is_short = any(each.job == listed.curve.job for each in self._known.shortages)
        return is_short or any(trial.metrics for trial in listed.trials)
