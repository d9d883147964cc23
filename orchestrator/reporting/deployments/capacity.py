"""How many replicas of a measured server a rate of requests needs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.model import ranking
from infersweep.orchestrator.results.lookup import name_of
from infersweep.orchestrator.results.rows import Row
from infersweep.orchestrator.runs.logs import count

# The share of each replica's measured rate that is left unused, for bursts and uneven balancing.
HEADROOM = 0.2
_OPTION = Where("--rate")


@dataclass(frozen=True)
class Capacity:
    """`rate` is the traffic, and `each` what one replica carried, both in requests a second.

    `price` is for a GPU-hour.
    """

    point: Row
    rate: float
    each: float
    price: float | None

    @property
    def replicas(self) -> int:
        return math.ceil(round(self.rate / (self.each * (1 - HEADROOM)), 9))

    def lines(self) -> Iterator[str]:
        point, gpus = self.point, self.replicas * self.point.gpus
        cost = "--price gives the cost of an hour."
        if self.price is not None:
            cost = f"An hour costs ${gpus * self.price:,.2f}, at ${self.price:,.2f} a GPU-hour."
        needs = f"{count(self.replicas, 'replica')} and {count(gpus, 'GPU')}"
        yield f"{self.rate:g} req/s need {needs}. {cost}"
        within = "within the targets" if point.targets else "with no latency target set"
        spare = 1 - self.rate / (self.replicas * self.each)
        yield (
            f"A replica carried {self.each:.3g} req/s {within}. At least {HEADROOM:.0%} of that is "
            f"kept as headroom, here {spare:.0%}."
        )
        if point.pace.is_open:
            yield "That rests on an open loop, in which requests come when they are due."
        else:
            yield (
                "That rests on a closed loop, whose users wait for their answers, which flatters "
                "the tails of latency. Measure a `request_rate` to be sure."
            )


def capacity_for(point: Row, rate: float, price: float | None) -> Capacity:
    """`point` has its repeats merged."""
    if not 0 < rate < math.inf:
        raise refuse(_OPTION, "is not above zero; give requests a second, as in 200")
    carried = point.metrics.get("request_throughput")
    if not (carried and point.is_sound and ranking.meets(point, point.targets)):
        message = f"{name_of(point)} has no sound result within its targets; name a point that has"
        raise refuse(_OPTION, message)
    # Arrivals are random, so a point may get through more than the rate that it stands for.
    return Capacity(point, rate, min(carried, point.request_rate or carried), price)
