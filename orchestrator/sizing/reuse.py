"""What a cache of some size hits of a trace, found by playing the trace through a made-up server.

The server reads one prompt at a time, takes a request once it has room for it, and drops what has
gone unused for longest, from its end.
"""

import heapq
import itertools
import math
import statistics
from collections import Counter, OrderedDict, deque
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from infersweep.orchestrator.model.search import Speed
from infersweep.runners.clients.conversations import Request

# More users are played as this many, on a server that is smaller in proportion, unless they are
# seldom in one conversation for long.
MOST_USERS = 64
# A cache is large enough if it has this share of the hits that an endless one would.
ENOUGH = 0.95
# With no end of its own, a load is measured for at least so many requests.
LEAST_REQUESTS = 600

# A run of tokens in which no two prompts part, and how many of them a prompt has.
Run = tuple[Hashable, int]


@dataclass(frozen=True)
class Caches:
    """A server's `workers` that read prompts, and the tokens that all of them can keep.

    Their `speed` is that for the trace's mean request. Unless they are `aggregated`, others decode.
    """

    tokens: float
    speed: Speed
    workers: int = 1
    aggregated: bool = True


@dataclass(frozen=True)
class Hits:
    """The `rate` of prompt tokens that are cached. The `possible` one takes the tokens `needed`."""

    rate: float
    possible: float
    needed: float

    @property
    def falls_short(self) -> bool:
        return self.rate < ENOUGH * self.possible


class Reuse:
    """A trace. Its first `measured` conversations count, or else its steady state."""

    def __init__(self, conversations: Sequence[Sequence[Request]], measured: int | None) -> None:
        self.conversations, self.measured = _in_runs(conversations), measured
        self._play = cache(lambda caches, users: _Play(self, caches, users).run())
        requests = [request for own in conversations for request in own]
        self.isl = max(1, round(statistics.fmean(request.read for request in requests)))
        self.osl = max(1, round(statistics.fmean(request.written for request in requests)))
        self.longest = max(request.read + request.written for request in requests)
        runs = [run for own in self.conversations for request in own for run in request.blocks]
        new = sum(dict(sorted(runs, key=lambda run: run[1])).values())
        self.possible = (sum(tokens for _, tokens in runs) - new) / (self.isl * len(requests))

    def hits(self, caches: Caches, users: int) -> Hits:
        endless, own = (
            self._play(replace(caches, tokens=math.inf), users),
            self._play(caches, users),
        )
        return Hits(own.rate, endless.rate, max(endless.needed, caches.tokens))

    def cliff(self, caches: Caches) -> float:
        """The users at which a third of the possible hits are lost, to within a few percent."""
        low, high = caches.tokens / self.isl / 16, caches.tokens / self.isl * 16
        for _ in range(6):
            middle = math.sqrt(low * high)
            holds = self._play(caches, math.ceil(middle)).rate > 2 / 3 * self.possible
            low, high = (middle, high) if holds else (low, middle)
        return math.sqrt(low * high)


def _in_runs(conversations: Sequence[Sequence[Request]]) -> list[list[Request]]:
    """The same, with each run of blocks as one. The rest of a request is a run that none shares."""
    nodes: dict[tuple[int, Hashable], int] = {}

    def walk(request: Request) -> Iterator[tuple[int, int, int]]:
        node = 0
        for name, tokens in request.blocks:
            parent, node = node, nodes.setdefault((node, name), len(nodes) + 1)
            yield parent, node, tokens

    for request in itertools.chain(*conversations):
        deque(walk(request), maxlen=0)
    children = Counter(parent for parent, _ in nodes)

    def joined(request: Request) -> Request:
        runs, first = Counter[Hashable](), 0
        for parent, node, tokens in walk(request):
            first = node if children[parent] > 1 or not parent else first
            runs[first] += tokens
        return Request(list(runs.items()), request.read, request.written, request.pause)

    return [list(map(joined, own)) for own in conversations]


class _Cache:
    """`idle` has the runs that no request is using, the longest unused first."""

    def __init__(self, tokens: float) -> None:
        self.free, self.pinned = tokens, 0
        self.held, self.users = Counter[Hashable](), Counter[Hashable]()
        self.idle = OrderedDict[Hashable, None]()

    def cached(self, runs: Sequence[Run]) -> Iterator[Run]:
        for name, tokens in runs:
            yield name, min(tokens, self.held[name])
            if self.held[name] < tokens:
                return

    def has_room(self, runs: Sequence[Run], tokens: float) -> bool:
        shared = sum(min(size, self.held[name]) for name, size in runs if self.users[name])
        return self.pinned + sum(size for _, size in runs) - shared <= tokens

    def depth(self, name: Hashable) -> int:
        """How large it has to be to have kept this run."""
        later = itertools.takewhile(lambda each: each != name, reversed(self.idle))
        return self.pinned + (sum(map(self.held.__getitem__, later)) + self.held[name]) * (
            name in self.idle
        )

    def take(self, runs: Sequence[Run]) -> None:
        for name, tokens in runs:
            more = max(0, tokens - self.held[name])
            self.pinned += more + self.held[name] * (not self.users[name])
            self.held[name] += more
            self.users[name] += 1
            self.idle.pop(name, None)
            self.free -= more
        while self.free < 0 and self.idle:
            oldest = next(iter(self.idle))
            dropped = min(self.held[oldest], math.ceil(-self.free))
            self.held[oldest] -= dropped
            self.free += dropped
            if not self.held[oldest]:
                del self.idle[oldest]

    def release(self, runs: Sequence[Run]) -> None:
        for name, _ in reversed(runs):
            self.users[name] -= 1
            if not self.users[name]:
                self.pinned -= self.held[name]
                self.idle[name] = None


