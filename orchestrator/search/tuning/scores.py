"""A server's score: its throughput at its best pace within the targets, from a few noisy points.

The best of its measurements would favour the server that was measured most. So straight lines are
fitted around that one, and read where the first target gives way. All is in logarithms.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from infersweep.orchestrator.model.metrics import THROUGHPUT
from infersweep.orchestrator.model.ranking import all_met
from infersweep.orchestrator.model.search import Curve, Trial
from infersweep.orchestrator.model.targets import Target
from infersweep.orchestrator.search.forecast import badness, limit_of
from infersweep.orchestrator.search.gaussian import Array

# The noise of a measurement until some are repeated, and as how many repeats that counts.
USUAL_NOISE, CONVICTION = 0.02, 2
# A score may be off by so many of its errors.
ERRORS = 2
# Two starts of one server differ by this much.
OF_A_START = 0.007
# Throughput and latency are each expected to grow by this power of the pace, give or take.
SLOPE, DOUBT, LEAST_SLOPE = 0.5, 0.25, 0.1
# A curve leaves its straight line by this, times the square of the distance.
BEND = 0.15
# A line is read at no more than so many times the pace that it is fitted around, or that part.
REACH = 2.5
# Throughput has levelled off if a pace so many times lighter than the best has this share of it.
APART, FLAT = 1.3, 0.95


@dataclass(frozen=True)
class Score:
    """It is reached at that `level`. At a pace above all that were tried, it may reach `hope`.

    `aim` is the pace that would show that. It `is_bound` if a target is to give way there.
    """

    value: float
    error: float
    level: float
    hope: float
    aim: float
    is_bound: bool = False

    @property
    def throughput(self) -> float:
        return math.exp(self.value)


@dataclass(frozen=True)
class _Line:
    """Its `error` is that where it is best known."""

    height: float
    slope: float
    error: float


def noise_in(trials: Iterable[Trial]) -> float:
    repeats = defaultdict(list)
    for trial in (t for t in trials if not t.trouble and t.metrics.get(THROUGHPUT)):
        repeats[trial.curve, trial.level].append(math.log(trial.metrics[THROUGHPUT]))
    squares = sum(len(own) * statistics.pvariance(own) for own in repeats.values())
    count = sum(len(own) - 1 for own in repeats.values())
    return math.sqrt((CONVICTION * USUAL_NOISE**2 + squares) / (CONVICTION + count))


def score_of(
    curve: Curve, targets: Sequence[Target], trials: Sequence[Trial], noise: float
) -> Score | None:
    """None if no trial has the figures, or if the lightest pace has missed a target."""
    names = {THROUGHPUT, *(target.metric for target in targets)}
    broke = min(
        (t.level for t in trials if t.trouble and names - t.metrics.keys()), default=math.inf
    )
    trials = [t for t in trials if t.level < broke and t.metrics.keys() >= names]
    passed = [t for t in trials if not t.trouble and all_met(targets, t.metrics)]
    if not passed and min((trial.level for trial in trials), default=0) <= curve.rungs[0]:
        return None
    best = max(passed, key=_throughput) if passed else min(trials, key=lambda trial: trial.level)
    seen = max(trial.level for trial in trials if trial.level < APART * best.level)
    others = (t for t in passed if not 1 / APART < t.level / best.level < APART)
    if any(t.level > best.level or _throughput(t) > FLAT * _throughput(best) for t in others):
        return _read(targets, trials, noise, best.level, seen, seen)
    top = min(math.sqrt(broke * best.level), max([*curve.rungs, *(x for _, x in curve.spans)]))
    rough = _read(targets, trials, noise, best.level, seen, top)
    missed = min((t.level for t in trials if t.level > best.level and t not in passed), default=0)
    if not rough.is_bound:
        return rough
    return _read(targets, trials, noise, min(rough.aim, max(seen, missed)), max(seen, missed), top)


def _throughput(trial: Trial) -> float:
    return trial.metrics[THROUGHPUT]


def _read(
    targets: Sequence[Target],
    trials: Sequence[Trial],
    noise: float,
    centre: float,
    seen: float,
    top: float,
) -> Score:
    """From lines around the `centre`. They hold up to the level `seen`, and may up to the `top`."""
    steps = np.log([trial.level / centre for trial in trials])
    throughput = _fitted(steps, [math.log(_throughput(trial)) for trial in trials], noise)
    edge, vagueness = math.inf, 0.0
    for target in (target for target in targets if target.is_an_upper_bound_on_load):
        limit = limit_of(target)
        excess = _fitted(steps, [badness(target.metric, t.metrics) - limit for t in trials], noise)
        slope = max(LEAST_SLOPE, excess.slope)
        edge, vagueness = min((edge, vagueness), (-excess.height / slope, excess.error / slope))
    edge, reach = max(edge, -math.log(REACH)), math.log(min(REACH, top / centre))
    reached, rise = min(edge, math.log(seen / centre)), max(0, throughput.slope)
    binds = edge <= reached + vagueness
    doubts = (throughput.error, OF_A_START, DOUBT * float(np.abs(steps - reached).min()))
    return Score(
        value=throughput.height + rise * reached,
        error=math.hypot(*doubts, rise * vagueness * binds),
        level=centre * math.exp(reached),
        hope=throughput.height + rise * max(reached, min(edge, reach)),
        aim=centre * math.exp(min(edge, reach)),
        is_bound=edge < reach,
    )


def _fitted(steps: Array, figures: Sequence[float], noise: float) -> _Line:
    """By least squares, in which far points count for little and the usual slope for some."""
    known = np.isfinite(figures)
    steps, values = steps[known], np.array(figures)[known]
    weights = 1 / np.hypot(noise, BEND * steps**2)
    rows = np.vstack([np.column_stack([weights, weights * steps]), [0, 1 / DOUBT]])
    height, slope = np.linalg.lstsq(rows, np.append(weights * values, SLOPE / DOUBT), None)[0]
    return _Line(float(height), float(slope), 1 / math.sqrt((weights**2).sum() or 1))
