"""What a curve's own trials say of its throughput elsewhere, where a smooth model cannot.

A server whose batch is full makes further users queue. Its throughput then turns flat at that
knee, and even dips just past it, since the last few requests run in a round of their own.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from infersweep.orchestrator.model.metrics import THROUGHPUT
from infersweep.orchestrator.model.ranking import median_of
from infersweep.orchestrator.model.results import Metrics
from infersweep.orchestrator.model.search import Curve, Trial
from infersweep.orchestrator.search.flow import answered

# Users may be queueing if less than this share of them is being answered, or this part of the
# share at a lower pace.
QUEUEING, FALLING = 0.8, 0.94
# The dip is at most one measured round, or so many of all rounds with the warm-up.
DIP = 1.5
# By so much may two measurements of one throughput differ, as a logarithm.
NOISE = 0.015


@dataclass(frozen=True)
class _Seen:
    """`share` is that of its users who were being answered, on average."""

    level: float
    throughput: float
    share: float

    @property
    def queues(self) -> bool:
        return self.share < QUEUEING

    def slope_from(self, lower: "_Seen") -> float:
        """The steepest that noise allows, between logarithms."""
        gain = math.log(self.throughput / lower.throughput) + NOISE
        return gain / math.log(self.level / lower.level)


class ThroughputBounds:
    def __init__(self, curve: Curve, tried: Mapping[float, Sequence[Trial]]) -> None:
        self._curve, self._seen = curve, list[_Seen]()
        for level, trials in sorted(tried.items()):
            if (metrics := median_of([trial.metrics for trial in trials])).get(THROUGHPUT):
                self._seen.append(_Seen(level, metrics[THROUGHPUT], self._share(level, metrics)))

    def most(self, level: float) -> float:
        """No more than at a knee or a neighbour, or than the slope so far would reach.

        Real curves have peaks and second winds, so a rung is bound only well inside a queue.
        """
        below, above = self._around(level)
        if not (nearest := next(iter(above or below[-1:]), None)):
            return math.inf
        is_deep = nearest.queues and level > 2 * nearest.share * nearest.level
        if level in self._curve.rungs and not is_deep:
            return math.inf
        if above:
            return max(self.at_a_knee(level), *(x.throughput for x in (*below[-1:], nearest)))
        slope = min(map(nearest.slope_from, below[:-1]), default=math.inf)
        if slope >= 1:
            return math.inf
        return float(nearest.throughput * (level / nearest.level) ** max(0, slope))

    def at_a_knee(self, level: float) -> float:
        """Its throughput if users begin to queue right there. 0 if no trial suggests that."""
        below, above = self._around(level)
        if not (above and _is_past_the_knee(past := above[0], below)):
            return 0
        served = past.level * past.share
        slopes = [each.throughput / each.level for each in below[-1:]]
        rising = level * min([*slopes, past.throughput / served])
        # The peak before the dip is looked for by bisection, and only below the first such trial.
        lowest = max([served, *(each.level for each in below)])
        peak = past.throughput * (1 + DIP * past.share / self._curve.work.rounds)
        is_first = not (below and _is_past_the_knee(below[-1], below[:-1]))
        if is_first and rising <= peak and level <= math.ceil(math.sqrt(lowest * past.level)):
            return rising
        return min(rising, past.throughput)

    def _share(self, level: float, metrics: Metrics) -> float:
        """The share of its users that were being served."""
        return 1 if self._curve.is_open else (answered(self._curve, metrics) or level) / level

    def _around(self, level: float) -> tuple[list[_Seen], list[_Seen]]:
        below = [each for each in self._seen if each.level < level]
        return below, self._seen[len(below) :]


def _is_past_the_knee(seen: _Seen, lower: Sequence[_Seen]) -> bool:
    return seen.queues or any(seen.share < FALLING * each.share for each in lower)
