"""What the driver has written down of a load: when its requests were due, and which it measured."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from infersweep.runners import json_files
from infersweep.runners.drivers import window


@dataclass(frozen=True)
class MeasuredRange:
    """The measured requests are those numbered from `first` up to `last`, less the `fillers`.

    The throughput is that of the time between `opens` and `closes`. With none of this given, the
    whole load counts. It ended `early` if its figures were precise before its length was reached.
    """

    first: float = 0
    last: float = math.inf
    fillers: Collection[int] = frozenset()
    opens: float | None = None
    closes: float | None = None
    early: bool = False

    @property
    def size(self) -> int | None:
        """None unless the load was one of staggered users, and has closed."""
        return None if math.isinf(self.last) else int(self.last - self.first) - len(self.fillers)

    def holds(self, number: int) -> bool:
        return self.first <= number < self.last and number not in self.fillers


@dataclass
class Schedule:
    """`times` has, by session and turn, when a request was due and when it could first be sent.

    Those are in nanoseconds. `overloaded` says how the server showed that it could not keep up.
    """

    times: dict[tuple[str, int], tuple[int, int]] = field(default_factory=dict)
    overloaded: str | None = None
    window: MeasuredRange = field(default_factory=MeasuredRange)

    def add(self, entry: Mapping[str, Any]) -> None:
        """A line of the open loop's ledger."""
        if "due" in entry:
            due = entry["due"]
            self.times[entry["session"], entry["turn"]] = due, max(due, entry["free"])
        else:
            self.overloaded = entry["overloaded"]

    def at_the_end(self) -> "Schedule":
        """An overloaded server has no steady state, so all of its requests count."""
        has_none = self.overloaded or math.isinf(self.window.first)
        return replace(self, window=MeasuredRange()) if has_none else self


def window_in(folder: Path) -> MeasuredRange | None:
    """The window as it stands, since it may move while the load runs. None until it has opened."""
    entries = list(json_files.appended(folder / window.LEDGER))
    if not entries:
        return None
    last = MeasuredRange(**entries[-1])
    return replace(last, fillers=frozenset(n for n in last.fillers if n < last.last))
