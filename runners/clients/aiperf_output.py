"""What aiperf's artifacts say of a point."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from infersweep.runners.clients import aiperf_figures, aiperf_power, aiperf_records, schedule
from infersweep.runners.clients.aiperf import RECORDS
from infersweep.runners.clients.aiperf_power import Power
from infersweep.runners.clients.aiperf_records import Requests
from infersweep.runners.clients.client import NoArtifact
from infersweep.runners.clients.schedule import Window
from infersweep.runners.drivers.standby import UNPATCHED
from infersweep.runners.loads import FixedLoad, ReplayLoad
from infersweep.runners.pace import Pace

SUMMARY = "profile_export_aiperf.json"
_MEASURING = re.compile(r"\(profiling\) started.*?\(profiling\) complete[^\n]*", re.DOTALL)
_STALL = re.compile(r"Event loop for (\S+) is taking too long to run. Overhead: ([\d,.]+)ms")
_BUSY = re.compile(r"CPU usage for \S+ is (\d+)%")
_CANCELLED = re.compile(r"\(profiling\) complete \| completed=[\d,]+, cancelled=([\d,]+)")


@dataclass(frozen=True)
class Signs:
    """What bears on how far the figures can be trusted.

    `paces` has a latency's median for each span of the point. `stalled` is the seconds for which
    aiperf's worst event loop was late, and `cpu` the highest percentage of which it warned.
    `longest_stall` is the most at once. `good` counts the requests within the goodput limits.
    `warmup_share` is the warm-up's part of all prompt tokens, and `unmeasured_errors` are those
    of the requests around the measured ones.
    """

    buffered: int = 0
    off_length: int = 0
    tokens_per_chunk: float = 1
    paces: Mapping[str, list[float]] = field(default_factory=dict)
    conversations: int = 0
    abandoned: int = 0
    stalled: float = 0
    cpu: int = 0
    power: Power = field(default_factory=Power)
    unpatched: str | None = None
    good: int = 0
    overloaded: str | None = None
    sent_rate: float | None = None
    window: Window = field(default_factory=Window)
    longest_stall: float = 0
    warmup_share: float = 0
    unmeasured_errors: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class Report:
    """`errors` counts the failed requests by their message.

    `counted_hit_rate` is by the server's own counters.
    """

    metrics: Mapping[str, float]
    succeeded: int
    errors: Counter[str]
    complete: bool
    version: str
    invalid_reasons: tuple[str, ...]
    signs: Signs = field(default_factory=Signs)
    counted_hit_rate: float | None = None


def read(folder: Path, load: FixedLoad | ReplayLoad, pace: Pace) -> Report:
    requests = aiperf_records.read(folder / RECORDS, schedule.read(folder), load.goodput)
    errors = requests.errors
    try:
        summary = json.loads((folder / SUMMARY).read_bytes())
    except (FileNotFoundError, json.JSONDecodeError) as error:
        if errors or requests.unmeasured_errors:  # It writes no summary when every request fails.
            return Report({}, 0, errors or requests.unmeasured_errors, False, "", ())
        raise NoArtifact(f"aiperf wrote no {SUMMARY}") from error
    about = summary.get("metadata", {})
    # Under a scenario, these are dropped from the records and from the error count.
    if about.get("scenario") and (overflows := _count(summary, "context_overflow_count")):
        errors["the request is longer than the server's maximum context length"] = overflows
    signs, metrics = _signs(folder, summary, requests), aiperf_figures.of(requests, load, pace)
    if (allowed := summary.get("theoretical_prefix_cache_hit", {}).get("avg")) is not None:
        metrics["theoretical_cache_hit_rate"] = allowed / 100
    return Report(
        metrics={**metrics, **signs.power.metrics},
        succeeded=len(requests.timings),
        errors=errors,
        complete=summary.get("is_complete", True) and not summary.get("was_cancelled"),
        version=summary.get("aiperf_version", ""),
        invalid_reasons=tuple(about.get("submission_invalid_reasons", ())),
        signs=signs,
        counted_hit_rate=_counted_hit_rate(folder),
    )


def _count(summary: Mapping[str, Any], key: str) -> int:
    return int(summary.get(key, {}).get("avg") or 0)


def _sent_rate(requests: Requests) -> float | None:
    starts = requests.starts
    span = (max(starts, default=0) - min(starts, default=0)) / 1e9
    return (len(starts) - 1) / span if span else None


def _signs(folder: Path, summary: Mapping[str, Any], requests: Requests) -> Signs:
    log, window = (
        "".join(_MEASURING.findall(_text(folder / "logs/aiperf.log"))),
        requests.schedule.window,
    )
    stalls = defaultdict(list)
    for loop, late in _STALL.findall(_within(log, window)):
        stalls[loop].append(float(late.replace(",", "")) / 1000)
    if window.size:
        abandoned = window.size - len(requests.timings) - requests.errors.total()
    else:
        abandoned = sum(int(count.replace(",", "")) for count in _CANCELLED.findall(log))
    chunks = len(requests.latencies["itl"]) + len(requests.timings)
    return Signs(
        buffered=requests.buffered,
        off_length=requests.off_length,
        tokens_per_chunk=requests.sums["output_sequence_length"] / max(1, chunks),
        paces={name: requests.over_time(name) for name in ("e2el", "tpot")},
        conversations=len(requests.conversations),
        abandoned=abandoned,
        stalled=max(map(sum, stalls.values()), default=0),
        longest_stall=max(map(max, stalls.values()), default=0),
        cpu=max(map(int, _BUSY.findall(_within(log, window))), default=0),
        power=aiperf_power.read(folder, summary),
        unpatched=_text(folder / UNPATCHED) or None,
        good=requests.good,
        overloaded=requests.schedule.overloaded,
        sent_rate=_sent_rate(requests),
        window=window,
        warmup_share=requests.warmup_tokens
        / max(1, requests.warmup_tokens + requests.later_tokens),
        unmeasured_errors=requests.unmeasured_errors,
    )


def _within(log: str, window: Window) -> str:
    """Without the lines from before the window. Each begins with the local time."""
    opened = datetime.fromtimestamp(window.opens or 0).isoformat(" ", "milliseconds")
    return "\n".join(line for line in log.splitlines() if line >= opened)


def _text(path: Path) -> str:
    return path.read_text(errors="replace") if path.exists() else ""


def _counted_hit_rate(folder: Path) -> float | None:
    """vLLM counts them in its metrics, and reports them with a request only if asked to."""
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError, ZeroDivisionError):
        scraped = json.loads((folder / "server_metrics_export.json").read_bytes())["metrics"]
        hits, queries = (
            sum(
                series["stats"]["total"]
                for series in scraped[f"vllm:prefix_cache_{name}"]["series"]
            )
            for name in ("hits", "queries")
        )
        return float(hits / queries)
    return None
