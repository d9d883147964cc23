"""What aiperf's record of each request shows."""

import bisect
import itertools
import math
import statistics
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from infersweep.runners.clients.schedule import Schedule, Window
from infersweep.runners.drivers.streams import UNCOUNTED

# What aiperf calls inter-token latency is a request's mean, which InferenceX calls TPOT.
LATENCIES = {
    "ttft": "time_to_first_token",
    "tpot": "inter_token_latency",
    "itl": "inter_chunk_latency",
    "e2el": "request_latency",
}
FROM_WHEN_DUE = ("ttft", "e2el")
OSL_TOLERANCE_PCT = 5
# No engine takes a step in less, so chunks that are closer were waiting somewhere.
BURST_GAP_MS = 0.3
# An answer is buffered if so many of its chunks, and such a share, came with the first.
BURST_CHUNKS, BURST_SHARE = 3, 0.03
# An answer that begins sooner was not held back.
LEAST_HOLD_MS = 20
SPANS = 4
CACHED = "usage_prompt_cache_read_tokens"
SUMMED = {"input_sequence_length", "output_sequence_length", "osl_mismatch_diff_pct", CACHED}


class Timing(NamedTuple):
    """A request that has its answer. Times are in seconds, and `tokens` are of both directions.

    Its `number` is its place in the load, and is negative in a warm-up that stands apart from that.
    """

    start: float
    end: float
    tokens: float
    latencies: dict[str, float]
    number: int = 0


def is_off_length(percent: float, tokens: float) -> bool:
    """By more than the tolerance, and by more than one token."""
    return abs(percent) > OSL_TOLERANCE_PCT and abs(percent) * tokens > 100 * (1 + percent / 100)


@dataclass
class Work:
    """What the server did in a window, in requests and tokens. `flights` are from start to end.

    A request that lies across an edge counts by the share of its answer that came within.
    """

    requests: float = 0
    read: float = 0
    written: float = 0
    flights: list[tuple[float, float]] = field(default_factory=list)

    def add(self, start: float, values: Mapping[str, Any], window: Window) -> None:
        opens, closes = window.opens or -math.inf, window.closes or math.inf
        end, share = start + values.get(LATENCIES["e2el"], 0) / 1000, 1.0
        if end < opens or start > closes:
            return
        if start < opens or end > closes:
            gaps, first = values.get(LATENCIES["itl"], ()), values.get(LATENCIES["ttft"], 0)
            chunks = list(itertools.accumulate(gaps, initial=first))
            before, by_then = (bisect.bisect(chunks, 1000 * (at - start)) for at in (opens, closes))
            share = (by_then - before) / len(chunks)
        self.requests += share
        self.read += share * values.get("input_sequence_length", 0)
        self.written += share * values["output_sequence_length"]
        self.flights.append((max(start, opens), min(end, closes)))


