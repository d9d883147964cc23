"""What each change does to throughput, going by all the servers that have been measured.

It is a Gaussian process, in which each key has an effect and each pair of keys a smaller one.
Whether a key matters at all is not known, so it is averaged over guesses that fit the scores.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from infersweep.orchestrator.model.tuning import Setup
from infersweep.orchestrator.search.gaussian import Array
from infersweep.orchestrator.search.tuning.scores import Score

# The spread of a key's effects on the logarithm of throughput, with the chance of each.
SPREADS = {0.001: 0.45, 0.04: 0.35, 0.2: 0.2}
# That of a pair, as a share of the two keys' own.
TIES = {0.05: 0.4, 0.2: 0.4, 0.6: 0.2}
# That between the servers that a recipe lists, and that of a key's effects from one to another.
OF_THE_BASES, ELSEWHERE = 0.3, 0.08
# That between two starts of one server, beyond what its score allows for.
JITTERS = {0.0: 0.7, 0.02: 0.3}
GUESSES, SWEEPS, SEED = 24, 4, 0

TINY = 1e-9


class Effects:
    """The `pending` servers are being measured, so that little is left to learn of their like."""

    def __init__(
        self, keys: Sequence[str], scores: Mapping[Setup, Score], pending: Sequence[Setup] = ()
    ) -> None:
        self._keys, self._codes = keys, dict[str | None, int]()
        self._home = max(scores, key=lambda setup: (not setup.tweaks, scores[setup].value)).base
        values = np.array([score.value for score in scores.values()])
        self._middle = float(np.median(values))
        errors = np.array([score.error for score in scores.values()])
        self._usual_error = float(np.median(errors))
        self._seen = self._coded(list(scores))
        self._guesses = _guesses(_alike(self._seen, self._seen), values - self._middle, errors)
        self._condition(values - self._middle, errors)
        if pending:
            expected = self._posterior(self._coded(pending))[0]
            self._seen = self._coded([*scores, *pending])
            every = np.hstack([np.tile(values - self._middle, (GUESSES, 1)), expected])
            self._condition(every, np.append(errors, [errors.min()] * len(pending)))

    def expected(self, setups: Sequence[Setup]) -> Array:
        """The score of each."""
        return np.asarray(self._middle + self._posterior(self._coded(setups))[0].mean(axis=0))

    def chance(self, setup: Setup, other: Setup) -> float:
        """That the first has the higher score."""
        at = self._coded([setup, other])
        means, covariances = self._posterior(at)[0], self._among(at, at)
        variance = covariances[:, 0, 0] + covariances[:, 1, 1] - 2 * covariances[:, 0, 1]
        return float(_below((means[:, 0] - means[:, 1]) / np.sqrt(variance.clip(min=TINY))).mean())

    def lessons(self, trials: Sequence[Setup], leader: Setup, rivals: Sequence[Setup]) -> Array:
        """What measuring each is expected to add, by showing that rivals beat the leader or not."""
        at, compared = self._coded(trials), self._coded([leader, *rivals])
        means, bearing = self._posterior(compared)[0], self._posterior(at)[1]
        prior = _covariance(self._guesses, _planes(at.T[..., None], at.T[..., None]))[..., 0]
        scatter = _scatter(self._guesses, np.array([self._usual_error]))[:, 0]
        spread = np.sqrt(prior - (bearing**2).sum(axis=-1) + scatter)
        ties = self._among(compared, at)
        # How far the measurement is apt to move the belief in each rival's lead.
        shift = (np.abs(ties[:, 1:] - ties[:, :1]) / spread[:, None]).clip(min=TINY)
        z = -np.abs(means[:, 1:] - means[:, :1])[..., None] / shift
        gains = shift * (z * _below(z) + np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi))
        return np.asarray(gains.sum(axis=1).mean(axis=0))

    def _among(self, rows: NDArray[np.int_], columns: NDArray[np.int_]) -> Array:
        explained = self._posterior(rows)[1] @ self._posterior(columns)[1].swapaxes(1, 2)
        return np.asarray(_covariance(self._guesses, _alike(rows, columns)) - explained)

    def _condition(self, values: Array, errors: Array) -> None:
        covariance = _covariance(self._guesses, _alike(self._seen, self._seen))
        self._whiten = np.linalg.inv(
            np.linalg.cholesky(covariance + _scatter(self._guesses, errors))
        )
        self._white = self._whiten @ values[..., None]

    def _posterior(self, at: NDArray[np.int_]) -> tuple[Array, Array]:
        """For each guess: the mean at each place, and how the whitened scores bear on that."""
        bearing = _covariance(self._guesses, _alike(at, self._seen)) @ self._whiten.swapaxes(1, 2)
        return (bearing @ self._white)[..., 0], bearing

    def _coded(self, setups: Sequence[Setup]) -> NDArray[np.int_]:
        rows = []
        for setup in setups:
            values = map(dict(setup.tweaks).get, self._keys)
            rows.append(
                [
                    setup.base - self._home,
                    *(self._codes.setdefault(x, len(self._codes)) for x in values),
                ]
            )
        return np.array(rows)


def _alike(rows: NDArray[np.int_], columns: NDArray[np.int_]) -> Array:
    return _planes(rows.T[:, :, None], columns.T[:, None, :])


def _planes(these: NDArray[np.int_], those: NDArray[np.int_]) -> Array:
    """For the base and each key, whether two servers have the same.

    A last plane counts the keys that they share on any base but the best, which has the code 0.
    """
    same = np.asarray(these == those, dtype=float)
    return np.concatenate([same, [same[0] * (these[0] != 0) * same[1:].sum(axis=0)]])


def _covariance(guesses: Array, alike: Array) -> Array:
    """A guess has the spread of each key, and then the tie and the jitter."""
    spreads, tie, same = guesses[:, :-2], guesses[:, -2, None, None], alike[:-1]
    single = np.tensordot(spreads**2, same, 1)
    paired = tie**2 * (np.tensordot(spreads, same, 1) ** 2 - single) / 2
    return np.asarray(1 + single + paired + ELSEWHERE**2 * alike[-1])


def _scatter(guesses: Array, errors: Array) -> Array:
    return np.asarray(np.eye(len(errors)) * (errors**2 + guesses[:, -1, None, None] ** 2))


def _guesses(alike: Array, values: Array, errors: Array) -> Array:
    """Draws them by Gibbs sampling, in one chain each."""
    draw, priors = np.random.default_rng(SEED), [*[SPREADS] * (len(alike) - 2), TIES, JITTERS]
    first = [draw.choice(list(prior), GUESSES, p=list(prior.values())) for prior in priors]
    guesses = np.column_stack([np.full(GUESSES, OF_THE_BASES), *first])
    for column, prior in list(enumerate(priors, 1)) * SWEEPS:
        options = np.repeat(guesses, len(prior), axis=0)
        options[:, column] = np.tile(list(prior), GUESSES)
        fits = _likelihoods(_covariance(options, alike) + _scatter(options, errors), values)
        odds = fits.reshape(GUESSES, -1) + np.log(list(prior.values()))
        guesses[:, column] = np.array(list(prior))[(odds + draw.gumbel(size=odds.shape)).argmax(1)]
    return guesses


def _likelihoods(covariances: Array, values: Array) -> Array:
    """As logarithms. The last row of a bordered Cholesky factor has the whitened values."""
    count, size = len(covariances), len(values)
    bordered = np.empty((count, size + 1, size + 1))
    bordered[:, :size, :size], bordered[:, size, size] = covariances, 1e12
    bordered[:, size, :size] = bordered[:, :size, size] = values
    roots = np.linalg.cholesky(bordered)
    spread = np.log(roots.diagonal(axis1=1, axis2=2)[:, :size]).sum(axis=1)
    return np.asarray(-spread - (roots[:, size, :size] ** 2).sum(axis=1) / 2)


def _below(z: Array) -> Array:
    """The normal distribution's share below so many deviations, to three places."""
    return np.asarray(0.5 + np.tanh(math.sqrt(2 / math.pi) * z * (1 + 0.044715 * z**2)) / 2)
