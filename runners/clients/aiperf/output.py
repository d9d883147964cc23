"""What aiperf's artifacts say of a point."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from infersweep.runners import json_files
from infersweep.runners.clients.aiperf import figures, records
from infersweep.runners.clients.aiperf.live import Follower
from infersweep.runners.clients.aiperf.power import Power, read_power
from infersweep.runners.clients.aiperf.records import Requests
from infersweep.runners.clients.aiperf.schedule import MeasuredRange
from infersweep.runners.clients.client import NoArtifact
from infersweep.runners.drivers.standby import STRAIN
from infersweep.runners.loads import Benchmark
from infersweep.runners.pace import Pace

SUMMARY = "profile_export_aiperf.json"
_CACHE_COUNTERS = (
    "vllm:prefix_cache_hits",
    "vllm:external_prefix_cache_hits",
    "vllm:prefix_cache_queries",
)


@dataclass(frozen=True)
class Signs:
    """What bears on how far the figures can be trusted.

    `medians` has a latency's median for each span of the point. `stalled` is the seconds for which
    aiperf's worst event loop was late, and `cpu` the highest percentage of which it warned.
    `longest_stall` is the most at once. `good` counts the requests within the goodput limits.
    `warmup_share` is the warm-up's part of all prompt tokens, and `unmeasured_errors` are those
    of the requests around the measured ones. The `blocked` ones waited for a connection.
    The measured requests could hit `warmer` times as much of a cache as the whole load could.
    """

    buffered: int = 0
    off_length: int = 0
    tokens_per_chunk: float = 1
    medians: Mapping[str, list[float]] = field(default_factory=dict)
    conversations: int = 0
    abandoned: int = 0
    stalled: float = 0
    cpu: int = 0
    power: Power = field(default_factory=Power)
    good: int = 0
    overloaded: str | None = None
    sent_rate: float | None = None
    window: MeasuredRange = field(default_factory=MeasuredRange)
    longest_stall: float = 0
    warmup_share: float = 0
    unmeasured_errors: Counter[str] = field(default_factory=Counter)
    blocked: int = 0
    longest_input: int = 0
    warmer: float = 1


@dataclass(frozen=True)
class LoadOutput:
    """`errors` counts the failed requests by their message.

    `counted_hit_rate` is by the server's own counters. Each of a mix's `classes` has its own.
    """

    metrics: Mapping[str, float]
    succeeded: int
    errors: Counter[str]
    complete: bool
    version: str
    invalid_reasons: tuple[str, ...]
    signs: Signs = field(default_factory=Signs)
    counted_hit_rate: float | None = None
    classes: Mapping[str, "LoadOutput"] = field(default_factory=dict)


def read(follower: Follower, load: Benchmark, pace: Pace) -> LoadOutput:
    """Once the `follower` has caught up with a load that has ended."""
    if follower.unreadable:
        raise NoArtifact(f"aiperf wrote {follower.unreadable} record(s) that cannot be read")
    folder, requests = follower.folder, records.gather(follower, load)
    errors, strain = requests.errors, list(json_files.appended(folder / STRAIN))
    if requests.timings and not any(entry.get("judged") for entry in strain):
        raise NoArtifact("aiperf went around our check of its streams")
    try:
        summary = json.loads((folder / SUMMARY).read_bytes())
    except (FileNotFoundError, json.JSONDecodeError) as error:
        if errors or requests.unmeasured_errors:  # It writes no summary when every request fails.
            return LoadOutput({}, 0, errors or requests.unmeasured_errors, False, "", ())
        raise NoArtifact(f"aiperf wrote no {SUMMARY}") from error
    about = summary.get("metadata", {})
    # Under a scenario, these are dropped from the records and from the error count.
    if about.get("scenario") and (overflows := _count(summary, "context_overflow_count")):
        errors["the request is longer than the server's maximum context length"] = overflows
    signs = _signs(requests, strain, read_power(folder, summary))
    metrics = figures.figures_of(requests, load, pace)
    allowed = summary.get("theoretical_prefix_cache_hit", {}).get("avg")
    if allowed is not None and not requests.classes:
        metrics["theoretical_cache_hit_rate"] = allowed / 100
    return LoadOutput(
        metrics={**metrics, **signs.power.metrics},
        succeeded=len(requests.timings),
        errors=errors,
        complete=summary.get("is_complete", True) and not summary.get("was_cancelled"),
        version=summary.get("aiperf_version", ""),
        invalid_reasons=tuple(about.get("submission_invalid_reasons", ())),
        signs=signs,
        counted_hit_rate=_counted_hit_rate(folder),
        classes={name: _of_class(own, requests) for name, own in requests.classes.items()},
    )


def _of_class(own: Requests, mix: Requests) -> LoadOutput:
    signs = Signs(off_length=own.off_length, abandoned=own.cancelled, good=own.good)
    metrics = figures.figures_of_class(own, mix)
    return LoadOutput(metrics, len(own.timings), own.errors, True, "", (), signs)


def _count(summary: Mapping[str, Any], key: str) -> int:
    return int(summary.get(key, {}).get("avg") or 0)


def _sent_rate(requests: Requests) -> float | None:
    starts = requests.starts
    span = max(starts, default=0) - min(starts, default=0)
    return (len(starts) - 1) / span if span else None


def _signs(requests: Requests, strain: Sequence[Mapping[str, Any]], power: Power) -> Signs:
    window, end = requests.schedule.window, next((x for x in strain if "cancelled" in x), {})
    opens, closes = window.opens or end.get("began", 0), end.get("time", math.inf)
    within = [entry for entry in strain if opens <= entry["time"] <= closes]
    stalls = defaultdict(list)
    for entry in (entry for entry in within if "late" in entry):
        stalls[entry["loop"]].append(entry["late"])
    if window.size:
        abandoned = window.size - len(requests.timings) - requests.errors.total()
    else:
        abandoned = end.get("cancelled", 0)
    chunks = len(requests.latencies["itl"]) + len(requests.timings)
    prompted = requests.warmup_tokens + requests.later_tokens
    measured, whole = (figures.possible_hits(requests, x) for x in ([True], [True, False]))
    return Signs(
        buffered=requests.buffered,
        off_length=requests.off_length,
        tokens_per_chunk=requests.sums["written"] / max(1, chunks),
        medians={name: requests.over_time(name) for name in ("e2el", "tpot")},
        conversations=len(requests.conversations),
        abandoned=abandoned,
        stalled=max(map(sum, stalls.values()), default=0),
        longest_stall=max(map(max, stalls.values()), default=0),
        cpu=max((entry.get("cpu", 0) for entry in within), default=0),
        power=power,
        good=requests.good,
        overloaded=requests.schedule.overloaded,
        sent_rate=_sent_rate(requests),
        window=window,
        warmup_share=requests.warmup_tokens / max(1, prompted),
        unmeasured_errors=requests.unmeasured_errors,
        blocked=requests.blocked,
        longest_input=requests.longest_input,
        warmer=measured / whole if measured and whole else 1,
    )


def _counted_hit_rate(folder: Path) -> float | None:
    """vLLM counts them in its metrics, and reports them with a request only if asked to."""
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError, ZeroDivisionError):
        scraped = json.loads((folder / "server_metrics_export.json").read_bytes())["metrics"]
        hits, offloaded, queries = (
            sum(series["stats"]["total"] for series in scraped.get(name, {}).get("series", ()))
            for name in _CACHE_COUNTERS
        )
        return float((hits + offloaded) / queries)
    return None
