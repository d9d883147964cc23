"""Which of a load's requests are measured, and when the load may end.

A load runs without a break. Its window opens once the warm-up is over, and holds the requests
that are sent from then on. The load goes on until all of those have ended. This module needs
only the standard library, so both sides import it. docs/concepts.md explains the method.
"""

import bisect
import math
from array import array
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

# The driver's own option, and the file among a point's artifacts that says where the window is.
OPTION, LEDGER = "--infersweep-window", "window.jsonl"

# What is kept of each request. Times are in seconds, `tokens` are of both directions, and `class`
# is a number.
COLUMNS = ("start", "tokens", "ttft", "tpot", "e2el", "class")
# The warm-up waits for a slow request until this many rounds of others have ended.
OVERTAKEN = 3
# An open loop has filled the server once a round adds less than this share of requests to it.
FILLING = 0.03
# The requests are judged again when they have grown by this share.
GROWTH = 0.1
# Two users are kept this part of an even gap apart, going by the quickest answer of so many rounds.
LEAST_GAP, ROUNDS_KEPT = 0.9, 3
# Nobody waits while answers take less than this share of that, for then it is out of date.
SPEEDING_UP = 0.95
# Staggered users stay apart by themselves for so many rounds.
FREE_ROUNDS = 10
# The waits of a round are costly if they come to this share of its requests' time.
COSTLY = 0.02

Columns = Mapping[str, Sequence[float]]


class Judge(Protocol):
    def unsettled(self, requests: Columns) -> int:
        """How many of the first ones met a server that was still warming up."""

    def is_precise(self, requests: Columns) -> bool: ...


@dataclass(frozen=True, kw_only=True)
class WindowPlan:
    """The shape of a window. `users` is 0 in an open loop.

    A closed loop warms up for `warmup` requests, and an open one fills the server for at most
    `filling` seconds. The window then holds `requests`, or lasts `seconds`. From `least` requests
    on, if that is set, it closes as soon as its figures are precise. It opens only once each of so
    many `classes` has had a whole conversation. In a round, each user sends so many `turns`.

    The window of a load that `settles` leaves out a slow beginning, and grows by as much. If it is
    `elastic`, the user gave no length, and it grows no further than to its `least`. Neither goes
    on for over `patience` seconds. A request that outlives a timed load gets `grace` seconds.
    """

    users: int = 0
    warmup: int = 0
    filling: float = 0
    requests: int | None = None
    seconds: float | None = None
    least: int = 0
    classes: int = 0
    turns: int = 1
    settles: bool = False
    elastic: bool = False
    patience: float = math.inf
    grace: float = math.inf


class Window:
    """It is told of each request as it is sent and as it ends. They are numbered from 0.

    It holds those from `first` up to `last`, less the `fillers`, which only keep the load up.
    `last` is None while the load has to go on. It `is_early` if it closed on its precision.

    A window that chooses its own length holds whole rounds. A server's output rises and falls
    within a round, so a part of one would tilt the throughput.
    """

    def __init__(self, plan: WindowPlan, judge: Judge) -> None:
        self._plan, self._judge = plan, judge
        self._round = plan.users * plan.turns or 1
        self._unserved = set(range(plan.classes))
        self.first: int | None = None
        self.last: int | None = None
        self.closes, self.is_early = 0.0, False
        self.fillers: list[int] = []
        self._columns = {name: array("d") for name in COLUMNS}
        self._starts = self._columns["start"]
        self._warmup = _Warmup(plan)
        self._in_flight: set[int] = set()
        self._opened = self._judged = 0
        self._ended = 0  # All before this one have.
        self._played: int | None = None
        self._longest, self._has_failures = 0.0, False

    @property
    def sent(self) -> int:
        return len(self._starts)

    @property
    def is_warm(self) -> bool:
        return self._warmup.is_over and self.sent >= self._plan.warmup and not self._unserved

    @property
    def opens(self) -> float:
        return self._starts[self.first or 0]

    def send(self, now: float, is_filler: bool = False) -> None:
        if self.first is None and self.is_warm and not is_filler:
            self.first = self._opened = self._judged = self.sent
        if is_filler and self.first is not None:
            self.fillers.append(self.sent)
        self._in_flight.add(self.sent)
        for name, column in self._columns.items():
            column.append(now if name == "start" else math.nan)

    def end(self, number: int, now: float, figures: Mapping[str, float]) -> None:
        """A request that failed has no `figures`."""
        for name, value in figures.items():
            self._columns[name][number] = value
        self._has_failures |= not figures
        self._longest = max(self._longest, now - self._starts[number])
        self._warmup.end(number, now, self._in_flight)
        self._in_flight.discard(number)
        while self._ended < self.sent and self._ended not in self._in_flight:
            self._ended += 1
        self.look(now)

    def has_served(self, load_class: int) -> None:
        """A whole conversation of that class is over, or has failed."""
        self._unserved.discard(load_class)

    def played(self, last: int, now: float) -> None:
        """The conversations that were to be measured are over, with the request before `last`."""
        self._played = last
        self.look(now)

    def look(self, now: float) -> None:
        if self.first is None or self.last is not None:
            return
        end = self._planned_end(self.first, now)
        done = self._ended if end is None else min(self._ended, end)
        if done != end:
            done -= (done - self.first) % self._round
        if done == end or done - self._judged >= max(1, GROWTH * (done - self.first)):
            self._judged = done
            self._weigh(self.first, done, done == end, now)
        elif end is not None and self._has_outstayed(now):
            self._close(end, now)

    def _planned_end(self, first: int, now: float) -> int | None:
        plan, ends = self._plan, [self._played]
        if plan.requests and plan.elastic:
            length = max(self._opened + plan.requests - first, plan.least)
            ends.append(first + math.ceil(length / self._round) * self._round)
        elif plan.requests:
            ends.append(first + plan.requests)
        for seconds in (plan.seconds, plan.patience if plan.elastic else None):
            if seconds and now >= self.opens + seconds:
                ends.append(bisect.bisect_left(self._starts, self.opens + seconds))
        return min(filter(None, ends), default=None)

    def _weigh(self, first: int, done: int, is_complete: bool, now: float) -> None:
        requests = {name: column[first:done] for name, column in self._columns.items()}
        # Nothing that went wrong is to be left out, and a rate of errors takes the whole length.
        is_sound = not self._has_failures
        if is_sound and self._may_move(first, now) and (slow := self._judge.unsettled(requests)):
            self.first = self._judged = first + slow
            self.look(now)
            return
        may_end = is_sound and 0 < self._plan.least <= done - first
        if is_complete or (may_end and self._judge.is_precise(requests)):
            self.is_early = not is_complete
            self._close(done, now)

    def _may_move(self, first: int, now: float) -> bool:
        """Whether the window may start later. It moves by no more than its own length."""
        plan, moved = self._plan, self.opens - self._starts[self._opened]
        is_near = first - self._opened < (plan.requests or math.inf)
        is_near &= moved < (plan.seconds or math.inf)
        return plan.settles and is_near and now - (plan.seconds or 0) < plan.patience

    def _has_outstayed(self, now: float) -> bool:
        """Long answers are awaited, or only the short ones would be measured."""
        wait = max(self._plan.grace, 2 * self._longest)
        return now > self.opens + (self._plan.seconds or math.inf) + wait

    def _close(self, last: int, now: float) -> None:
        self.last = last
        following = self._starts[last] if last < self.sent else now
        self.closes = min(following, self.opens + (self._plan.seconds or math.inf))


