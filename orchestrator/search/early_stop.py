"""When a part of a point's load shows that it will miss a target."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from infersweep.orchestrator.model.metrics import ATTAINMENT, INTERACTIVITY, THROUGHPUT, split_class
from infersweep.orchestrator.model.results import Metrics
from infersweep.orchestrator.model.targets import Target
from infersweep.runners.clients.aiperf.figures import QUANTILES
from infersweep.runners.clients.aiperf.live import Timing
from infersweep.runners.clients.aiperf.schedule import MeasuredRange

# A typical latency is hopeless at this many times its limit, going by at least so many requests.
FAR, LEAST_FAR = 1.25, 8
_TYPICAL = [
    f"{level}_{name}" for level in ("mean", "median") for name in ("tpot", "intvty", "e2el")
]


@dataclass(frozen=True)
class EarlyVerdict:
    """Judges a running point. `users` is 0 in an open loop; `planned` is None in a timed load.

    The requests of an `even` load are all alike. Each of a mix's `classes` is judged on its own.
    """

    users: int
    gpus: int
    planned: int | None
    targets: Sequence[Target]
    goodput: Mapping[str, float]
    even: bool
    classes: Mapping[str, "EarlyVerdict"] = field(default_factory=dict)

    def hopeless(
        self, timings: Sequence[Timing], window: MeasuredRange
    ) -> tuple[Target, Metrics] | None:
        """A target that the whole load would miss, and estimates of the point's figures."""
        measured = [each for each in timings if window.holds(each.number)]
        # A server may compile kernels for a batch when it first meets one.
        settled = sorted(timings, key=lambda each: each.start)[self.users :]
        for target in (each for each in self.targets if each.is_an_upper_bound_on_load):
            if self._is_lost(target, measured):
                return target, self._estimates(measured)
            if self._is_far_off(target, settled):
                return target, self._estimates(settled)
        return None

    def _is_lost(self, target: Target, measured: Sequence[Timing]) -> bool:
        """Whether so many requests have missed already that the target cannot be met."""
        if name := target.load_class:
            whole = replace(target, metric=target.base)
            return self.classes[name]._is_lost(whole, _of_class(name, measured))
        if not self.planned:
            return False
        if target.metric == ATTAINMENT:
            missed = sum(not self._is_good(each) for each in measured)
            return (self.planned - missed) / self.planned < target.value
        if not (share := QUANTILES.get(target.metric.partition("_")[0])):
            return False
        missed = sum(x > target.seconds for x in _latencies(measured, target.metric))
        return missed >= self.planned - math.floor(share * (self.planned - 1))

    def _is_far_off(self, target: Target, settled: Sequence[Timing]) -> bool:
        if not (self.even and self.users and target.metric in _TYPICAL):
            return False
        found = _latencies(settled, target.metric)
        enough = len(found) >= max(LEAST_FAR, self.users)
        return enough and float(min(np.median(found), np.mean(found))) > FAR * target.seconds

    def _estimates(self, timings: Sequence[Timing]) -> Metrics:
        """Its throughput is by Little's law, which a gap after the warm-up does not spoil."""
        figures = self._statistics(timings, [INTERACTIVITY, *(t.metric for t in self.targets)])
        if self.users and self.even:
            busy = sum(each.end - each.start for each in timings)
            figures[THROUGHPUT] = self.users * sum(t.tokens for t in timings) / busy / self.gpus
        return figures

    def _statistics(self, timings: Sequence[Timing], names: Sequence[str]) -> dict[str, float]:
        found = {}
        for name in names:
            load_class, base = split_class(name)
            own = _of_class(load_class, timings)
            if base == ATTAINMENT and own:
                found[name] = sum(map(self._is_good, own)) / len(own)
            elif latencies := _latencies(own, base):
                share = QUANTILES.get(base.partition("_")[0])
                seconds = float(np.quantile(latencies, share) if share else np.mean(latencies))
                found[name] = 1 / seconds if name.endswith("_intvty") else seconds
        return found

    def _is_good(self, timing: Timing) -> bool:
        limits = self.classes.get(timing.load_class, self).goodput
        return all(timing.latencies.get(name, 0) <= most for name, most in limits.items())


def _of_class(name: str, timings: Sequence[Timing]) -> list[Timing]:
    return [each for each in timings if name in ("", each.load_class)]


def _latencies(timings: Sequence[Timing], metric: str) -> list[float]:
    name = metric.rpartition("_")[2].replace("intvty", "tpot")
    return [each.latencies[name] for each in timings if name in each.latencies]
