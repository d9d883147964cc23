"""What the records of a load come to."""

import bisect
import itertools
import math
import statistics
from array import array
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from infersweep.runners.clients.aiperf.live import LATENCIES, Follower, Record, Timing
from infersweep.runners.clients.aiperf.schedule import MeasuredRange, Schedule
from infersweep.runners.loads import Benchmark, FixedLoad, MixLoad

OSL_TOLERANCE_PCT = 5
# No engine takes a step in less, so chunks that are closer were waiting somewhere.
BURST_GAP_MS = 0.3
# An answer is buffered if so many of its chunks, and such a share, came with the first.
BURST_CHUNKS, BURST_SHARE = 3, 0.03
# An answer that begins sooner was not held back.
LEAST_HOLD_MS = 20
SPANS = 4


def is_off_length(percent: float, tokens: float) -> bool:
    """Whether a length is off by more than the tolerance, and by more than one token."""
    return abs(percent) > OSL_TOLERANCE_PCT and abs(percent) * tokens > 100 * (1 + percent / 100)


@dataclass
class Served:
    """What the server did in a window, in requests and tokens. `flights` are from start to end.

    A request that lies across an edge counts by the share of its answer that came within.
    """

    requests: float = 0
    read: float = 0
    written: float = 0
    flights: list[tuple[float, float]] = field(default_factory=list)

    def add(self, record: Record, window: MeasuredRange) -> None:
        opens, closes = window.opens or -math.inf, window.closes or math.inf
        start, end, share = record.timing.start, record.timing.end, 1.0
        if end < opens or start > closes:
            return
        if start < opens or end > closes:
            first = record.timing.latencies.get("ttft", record.late) - record.late
            chunks = list(itertools.accumulate(record.gaps, initial=1000 * first))
            before, by_then = (bisect.bisect(chunks, 1000 * (at - start)) for at in (opens, closes))
            share = (by_then - before) / len(chunks)
        self.requests += share
        self.read += share * record.read
        self.written += share * record.written
        self.flights.append((max(start, opens), min(end, closes)))


@dataclass
class Sharing:
    """The tokens that an endless cache would hit in a fixed load: its prefix, and its histories.

    `histories` has the tokens of each conversation before a turn. What is `possible` and what was
    `read` is summed for the measured requests, under True, and for the others.
    """

    load: FixedLoad
    histories: Mapping[tuple[str, int], int]
    possible: Counter[bool] = field(default_factory=Counter)
    read: Counter[bool] = field(default_factory=Counter)

    def add(self, record: Record, is_measured: bool) -> None:
        history = self.histories.get((record.conversation, record.turn))
        # An answer may come back shorter, without its special tokens or its reasoning.
        most = record.read - self.load.inputs.least if history else record.read
        self.possible[is_measured] += min(history or self.load.prefix_length, max(0, most))
        self.read[is_measured] += record.read


