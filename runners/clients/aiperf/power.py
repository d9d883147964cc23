"""Power, from what aiperf read of the DCGM exporters."""

import itertools
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from infersweep.runners import json_files

READINGS = "gpu_telemetry_export.jsonl"
SCRAPE_SECONDS = 1 / 3
# The figures come from the first of these that the exporter has.
_SOURCES = ("nvidia_energy_consumption", "nvidia_power_usage")


@dataclass(frozen=True)
class Power:
    """`interval` is the seconds between an exporter's own samples, if it is slower than aiperf."""

    metrics: Mapping[str, float] = field(default_factory=dict)
    gpus: int = 0
    interval: float = 0


def read_power(folder: Path, summary: Mapping[str, Any]) -> Power:
    watts = summary.get("nvidia_average_gpu_power", {}).get("avg")
    metrics = {} if watts is None else {"total_power_w": watts}
    series = defaultdict(list)
    for reading in json_files.appended(folder / READINGS):
        data = reading["telemetry_data"]
        if values := [data[name] for name in _SOURCES if data.get(name) is not None]:
            series[reading["gpu_uuid"]].append((reading["timestamp_ns"] / 1e9, values[0]))
    if series and "total_power_w" in metrics:
        metrics["avg_power_w"] = metrics["total_power_w"] / len(series)
    duration = summary.get("benchmark_duration", {}).get("avg") or 0
    interval = max((_interval(each, duration) for each in series.values()), default=0)
    return Power(metrics, len(series), interval if interval > 2 * SCRAPE_SECONDS else 0)


def _interval(readings: list[tuple[float, float]], duration: float) -> float:
    """aiperf keeps only the scrapes in which something has changed."""
    changes = sum(a != b for (_, a), (_, b) in itertools.pairwise(readings))
    return max(duration, readings[-1][0] - readings[0][0]) / max(1, changes)
