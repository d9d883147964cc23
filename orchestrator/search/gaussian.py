"""A Gaussian process over the paces of several curves, which may also have hints to go by."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

# The standard deviation of the logarithm of one measurement: on a quiet machine, and on others.
NOISES = (0.01, 0.04, 0.12)
# How far hints may be off: all alike, each curve's alike, and each on its own.
DOUBTS = ((0.1, 0.1, 0.01), (0.1, 0.1, 0.05), (0.5, 0.3, 0.05), (0.5, 1, 0.05), (0.5, 0.5, 0.5))
# Hints are credible if each curve's are off by no more than this.
CREDIBLE = 0.1
# The stated spread of a belief weighs as much as this many observations.
CONVICTION = 3
# A noisier machine has to explain the observations this much better, as a log-likelihood.
RELUCTANCE = 2


@dataclass(frozen=True)
class Places:
    """Paces of curves, with an entry for each in every array. All but the last three are logs.

    `users` are those of one rank, and `strain` grows with them once they fill a batch. The
    `guess` is at the time for a token.
    """

    users: Array
    strain: Array
    gpus: Array
    ranks: Array
    guess: Array
    disaggregated: Array
    curve: Array
    traits: Array  # with a column for each key

    def pick(self, index: object) -> Self:
        return type(self)(*(column[index] for column in vars(self).values()))

    def join(self, other: Self) -> Self:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*map(np.concatenate, pairs))


@dataclass(frozen=True)
class Belief:
    """What is expected of a quantity before it is measured. Both functions broadcast."""

    mean: Callable[[Places], Array]
    covariance: Callable[[Places, Places], Array]

    def among(self, rows: Places, columns: Places) -> Array:
        return self.covariance(rows.pick(np.s_[:, None]), columns.pick(np.s_[None]))


class GaussianProcess:
    """A belief, after the `values` at some places. Those of `hinted` places are only hints.

    How noisy the machine is and how good the hints are is judged by what explains them best.
    """

    def __init__(self, belief: Belief, at: Places, values: Array, hinted: Array) -> None:
        known = np.isfinite(values)
        at, hinted = at.pick(known), hinted[known]
        self._belief, self._at = belief, at
        surprise, covariance = values[known] - belief.mean(at), belief.among(at, at)
        both, together = np.outer(hinted, hinted), np.equal.outer(at.curve, at.curve)
        fits = []
        for common, of_a_curve, own in DOUBTS if hinted.any() else DOUBTS[:1]:
            doubt = both * (common**2 + together * of_a_curve**2)
            for step, noise in enumerate(NOISES):
                scatter = np.diag(np.where(hinted, own, noise) ** 2)
                root = np.linalg.cholesky(covariance + doubt + scatter)
                white = np.linalg.solve(root, surprise)
                misfit = np.log(np.diag(root)).sum() + white @ white / 2 + step * RELUCTANCE
                fits.append((misfit, root, white, of_a_curve))
        _, root, self._white, of_a_curve = min(fits, key=lambda fit: fit[0])
        self.is_credible = of_a_curve <= CREDIBLE
        self._whiten = np.linalg.inv(root)
        # Observations that surprise it widen its spread. Those that do not, leave it.
        surprised = (CONVICTION + self._white @ self._white) / (CONVICTION + len(surprise))
        self._widening = math.sqrt(max(1, surprised))

    def draw(self, at: Places, chances: Array) -> Array:
        """A row for each place, with a value for each of the standard deviates in `chances`."""
        bearing = self._belief.among(at, self._at) @ self._whiten.T
        mean = self._belief.mean(at) + bearing @ self._white
        variance = self._belief.covariance(at, at) - (bearing**2).sum(axis=1)
        spread = self._widening * np.sqrt(variance.clip(min=0))
        return np.asarray(mean[:, None] + np.outer(spread, chances))
