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
from infersweep.orchestrator.search.bounds import ThroughputBounds
from infersweep.orchestrator.search.forecast import DRAWS, SEED, Forecast, Futures
from infersweep.orchestrator.search.gaussian import Array
from infersweep.orchestrator.search.peaks import Peaks, has_a_peak
from infersweep.orchestrator.search.standing import Standing

# Whatever the hints say, a pace keeps this share of the chance that the trials alone give it.
UNHINTED = 0.2
# A hint is a surprise if the trials alone give so small a chance to anything as bad.
SURPRISING = 0.1
# A gain counts from this share of the tolerance, since the leader's own figure is noisy.
CLOSER = 0.6
# Beside a cliff, it counts from this share: a point there is long, and the very edge is unsafe.
COARSER = 1.8
# With no leader, a pace beside a cliff is judged by this quantile of its throughput.
CAUTION = 0.25
# The most by which a draw's throughput may pass the likeliest one's, as a logarithm.
MAX_SURPRISE = 1.5


@dataclass(frozen=True)
class Prospect:
    """`chance` is that of meeting the targets and beating the leader by enough to matter.

    `gain` is the throughput per GPU that it is expected to add.
    """

    curve: int
    level: float
    chance: float
    gain: float
    predicted: Metrics


@dataclass(frozen=True)
class _Models:
    """Of the curves with these `numbers`: a forecast with their hints if any, and one without."""

    numbers: list[int]
    forecasts: list[Forecast]
    peaks: Peaks | None


