"""Made-up servers with eight flags of three values, of which the recipe has the first.

A family draws a function from the flags' values to the logarithm of a server's speed, which is
None where the server does not start.
"""

import itertools
import math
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


# The tuning's numbers were chosen on the families above, and never on those below.


def lone(draw):
    """One flag can nearly double it. Two others matter a little, and interact with the first."""
    first, *others = _some_values(draw, 3)
    mains = _mains(draw, [0.05 * (flag in dict(others)) for flag in range(FLAGS)])
    mains[first[0]][first[1]] = draw.uniform(0.3, 0.64)
    return _additive(mains, [(first, other, draw.gauss(0, 0.05)) for other in others])


def even(draw):
    """All eight flags matter alike, and four pairs interact."""
    pairs = [(*_some_values(draw, 2), draw.gauss(0, 0.04)) for _ in range(4)]
    return _additive(_mains(draw, [0.1] * FLAGS), pairs)


def ridged(draw):
    """Four flags have a best value, and that of two of them moves with one of the others."""
    flags, bests = draw.sample(range(FLAGS), 4), [draw.uniform(0, 2) for _ in range(4)]

    def speed(x):
        a, b, c, d = (x[flag] - best for flag, best in zip(flags, bests, strict=True))
        return -0.08 * ((a - b / 2) ** 2 + b**2 + (c + d / 2) ** 2 + d**2)

    return speed


def staged(draw):
    """A request spends time in three stages, and two flags scale each stage's."""
    flags, factors = draw.sample(range(FLAGS), 6), _mains(draw, [0.3] * FLAGS)
    stages = [(draw.uniform(0.2, 1), flags[n : n + 2]) for n in (0, 2, 4)]
    return lambda x: (
        -math.log(sum(time * math.exp(sum(factors[f][x[f]] for f in own)) for time, own in stages))
    )


def paired(draw):
    """Two values gain only together, and each loses a little alone. Two other flags matter."""
    *pair, (one, _), (other, _) = _some_values(draw, 4)
    mains = _mains(draw, [0.12 * (flag in (one, other)) for flag in range(FLAGS)])
    for flag, value in pair:
        mains[flag][value] = -0.02
    return _additive(mains, [(*pair, 0.16)])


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
