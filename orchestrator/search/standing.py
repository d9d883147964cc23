"""What the trials of a search have settled, with no prediction in it."""

import math
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from infersweep.orchestrator.model import ranking
from infersweep.orchestrator.model.metrics import ATTAINMENT, THROUGHPUT
from infersweep.orchestrator.model.results import Metrics
from infersweep.orchestrator.model.search import Knowledge, Search, Trial
from infersweep.orchestrator.model.targets import Target
from infersweep.orchestrator.search.loading import ruled_out
from infersweep.runners.pace import Pace

# A curve is given up once so many of its points have all lacked the metric of a target.
PATIENCE = 2
# Throughput has risen or fallen if the lesser is under this share of the greater.
RISE = 0.9
# A target holds the load down if it would be missed at so many times the latency.
SLACK = 2


@dataclass(frozen=True)
class Contender:
    """A pace that has met every target in each of its `trials`. It is a `ranking.Candidate`."""

    curve: int
    level: float
    trials: Sequence[Trial]
    pace: Pace
    gpus: int
    is_searched: bool = True

    @property
    def repeats(self) -> list[Metrics]:
        return [trial.metrics for trial in self.trials]

    @cached_property
    def metrics(self) -> Metrics:
        return ranking.median_of(self.repeats)


@dataclass(frozen=True)
class Ceiling:
    """The lowest pace of a curve that is ruled out.

    If it `broke`, it left no figures. If it `queued`, it missed only by the wait for an answer.
    """

    level: float = math.inf
    reason: str = ""
    broke: bool = False
    queued: bool = False


class Standing:
    """The curves with the numbers of the `losers` have no contenders."""

    def __init__(self, search: Search, known: Knowledge, losers: Container[int] = ()) -> None:
        self._search = search
        self.tried: dict[int, dict[float, list[Trial]]] = defaultdict(lambda: defaultdict(list))
        for trial in known.trials:
            self.tried[trial.curve][trial.level].append(trial)
        self.ceilings: dict[int, Ceiling] = defaultdict(Ceiling)
        self.contenders: dict[str, list[Contender]] = defaultdict(list)
        for curve in sorted(self.tried):
            ceilings = self._ceilings(curve)
            self.ceilings[curve] = min(ceilings, key=lambda each: each.level, default=Ceiling())
            own = search.curves[curve]
            for contender in () if curve in losers else self._contenders(curve):
                if own.job not in known.closed or self.is_confirmed(contender):
                    self.contenders[own.question].append(contender)
        has_loaded = {search.curves[curve].job for curve in self.tried}
        too_small = dict(ruled_out(search.curves, known.shortages))
        for number, own in enumerate(search.curves):
            foreseen = own.job not in has_loaded and (own.obstacle or too_small.get(own.job))
            if reason := known.closed.get(own.job) or foreseen:
                self.ceilings[number] = Ceiling(0, reason)
        self._leaders = {
            question: ranking.best(rivals, search.targets_in(question))
            for question, rivals in self.contenders.items()
        }

    def leader(self, question: str) -> Contender | None:
        return self._leaders.get(question)

    def leaders(self) -> list[Contender]:
        return list(filter(None, self._leaders.values()))

    def is_confirmed(self, contender: Contender) -> bool:
        return len(contender.trials) >= self._search.measurements

    def unproven_from(self, leader: Contender) -> float | None:
        """The lowest pace tried on its curve, if throughput may have been higher before that.

        It may unless it was seen to rise, or the targets hold the load down and it has not fallen.
        """
        own = {x.level: x.metrics[THROUGHPUT] for x in self._contenders(leader.curve)}
        lowest, most = min(own), own[leader.level]
        is_held_down = any(
            not target.met_by({target.metric: leader.metrics[target.metric] * slack})
            for target in self._targets(leader.curve)
            for slack in (SLACK, 1 / SLACK)
        )
        has_fallen = any(x < RISE * most for level, x in own.items() if level > leader.level)
        if own[lowest] < RISE * most or (is_held_down and not has_fallen):
            return None
        return lowest

    def _targets(self, curve: int) -> Sequence[Target]:
        return self._search.targets_of(self._search.curves[curve])

    def _ceilings(self, curve: int) -> Iterator[Ceiling]:
        trials = [trial for own in self.tried[curve].values() for trial in own]
        whole = [trial for trial in trials if not trial.trouble]
        for trial in (trial for trial in trials if trial.trouble):
            level = 0 if trial.lasting and not whole else trial.level
            yield Ceiling(level, trial.trouble, not trial.metrics, self._queued(trial))
        for target in self._targets(curve):
            judged = [trial for trial in whole if target.metric in trial.metrics]
            if len(whole) >= PATIENCE and not judged:
                yield Ceiling(0, f"its points have no {target.metric}")
            for trial in (trial for trial in judged if not target.met_by(trial.metrics)):
                at = f"{self._search.curves[curve].kind} {trial.level:.10g}"
                yield Ceiling(
                    trial.level, target.miss(trial.metrics, at), queued=self._queued(trial)
                )

    def _queued(self, trial: Trial) -> bool:
        missed = [x.metric for x in self._targets(trial.curve) if not x.met_by(trial.metrics)]
        return bool(missed) and all(name.endswith(("_ttft", ATTAINMENT)) for name in missed)

    def _contenders(self, number: int) -> Iterator[Contender]:
        curve = self._search.curves[number]
        for level, trials in sorted(self.tried[number].items()):
            point = Contender(number, level, trials, curve.pace_at(level), curve.size.gpus)
            is_open_to_it = level < self.ceilings[number].level and THROUGHPUT in point.metrics
            if is_open_to_it and ranking.meets(point, self._targets(number)):
                yield point
