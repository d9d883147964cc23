"""aiperf's artifacts, in InferenceX's names and units."""

import json
import math
import re
import statistics
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from infersweep.runners.clients import aiperf_power, aiperf_records, schedule
from infersweep.runners.clients.aiperf import RECORDS
from infersweep.runners.clients.aiperf_power import Power
from infersweep.runners.clients.aiperf_records import FROM_WHEN_DUE, LATENCIES, Requests
from infersweep.runners.clients.client import NoArtifact
from infersweep.runners.drivers.standby import STOPPED, UNPATCHED

SUMMARY = "profile_export_aiperf.json"
STATISTICS = {
    "mean": "avg",
    "median": "p50",
    "p90": "p90",
    "p95": "p95",
    "p99": "p99",
    "std": "std",
}
QUANTILES = {"median": 0.5, "p90": 0.9, "p95": 0.95, "p99": 0.99, "p99.9": 0.999}
# The statistics that interactivity has too.
LEVELS = ("mean", *QUANTILES)
SECONDS_IN = {"ms": 1e-3, "sec": 1.0}
AVERAGES = {
    "request_throughput": "request_throughput",
    "total_tput": "total_token_throughput",
    "input_tput": "input_token_throughput",
    "output_tput": "output_token_throughput",
    "mean_isl": "input_sequence_length",
    "mean_osl": "output_sequence_length",
    "osl_error_pct": "osl_mismatch_diff_pct",
    "duration": "benchmark_duration",
    "mean_concurrency": "effective_concurrency",
}
PERCENTAGES = {
    "cache_hit_rate": "overall_usage_prompt_cache_read_pct",
    "theoretical_cache_hit_rate": "theoretical_prefix_cache_hit",
}
_MEASURING = re.compile(r"\(profiling\) started.*?\(profiling\) complete[^\n]*", re.DOTALL)
_STALL = re.compile(r"Event loop for (\S+) is taking too long to run. Overhead: ([\d,.]+)ms")
_BUSY = re.compile(r"CPU usage for \S+ is (\d+)%")
_CANCELLED = re.compile(r"\(profiling\) complete \| completed=[\d,]+, cancelled=([\d,]+)")


