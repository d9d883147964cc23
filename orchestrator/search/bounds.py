"""What a curve's own trials say of its throughput elsewhere, where a smooth model cannot.

A server whose batch is full makes further users queue. Its throughput then turns flat at once.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from infersweep.orchestrator.model.metrics import INTERACTIVITY, THROUGHPUT
from infersweep.orchestrator.model.repeats import median_of
from infersweep.orchestrator.model.search import Curve, Trial

# Users may be queueing when less than this share of them is being answered.
QUEUEING = 0.8
# By so much may two measurements of one throughput differ, as a logarithm.
NOISE = 0.015


@dataclass(frozen=True)
class _Seen:
    """`served` is how many of its users were being answered, on average."""

    level: float
    throughput: float
    served: float

    @property
    def queues(self) -> bool:
        return self.served < QUEUEING * self.level


class Bounds:
    def __init__(self, curve: Curve, tried: Mapping[float, Sequence[Trial]]) -> None:
        self._rungs, self._seen = curve.rungs, []
        for level, trials in sorted(tried.items()):
            metrics = median_of([trial.metrics for trial in trials])
            if not (throughput := metrics.get(THROUGHPUT)):
                continue
            served = level
            if metrics.get(INTERACTIVITY) and not curve.is_open:
                isl, osl = (
                    metrics.get("mean_isl", curve.work.isl),
                    metrics.get("mean_osl", curve.work.osl),
                )
                served = throughput * curve.size.gpus * osl / (isl + osl) / metrics[INTERACTIVITY]
            self._seen.append(_Seen(level, throughput, served))

    def most(self, level: float) -> float:
        """No more than its better neighbour has, or than the slope so far would reach.

        Real curves have peaks and second winds, so a rung is bound only well inside a queue.
        """
        below, above = self._around(level)
        nearest = above[0] if above else below[-1] if below else None
        if not nearest or (
            level in self._rungs and not (nearest.queues and level > 2 * nearest.served)
        ):
            return math.inf
        if above:
            return max(each.throughput for each in (*below[-1:], nearest))
        slopes = (
            (math.log(nearest.throughput / each.throughput) + NOISE)
            / math.log(nearest.level / each.level)
            for each in below[:-1]
        )
        slope = min(slopes, default=math.inf)
        return (
            nearest.throughput * (level / nearest.level) ** max(0, slope) if slope < 1 else math.inf
        )

    def on_a_plateau(self, level: float) -> float:
        """Its throughput if the users that queue at the next higher trial add nothing. Else 0."""
        below, above = self._around(level)
        if not (above and above[0].queues):
            return 0
        rising = [each.throughput * level / each.level for each in below[-1:]]
        return min(*rising, above[0].throughput, above[0].throughput * level / above[0].served)

    def _around(self, level: float) -> tuple[list[_Seen], list[_Seen]]:
        below = [each for each in self._seen if each.level < level]
        return below, self._seen[len(below) :]
