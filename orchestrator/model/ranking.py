"""The repeats of one point, taken together."""

import statistics
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Protocol, TypeVar

from infersweep.orchestrator.model.metrics import INTERACTIVITY, METRICS, THROUGHPUT


class Repeat(Protocol):
    @property
    def repeat(self) -> int: ...


class Loaded(Protocol):
    @property
    def overloaded(self) -> bool: ...


R = TypeVar("R", bound=Repeat)


def by_point(measured: Iterable[R], key: Callable[[R], Hashable]) -> list[list[R]]:
    """A point's repeats have one key and count up. So a lower number begins another point."""
    points: list[list[R]] = []
    latest: dict[Hashable, list[R]] = {}
    for each in measured:
        point = latest.get(key(each))
        if not point or point[-1].repeat >= each.repeat:
            point = latest[key(each)] = []
            points.append(point)
        point.append(each)
    return points


def median_of(repeats: Sequence[Mapping[str, float]]) -> Mapping[str, float]:
    """Of each metric that all of them have."""
    if len(repeats) == 1:
        return repeats[0]
    shared = (name for name in repeats[0] if all(name in each for each in repeats))
    return {name: statistics.median(each[name] for each in repeats) for name in shared}


def is_overloaded(repeats: Sequence[Loaded]) -> bool:
    """It takes most of them."""
    return 2 * sum(each.overloaded for each in repeats) > len(repeats)


def spread_of(repeats: Sequence[Mapping[str, float]]) -> str | None:
    if len(repeats) < 2:
        return None
    median, parts = median_of(repeats), []
    for name in (THROUGHPUT, INTERACTIVITY):
        if name in median:
            low, *_, high = sorted(each[name] for each in repeats)
            unit = METRICS[name].unit
            parts.append(f"{median[name]:,.1f} {unit} ({low:,.1f} to {high:,.1f})")
    return f"median of {len(repeats)} repeats: {', '.join(parts)}"