@dataclass(frozen=True)
class Signs:
    """What bears on how far the figures can be trusted.

    `paces` has a latency's median for each span of the point. `stalled` is the seconds for which
    aiperf's worst event loop was late, and `cpu` the highest percentage of which it warned.
    `good` counts the requests within the goodput limits.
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
    stopped: bool = False  # early, as it was told to


@dataclass(frozen=True)
class Report:
    """`errors` counts the failed requests by their message."""

    metrics: Mapping[str, float]
    succeeded: int
    errors: Counter[str]
    complete: bool
    version: str
    invalid_reasons: tuple[str, ...]
    signs: Signs = field(default_factory=Signs)


def read(folder: Path, goodput: Mapping[str, float] | None = None) -> Report:
    requests = aiperf_records.read(folder / RECORDS, schedule.read(folder), goodput)
    errors = requests.errors
    try:
        summary = json.loads((folder / SUMMARY).read_bytes())
    except (FileNotFoundError, json.JSONDecodeError) as error:
        if errors or requests.warmup_errors:  # It writes no summary when every request fails.
            return Report({}, 0, errors or requests.warmup_errors, False, "", ())
        raise NoArtifact(f"aiperf wrote no {SUMMARY}") from error
    about = summary.get("metadata", {})
    # Under a scenario, these are dropped from the records and from the error count.
    if about.get("scenario") and (overflows := _count(summary, "context_overflow_count")):
        errors["the request is longer than the server's maximum context length"] = overflows
    signs = _signs(folder, summary, requests)
    return Report(
        metrics={**_cache_hits(folder), **_metrics(summary, requests), **signs.power.metrics},
        succeeded=_count(summary, "request_count") - requests.uncounted,
        errors=errors,
        complete=summary.get("is_complete", True) and not summary.get("was_cancelled"),
        version=summary.get("aiperf_version", ""),
        invalid_reasons=tuple(about.get("submission_invalid_reasons", ())),
        signs=signs,
    )


def _count(summary: Mapping[str, Any], key: str) -> int:
    return int(summary.get(key, {}).get("avg") or 0)


def _average(summary: Mapping[str, Any], key: str) -> float:
    """aiperf writes NaN as null."""
    return math.nan if (value := summary[key].get("avg")) is None else float(value)


def _metrics(summary: Mapping[str, Any], requests: Requests) -> dict[str, float]:
    metrics = {name: _average(summary, key) for name, key in AVERAGES.items() if key in summary}
    metrics |= {n: _average(summary, key) / 100 for n, key in PERCENTAGES.items() if key in summary}
    for name, key in LATENCIES.items():
        if found := summary.get(key):
            scale = SECONDS_IN[found["unit"]]
            for ours, theirs in STATISTICS.items():
                if found.get(theirs) is not None:
                    metrics[f"{ours}_{name}"] = found[theirs] * scale
            if requests.latencies[name]:
                # Single floats may round it to just below the summary's p99.
                tail = requests.tail(name, 0.999)
                metrics[f"p99.9_{name}"] = max(tail, metrics.get(f"p99_{name}", 0))
    if requests.lags:
        metrics |= _from_when_due(requests)
    for statistic in LEVELS:
        if tpot := metrics.get(f"{statistic}_tpot"):
            metrics[f"{statistic}_intvty"] = 1 / tpot
    if (peak := summary.get("effective_concurrency", {}).get("max")) is not None:
        metrics["peak_concurrency"] = peak
    return metrics


def _from_when_due(requests: Requests) -> dict[str, float]:
    """In place of aiperf's figures, which count from when a request was sent."""
    lags = sorted(requests.lags)
    metrics = {"send_lag": lags[math.ceil(0.99 * len(lags)) - 1] / 1000}
    for name in FROM_WHEN_DUE:
        if samples := requests.latencies[name]:
            metrics[f"mean_{name}"] = statistics.fmean(samples) / 1000
            metrics[f"std_{name}"] = statistics.pstdev(samples) / 1000
            metrics |= {f"{level}_{name}": requests.tail(name, x) for level, x in QUANTILES.items()}
    return metrics


def _sent_rate(requests: Requests) -> float | None:
    starts = requests.starts
    span = (max(starts, default=0) - min(starts, default=0)) / 1e9
    return (len(starts) - 1) / span if span else None


def _signs(folder: Path, summary: Mapping[str, Any], requests: Requests) -> Signs:
    log = "".join(_MEASURING.findall(_text(folder / "logs/aiperf.log")))
    stalls: dict[str, float] = {}
    for loop, late in _STALL.findall(log):
        stalls[loop] = stalls.get(loop, 0) + float(late.replace(",", "")) / 1000
    chunks = len(requests.latencies["itl"]) + len(requests.timed)
    return Signs(
        buffered=requests.buffered,
        off_length=requests.off_length,
        tokens_per_chunk=_count(summary, "total_osl") / max(1, chunks),
        paces={name: requests.over_time(name) for name in ("e2el", "tpot")},
        conversations=len(requests.conversations),
        abandoned=sum(int(count.replace(",", "")) for count in _CANCELLED.findall(log)),
        stalled=max(stalls.values(), default=0),
        cpu=max(map(int, _BUSY.findall(log)), default=0),
        power=aiperf_power.read(folder, summary),
        unpatched=_text(folder / UNPATCHED) or None,
        good=requests.good,
        overloaded=requests.schedule.overloaded,
        sent_rate=_sent_rate(requests),
        stopped=(folder / STOPPED).exists(),
    )


def _text(path: Path) -> str:
    return path.read_text(errors="replace") if path.exists() else ""


def _cache_hits(folder: Path) -> dict[str, float]:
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
        return {"cache_hit_rate": hits / queries}
    return {}
