"""The paces between a recipe's rungs."""

import math
from collections.abc import Iterator

from infersweep.orchestrator.model.search import Curve

# Each pace is this much above the last: closely where a curve is known, and else roughly.
FINE, COARSE = 1.01, 1.08


def between(low: float, high: float, whole: bool, step: float = FINE) -> Iterator[float]:
    """With both ends. A rate has three digits."""
    count = math.ceil(math.log(high / low, step))
    for level in (low * step**n for n in range(count)):
        yield min(high, max(low, round(level) if whole else float(f"{level:.3g}")))
    yield high


def levels_of(curve: Curve, step: float) -> list[float]:
    inner = (x for span in curve.spans for x in between(*span, not curve.is_open, step))
    return sorted({*curve.rungs, *inner})