class _Warmup:
    """It goes by rounds. A round is over when the requests with which it began have ended.

    A closed loop takes one. An open loop takes as many as it needs to fill the server.
    """

    def __init__(self, plan: WindowPlan) -> None:
        self._plan = plan
        self.is_over = not (plan.warmup or plan.filling)
        self._begin(set(range(plan.users)))

    def _begin(self, requests: set[int]) -> None:
        self._awaited, self._size, self._ended = requests, len(requests), 0

    def end(self, number: int, now: float, in_flight: set[int]) -> None:
        """The request is still among those `in_flight`."""
        if self.is_over:
            return
        if not self._size:
            self._begin(set(in_flight))
        self._awaited.discard(number)
        self._ended += 1
        if self._awaited and self._ended < OVERTAKEN * self._size:
            return
        is_filling = len(in_flight) > (1 + FILLING) * self._size and now < self._plan.filling
        self.is_over = not is_filling
        self._begin(set(in_flight) - {number})


class Spacer:
    """Keeps users out of step in a long load whose answers are all of one length.

    Two such users who once meet in a step of the engine also end together, and so stay together.
    In time they would gather into a wave again. So a user who would follow the last one too closely
    waits a moment. Requests may still be sent faster than the server has ever answered them.

    If the waits do not die down, the server is shuffling the users by itself, and they end.
    """

    def __init__(self, users: int) -> None:
        self._users, self._sent = users, -math.inf
        self._free_since: deque[float] = deque(maxlen=users)
        self._latencies: list[float] = []
        self._quickest: deque[float] = deque(maxlen=ROUNDS_KEPT)  # of each round
        self._gap = self._waited = 0.0
        self._rounds = self._costly_rounds = 0

    def end(self, now: float, latency: float | None) -> None:
        """An answer that was cut, or that failed, has no `latency`."""
        self._free_since.append(now)
        if not latency:
            return
        self._latencies.append(latency)
        if len(self._latencies) == self._users:
            self._end_round()
        elif latency < SPEEDING_UP * min(self._quickest, default=0):
            self._gap = 0

    def due(self) -> float:
        """When the next request is to be sent."""
        free = self._free_since.popleft() if self._free_since else 0
        self._sent = max(free, self._sent + self._gap)
        self._waited += self._sent - free
        return self._sent

    def _end_round(self) -> None:
        if self._costly_rounds < ROUNDS_KEPT:
            is_costly = self._waited > COSTLY * sum(self._latencies)
            self._costly_rounds = self._costly_rounds + 1 if is_costly else 0
        self._quickest.append(min(self._latencies))
        self._rounds, self._latencies, self._waited = self._rounds + 1, [], 0
        is_on = self._rounds >= FREE_ROUNDS and self._costly_rounds < ROUNDS_KEPT
        self._gap = LEAST_GAP * min(self._quickest) / self._users if is_on else 0


def first_answer(user: int, users: int, tokens: int) -> int:
    """The tokens of a user's first answer. Each is cut to a share, so that they end one by one."""
    return math.ceil(tokens * (user + 1) / users)