@dataclass(order=True)
class _Turn:
    """One of the conversation that was begun as `number`. It is `due` at a time, or at a step."""

    due: float
    number: int
    turn: int = 0
    runs: Sequence[Run] = field(default=(), compare=False)


class _Play:
    """Users who each begin the trace's next conversation once their last has ended."""

    def __init__(self, reuse: Reuse, caches: Caches, users: int) -> None:
        self._reuse, self._caches, self._trace = reuse, caches, reuse.conversations
        turns = sum(map(len, self._trace)) / len(self._trace)
        played = min(users, max(MOST_USERS, round(LEAST_REQUESTS / turns**2)))
        self._scale = users / played
        self._tokens = max(caches.tokens / self._scale, reuse.longest)
        enough = max(2 * played, math.ceil(LEAST_REQUESTS / turns))
        self._measured = range(played, played + enough)
        if reuse.measured:
            self._measured = range(max(played, min(reuse.measured, max(len(self._trace), enough))))
        self._left = len(self._measured)
        self._cache, self._numbers = _Cache(self._tokens), itertools.count(played)
        self._thinking = [_Turn(0, number) for number in range(played)]
        self._running: list[_Turn] = []
        self._now = self._steps = 0.0
        self._read, self._depths = 0, list[tuple[int, int]]()

    @property
    def rate(self) -> float:
        return sum(tokens for _, tokens in self._depths) / max(1, self._read)

    @property
    def needed(self) -> float:
        depths, hits = zip(*sorted(self._depths) or [(0, 0)], strict=True)
        enough, so_far = ENOUGH * sum(hits), itertools.accumulate(hits)
        return self._scale * float(
            next(d for d, n in zip(depths, so_far, strict=True) if n >= enough)
        )

    def run(self) -> "_Play":
        while self._left:
            first = self._thinking[0] if self._thinking else None
            if first and (first.due <= self._now or not self._running):
                runs = first.runs = first.runs or self._runs(first)
                if not self._running or self._cache.has_room(runs, self._tokens):
                    self._admit(heapq.heappop(self._thinking))
                    continue
            self._decode(first.due if first and first.due > self._now else math.inf)
        return self

    def _request(self, turn: _Turn) -> Request:
        return self._trace[turn.number % len(self._trace)][turn.turn]

    def _runs(self, turn: _Turn) -> list[Run]:
        """Each pass through the trace starts cold."""
        request, lap = self._request(turn), turn.number // len(self._trace)
        runs: list[Run] = [((lap, name), tokens) for name, tokens in request.blocks]
        rest = request.read - sum(tokens for _, tokens in runs)
        return [
            *runs,
            (("rest", turn.number, turn.turn), rest + request.written * self._caches.aggregated),
        ]

    def _admit(self, turn: _Turn) -> None:
        request, cached = self._request(turn), list(self._cache.cached(turn.runs))
        # An engine's count of a whole load also has the conversations that hold that up.
        if turn.number in self._measured or self._reuse.measured:
            self._read += request.read
            is_endless = math.isinf(self._tokens)
            self._depths += ((is_endless and self._cache.depth(x), n) for x, n in cached if n)
        self._cache.take(turn.runs)
        share = (request.read - sum(tokens for _, tokens in cached)) / self._reuse.isl
        seconds = share * self._caches.speed.prompt * self._scale / self._caches.workers
        self._now = max(self._now, turn.due) + seconds
        turn.due = self._steps + request.written * self._caches.aggregated
        heapq.heappush(self._running, turn)

    def _decode(self, until: float) -> None:
        batch = len(self._running) * self._scale / self._caches.workers
        step, first = float(self._caches.speed.step(batch)), self._running[0]
        if (end := self._now + (first.due - self._steps) * step) > until:
            self._steps, self._now = self._steps + (until - self._now) / step, until
            return
        self._steps, self._now = first.due, end
        self._cache.release(heapq.heappop(self._running).runs)
        elsewhere = 0 if self._caches.aggregated else step * self._request(first).written
        after = _Turn(end + elsewhere, first.number, first.turn + 1)
        if after.turn < len(self._trace[first.number % len(self._trace)]):
            after.due += self._request(after).pause
        else:
            self._left -= first.number in self._measured
            after = _Turn(after.due, next(self._numbers))
        heapq.heappush(self._thinking, after)
