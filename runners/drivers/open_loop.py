"""When the requests of an open loop are due, and whether the server keeps up with them.

It needs only the standard library, so both sides import it. docs/methods.md gives the rule.
"""

import bisect
import itertools
import math
import random
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

# The driver's own option, and the file among a point's artifacts that says when each was due.
OPTION, LEDGER = "--infersweep-schedule", "schedule.jsonl"

# Nothing is judged before this many requests have ended, or this part of the time has passed.
LEAST_ENDED, LEAST_PART = 20, 0.25
# A schedule of fewer seconds is one burst, and has no rate to keep up with.
LEAST_SPAN = 1
# A backlog counts from this many requests, and this share of all that are planned.
LEAST_BACKLOG, BACKLOG_SHARE = 5, 0.03
# Requests are queueing when they wait this many times as long as the first did, and this much more.
QUEUED_FACTOR, QUEUED_SECONDS = 3, 0.2
# A server that queues is overloaded if it gets through less than this share of the rate.
KEPT_UP = 0.95
# Answers that end late also come from a batch that is still filling, so they must fall further.
KEPT_UP_AT_THE_END = 0.88
# That must hold by this many standard errors, going by so many parts of the time.
SIGMAS, PARTS = 2.5, 5

# By the number of the request.
Times = dict[int, float]


def arrivals(count: int, rate: float, burstiness: float | None, seed: int) -> list[float]:
    """Seconds from the start. With no `burstiness` they are even, and with 1 a Poisson process.

    The gaps are scaled to the rate, since 200 Poisson arrivals would be off it by 7% on average.
    """
    draw = random.Random(seed).gammavariate
    gaps = [draw(burstiness, 1) if burstiness else 1.0 for _ in range(count - 1)]
    scale = len(gaps) / rate / (sum(gaps) or 1)
    return [0.0, *itertools.accumulate(gap * scale for gap in gaps)]


def over_and_over(lap: Sequence[float], rate: float) -> Iterator[float]:
    """The same gaps without end. So any run of as many as a lap has keeps the rate exactly."""
    return (number * len(lap) / rate + at for number in itertools.count() for at in lap)


@dataclass
class Backlog:
    """For each request so far, in seconds from the start: when it was due, began and ended.

    `planned` requests are due within `span` seconds. If it `is_endless`, more follow at that rate.
    """

    planned: int
    span: float
    due: list[float] = field(default_factory=list)
    begun: Times = field(default_factory=dict)
    ended: Times = field(default_factory=dict)
    is_endless: bool = False

    def steady_span(self) -> tuple[float, float] | None:
        """The time from when the server has filled until it drains. None if that is too short."""
        if len(self.ended) < LEAST_ENDED:
            return None
        filled = statistics.fmean(at - self.due[index] for index, at in self.ended.items())
        last = max(self.due)
        return (filled, last) if filled < last / 2 else None

    def overload(self, now: float) -> str | None:
        """How the server shows that it cannot keep up, if it does."""
        too_soon = len(self.ended) < LEAST_ENDED and now < LEAST_PART * self.span
        if too_soon or self.span < LEAST_SPAN:
            return None
        # Once all are sent, the answers that are left are the long ones, and so tell nothing.
        endings = [(self.ended, KEPT_UP_AT_THE_END)] * (self.is_endless or now <= self.span)
        asked = self.planned / self.span
        for served, share in ((self.begun, KEPT_UP), *endings):
            behind = len(self.due) - len(served)
            if behind < max(LEAST_BACKLOG, BACKLOG_SHARE * self.planned) or not served:
                continue
            lately = {index: at for index, at in served.items() if at > now / 2}
            rate, error = _rate(sorted((now / 2, *lately.values(), now)))
            if rate + SIGMAS * error < share * asked and self._are_queueing(served, lately, now):
                return f"at {asked:.3g} requests a second, it was {behind} behind after {now:.1f} s"
        return None

    def _are_queueing(self, served: Times, lately: Times, now: float) -> bool:
        """Whether requests queued in the latter half.

        Only then is the server's rate its capacity.
        """
        if all(
            served.get(index, now) <= now / 2 for index, at in enumerate(self.due) if at <= now / 2
        ):
            return False
        first = range(max(3, len(served) // 30))
        usual = statistics.median(served.get(index, now) - self.due[index] for index in first)
        waits = sorted(at - self.due[index] for index, at in lately.items())
        oldest = next(at for index, at in enumerate(self.due) if index not in served)
        short = waits[len(waits) // 10] if waits else now - oldest
        return short > QUEUED_FACTOR * usual + QUEUED_SECONDS


def _rate(times: Sequence[float]) -> tuple[float, float]:
    """The rate of events between the first time and the last, and its standard error."""
    edges = [times[0] + (times[-1] - times[0]) * n / PARTS for n in range(PARTS + 1)]
    counts = []
    for edge in edges:  # An event counts in part, or small counts would jump.
        after = min(bisect.bisect_right(times, edge), len(times) - 1)
        gap = times[after] - times[after - 1]
        counts.append(after + (edge - times[after]) / (gap or 1))
    rates = [(b - a) / (edges[1] - edges[0]) for a, b in itertools.pairwise(counts)]
    return (len(times) - 2) / (times[-1] - times[0]), statistics.stdev(rates) / math.sqrt(PARTS)
