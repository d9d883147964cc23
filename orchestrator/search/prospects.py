"""For each pace not yet tried: its chance to change the answer, and by how much it would."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from infersweep.orchestrator.model.metrics import INTERACTIVITY, THROUGHPUT
from infersweep.orchestrator.model.results import Metrics
from infersweep.orchestrator.model.search import FRONTIER, Search, Trial
from infersweep.orchestrator.search.bounds import Bounds
from infersweep.orchestrator.search.forecast import DRAWS, Forecast, Futures
from infersweep.orchestrator.search.process import Array
from infersweep.orchestrator.search.standing import Standing

# Whatever the hints say, a pace keeps this share of the chance that the trials alone give it.
UNHINTED = 0.12
# The most by which a draw's throughput may pass the likeliest one's, as a logarithm.
MAX_SURPRISE = 1.5


@dataclass(frozen=True)
class Prospect:
    """`chance` is that of meeting the targets and beating the leader by more than the tolerance.

    `gain` is the throughput per GPU that it is expected to add.
    """

    curve: int
    level: float
    chance: float
    gain: float
    predicted: Metrics


class Prospects:
    def __init__(self, search: Search, trials: Sequence[Trial], standing: Standing) -> None:
        self._search, self._trials, self._standing = search, trials, standing
        self._forecasts = cache(self._forecasts_for)

    def of(self, curve: int, levels: Sequence[float]) -> list[Prospect]:
        own = self._search.curves[curve]
        numbers, forecasts = self._forecasts(own.question, own.kind)
        *hinted, alone = (each.futures(numbers.index(curve), levels) for each in forecasts)
        chance, gain = self._weigh(curve, levels, alone)
        for futures in hinted:
            # With no leader yet, a hint only puts the candidates in order.
            kept = UNHINTED if self._standing.contenders[own.question] else 1
            hinted_chance, hinted_gain = self._weigh(curve, levels, futures)
            chance = np.maximum(hinted_chance, kept * chance)
            gain = np.maximum(hinted_gain, UNHINTED**2 * gain)
        predicted = [*hinted, alone][0].predicted
        figures = ({name: float(x[n]) for name, x in predicted.items()} for n in range(len(levels)))
        rows = zip(levels, chance.tolist(), gain.tolist(), figures, strict=True)
        return [Prospect(curve, *row) for row in rows]

    def _forecasts_for(self, question: str, kind: str) -> tuple[list[int], list[Forecast]]:
        """The numbers of those curves, a forecast with their hints if any, and one without."""
        every, targets = self._search.curves, self._search.targets
        numbers = [n for n, c in enumerate(every) if (c.question, c.kind) == (question, kind)]
        curves = [every[number] for number in numbers]
        own = (trial for trial in self._trials if trial.metrics and trial.curve in numbers)
        trials = [replace(trial, curve=numbers.index(trial.curve)) for trial in own]
        hints = [Trial(n, h.level, h.metrics) for n, c in enumerate(curves) for h in c.hints]
        given = [hints, []] if hints else [[]]
        return numbers, [Forecast(curves, targets, trials, each) for each in given]

    def _weigh(self, curve: int, levels: Sequence[float], futures: Futures) -> tuple[Array, Array]:
        bar = self._bar(self._search.curves[curve].question, futures.pace)
        throughput = self._throughput(curve, levels, futures)
        wins = futures.meets & self._holds(curve, levels)
        wins &= throughput > bar * (1 + self._search.tolerance)
        return wins.mean(axis=1), (wins * (throughput - bar)).mean(axis=1)

    def _bar(self, question: str, pace: Array) -> Array:
        """The throughput to beat. On a frontier, it is the most at about that pace or faster."""
        contenders = [each.metrics for each in self._standing.contenders[question]]
        if self._search.goal != FRONTIER:
            return np.array(max((metrics[THROUGHPUT] for metrics in contenders), default=0))
        points = sorted((-m.get(INTERACTIVITY, 0), m[THROUGHPUT]) for m in contenders)
        bars = np.maximum.accumulate([0, *(throughput for _, throughput in points)])
        slowest = np.exp(-pace.clip(-20, 20)) / (1 + self._search.tolerance)
        return np.asarray(bars[np.searchsorted([x for x, _ in points], -slowest, side="right")])

    def _throughput(self, curve: int, levels: Sequence[float], futures: Futures) -> Array:
        """The model's, within the curve's bounds. In every other draw, a queue is a plateau."""
        bounds = Bounds(self._search.curves[curve], self._standing.tried[curve])
        drawn = np.exp(np.minimum(futures.throughput, futures.throughput[:, :1] + MAX_SURPRISE))
        least, most = (
            np.array(list(map(x, levels)))[:, None] for x in (bounds.on_a_plateau, bounds.most)
        )
        drawn[:, ::2] = np.maximum(drawn[:, ::2], least)
        return np.asarray(np.minimum(drawn, most))

    def _holds(self, curve: int, levels: Sequence[float]) -> NDArray[np.bool_]:
        """In which draws the server bears each pace. It may give way anywhere below where it has.

        Any open loop overloads a server in the end.
        """
        own, ceiling = self._search.curves[curve], self._standing.ceilings[curve]
        high = ceiling.level if ceiling.broke else 2 * max(own.rungs) if own.is_open else math.inf
        if not 0 < high < math.inf:
            return np.full((len(levels), 1), bool(high))
        held = (x for x, trials in self._standing.tried[curve].items() if trials[0].metrics)
        low = max((x for x in held if x < high), default=min(*own.rungs, high) / 2)
        limits = low * (high / low) ** np.random.default_rng(0).random(DRAWS + 1)
        return np.asarray(np.less_equal.outer(levels, limits))
