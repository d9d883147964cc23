"""What the trials of some curves, and perhaps their hints, foretell of the paces not yet tried."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from infersweep.orchestrator.model.metrics import ATTAINMENT, INTERACTIVITY, THROUGHPUT
from infersweep.orchestrator.model.results import Metrics
from infersweep.orchestrator.model.search import Curve, Trial
from infersweep.orchestrator.model.targets import Target
from infersweep.orchestrator.search import beliefs
from infersweep.orchestrator.search.flow import Flow, guessed_tpot, guessed_users
from infersweep.orchestrator.search.gaussian import Array, Belief, GaussianProcess, Places

DRAWS, SEED = 2000, 0
# Student's degrees of freedom. Real curves stray far more often than a normal distribution does.
TAILS = 4
# Added to the share of requests that miss, which may be none.
FEW_MISSES = 0.002
_TPOT_METRICS = (INTERACTIVITY, "median_tpot")


@dataclass(frozen=True)
class Futures:
    """Draws of what some paces would show, with a row for each. All but `meets` are logarithms.

    The first draw is the likeliest, and `predicted` has its metrics.
    """

    tpot: Array
    throughput: Array
    meets: NDArray[np.bool_]
    predicted: dict[str, Array]


@cache
def deviates(quantity: int) -> Array:
    """The same for every pace, so that neighbours differ only by what is known of them."""
    half = np.random.default_rng([SEED, quantity]).standard_t(TAILS, DRAWS // 2)
    return np.concatenate([[0], half, -half])


class Forecast:
    """Predicts curves of one load and one kind of pace.

    A trial's `curve` is its place among them.
    """

    def __init__(
        self,
        curves: Sequence[Curve],
        targets: Sequence[Target],
        trials: Sequence[Trial],
        hints: Sequence[Trial] = (),
    ) -> None:
        self._curves, self._targets, seen = curves, targets, (*trials, *hints)
        self._flow = Flow(curves, trials)
        self._is_guessed = all(c.writing.speed and not c.work.has_a_cliff for c in curves)
        numbers, levels = [t.curve for t in seen], np.array([t.level for t in seen], dtype=float)
        sent = self._places(numbers, levels)
        served = self._decoding(numbers, np.array(list(map(self._served_in, seen)), dtype=float))
        hinted = np.repeat([0.0, 1.0], [len(trials), len(hints)])

        def fit(
            belief: Belief, value: Callable[[Trial], float], at: Places = sent
        ) -> GaussianProcess:
            return GaussianProcess(
                belief, at, np.array(list(map(value, seen)), dtype=float), hinted
            )

        def of_latency(metric: str) -> GaussianProcess:
            with_tpot, belief = beliefs.LATENCIES[metric.rpartition("_")[2]]
            return fit(
                belief, lambda t: badness(metric, t.metrics) - (with_tpot and self._tpot_of(t))
            )

        self._tpot = fit(
            beliefs.GUESSED_TPOT if self._is_guessed else beliefs.TPOT, self._tpot_of, served
        )
        rest = beliefs.KEEPING_UP if curves[0].is_open else beliefs.DECODING
        self._throughput = fit(rest, self._rest_of)
        self._foretold = fit(beliefs.FORETOLD, self._error_of)
        others = (target.metric for target in targets if target.metric not in _TPOT_METRICS)
        self._latencies = {metric: of_latency(metric) for metric in others}

    @property
    def is_credible(self) -> bool:
        """Whether the hints fit each other and the trials."""
        return all(x.is_credible for x in (self._tpot, self._throughput, *self._latencies.values()))

    def futures(self, curve: int, levels: Sequence[float]) -> Futures:
        numbers, sent = [curve] * len(levels), np.array(levels, dtype=float)
        at = self._places(numbers, sent)
        served, rest = self._served(curve, sent, at)
        tpot = self._tpot.draw(self._decoding(numbers, served), deviates(0))
        throughput = np.array([self._offered(curve, level) for level in served])[:, None] + rest
        throughput -= 0 if self._curves[curve].is_open else tpot
        latencies = dict.fromkeys(_TPOT_METRICS, tpot)
        for number, (metric, process) in enumerate(self._latencies.items(), 2):
            with_tpot, _ = beliefs.LATENCIES[metric.rpartition("_")[2]]
            latencies[metric] = process.draw(at, deviates(number)) + with_tpot * tpot
        meets = np.full(tpot.shape, True)
        for target in self._targets:
            limit = limit_of(target)
            bad = latencies[target.metric]
            meets &= bad <= limit if target.is_an_upper_bound_on_load else bad >= limit
        named = (INTERACTIVITY, *(target.metric for target in self._targets))
        predicted = {metric: _plain(metric, latencies[metric][:, 0]) for metric in named}
        return Futures(tpot, throughput, meets, {THROUGHPUT: np.exp(throughput[:, 0]), **predicted})

    def _served(self, curve: int, levels: Array, at: Places) -> tuple[Array, Array]:
        """The pace that reaches the decoding, and the draws of what is then left of throughput."""
        rest = self._throughput.draw(at, deviates(1))
        if self._curves[curve].is_open:
            return levels, rest
        served = self._flow.served(curve, levels, partial(self._likeliest, curve))
        if served is None:
            served = levels * np.exp(np.minimum(0, rest[:, 0]))
        if self._flow.foretells(curve):
            return served, self._foretold.draw(at, deviates(1))
        return served, rest - rest[:, :1] if curve in self._flow.splits else rest

    def _error_of(self, trial: Trial) -> float:
        """What is left of a split's throughput, beside the users that it was foreseen to answer."""
        if not self._flow.foretells(trial.curve):
            return math.nan
        tpot = partial(self._likeliest, trial.curve)
        foreseen = self._flow.served(trial.curve, np.array([trial.level]), tpot)
        assert foreseen is not None
        offered = self._offered(trial.curve, foreseen[0])
        return _log(trial.metrics.get(THROUGHPUT)) - offered + self._tpot_of(trial)

    def _places(self, numbers: Sequence[int], levels: Array) -> Places:
        users, guess, index = levels.copy(), np.ones(len(levels)), np.array(numbers, dtype=int)
        for number in set(numbers):
            curve, own = self._curves[number], index == number
            if curve.kind == "request rate" and self._is_guessed:
                users[own] = guessed_users(curve, levels[own])
            elif curve.is_open:
                users[own] *= beliefs.USUAL_TPOT * curve.work.osl
            if self._is_guessed:
                guess[own] = guessed_tpot(curve, users[own])
        return beliefs.places(self._curves, numbers, users, guess)

    def _decoding(self, numbers: Sequence[int], levels: Array) -> Places:
        """The splits of the same workers have one curve of the time for a token."""
        alike = [self._flow.splits.get(number, number) for number in numbers]
        # A worker that is not idle has at least one user.
        least = [self._curves[n].size.workers * (n in self._flow.splits) for n in numbers]
        return replace(
            self._places(numbers, np.maximum(levels, least)), curve=np.array(alike, dtype=float)
        )

    def _likeliest(self, curve: int, users: Array) -> Array:
        """The time for a token."""
        at = self._decoding([curve] * len(users), users)
        return np.exp(self._tpot.draw(at, np.zeros(1))[:, 0])

    def _served_in(self, trial: Trial) -> float:
        return trial.level if self._curves[trial.curve].is_open else self._flow.served_in(trial)

    def _offered(self, curve: int, level: float) -> float:
        """Throughput per GPU at a rate. By Little's law, that of users is this over their TPOT."""
        own = self._curves[curve]
        tokens = (own.work.isl + own.work.osl) / (1 if own.is_open else own.work.osl)
        return math.log(level * tokens / own.size.gpus)

    def _tpot_of(self, trial: Trial) -> float:
        """Where answers came in bursts or as one token, only throughput shows it."""
        for metric in _TPOT_METRICS:
            if trial.metrics.get(metric):
                return badness(metric, trial.metrics)
        if self._curves[trial.curve].is_open:
            return math.log(beliefs.USUAL_TPOT)
        return self._offered(trial.curve, self._served_in(trial)) - _log(
            trial.metrics.get(THROUGHPUT)
        )

    def _rest_of(self, trial: Trial) -> float:
        curve = self._curves[trial.curve]
        level = trial.level if trial.curve in self._flow.splits else self._served_in(trial)
        rest = _log(trial.metrics.get(THROUGHPUT)) - self._offered(trial.curve, level)
        return rest if curve.is_open else rest + self._tpot_of(trial)


def _log(value: float | None) -> float:
    return math.log(value) if value and value > 0 else math.nan


def badness(metric: str, metrics: Metrics) -> float:
    """The metric on a logarithmic scale on which it grows with the load."""
    if metric.endswith(ATTAINMENT):
        return _log(1 - metrics.get(metric, math.nan) + FEW_MISSES)
    return _log(metrics.get(metric)) * (-1 if metric.endswith("_intvty") else 1)


def limit_of(target: Target) -> float:
    """On the scale of `badness`."""
    return badness(target.metric, {target.metric: target.value or math.ulp(0)})


def _plain(metric: str, bad: Array) -> Array:
    if metric.endswith(ATTAINMENT):
        return (1 + FEW_MISSES - np.exp(bad)).clip(0, 1)
    return np.exp(-bad if metric.endswith("_intvty") else bad)
