"""How well the requests of a window tell its figures. docs/evidence.md has the trials.

The requests are cut into blocks, in the order in which they were sent, and the scatter of the
blocks gives each figure's margin. Both sides import this module.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

THROUGHPUT, INTERACTIVITY, ATTAINMENT = "tput_per_gpu", "median_intvty", "slo_attainment"
LEAST_BLOCKS, MOST_BLOCKS = 4, 20
Z_95, DOUBT = 1.96, 0.05
# The error of a median, over that of a mean.
MEDIAN_ERROR = math.sqrt(math.pi / 2)
# A beginning is slow if it exceeds the end by so many steps between blocks, or by this factor.
STEPS, FAR = 4, 1.5
# A request that takes fewer seconds longer is within a timer's jitter.
JITTER = 0.01
# A load at a rate ends early only while its requests so far have kept the rate this well.
RATE_KEPT = 0.01
# Requests are alike if their tokens differ by less than this share. From so many of those on, it
# is enough that the two halves of the window agree this well.
ALIKE, MANY, HALVES_AGREE = 0.01, 100, 0.1

Array = NDArray[np.float64]
Columns = Mapping[str, Sequence[float]]


@dataclass(frozen=True)
class Interval:
    """The true figure is between `low` and `high`, with 95% confidence."""

    value: float
    low: float
    high: float

    @property
    def margin(self) -> float:
        """The distance to the further end, as a share of the value."""
        return max(self.high - self.value, self.value - self.low) / (self.value or math.inf)


@dataclass(frozen=True, kw_only=True)
class PrecisionJudge:
    """Says when a load's figures are precise. The load has `users` in flight, or else a `rate`.

    It may have neither. `targets` has the limits of each metric that a target names. A judge that
    is `strict` holds every figure to the `precision`. Any other is content with a metric that is
    clearly on one side of its limit, and does not wait for a server that only wanders.
    Each of the `classes` of a mix has `targets` and a `goodput` of its own.
    """

    users: int = 0
    rate: float | None = None
    precision: float = 0
    targets: Mapping[str, Sequence[float]] = field(default_factory=dict)
    goodput: Mapping[str, float] = field(default_factory=dict)
    strict: bool = False
    classes: Sequence[Mapping[str, Any]] = ()

    def unsettled(self, requests: Columns) -> int:
        """How many of the first ones met a server that was still warming up."""
        if not (blocks := self._blocks(_arrays(requests))):
            return 0
        slowness = np.array([_slowness(block) for block in blocks])
        settled, step = slowness[-2:].mean(), np.median(np.abs(np.diff(slowness)))
        jitter = settled * JITTER / blocks[-1]["e2el"].mean()
        noise = min(STEPS * step, (FAR - 1) * settled)
        if not slowness[0] - settled > max(self.precision * settled, noise, jitter):
            return 0
        slow = int(np.argmax(slowness <= settled * (1 + self.precision / 2)))
        return sum(len(block["start"]) for block in blocks[:slow])

    def is_precise(self, requests: Columns) -> bool:
        whole = _arrays(requests)
        if not (blocks := self._blocks(whole)) or self._is_moving(whole, blocks):
            return False
        headlines = [THROUGHPUT]
        if not np.isnan(whole["tpot"]).all():
            headlines.append(INTERACTIVITY)
        if not self.users:  # Its throughput does not show a queue that grows.
            headlines.append("mean_e2el")
        estimates = {name: self.estimate(name, requests) for name in (*headlines, *self.targets)}
        if not all(self._decides(name, estimates[name]) for name in self.targets):
            return False
        if not all(self._decides_class(number, whole) for number in range(len(self.classes))):
            return False
        return self._only_wanders(whole) or all(self._is_close(estimates[x]) for x in headlines)

    def estimate(self, name: str, requests: Columns) -> Interval | None:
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
        if name.startswith("median"):
            spread *= MEDIAN_ERROR
        if name == THROUGHPUT:
            spread += value * self._off_the_rate(whole)
        return Interval(value, value - spread, value + spread)

    def _is_close(self, estimate: Interval | None) -> bool:
        return estimate is not None and estimate.margin <= self.precision

    def _decides(self, name: str, estimate: Interval | None) -> bool:
        if self.strict or not estimate:
            return self._is_close(estimate)
        is_clear = not any(estimate.low <= limit <= estimate.high for limit in self.targets[name])
        return is_clear or (name != ATTAINMENT and self._is_close(estimate))

    def _decides_class(self, number: int, whole: Mapping[str, Array]) -> bool:
        own = replace(self, users=0, rate=None, classes=(), **self.classes[number])
        requests = {name: x[whole["class"] == number].tolist() for name, x in whole.items()}
        return all(own._decides(name, own.estimate(name, requests)) for name in own.targets)

    def _attainment(self, block: Mapping[str, Array]) -> float:
        """In a mix, it is of the classes that have limits."""
        limited = [(block["class"] == n, own["goodput"]) for n, own in enumerate(self.classes)]
        late = [
            np.any([block[latency][own] > most for latency, most in limits.items()], axis=0)
            for own, limits in limited or [(slice(None), self.goodput)]
            if limits
        ]
        judged = np.concatenate([np.empty(0), *late])
        return 1 - float(judged.mean()) if judged.size else math.nan

    def _only_wanders(self, whole: Mapping[str, Array]) -> bool:
        """Where many requests are all alike, their scatter is that of the server's own speed.

        That wanders from one minute to the next, and a few more rounds would not pin it down.
        """
        tokens = whole["tokens"]
        if self.strict or not self.users or tokens.size < MANY:
            return False
        early, late = (float(half.mean()) for half in np.array_split(whole["e2el"], 2))
        return bool(tokens.std() < ALIKE * tokens.mean()) and abs(early / late - 1) < HALVES_AGREE

    def _is_moving(self, whole: Mapping[str, Array], blocks: Sequence[Mapping[str, Array]]) -> bool:
        """Blocks that follow a slow trend hardly scatter."""
        slowness = np.array([_slowness(block) for block in blocks[-LEAST_BLOCKS:]])
        is_trend = abs(np.sign(np.diff(slowness)).sum()) == LEAST_BLOCKS - 1
        is_trend &= np.ptp(slowness) > slowness[-1] * self.precision / 2
        return bool(is_trend) or self._off_the_rate(whole) > RATE_KEPT

    def _off_the_rate(self, whole: Mapping[str, Array]) -> float:
        return abs(_sent_rate(whole) / self.rate - 1) if self.rate else 0

    def _in_flight(self, whole: Mapping[str, Array]) -> float:
        return self.users or max(1, float(whole["e2el"].mean()) * _sent_rate(whole))

    def _blocks(self, whole: Mapping[str, Array]) -> list[dict[str, Array]]:
        """Blocks of requests: whole rounds if there are enough, since waves cancel in those."""
        if (count := len(whole["start"])) < LEAST_BLOCKS:
            return []
        blocks = np.clip(count // self._in_flight(whole), LEAST_BLOCKS, MOST_BLOCKS)
        edges = np.linspace(0, count, 1 + int(blocks))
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
            return self._attainment(block)
        if not (seconds := _latencies(name, block)).size:
            return math.nan
        typical = seconds.mean() if name.startswith("mean") else np.quantile(seconds, _share(name))
        return _in_its_unit(name, float(typical))


def _arrays(requests: Columns) -> dict[str, Array]:
    """The requests as arrays, with each one's `gap`: the seconds until the next was sent."""
    columns = {name: np.asarray(column, np.float64) for name, column in requests.items()}
    gaps = np.diff(columns["start"])
    return {**columns, "gap": np.append(gaps, gaps.mean()) if gaps.size else columns["start"]}


def _sent_rate(block: Mapping[str, Array]) -> float:
    return 1 / (float(block["gap"].mean()) or math.nan)


def _slowness(block: Mapping[str, Array]) -> float:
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


def _tail(name: str, whole: Mapping[str, Array], value: float) -> Interval:
    """A block has too few requests for a tail, so its bounds go by the ranks of all of them."""
    seconds, share = _latencies(name, whole), _share(name)
    reach = Z_95 * math.sqrt(share * (1 - share) / seconds.size)
    bounds = np.quantile(seconds, [max(0, share - reach), min(1, share + reach)])
    if share**seconds.size > DOUBT:  # Even the slowest may be below the true tail.
        bounds[1] = math.inf
    low, high = sorted(_in_its_unit(name, float(bound)) for bound in bounds)
    return Interval(value, low, high)


def _student(freedom: int) -> float:
    """Student's t for 95%, within 1% from three degrees of freedom up."""
    return Z_95 + 2.3 / freedom + 4 / freedom**2
