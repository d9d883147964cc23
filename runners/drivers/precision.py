"""How well the requests of a window tell its figures. docs/evidence.md has the trials.

The requests are cut into blocks, in the order in which they were sent, and the scatter of the
blocks gives each figure's margin. Both sides import this module.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

THROUGHPUT, INTERACTIVITY, ATTAINMENT = "tput_per_gpu", "median_intvty", "slo_attainment"
LEAST_BLOCKS, MOST_BLOCKS = 4, 20
Z_95 = 1.96
# A beginning is slow if it exceeds the end by so many steps between blocks, or by this factor.
STEPS, FAR = 4, 1.5
# A request that takes fewer seconds longer is within a timer's jitter.
JITTER = 0.01
# A load at a rate ends early only while its requests so far have kept the rate this well.
RATE_KEPT = 0.01

Array = NDArray[np.float64]
Columns = Mapping[str, Sequence[float]]


@dataclass(frozen=True)
class Estimate:
    """The true figure is between `low` and `high`, with 95% confidence."""

    value: float
    low: float
    high: float

    @property
    def margin(self) -> float:
        """As a share of the value."""
        return max(self.high - self.value, self.value - self.low) / (self.value or math.inf)


@dataclass(frozen=True, kw_only=True)
class Judge:
    """For a load in which `users` always have a request in flight, or else one at a `rate`.

    It may have neither. `targets` has the limit of each metric that a target names. Such a metric
    has to be as precise as the others, unless it `may_decide` and is clearly on one side.
    """

    users: int = 0
    rate: float | None = None
    precision: float = 0
    targets: Mapping[str, float] = field(default_factory=dict)
    goodput: Mapping[str, float] = field(default_factory=dict)
    may_decide: bool = False

    def unsettled(self, requests: Columns) -> int:
        """How many of the first ones met a server that was still warming up."""
        if not (blocks := self._blocks(_arrays(requests))):
            return 0
        paces = np.array([_pace(block) for block in blocks])
        settled, step = paces[-2:].mean(), np.median(np.abs(np.diff(paces)))
        jitter = settled * JITTER / blocks[-1]["e2el"].mean()
        noise = min(STEPS * step, (FAR - 1) * settled)
        if not paces[0] - settled > max(self.precision * settled, noise, jitter):
            return 0
        slow = int(np.argmax(paces <= settled * (1 + self.precision / 2)))
        return sum(len(block["start"]) for block in blocks[:slow])

    def is_precise(self, requests: Columns) -> bool:
        whole = _arrays(requests)
        if not (blocks := self._blocks(whole)) or self._is_moving(whole, blocks):
            return False
        names = [THROUGHPUT, *self.targets]
        if not np.isnan(whole["tpot"]).all():
            names.append(INTERACTIVITY)
        if not self.users:  # Its throughput does not show a queue that grows.
            names.append("mean_e2el")
        return all(self._is_known(name, self.estimate(name, requests)) for name in names)

    def estimate(self, name: str, requests: Columns) -> Estimate | None:
        """None if there are too few requests, or they do not show that metric.

        A throughput is that of the whole server.
        """
        whole = _arrays(requests)
        if not (blocks := self._blocks(whole)) or math.isnan(value := self._figure(name, whole)):
            return None
        if name.startswith("p"):
            return _tail(name, whole, value)
        if name == THROUGHPUT:  # A block of little time would have a wild ratio.
            tokens, seconds = np.array([(b["tokens"].sum(), self._time(b)) for b in blocks]).T
            figures = list((tokens - value * seconds) / seconds.mean())
        else:
            figures = [x for block in blocks if not math.isnan(x := self._figure(name, block))]
        if len(figures) < LEAST_BLOCKS:
            return None
        # Requests that are in flight together share the engine's steps, and with them its noise.
        independent = max(1, min(len(figures), len(whole["start"]) / self._in_flight(whole)))
        spread = _student(len(figures) - 1) * float(np.std(figures, ddof=1) / independent**0.5)
        if name == THROUGHPUT:
            spread += value * self._off_the_rate(whole)
        return Estimate(value, value - spread, value + spread)

    def _is_known(self, name: str, estimate: Estimate | None) -> bool:
        if not estimate:
            return False
        limit = self.targets.get(name) if self.may_decide else None
        if limit is None or name == INTERACTIVITY:
            return estimate.margin <= self.precision
        is_decided = not estimate.low <= limit <= estimate.high
        return is_decided or (name != ATTAINMENT and estimate.margin <= self.precision)

    def _is_moving(self, whole: Mapping[str, Array], blocks: Sequence[Mapping[str, Array]]) -> bool:
        """Blocks that follow a slow trend hardly scatter."""
        paces = np.array([_pace(block) for block in blocks[-LEAST_BLOCKS:]])
        is_trend = abs(np.sign(np.diff(paces)).sum()) == LEAST_BLOCKS - 1
        is_trend &= np.ptp(paces) > paces[-1] * self.precision / 2
        return bool(is_trend) or self._off_the_rate(whole) > RATE_KEPT

    def _off_the_rate(self, whole: Mapping[str, Array]) -> float:
        return abs(_sent_rate(whole) / self.rate - 1) if self.rate else 0

    def _in_flight(self, whole: Mapping[str, Array]) -> float:
        return self.users or max(1, float(whole["e2el"].mean()) * _sent_rate(whole))

    def _blocks(self, whole: Mapping[str, Array]) -> list[dict[str, Array]]:
        """Of half a round each, if there are enough requests for that."""
        if (count := len(whole["start"])) < LEAST_BLOCKS:
            return []
        size = max(1, self._in_flight(whole) // 2)
        edges = np.linspace(0, count, 1 + int(np.clip(count // size, LEAST_BLOCKS, MOST_BLOCKS)))
        return [
            {name: column[start:end] for name, column in whole.items()}
            for start, end in itertools.pairwise(edges.astype(int))
        ]

    def _time(self, block: Mapping[str, Array]) -> float:
        """The seconds of the load that fall to these requests."""
        if self.users:  # by Little's law
            return float(block["e2el"].sum() / self.users)
        return len(block["gap"]) / self.rate if self.rate else float(block["gap"].sum())

    def _figure(self, name: str, block: Mapping[str, Array]) -> float:
        if name == THROUGHPUT:
            return float(block["tokens"].sum()) / (self._time(block) or math.nan)
        if name == ATTAINMENT:
            late = [block[latency] > most for latency, most in self.goodput.items()]
            return 1 - float(np.any(late, axis=0).mean())
        if not (seconds := _latencies(name, block)).size:
            return math.nan
        typical = seconds.mean() if name.startswith("mean") else np.quantile(seconds, _share(name))
        return _in_its_unit(name, float(typical))


def _arrays(requests: Columns) -> dict[str, Array]:
    """With each request's `gap`, the seconds until the next was sent."""
    columns = {name: np.asarray(column, np.float64) for name, column in requests.items()}
    gaps = np.diff(columns["start"])
    return {**columns, "gap": np.append(gaps, gaps.mean()) if gaps.size else columns["start"]}


