"""Which value to try next, to find the first bad one of a list."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Bounds:
    """The first bad value comes after `good`, and no later than `bad`.

    Neither end is assumed, so `good` starts before the list and `bad` after it.
    """

    good: int
    bad: int
    next: int | None


def narrowed(count: int, bad: Mapping[int, bool | None]) -> Bounds:
    """`bad` has what is known of each value by its place, and None where nothing could be."""
    high = min((n for n, is_bad in bad.items() if is_bad), default=count)
    low = max((n for n, is_bad in bad.items() if is_bad is False and n < high), default=-1)
    untried = (n for n in range(low + 1, high) if n not in bad)
    return Bounds(low, high, min(untried, key=lambda n: abs(2 * n - low - high), default=None))