class Prospects:
    def __init__(self, search: Search, trials: Sequence[Trial], standing: Standing) -> None:
        self._search, self._trials, self._standing = search, trials, standing
        self._models = cache(self._models_for)

    def of(self, curve: int, levels: Sequence[float]) -> list[Prospect]:
        own = self._search.curves[curve]
        forecasts = self._models_of(curve).forecasts
        *hinted, alone = self._futures(curve, levels)
        chance, gain = self._weigh(curve, levels, alone)
        for futures in hinted:
            # Hints only set the order until a leader bears them out, and where they surprise.
            are_borne_out = (
                bool(self._standing.contenders[own.question]) and forecasts[0].is_credible
            )
            kept = np.where(are_borne_out & _are_near(futures, alone), UNHINTED, 1)
            hinted_chance, hinted_gain = self._weigh(curve, levels, futures)
            chance = np.maximum(hinted_chance, kept * chance)
            gain = np.maximum(hinted_gain, UNHINTED**2 * gain)
        predicted = [*hinted, alone][0].predicted
        figures = ({name: float(x[n]) for name, x in predicted.items()} for n in range(len(levels)))
        rows = zip(levels, chance.tolist(), gain.tolist(), figures, strict=True)
        return [Prospect(curve, *row) for row in rows]

    def _models_for(self, question: str, kind: str) -> _Models:
        every, targets = self._search.curves, self._search.targets_in(question)
        numbers = [n for n, c in enumerate(every) if (c.question, c.kind) == (question, kind)]
        curves = [every[number] for number in numbers]
        own = (trial for trial in self._trials if trial.metrics and trial.curve in numbers)
        trials = [replace(trial, curve=numbers.index(trial.curve)) for trial in own]
        hints = [Trial(n, h.level, h.metrics) for n, c in enumerate(curves) for h in c.hints]
        peaks = Peaks(curves, trials) if has_a_peak(curves, trials) else None
        if peaks:  # What a collapse does to one server's latencies says nothing of another's.
            trials, hints = ([t for t in each if not peaks.is_past(t)] for each in (trials, hints))
        given = [hints, []] if hints else [[]]
        return _Models(numbers, [Forecast(curves, targets, trials, x) for x in given], peaks)

    def has_a_peak(self, curve: int) -> bool:
        return bool(self._models_of(curve).peaks)

    def _models_of(self, curve: int) -> _Models:
        own = self._search.curves[curve]
        return self._models(own.question, own.kind)

    def _futures(self, curve: int, levels: Sequence[float]) -> list[Futures]:
        models = self._models_of(curve)
        number = models.numbers.index(curve)
        found = [each.futures(number, levels) for each in models.forecasts]
        if not models.peaks:
            return found
        drawn = models.peaks.throughput(number, levels)
        likeliest = {THROUGHPUT: np.exp(drawn[:, 0])}
        return [replace(x, throughput=drawn, predicted=x.predicted | likeliest) for x in found]

    def _weigh(self, curve: int, levels: Sequence[float], futures: Futures) -> tuple[Array, Array]:
        bar = self._bar(self._search.curves[curve].question, futures.tpot)
        throughput = self._throughput(curve, levels, futures)
        margin = COARSER if self.has_a_peak(curve) else CLOSER
        beats = throughput > bar * (1 + margin * self._search.tolerance)
        wins = beats & self._meets(curve, levels, futures)
        if self.has_a_peak(curve) and not bar.any():  # A first point is best on the safe side.
            throughput = np.quantile(throughput, CAUTION, axis=1, keepdims=True)
        return wins.mean(axis=1), (wins * (throughput - bar)).mean(axis=1)

    def _bar(self, question: str, tpot: Array) -> Array:
        """The throughput to beat. On a frontier, it is the most at about that TPOT or less."""
        contenders = [each.metrics for each in self._standing.contenders[question]]
        if self._search.goal != FRONTIER:
            return np.array(max((metrics[THROUGHPUT] for metrics in contenders), default=0))
        points = sorted((-m.get(INTERACTIVITY, 0), m[THROUGHPUT]) for m in contenders)
        bars = np.maximum.accumulate([0, *(throughput for _, throughput in points)])
        slowest = np.exp(-tpot.clip(-20, 20)) / (1 + self._search.tolerance)
        return np.asarray(bars[np.searchsorted([x for x, _ in points], -slowest, side="right")])

    def _throughput(self, curve: int, levels: Sequence[float], futures: Futures) -> Array:
        """The model's, within the curve's bounds. Every other draw has a knee there."""
        bounds = ThroughputBounds(self._search.curves[curve], self._standing.tried[curve])
        drawn = np.exp(np.minimum(futures.throughput, futures.throughput[:, :1] + MAX_SURPRISE))
        if self.has_a_peak(curve):
            return np.exp(futures.throughput)
        least, most = (
            np.array(list(map(x, levels)))[:, None] for x in (bounds.at_a_knee, bounds.most)
        )
        drawn[:, ::2] = np.maximum(drawn[:, ::2], least)
        return np.asarray(np.minimum(drawn, most))

    def _meets(self, curve: int, levels: Sequence[float], futures: Futures) -> NDArray[np.bool_]:
        """Below a failure, an overload or a queue, the edge may lie anywhere, so it is bisected."""
        ceiling = self._standing.ceilings[curve]
        if ceiling.broke:
            return futures.meets & self._holds(curve, levels, ceiling.level)
        if self._is_past_the_cliff(curve, ceiling.level):  # The forecast has not seen that miss.
            holds = self._holds(curve, levels, ceiling.level, within=2)
            return np.where(np.arange(DRAWS + 1) % 2, holds, futures.meets)
        if ceiling.queued:
            holds = self._holds(curve, levels, ceiling.level)
            return np.where(np.arange(DRAWS + 1) % 4, holds, futures.meets)
        return futures.meets

    def _is_past_the_cliff(self, curve: int, level: float) -> bool:
        models = self._models_of(curve)
        if not (models.peaks and 0 < level < math.inf):
            return False
        return models.peaks.is_past(Trial(models.numbers.index(curve), level))

    def _holds(
        self, curve: int, levels: Sequence[float], high: float, within: float = 8
    ) -> NDArray[np.bool_]:
        """Whether each level is below an edge, drawn between the last pass and `high`."""
        passed = (level for level in self._standing.tried[curve] if 0 < level < high)
        own = self._search.curves[curve]
        # A first trial is chosen to beat the leader, so its server is unlikely to be far weaker.
        likely = high / within if self._standing.contenders[own.question] else 0
        low = max(passed, default=max(likely, own.rungs[0] / 2))
        edges = low * (high / low) ** np.random.default_rng(SEED).random(DRAWS + 1)
        return np.asarray(np.less_equal.outer(levels, edges))


def _are_near(hinted: Futures, alone: Futures) -> NDArray[np.bool_]:
    """For each pace, whether the trials alone find the hinted likeliest draw unsurprising."""
    too_slow = (alone.tpot > hinted.tpot[:, :1]).mean(axis=1) < SURPRISING
    too_little = (alone.throughput < hinted.throughput[:, :1]).mean(axis=1) < SURPRISING
    return np.asarray(~too_slow & ~too_little)