def _sent_rate(block: Mapping[str, Array]) -> float:
    return 1 / (float(block["gap"].mean()) or math.nan)


def _pace(block: Mapping[str, Array]) -> float:
    """The seconds that a request takes, for each token of its answer."""
    with np.errstate(divide="ignore", invalid="ignore"):
        later_tokens = (block["e2el"] - block["ttft"]) / block["tpot"]
    return float(block["e2el"].sum() / (1 + np.nan_to_num(later_tokens, posinf=0, neginf=0)).sum())


def _latencies(name: str, block: Mapping[str, Array]) -> Array:
    seconds = block.get(name.rpartition("_")[2].replace("intvty", "tpot"), np.empty(0))
    return seconds[~np.isnan(seconds)]


def _share(name: str) -> float:
    level = name.partition("_")[0]
    return 0.5 if level == "median" else float(level[1:]) / 100


def _in_its_unit(name: str, seconds: float) -> float:
    return 1 / (seconds or math.nan) if name.endswith("_intvty") else seconds


def _tail(name: str, whole: Mapping[str, Array], value: float) -> Estimate:
    """A block has too few requests for a tail, so its bounds go by the ranks of all of them."""
    seconds, share = _latencies(name, whole), _share(name)
    reach = Z_95 * math.sqrt(share * (1 - share) / seconds.size)
    bounds = np.quantile(seconds, [max(0, share - reach), min(1, share + reach)])
    low, high = sorted(_in_its_unit(name, float(bound)) for bound in bounds)
    return Estimate(value, low, high)


def _student(freedom: int) -> float:
    """Student's t for 95%, within 1% from three degrees of freedom up."""
    return Z_95 + 2.3 / freedom + 4 / freedom**2
