"""When a part of a point's load is enough. docs/evidence.md has the measurements behind it.

A part tells the time for a token roughly, but its throughput is low and its TTFT high: all users
start at once, and the last ones finish alone.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from infersweep.orchestrator.model.metrics import ATTAINMENT, INTERACTIVITY, THROUGHPUT
from infersweep.orchestrator.model.results import Metrics
from infersweep.orchestrator.model.targets import Target
from infersweep.runners.clients.aiperf_live import Timing
from infersweep.runners.clients.aiperf_output import QUANTILES

# A typical latency is hopeless at this many times its limit, going by at least so many requests.
FAR, LEAST_FAR = 1.25, 8
_TYPICAL = [
    f"{level}_{name}" for level in ("mean", "median") for name in ("tpot", "intvty", "e2el")
]
# Precision is judged from so many requests, and so many for each user.
LEAST_PRECISE, LEAST_ROUNDS = 50, 10
# The figures of these first parts are to be this share of the precision from those of all so far.
PARTS, STEADY = (1 / 2, 2 / 3, 5 / 6), 2 / 3
# So many blocks give a standard error, and this many of those an interval of 95%.
BLOCKS, ERRORS = 5, 2.8


@dataclass(frozen=True)
class Sizer:
    """For one point. `users` is 0 in an open loop, and `planned` None where time ends the load.

    The requests of an `even` load are all alike.
    """

    users: int
    gpus: int
    planned: int | None
    targets: Sequence[Target]
    goodput: Mapping[str, float]
    even: bool

    def hopeless(self, timings: Sequence[Timing]) -> tuple[Target, Metrics] | None:
        """A target that the whole load would miss, and estimates of the point's figures."""
        measured = [each for each in timings if not each.is_warmup]
        # A server may compile kernels for a batch when it first meets one.
        settled = sorted(timings, key=lambda each: each.start)[self.users :]
        for target in (each for each in self.targets if each.is_an_upper_bound_on_load):
            if self._is_lost(target, measured):
                return target, self._estimates(measured)
            if self._is_far_off(target, settled):
                return target, self._estimates(settled)
        return None

    def is_precise(self, timings: Sequence[Timing], precision: float) -> bool:
        """Whether its throughput, its pace and its targets' figures have stopped moving."""
        measured = sorted((t for t in timings if not t.is_warmup), key=lambda each: each.start)
        # Of the latest to start, only the quick ones have ended.
        whole = measured[: len(measured) - self.users]
        needed = (target.requests_needed for target in self.targets)
        if len(whole) < max(LEAST_PRECISE, LEAST_ROUNDS * self.users, *needed):
            return False
        unit, size = self.users or 1, len(whole) // BLOCKS
        parts = [self.figures(whole[: round(len(whole) * x / unit) * unit]) for x in PARTS]
        blocks = [self.figures(whole[n * size : (n + 1) * size]) for n in range(BLOCKS)]
        for name, value in self.figures(whole).items():
            drift = max(abs(part.get(name, 0) - value) for part in parts) / STEADY
            scatter = np.std([block.get(name, 0) for block in blocks], ddof=1)
            if max(drift, ERRORS * scatter / math.sqrt(BLOCKS)) > precision * value:
                return False
        return True

    def _is_lost(self, target: Target, measured: Sequence[Timing]) -> bool:
        """For certain: more requests have missed already than its share of all allows."""
        if not self.planned:
            return False
        if target.metric == ATTAINMENT:
            missed = sum(not self._is_good(each) for each in measured)
            return (self.planned - missed) / self.planned < target.value
        if not (share := QUANTILES.get(target.metric.partition("_")[0])):
            return False
        missed = sum(x > _limit(target) for x in _latencies(measured, target.metric))
        return missed >= self.planned - math.floor(share * (self.planned - 1))

    def _is_far_off(self, target: Target, settled: Sequence[Timing]) -> bool:
        if not (self.even and self.users and target.metric in _TYPICAL):
            return False
        found = _latencies(settled, target.metric)
        enough = len(found) >= max(LEAST_FAR, self.users)
        return enough and float(min(np.median(found), np.mean(found))) > FAR * _limit(target)

    def _estimates(self, timings: Sequence[Timing]) -> Metrics:
        """Its throughput is by Little's law, which a gap after the warm-up does not spoil."""
        figures = self._statistics(timings, [INTERACTIVITY, *(t.metric for t in self.targets)])
        if self.users and self.even:
            busy = sum(each.end - each.start for each in timings)
            figures[THROUGHPUT] = self.users * sum(t.tokens for t in timings) / busy / self.gpus
        return figures

    def figures(self, timings: Sequence[Timing]) -> dict[str, float]:
        """As if these requests had been the whole load."""
        span = max(each.end for each in timings) - min(each.start for each in timings)
        names = [INTERACTIVITY, "mean_e2el", *(target.metric for target in self.targets)]
        throughput = sum(each.tokens for each in timings) / span / self.gpus
        return {THROUGHPUT: throughput, **self._statistics(timings, names)}

    def _statistics(self, timings: Sequence[Timing], names: Sequence[str]) -> dict[str, float]:
        found = {}
        for name in names:
            if name == ATTAINMENT:
                found[name] = sum(map(self._is_good, timings)) / len(timings)
            elif latencies := _latencies(timings, name):
                share = QUANTILES.get(name.partition("_")[0])
                seconds = float(np.quantile(latencies, share) if share else np.mean(latencies))
                found[name] = 1 / seconds if name.endswith("_intvty") else seconds
        return found

    def _is_good(self, timing: Timing) -> bool:
        return all(timing.latencies.get(name, 0) <= most for name, most in self.goodput.items())


def _latencies(timings: Sequence[Timing], metric: str) -> list[float]:
    name = metric.rpartition("_")[2].replace("intvty", "tpot")
    return [each.latencies[name] for each in timings if name in each.latencies]


def _limit(target: Target) -> float:
    """In seconds."""
    return 1 / (target.value or math.ulp(1)) if target.metric.endswith("_intvty") else target.value
