"""The requests of a point that is still running, from aiperf's records."""

from pathlib import Path
from typing import Any, NamedTuple

import orjson

from infersweep.runners.clients.aiperf_records import LATENCIES

_GAPS = f'"{LATENCIES["itl"]}":{{"value":['.encode()


class Timing(NamedTuple):
    """A request that has its answer. Times are in seconds, and `tokens` are of both directions."""

    start: float
    end: float
    tokens: float
    latencies: dict[str, float]
    is_warmup: bool = False


class Follower:
    """`failed` counts the requests that `news` has left out."""

    def __init__(self, records: Path) -> None:
        self._records, self._offset = records, 0
        self.failed = 0

    def news(self) -> list[Timing]:
        """Since the last call, without those that failed."""
        if not self._records.exists():
            return []
        with self._records.open("rb") as file:
            file.seek(self._offset)
            lines = [line for line in file if line.endswith(b"\n")]
        self._offset += sum(map(len, lines))
        timings = [_timing(orjson.loads(_without_gaps(line))) for line in lines]
        self.failed += timings.count(None)
        return list(filter(None, timings))


def _without_gaps(line: bytes) -> bytes:
    """The gaps between an answer's chunks are most of its record, and of the time to parse it."""
    before, key, rest = line.partition(_GAPS)
    return before + key + rest[rest.index(b"]") :] if key else line


def _timing(record: dict[str, Any]) -> Timing | None:
    about = record["metadata"]
    values = {key: each["value"] for key, each in record.get("metrics", {}).items()}
    if record.get("error") or not values.get("output_sequence_length"):
        return None
    named = ((name, values.get(key)) for name, key in LATENCIES.items() if name != "itl")
    return Timing(
        start=about["request_start_ns"] / 1e9,
        end=about["request_end_ns"] / 1e9,
        tokens=values["output_sequence_length"] + values.get("input_sequence_length", 0),
        latencies={name: value / 1000 for name, value in named if value},
        is_warmup=about["benchmark_phase"] != "profiling",
    )
