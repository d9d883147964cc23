"""Finds the steps and the ramps in one series of nights."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median_high, median_low

import numpy as np

from infersweep.orchestrator.history.regression.series import Array

# In standard errors: what makes two stretches differ, and what makes one night a sharp edge.
LIMIT, SHARP = 4.5, 4.0
LEAST_RAMP_NIGHTS = 4
MAX_KNOTS = 120


@dataclass(frozen=True)
class Move:
    """A change from night `first` to night `last`, which are the same for a step."""

    first: int
    last: int
    size: float


def moves(values: Array, deviation: float, least: float) -> list[Move]:
    """The steps and ramps of at least that size, in a series that has been `despiked`."""
    if np.ptp(values) < least:
        return []
    sharp = _sharp(values, deviation)
    edges = [0, *sharp, len(values)]
    found = [cut for a, b in itertools.pairwise(edges) for cut in _cuts(values, a, b, deviation)]
    cuts = _pruned(values, sorted((*sharp, *found)), deviation)
    return [each for each in _moves(values, cuts, sharp, deviation) if abs(each.size) >= least]


def despiked(series: Array, deviation: float, stands: Callable[[int], bool]) -> Array:
    """The series without accidents: values that were gone again after one night.

    A value is none if it `stands`, or if it is also there two nights away in a series with no
    other accident. The last night is taken for one unless it is further out than any of them.
    """
    values, limit = series.copy(), LIMIT * deviation
    if len(series) < 3:
        return values
    values[1:-1] = np.sort([series[:-2], series[1:-1], series[2:]], axis=0)[1]
    odd = np.flatnonzero(np.abs(series - values) > limit).tolist()
    for at in odd:
        usual = float(np.median([values[at - 1], series[at], series[at + 1]]))
        away = abs(series[at] - usual)
        others = (series[n] for n in (at - 2, at + 2) if 0 <= n < len(series))
        is_back = any(abs(other - series[at]) < away / 4 for other in others)
        is_back &= away > 2 * limit and odd[-1] - odd[0] <= 2
        values[at] = series[at] if away <= limit or is_back or stands(at) else usual
    # Nothing comes before the first night, to show whether it was an accident.
    spikes = float(np.abs(series - values).max())
    if abs(series[0] - values[1]) < 2 * max(spikes, SHARP * deviation) and len(series) > 4:
        values[0] = np.median([series[0], values[1], 3 * values[1] - 2 * values[2]])
    if abs(series[-1] - values[-2]) < max(1.5 * spikes, limit) and not stands(len(series) - 1):
        values[-1] = values[-2]
    return values


def _sharp(values: Array, deviation: float) -> list[int]:
    """Nights that jump by far more than those around them."""
    steps, found = np.diff(values), []
    for at in np.flatnonzero(np.abs(steps) > SHARP * deviation).tolist():
        around = steps[max(0, at - 3) : at + 4].tolist()
        slope = min(median_low(around), median_high(around), key=abs) if len(around) > 2 else 0
        if abs(steps[at] - slope) > SHARP * deviation:
            found.append(at + 1)
    return found


def _cuts(values: Array, start: int, end: int, deviation: float) -> Iterator[int]:
    """The nights on which the level changes, found by binary segmentation."""
    if (count := end - start) < 2:
        return
    before = np.arange(1, count)
    sums = np.cumsum(values[start:end] - values[start:end].mean())[:-1]
    scores = np.abs(sums) * np.sqrt(count / (before * (count - before)))
    if scores.max() > LIMIT * deviation:
        yield (cut := start + 1 + int(scores.argmax()))
        yield from _cuts(values, start, cut, deviation)
        yield from _cuts(values, cut, end, deviation)


def _pruned(values: Array, cuts: Sequence[int], deviation: float) -> list[int]:
    """The cuts, less the weakest, until each one separates two stretches that differ."""
    edges, sums = np.array([0, *cuts, len(values)]), np.concatenate(([0], np.cumsum(values)))
    while len(edges) > 2:
        counts = np.diff(edges)
        scores = np.abs(np.diff(np.diff(sums[edges]) / counts))
        scores /= np.sqrt(1 / counts[1:] + 1 / counts[:-1])
        if scores.min() > LIMIT * deviation:
            break
        edges = np.delete(edges, scores.argmin() + 1)
    return list(edges[1:-1].tolist())


def _moves(
    values: Array, cuts: Sequence[int], sharp: Sequence[int], deviation: float
) -> Iterator[Move]:
    """Soft cuts that follow each other one way are a ramp, if that fits them better."""
    edges = [0, *cuts, len(values)]
    stretches = [values[a:b] for a, b in itertools.pairwise(edges)]
    sizes = np.diff([stretch.mean() for stretch in stretches]).tolist()
    ways = itertools.groupby(range(len(cuts)), lambda n: (sizes[n] > 0, cuts[n] in sharp))
    for (_, is_sharp), group in ways:
        own = list(group)
        start, end = edges[own[0]], edges[own[-1] + 2]
        if not is_sharp and (fit := _ramp(values[start:end])):
            ramp, squares = fit
            stairs = sum(each.var() * len(each) for each in stretches[own[0] : own[-1] + 2])
            # By the Bayesian criterion: a ramp has three parameters, and each step has two.
            if squares + (3 - 2 * len(own)) * math.log(end - start) * deviation**2 < stairs:
                yield Move(start + ramp.first, start + ramp.last, ramp.size)
                continue
        yield from (Move(cuts[n], cuts[n], sizes[n]) for n in own)


def _ramp(values: Array) -> tuple[Move, float] | None:
    """The best fit that is level, sloped and level again, and its sum of squared errors."""
    count = len(values)
    knots = np.arange(count - 1, -1, -(count // MAX_KNOTS + 1))[::-1]
    hinges = np.maximum(0, np.arange(count) - knots[:, None]).astype(float)
    hinges -= hinges.mean(axis=1, keepdims=True)
    gram, along = hinges @ hinges.T, hinges @ values
    starts, ends = np.nonzero(knots - knots[:, None] >= LEAST_RAMP_NIGHTS)
    if not starts.size:
        return None
    lengths = gram[starts, starts] - 2 * gram[starts, ends] + gram[ends, ends]
    slopes = (along[starts] - along[ends]) / lengths
    best = int((slopes**2 * lengths).argmax())
    first, last = int(knots[starts[best]]), int(knots[ends[best]])
    squares = float(values.var() * count - slopes[best] ** 2 * lengths[best])
    return Move(first + 1, last, float(slopes[best]) * (last - first)), squares
