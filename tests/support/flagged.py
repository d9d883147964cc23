"""Made-up servers with eight flags of three values, of which the recipe has the first.

A family draws a function from the flags' values to the logarithm of a server's speed, which is
None where the server does not start.
"""

import itertools
import random

FLAGS, VALUES = 8, 3
EVERY = list(itertools.product(range(VALUES), repeat=FLAGS))


def _mains(draw, spreads):
    return [[0, *(draw.gauss(0, spread) for _ in range(VALUES - 1))] for spread in spreads]


def _some_values(draw, count):
    return [(flag, draw.randrange(1, VALUES)) for flag in draw.sample(range(FLAGS), count)]


def _additive(mains, pairs):
    def speed(x):
        together = sum(gain for (a, i), (b, j), gain in pairs if x[a] == i and x[b] == j)
        return together + sum(own[value] for own, value in zip(mains, x, strict=True))

    return speed


def few(draw):
    """Three flags matter much and two a little, and two pairs of them interact."""
    flags = draw.sample(range(FLAGS), 5)
    spreads = dict(zip(flags, (0.15, 0.15, 0.15, 0.03, 0.03), strict=True))
    pairs = [
        (*((flag, draw.randrange(VALUES)) for flag in draw.sample(flags, 2)), draw.gauss(0, 0.05))
        for _ in range(2)
    ]
    return _additive(_mains(draw, [spreads.get(flag, 0) for flag in range(FLAGS)]), pairs)


def graded(draw):
    """Each flag matters 0.6 times as much as another, and three pairs interact."""
    spreads = draw.sample([0.25 * 0.6**n for n in range(FLAGS)], FLAGS)
    pairs = [(*_some_values(draw, 2), draw.gauss(0, 0.04)) for _ in range(3)]
    return _additive(_mains(draw, spreads), pairs)


def chained(draw):
    """It is as fast as the slowest of three stages, each with a flag. Two more add to that."""
    flags = draw.sample(range(FLAGS), 5)
    stages = [
        [draw.gauss(0, 0.1) + draw.gauss(0.2 * bool(n), 0.2) for n in range(VALUES)]
        for _ in range(3)
    ]
    rest = _additive(_mains(draw, [0.06 * (flag in flags[3:]) for flag in range(FLAGS)]), [])
    return lambda x: rest(x) + min(own[x[f]] for own, f in zip(stages, flags, strict=False))


def idle(draw):
    """No flag matters."""
    return lambda x: 0


def server_of(family, seed):
    """One value keeps it from starting, and so do two others together."""
    draw = random.Random(f"{family.__name__} {seed}")
    speed = family(draw)
    (flag, value), *pair = _some_values(draw, 3)

    def speed_unless_it_crashes(x):
        crashes = x[flag] == value or all(x[f] == v for f, v in pair)
        return None if crashes else speed(x) - speed((0,) * FLAGS)

    return speed_unless_it_crashes


def top_speed(server):
    return max(speed for x in EVERY if (speed := server(x)) is not None)
