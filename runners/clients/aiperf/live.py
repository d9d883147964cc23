"""Reads aiperf's record of each request once, as it is written."""

import math
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from infersweep.runners.clients.aiperf.command import RECORDS
from infersweep.runners.clients.aiperf.schedule import MeasuredRange, Schedule, window_in
from infersweep.runners.drivers import open_loop
from infersweep.runners.drivers.mixes import Ticket
from infersweep.runners.drivers.streams import UNCOUNTED

# What aiperf calls inter-token latency is a request's mean, which InferenceX calls TPOT.
LATENCIES = {
    "ttft": "time_to_first_token",
    "tpot": "inter_token_latency",
    "e2el": "request_latency",
}
FROM_WHEN_DUE = ("ttft", "e2el")


class Timing(NamedTuple):
    """A request that has its answer. Times are in seconds, and `tokens` are of both directions.

    Its `number` is its place in the load, and is negative in a warm-up that stands apart from that.
    """

    start: float
    end: float
    tokens: float
    latencies: dict[str, float]
    number: int = 0
    load_class: str = ""


class Record(NamedTuple):
    """`gaps` are the milliseconds between its chunks, and `off_length` is a percentage.

    In an open loop it was sent `late` seconds after it was due, of which `lag` is the client's
    doing, and its latencies count from when it was due.
    """

    timing: Timing
    gaps: "array[float]"
    read: int = 0
    written: int = 0
    cached: int | None = None
    off_length: float | None = None
    error: str | None = None
    is_cancelled: bool = False
    was_blocked: bool = False
    conversation: str = ""
    late: float = 0
    lag: float | None = None
    turn: int = 0


def record_of(line: Mapping[str, Any], schedule: Schedule, classes: Sequence[str] = ()) -> Record:
    about = line["metadata"]
    values = {key: each["value"] for key, each in line.get("metrics", {}).items()}
    number = about.get("session_num", 0) if about["benchmark_phase"] == "profiling" else -1
    sent = about.get("request_start_ns", 0)
    session, turn = about.get("x_correlation_id", ""), about.get("turn_index") or 0
    times = schedule.times.get((session, turn))
    load_class = classes[Ticket.of(session).number] if classes else ""
    late, lag = (max(0, sent - at) / 1e9 for at in times) if times else (0, None)
    own = {
        name: values[key] / 1000 for name, key in LATENCIES.items() if values.get(key) is not None
    }
    end = sent / 1e9 + own.get("e2el", 0)
    own |= {name: own[name] + late for name in FROM_WHEN_DUE if name in own}
    read, written = (values.get(f"{way}put_sequence_length") or 0 for way in ("in", "out"))
    error = None if written else UNCOUNTED
    if said := line.get("error"):
        error = f"{said.get('code') or said.get('type')}: {said.get('message')}"
    return Record(
        Timing(sent / 1e9, end, read + written, own, number, load_class),
        array("f", values.get("inter_chunk_latency") or ()),
        read,
        written,
        cached=values.get("usage_prompt_cache_read_tokens"),
        off_length=values.get("osl_mismatch_diff_pct"),
        error=error,
        is_cancelled=bool(about.get("was_cancelled")),
        was_blocked=bool(values.get("http_req_blocked")),
        conversation=about.get("conversation_id", ""),
        late=late,
        lag=lag,
        turn=turn,
    )


class Follower:
    """Reads the records in a point's `folder` as they come. `timings` are of those that went well.

    Until the window of a load that `has_one` has opened, it holds no request. A mix has the names
    of its `classes`.
    """

    def __init__(
        self,
        folder: Path,
        has_one: bool = False,
        mask: Callable[[str], str] = str,
        classes: Sequence[str] = (),
    ) -> None:
        self.folder, self._mask, self._classes = folder, mask, classes
        self.schedule = Schedule(window=MeasuredRange(first=math.inf if has_one else 0))
        self.records: list[Record] = []
        self.timings: list[Timing] = []
        self.failed = self.unreadable = 0
        self._offsets = dict.fromkeys((RECORDS, open_loop.LEDGER), 0)

    def catch_up(self) -> None:
        # A request is in the schedule before it is in the records.
        size = self._size(RECORDS)
        for line in self._lines(open_loop.LEDGER, self._size(open_loop.LEDGER)):
            self.schedule.add(orjson.loads(line))
        self.schedule.window = window_in(self.folder) or self.schedule.window
        for line in self._lines(RECORDS, size):
            try:
                self._add(record_of(orjson.loads(line), self.schedule, self._classes))
            except (ValueError, LookupError, TypeError):
                self.unreadable += 1

    def _add(self, record: Record) -> None:
        if record.error:
            record = record._replace(error=self._mask(record.error))
            self.failed += not record.is_cancelled
        elif not record.is_cancelled:
            self.timings.append(record.timing)
        self.records.append(record)

    def _size(self, name: str) -> int:
        return path.stat().st_size if (path := self.folder / name).exists() else 0

    def _lines(self, name: str, size: int) -> Iterator[bytes]:
        """The new ones that begin within `size`, and are whole."""
        if self._offsets[name] >= size:
            return
        with (self.folder / name).open("rb") as file:
            file.seek(self._offsets[name])
            while self._offsets[name] < size and (line := file.readline()).endswith(b"\n"):
                self._offsets[name] += len(line)
                yield line
