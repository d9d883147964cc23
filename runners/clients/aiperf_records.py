"""What aiperf's record of each request shows, beyond its summary."""

import itertools
import statistics
from array import array
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from infersweep.runners import json_files
from infersweep.runners.clients.schedule import Schedule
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


def is_off_length(percent: float, tokens: float) -> bool:
    """By more than the tolerance, and by more than one token."""
    return abs(percent) > OSL_TOLERANCE_PCT and abs(percent) * tokens > 100 * (1 + percent / 100)


@dataclass
class Requests:
    """The measured requests that finished, and the errors of the others by their message.

    Latencies are in milliseconds, as single floats: there is one for every token. With a
    `schedule` they count from when a request was due, and `lags` are how late the client sent each.
    `good` counts those within the `goodput` limits.
    """

    errors: Counter[str] = field(default_factory=Counter)
    warmup_errors: Counter[str] = field(default_factory=Counter)
    latencies: Mapping[str, "array[float]"] = field(
        default_factory=lambda: {name: array("f") for name in LATENCIES}
    )
    timed: list[tuple[int, Mapping[str, float]]] = field(default_factory=list)
    conversations: set[str] = field(default_factory=set)
    uncounted: int = 0  # errors that aiperf took for successes
    buffered: int = 0
    off_length: int = 0
    schedule: Schedule = field(default_factory=Schedule)
    goodput: Mapping[str, float] = field(default_factory=dict)
    good: int = 0
    starts: "array[int]" = field(default_factory=lambda: array("q"))
    lags: "array[float]" = field(default_factory=lambda: array("f"))

    def add(self, record: Mapping[str, Any]) -> None:
        about = record["metadata"]
        measured = about["benchmark_phase"] == "profiling"
        values = {key: each["value"] for key, each in record.get("metrics", {}).items()}
        late = self._add_start(about) if measured else 0
        if self.schedule.overloaded and about.get("was_cancelled"):
            return
        if error := record.get("error"):
            text = f"{error.get('code') or error.get('type')}: {error.get('message')}"
            (self.errors if measured else self.warmup_errors)[text] += 1
        elif measured and not values.get("output_sequence_length"):
            self.errors[UNCOUNTED] += 1
            self.uncounted += 1
        elif measured:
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
        own |= {name: own[name] + late for name in FROM_WHEN_DUE if name in own}
        self.good += all(own.get(name, 0) <= 1000 * most for name, most in self.goodput.items())
        self.latencies["itl"].fromlist(gaps)
        for name, value in own.items():
            self.latencies[name].append(value)
        self.timed.append((about.get("request_start_ns", 0), own))
        self.conversations.add(about.get("conversation_id", ""))
        self.off_length += is_off_length(values.get("osl_mismatch_diff_pct") or 0, tokens)

    def over_time(self, name: str) -> list[float]:
        """The median of a latency, in seconds, for the requests that began in each span of time."""
        timed = [(start, own[name]) for start, own in self.timed if name in own]
        if not timed:
            return []
        first = min(start for start, _ in timed)
        last = max(start + own.get("e2el", 0) * 1e6 for start, own in self.timed)
        spans = defaultdict(list)
        for start, value in timed:
            spans[SPANS * (start - first) // max(1, last - first)].append(value)
        return [statistics.median(spans[index]) / 1000 for index in sorted(spans)]

    def tail(self, name: str, share: float) -> float:
        """A quantile in seconds. It reorders the samples, since a copy could take gigabytes."""
        import numpy

        samples = numpy.frombuffer(self.latencies[name], numpy.float32)
        return float(numpy.quantile(samples, share, overwrite_input=True)) / 1000


def _is_burst(gaps: Sequence[float]) -> bool:
    """Whether so much of an answer came with its first chunk that its pace says nothing."""
    count = len(gaps)
    reach = itertools.takewhile(lambda at: at <= count * BURST_GAP_MS, itertools.accumulate(gaps))
    burst = max((n for n, at in enumerate(reach, 1) if at <= n * BURST_GAP_MS), default=0)
    return burst == count or burst >= max(BURST_CHUNKS, BURST_SHARE * count)


def read(
    path: Path, schedule: Schedule | None = None, goodput: Mapping[str, float] | None = None
) -> Requests:
    requests = Requests(schedule=schedule or Schedule(), goodput=goodput or {})
    for record in json_files.appended(path):
        requests.add(record)
    return requests
