"""What is expected of a server before it is measured. Every quantity is a logarithm.

The numbers of `TPOT` were fitted to published sweeps by maximum likelihood, and the others are
set by hand. docs/evidence.md says on which sweeps, and how they fare on the rest.
"""

import math
from collections.abc import Sequence

import numpy as np

from infersweep.orchestrator.model.search import Curve
from infersweep.orchestrator.search.gaussian import Array, Belief, Places

# So many users fill the batch of a rank that does not prefill.
FULL_BATCH = 200
# The seconds for a token, by which a rate becomes a number of users.
USUAL_TPOT = 0.02


def places(curves: Sequence[Curve], numbers: Sequence[int], levels: Sequence[float]) -> Places:
    """What the model knows of each of the levels, on the curve with the matching number."""
    keys, rows = sorted({key for curve in curves for key in curve.traits}), []
    codes: dict[str | None, int] = {}
    for curve in curves:
        size, work = curve.size, curve.work
        users = (USUAL_TPOT * work.osl if curve.is_open else 1) / size.workers / size.ranks**0.85
        prefill = 1 if size.disaggregated else 1 + work.isl / work.osl
        traits = (codes.setdefault(curve.traits.get(key), len(codes)) for key in keys)
        rows.append((users, prefill, size.worker_gpus, size.ranks, size.disaggregated, *traits))
    index = np.array(numbers, dtype=int)
    table = np.array(rows, dtype=float)[index]
    each, prefills, gpus, ranks, disaggregated = table[:, :5].T
    load = each * np.array(levels)
    return Places(
        users=np.log(load),
        strain=np.log1p(load * prefills / FULL_BATCH),
        gpus=np.log(gpus / 4),
        ranks=np.log(ranks),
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


def _tpot_covariance(a: Places, b: Places) -> Array:
    strain = (a.strain - 0.5) * (b.strain - 0.5)
    alike = _smooth(a.users, b.users, 1.7) * _smooth(a.gpus, b.gpus, 1.6)
    of_all = 0.7**2 + strain * (0.25**2 + 0.15**2 * a.gpus * b.gpus) + 0.13**2 * alike
    of_a_trait = 0.35**2 * (1 + strain)
    own = 0.06**2 + 0.09**2 * strain + 0.045**2 * _rough(a.users, b.users, 2)
    return np.asarray(of_all + _shared_traits(a, b) * of_a_trait + (a.curve == b.curve) * own)


# The time for a token.
TPOT = Belief(_tpot_mean, _tpot_covariance)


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
DECODING = drifting(level=1, spread=0.025, apart=6, mean=-0.05)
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
