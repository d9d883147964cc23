"""The metrics that the gate and the trend look at, and how noisy each is taken to be."""

from collections.abc import Iterable

from infersweep.orchestrator.history.samples import Sample
from infersweep.orchestrator.model.metrics import INTERACTIVITY, THROUGHPUT

SCORE = "score"
# A point that no longer has one of these has lost what it was measured for.
MAIN = (THROUGHPUT, INTERACTIVITY, "median_ttft")
TAILS = ("p99_ttft", "p99_tpot", "p99_e2el")
GATED = (*MAIN, *TAILS)

# For the median and for a tail.
_DEVIATIONS = {"ttft": (0.10, 0.20), "itl": (0.05, 0.20)}
_LEAST_SECONDS = {"ttft": 0.010, "e2el": 0.010, "tpot": 0.001, "itl": 0.001}


def gated_for(samples: Iterable[Sample]) -> tuple[str, ...]:
    """With those that their targets name."""
    return tuple(dict.fromkeys((*GATED, *(t.metric for s in samples for t in s.targets))))


def default_deviation(metric: str) -> float:
    """Of the logarithm of one measurement."""
    statistic, _, quantity = metric.partition("_")
    typical, tail = _DEVIATIONS.get(quantity, (0.02, 0.08))
    return tail if statistic.startswith("p") else typical


def least_difference(metric: str) -> float:
    """In the metric's own unit. A timer's jitter is more than this."""
    return _LEAST_SECONDS.get(metric.partition("_")[2], 0)
