"""Throughput that rises with the users, and collapses once their prompts outgrow the cache.

Each server's curve is one of many that are drawn at random, and weighed by its trials. The first
server that is tried also says what to expect of the others.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from infersweep.orchestrator.model.metrics import HIT_RATE, LOST, THROUGHPUT, lost_hits
from infersweep.orchestrator.model.search import Curve, Trial
from infersweep.orchestrator.search.flow import capacity_of
from infersweep.orchestrator.search.forecast import DRAWS, SEED
from infersweep.orchestrator.search.gaussian import Array

SHAPES = 20_000
# A curve has a peak if its throughput has fallen to this share of that at a lower pace.
FALLEN = 0.8
# How far a measurement may be from its shape, as a logarithm: before the cliff, and more past it.
NOISE, NOISE_PAST = 0.03, 0.12
# How far the share of hits that were lost may be from the share of the fall.
HIT_NOISE = 0.25
# How far the cliff may be from where the cache's size puts it. Some shapes ignore that size.
EDGE_SPREAD, STRAYS = 0.35, 0.15
# However well a few shapes fit, at least so many keep some weight.
FEWEST = 100


def has_a_peak(curves: Sequence[Curve], trials: Sequence[Trial]) -> bool:
    """Whether the load is one that a cache carries, or a trial has shown a collapse."""
    if curves[0].is_open:
        return False
    whole = [trial for trial in trials if THROUGHPUT in trial.metrics]
    falls = (
        b.metrics[THROUGHPUT] < FALLEN * a.metrics[THROUGHPUT]
        for a in whole
        for b in whole
        if a.curve == b.curve and a.level < b.level
    )
    misses = ((_lost(trial) or 0) > LOST for trial in whole)
    is_carried = any(curve.work.has_a_cliff for curve in curves)
    return is_carried or any(falls) or any(misses)


@dataclass(frozen=True)
class _Shapes:
    """Each array has an entry for each shape. `scale`, `knee` and `edge` are logarithms.

    Throughput is `scale` for each user, give or take its `doubt`, until it levels off at the `knee`
    with some `bend`. Around the `edge` it loses its `depth` over some `width`, and then
    `is_flat` or rises on, and may `sink`. The share `unreached` of the possible hits is never had.
    """

    scale: Array
    doubt: Array
    knee: Array
    bend: Array
    edge: Array
    width: Array
    depth: Array
    is_flat: Array
    sink: Array
    unreached: Array

    def past(self, users: Array) -> Array:
        """How far down the cliff so many users are, from 0 to 1. Each logarithm gets a row."""
        return np.asarray((1 + np.tanh((users[:, None] - self.edge) / self.width / 2)) / 2)

    def throughput(self, users: Array) -> Array:
        def rising(at: Array) -> Array:
            return np.asarray(at - np.logaddexp(0, self.bend * (at - self.knee)) / self.bend)

        holding, past = rising(at := users[:, None]), self.past(users)
        # What is left is a share of the curve, or else the rate at which it can read all prompts.
        left = np.log1p(-self.depth) + np.where(
            self.is_flat, np.minimum(0, rising(self.edge) - holding), 0
        )
        sunk = self.sink * np.maximum(0, at - self.edge)
        return np.asarray(self.scale + holding + np.log1p(past * np.expm1(left)) - sunk)

    def pick(self, index: object) -> "_Shapes":
        return _Shapes(*(column[index] for column in vars(self).values()))


class Peaks:
    """A trial's `curve` is its place among the curves, which have one load."""

    def __init__(self, curves: Sequence[Curve], trials: Sequence[Trial]) -> None:
        self._curves, self._trials, self._own = curves, trials, defaultdict(list)
        for trial in trials:
            if trial.metrics.get(THROUGHPUT):
                self._own[trial.curve].append(trial)
        self._first = min(self._own, key=lambda n: -len(self._own[n]), default=None)
        self._fitted = cache(self._fitted_to)

    def throughput(self, curve: int, levels: Sequence[float]) -> Array:
        """Draws of its logarithm, with a row for each level. They go through what was measured."""
        shapes, users = self._fitted(curve), np.log(levels)
        drawn = shapes.throughput(users)
        if own := self._own.get(curve):
            tried = sorted({trial.level for trial in own})
            seen = [np.median([t.metrics[THROUGHPUT] for t in own if t.level == x]) for x in tried]
            errors = np.log(seen)[:, None] - shapes.throughput(np.log(tried))
            nearness = [np.interp(users, np.log(tried), each) for each in np.eye(len(tried))]
            drawn += np.transpose(nearness) @ errors
        drawn[:, 0] = np.median(drawn, axis=1)
        return drawn

    def is_past(self, trial: Trial) -> bool:
        """Whether the cache had probably given way in it."""
        return bool(self._fitted(trial.curve).past(np.log([trial.level])).mean() > 0.4)

    def _fitted_to(self, curve: int) -> _Shapes:
        draw = np.random.default_rng([SEED, curve])
        shapes, misfit = self._expected(curve, draw), np.zeros(SHAPES)
        if own := self._own.get(curve):
            users = np.log([trial.level for trial in own])
            past = shapes.past(users)
            errors = np.log([t.metrics[THROUGHPUT] for t in own])[:, None] - shapes.throughput(
                users
            )
            weights = (NOISE + NOISE_PAST * np.sqrt(past)) ** -2
            sureness = weights.sum(axis=0) + shapes.doubt**-2
            shift = (weights * errors).sum(axis=0) / sureness
            misfit = (weights * errors**2 - np.log(weights)).sum(axis=0) - sureness * shift**2
            misfit += np.log(sureness * shapes.doubt**2)
            for lost, fallen in zip(map(_lost, own), past, strict=True):
                if lost is not None:
                    misfit += (
                        (shapes.unreached + (1 - shapes.unreached) * fallen - lost) / HIT_NOISE
                    ) ** 2
            shapes = replace(shapes, scale=shapes.scale + shift, doubt=sureness**-0.5)
        shapes = shapes.pick(draw.choice(SHAPES, DRAWS + 1, p=_chances(misfit)))
        return replace(shapes, scale=draw.normal(shapes.scale, np.minimum(shapes.doubt, 0.5)))

    def _expected(self, curve: int, draw: np.random.Generator) -> _Shapes:
        own, edge = self._curves[curve], self._edge(curve)

        def between(low: float, high: float) -> Array:
            return draw.uniform(low, high, SHAPES)

        def some(share: float) -> Array:
            return np.asarray(between(0, 1) < share)

        top = math.log(own.rungs[-1])
        edges = between(top - 5, top + 1)
        if edge:
            edges = np.where(some(STRAYS), edges, draw.normal(edge, EDGE_SPREAD, SHAPES))
        fresh = _Shapes(
            scale=np.full(SHAPES, 5 - math.log(own.size.gpus) / 2),
            doubt=np.full(SHAPES, 4.0),
            knee=edges + between(-2.5, 3),
            bend=np.exp(between(-0.5, 1.2)),
            edge=edges,
            width=np.exp(between(math.log(0.01), math.log(0.5))),
            depth=between(0.05, 0.92),
            is_flat=some(0.5),
            sink=some(0.3) * between(0, 1),
            unreached=some(0.2) * between(0, 0.9),
        )
        if self._first in (None, curve):
            return fresh
        known = self._fitted(self._first).pick(draw.integers(DRAWS + 1, size=SHAPES))
        larger = math.log(own.size.gpus / self._curves[self._first].size.gpus)
        moved = draw.normal(larger * between(0.8, 1.6), 0.8)
        if edge and (other := self._edge(self._first)):
            moved = np.where(some(STRAYS / 2), moved, draw.normal(edge - other, 0.15, SHAPES))
        alike = replace(
            known,
            scale=known.scale - larger * between(0.3, 1),
            doubt=np.full(SHAPES, 0.25),
            knee=draw.normal(known.knee + larger * between(0, 1), 0.4),
            edge=known.edge + moved,
            width=known.width * np.exp(draw.normal(0, 0.3, SHAPES)),
        )
        unlike = some(STRAYS)
        return replace(
            alike,
            **{
                x: np.where(unlike, getattr(fresh, x), getattr(alike, x))
                for x in ("width", "depth", "sink", "bend")
            },
        )

    def _edge(self, curve: int) -> float | None:
        """The logarithm of the users at which its caches are expected to give way."""
        own = self._curves[curve]
        if not (tokens := capacity_of(own.reading, self._curves, self._trials)):
            return None
        prompts = [t.metrics["mean_isl"] for t in self._trials if t.metrics.get("mean_isl")]
        kept = own.reading.workers * max(tokens, own.reading.offloaded)
        return math.log(own.work.cliff * kept / np.median(prompts or [own.work.isl]))


def _lost(trial: Trial) -> float | None:
    """A cache with no hit at all may just be off."""
    return lost_hits(trial.metrics) if trial.metrics.get(HIT_RATE) else None


def _chances(misfit: Array) -> Array:
    """From twice the negative log-likelihood. A curve that no shape fits well is less sure."""
    misfit = misfit - misfit.min()
    while (chances := np.exp(-misfit / 2)).sum() ** 2 < FEWEST * (chances**2).sum():
        misfit /= 1.5
    return np.asarray(chances / chances.sum())
