"""Whether a point was past the cache cliff: its users' prompts had outgrown the prefix cache."""

from infersweep.orchestrator.model.metrics import HIT_RATE, POSSIBLE_HIT_RATE
from infersweep.orchestrator.model.results import Metrics

# From this share of its prompts that a load repeats, a cache that gives way matters.
MUCH_REUSE = 0.2
# Past the cliff, at least this share of the possible hits is lost.
LOST = 0.3


def lost_hits(metrics: Metrics) -> float | None:
    """The share of the possible ones. None if that is not known, or few are possible."""
    possible, rate = metrics.get(POSSIBLE_HIT_RATE, 0), metrics.get(HIT_RATE)
    return None if rate is None or possible < MUCH_REUSE else max(0, 1 - rate / possible)
