"""When each request of an open loop was due, as the driver has written it down."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from infersweep.runners import json_files
from infersweep.runners.drivers.open_loop import LEDGER


@dataclass(frozen=True)
class Schedule:
    """`times` has, by session and turn, when a request was due and when it could first be sent.

    Those are in nanoseconds. `overloaded` says how the server showed that it could not keep up.
    """

    times: Mapping[tuple[str, int], tuple[int, int]] = field(default_factory=dict)
    overloaded: str | None = None


def read(folder: Path) -> Schedule:
    overloaded, times = None, {}
    for entry in json_files.appended(folder / LEDGER):
        if "due" in entry:
            times[entry["session"], entry["turn"]] = entry["due"], max(entry["due"], entry["free"])
        else:
            overloaded = entry["overloaded"]
    return Schedule(times, overloaded)