@dataclass
class Requests:
    """The measured requests that finished, and the errors of the others by their message.

    Latencies are in milliseconds, as single floats: there is one for every token. With a
    `schedule` they count from when a request was due, and `lags` are how late the client sent each.
    `good` counts those within the `goodput` limits. `sums` adds up aiperf's counts by their names.
    `warmup_tokens` are of the prompts that came before the window, and `later_tokens` of the rest.
    """

    errors: Counter[str] = field(default_factory=Counter)
    unmeasured_errors: Counter[str] = field(default_factory=Counter)
    latencies: Mapping[str, "array[float]"] = field(
        default_factory=lambda: {name: array("f") for name in LATENCIES}
    )
    timings: list[Timing] = field(default_factory=list)
    conversations: set[str] = field(default_factory=set)
    sums: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    work: Work = field(default_factory=Work)
    warmup_tokens: int = 0
    later_tokens: int = 0
    buffered: int = 0
    off_length: int = 0
    schedule: Schedule = field(default_factory=Schedule)
    goodput: Mapping[str, float] = field(default_factory=dict)
    good: int = 0
    starts: "array[int]" = field(default_factory=lambda: array("q"))
    lags: "array[float]" = field(default_factory=lambda: array("f"))

    def add(self, record: Mapping[str, Any]) -> None:
        about, window = record["metadata"], self.schedule.window
        is_load, number = about["benchmark_phase"] == "profiling", about.get("session_num", 0)
        measured = is_load and window.holds(number)
        values = {key: each["value"] for key, each in record.get("metrics", {}).items()}
        late = self._add_start(about) if measured else 0
        if about.get("was_cancelled") and (self.schedule.overloaded or window.size):
            return
        if error := _error_of(record, values):
            (self.errors if measured else self.unmeasured_errors)[error] += 1
        elif is_load:
            self.work.add(about.get("request_start_ns", 0) / 1e9, values, window)
            if number < window.first:
                self.warmup_tokens += values.get("input_sequence_length", 0)
            else:
                self.later_tokens += values.get("input_sequence_length", 0)
            if measured:
                self._add_finished(about, values, late)

    def _add_start(self, about: Mapping[str, Any]) -> float:
        """How long after it was due the request was sent."""
        self.starts.append(start := about.get("request_start_ns", 0))
        key = about.get("x_correlation_id", ""), about.get("turn_index", 0)
        if key not in self.schedule.times:
            return 0
        late, lag = (max(0, start - at) / 1e6 for at in self.schedule.times[key])
        self.lags.append(lag)
        return float(late)

    def _add_finished(
        self, about: Mapping[str, Any], values: Mapping[str, Any], late: float
    ) -> None:
        own = {name: values[key] for name, key in LATENCIES.items() if values.get(key) is not None}
        gaps, tokens = own.pop("itl", []), values["output_sequence_length"]
        self.buffered += tokens > 1 and own.get("ttft", 0) > LEAST_HOLD_MS and _is_burst(gaps)
        start = about.get("request_start_ns", 0) / 1e9
        end = start + own.get("e2el", 0) / 1000
        own |= {name: own[name] + late for name in FROM_WHEN_DUE if name in own}
        self.good += all(own.get(name, 0) <= 1000 * most for name, most in self.goodput.items())
        self.latencies["itl"].fromlist(gaps)
        for name, value in own.items():
            self.latencies[name].append(value)
        read, seconds = (
            values.get("input_sequence_length", 0),
            {k: x / 1000 for k, x in own.items()},
        )
        self.timings.append(Timing(start, end, read + tokens, seconds))
        for key in SUMMED & values.keys():
            self.sums[key] += values[key] or 0
        self.conversations.add(about.get("conversation_id", ""))
        self.off_length += is_off_length(values.get("osl_mismatch_diff_pct") or 0, tokens)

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


def _error_of(record: Mapping[str, Any], values: Mapping[str, Any]) -> str | None:
    if error := record.get("error"):
        return f"{error.get('code') or error.get('type')}: {error.get('message')}"
    return None if values.get("output_sequence_length") else UNCOUNTED


def _is_burst(gaps: Sequence[float]) -> bool:
    """Whether so much of an answer came with its first chunk that its pace says nothing."""
    count = len(gaps)
    reach = itertools.takewhile(lambda at: at <= count * BURST_GAP_MS, itertools.accumulate(gaps))
    burst = max((n for n, at in enumerate(reach, 1) if at <= n * BURST_GAP_MS), default=0)
    return burst == count or burst >= max(BURST_CHUNKS, BURST_SHARE * count)


def lines_from(path: Path, offset: int) -> Iterator[bytes]:
    """The records that are whole."""
    if path.exists():
        with path.open("rb") as file:
            file.seek(offset)
            yield from (line for line in file if line.endswith(b"\n"))


def read(
    path: Path, schedule: Schedule | None = None, goodput: Mapping[str, float] | None = None
) -> Requests:
    requests = Requests(schedule=schedule or Schedule(), goodput=goodput or {})
    for line in lines_from(path, 0):
        requests.add(orjson.loads(line))
    return requests