@dataclass
class Requests:
    """The measured requests that finished, and the errors of the others by their message.

    Latencies are in milliseconds, as single floats: there is one for every token. With a
    `schedule` they count from when a request was due, and the client sent each `lags` seconds late.
    `good` counts those within the `goodput` limits. `sums` adds up their counts, where known.
    `warmup_tokens` are of the prompts that came before the window, and `later_tokens` of the rest.
    `cancelled` counts the measured ones that were given up. Each of a mix's `classes` has its own.
    """

    errors: Counter[str] = field(default_factory=Counter)
    unmeasured_errors: Counter[str] = field(default_factory=Counter)
    latencies: Mapping[str, "array[float]"] = field(
        default_factory=lambda: {name: array("f") for name in (*LATENCIES, "itl")}
    )
    timings: list[Timing] = field(default_factory=list)
    conversations: set[str] = field(default_factory=set)
    sums: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    work: Served = field(default_factory=Served)
    warmup_tokens: int = 0
    later_tokens: int = 0
    buffered: int = 0
    off_length: int = 0
    schedule: Schedule = field(default_factory=Schedule)
    goodput: Mapping[str, float] = field(default_factory=dict)
    good: int = 0
    blocked: int = 0
    longest_input: int = 0
    starts: list[float] = field(default_factory=list)
    lags: "array[float]" = field(default_factory=lambda: array("f"))
    cancelled: int = 0
    sharing: Sharing | None = None
    classes: Mapping[str, "Requests"] = field(default_factory=dict)

    def add(self, record: Record) -> None:
        number, window = record.timing.number, self.schedule.window
        if self.classes:
            self.classes[record.timing.load_class].add(record)
        if measured := window.holds(number):
            self.starts.append(record.timing.start)
            self.lags.extend(() if record.lag is None else (record.lag,))
        if _is_void(record, self.schedule):
            self.cancelled += measured
            return
        if self.sharing and not record.error:
            self.sharing.add(record, measured)
        if record.error:
            (self.errors if measured else self.unmeasured_errors)[record.error] += 1
        elif number >= 0:
            self.work.add(record, window)
            if number < window.first:
                self.warmup_tokens += record.read
            else:
                self.later_tokens += record.read
            if measured:
                self._add_finished(record)

    def _add_finished(self, record: Record) -> None:
        own = record.timing.latencies
        was_held = 1000 * (own.get("ttft", 0) - record.late) > LEAST_HOLD_MS
        self.buffered += record.written > 1 and was_held and _is_burst(record.gaps)
        self.good += all(own.get(name, 0) <= most for name, most in self.goodput.items())
        self.latencies["itl"].extend(record.gaps)
        for name, seconds in own.items():
            self.latencies[name].append(1000 * seconds)
        self.timings.append(record.timing)
        for name in ("read", "written", "cached", "off_length"):
            if (count := getattr(record, name)) is not None:
                self.sums[name] += count
        self.conversations.add(record.conversation)
        self.off_length += is_off_length(record.off_length or 0, record.written)
        self.blocked += record.was_blocked
        self.longest_input = max(self.longest_input, record.read)

    def over_time(self, name: str) -> list[float]:
        """The median of a latency, in seconds, for the requests that began in each span of time."""
        timed = [(t.start, t.latencies[name]) for t in self.timings if name in t.latencies]
        if not timed:
            return []
        first, last = min(start for start, _ in timed), max(t.end for t in self.timings)
        spans = defaultdict(list)
        for start, value in timed:
            spans[SPANS * (start - first) // ((last - first) or 1)].append(value)
        return [statistics.median(spans[index]) for index in sorted(spans)]


def _is_burst(gaps: Sequence[float]) -> bool:
    """Whether so much of an answer came with its first chunk that its TPOT says nothing."""
    count = len(gaps)
    reach = itertools.takewhile(lambda at: at <= count * BURST_GAP_MS, itertools.accumulate(gaps))
    burst = max((n for n, at in enumerate(reach, 1) if at <= n * BURST_GAP_MS), default=0)
    return burst == count or burst >= max(BURST_CHUNKS, BURST_SHARE * count)


def gather(follower: Follower, load: Benchmark) -> Requests:
    """It uses the records up, oldest first, and leaves the follower with none."""
    schedule, histories = follower.schedule.at_the_end(), dict[tuple[str, int], int]()
    if any(record.turn for record in follower.records):
        histories = {(r.conversation, r.turn + 1): r.read + r.written for r in follower.records}

    def empty(own: Benchmark) -> Requests:
        sharing = Sharing(own, histories) if isinstance(own, FixedLoad) else None
        classes = {x.name: empty(x.load) for x in own.classes} if isinstance(own, MixLoad) else {}
        return Requests(schedule=schedule, goodput=own.goodput, sharing=sharing, classes=classes)

    requests = empty(load)
    follower.records.reverse()
    while follower.records:
        requests.add(follower.records.pop())
    return requests


def request_table(follower: Follower) -> list[dict[str, Any]]:
    """Each request in the order of sending, with its times in seconds from the first."""
    schedule = follower.schedule.at_the_end()
    records = sorted(follower.records, key=lambda record: record.timing.start)
    began = min((record.timing.start for record in records if record.timing.start), default=0)
    table = []
    for record in records:
        timing = record.timing
        tpot = timing.latencies.get("tpot")
        table.append(
            {
                "start": timing.start - began if timing.start else None,
                "warmup": timing.number < schedule.window.first,
                "measured": schedule.window.holds(timing.number) and not _is_void(record, schedule),
                **{name: timing.latencies.get(name) for name in LATENCIES},
                "intvty": 1 / tpot if tpot else None,
                "isl": record.read,
                "osl": record.written,
                "cached_tokens": record.cached,
                "send_lag": record.lag,
                "conversation": record.conversation,
                "turn": record.turn,
                "class": timing.load_class or None,
                "cancelled": record.is_cancelled,
                "error": None if record.is_cancelled else record.error,
            }
        )
    return table


def _is_void(record: Record, schedule: Schedule) -> bool:
    """Whether it was cancelled because the load was over, and so is no failure."""
    return record.is_cancelled and bool(schedule.overloaded or schedule.window.size)
