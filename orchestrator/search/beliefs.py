"""What is expected of a server before it is measured. Every quantity is a logarithm.

The numbers of `TPOT` were fitted to published sweeps by maximum likelihood, and the others are
set by hand. docs/evidence.md says on which sweeps, and how they fare on the rest.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from infersweep.orchestrator.model.search import Curve
from infersweep.orchestrator.search.gaussian import Array, Belief, Places

# So many users fill the batch of a rank that does not prefill.
FULL_BATCH = 200
# The seconds for a token, by which a rate becomes a number of users.
USUAL_TPOT = 0.02


def places(curves: Sequence[Curve], numbers: Sequence[int], users: Array, guess: Array) -> Places:
    """What the model knows of so many users, each on the curve with the matching number."""
    keys, rows = sorted({key for curve in curves for key in curve.traits}), []
    codes: dict[str | None, int] = {}
    for curve in curves:
        size, work = curve.size, curve.work
        each = 1 / size.workers / size.ranks**0.85
        prefill = 1 if size.disaggregated else 1 + work.isl * (1 - work.reuse) / work.osl
        traits = (codes.setdefault(curve.traits.get(key), len(codes)) for key in keys)
        rows.append((each, prefill, size.worker_gpus, size.ranks, size.disaggregated, *traits))
    index = np.array(numbers, dtype=int)
    table = np.array(rows, dtype=float)[index]
    shares, prefills, gpus, ranks, disaggregated = table[:, :5].T
    load = shares * users
    return Places(
        users=np.log(load),
        strain=np.log1p(load * prefills / FULL_BATCH),
        gpus=np.log(gpus / 4),
        ranks=np.log(ranks),
        guess=np.log(guess),
        disaggregated=disaggregated,
        curve=index.astype(float),
        traits=table[:, 5:],
    )


def _smooth(a: Array, b: Array, reach: float) -> Array:
    """Matérn's kernel of order 3/2."""
    distance = math.sqrt(3) * np.abs(a - b) / reach
    return np.asarray((1 + distance) * np.exp(-distance))


def _rough(a: Array, b: Array, reach: float) -> Array:
    return np.asarray(np.exp(-np.abs(a - b) / reach))


def _shared_traits(a: Places, b: Places) -> Array:
    """Each setting has an effect of its own."""
    return np.asarray((a.traits == b.traits).sum(axis=-1))


def _tpot_mean(at: Places) -> Array:
    return -5.2 + 0.14 * at.users + 0.64 * at.strain - 0.39 * at.gpus + 0.23 * at.ranks


@dataclass(frozen=True)
class Spreads:
    """How far the time for a token may be off, in ways that all servers share and in its own.

    Those of the `strain` grow with it, and `alike` is a wave over the users and the GPUs.
    """

    level: float
    strain: float
    gpus: float
    strain_by_gpus: float
    alike: float
    own: float
    own_strain: float
    own_wave: float

    def __call__(self, a: Places, b: Places) -> Array:
        strain, gpus = (a.strain - 0.5) * (b.strain - 0.5), a.gpus * b.gpus
        alike = _smooth(a.users, b.users, 1.7) * _smooth(a.gpus, b.gpus, 1.6)
        of_all = self.level**2 + self.gpus**2 * gpus + self.alike**2 * alike
        of_all += strain * (self.strain**2 + self.strain_by_gpus**2 * gpus)
        of_a_trait = 0.35**2 * (1 + strain)
        own = self.own**2 + self.own_strain**2 * strain
        own += self.own_wave**2 * _rough(a.users, b.users, 2)
        return np.asarray(of_all + _shared_traits(a, b) * of_a_trait + (a.curve == b.curve) * own)


# The time for a token: with nothing known of the model and the GPU, and with a guess from those.
TPOT = Belief(_tpot_mean, Spreads(0.7, 0.25, 0, 0.15, 0.13, 0.06, 0.09, 0.045))
GUESSED_TPOT = Belief(lambda at: at.guess, Spreads(0.25, 0.15, 0.08, 0.05, 0.08, 0.035, 0.05, 0.04))


def drifting(
    *, level: float, spread: float, apart: float = 1, mean: float = 0, slope: float = 0
) -> Belief:
    """A quantity whose `level` is uncertain for all servers alike, and drifts by `spread`.

    With prefill `apart`, it drifts so many times as far. It rises by `slope` with the users.
    """

    def covariance(a: Places, b: Places) -> Array:
        scale = spread**2 * apart ** (a.disaggregated + b.disaggregated)
        course, own = _smooth(a.users, b.users, 2), 0.3 + 0.7 * _rough(a.users, b.users, 3)
        drift = 0.3 * (1 + course) + (a.curve == b.curve) * own
        # A flag such as a limit on the batch makes requests queue.
        of_traits = _shared_traits(a, b) * min(0.1, 4 * spread) ** 2 * course
        return np.asarray(level**2 + slope**2 * a.users * b.users + scale * drift + of_traits)

    return Belief(lambda at: mean + slope * at.users, covariance)


# What is left of throughput, beside the users and their TPOT: the share of time spent decoding.
DECODING = drifting(level=1, spread=0.025, apart=4, mean=-0.05)
# How far a split is from what the measurements of its workers foretell.
FORETOLD = drifting(level=0.1, spread=0.03)
# What is left of throughput at a rate, where the server keeps up.
KEEPING_UP = drifting(level=2, spread=0.005)
# For each kind of latency: whether it goes with TPOT, and what is left of it then.
LATENCIES = {
    "intvty": (True, drifting(level=0.2, spread=0.06)),
    "tpot": (True, drifting(level=0.2, spread=0.06)),
    "itl": (True, drifting(level=0.7, spread=0.3)),
    "e2el": (True, drifting(level=1.5, spread=0.1, apart=2, mean=5.5)),
    "ttft": (False, drifting(level=1.5, spread=0.6, apart=1.5, mean=-2.5, slope=0.4)),
    "attainment": (False, drifting(level=2, spread=1.5, mean=-6, slope=0.6)),
}
