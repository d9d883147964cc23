"""The requests of a point that is still running, from aiperf's records."""

import math
from pathlib import Path
from typing import Any

import orjson

from infersweep.runners.clients.aiperf import RECORDS
from infersweep.runners.clients.aiperf_records import LATENCIES, Timing, lines_from
from infersweep.runners.clients.schedule import Window, window_in

_GAPS = f'"{LATENCIES["itl"]}":{{"value":['.encode()


class Follower:
    """Of the point whose artifacts are in `folder`. `failed` counts what `news` has left out.

    Until the `window` of a load that `has_one` has opened, it holds no request.
    """

    def __init__(self, folder: Path, has_one: bool = False) -> None:
        self._folder, self._offset = folder, 0
        self.window = Window(first=math.inf if has_one else 0)
        self.failed = 0

    def news(self) -> list[Timing]:
        """Since the last call, without those that failed."""
        lines = list(lines_from(self._folder / RECORDS, self._offset))
        self._offset += sum(map(len, lines))
        self.window = window_in(self._folder) or self.window
        records = [orjson.loads(_without_gaps(line)) for line in lines]
        timings = [_timing(each) for each in records if not each["metadata"].get("was_cancelled")]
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
        number=about["session_num"] if about["benchmark_phase"] == "profiling" else -1,
    )
