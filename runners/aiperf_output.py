"""aiperf's artifacts, in InferenceX's names and units."""

import json
import math
from array import array
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infersweep.runners.aiperf import RECORDS
from infersweep.runners.client import NoArtifact

SUMMARY = "profile_export_aiperf.json"
# What aiperf calls inter-token latency is a request's mean, which InferenceX calls TPOT.
LATENCIES = {
    "ttft": "time_to_first_token",
    "tpot": "inter_token_latency",
    "itl": "inter_chunk_latency",
    "e2el": "request_latency",
}
STATISTICS = {"mean": "avg", "median": "p50", "p90": "p90", "p99": "p99", "std": "std"}
# The statistics that interactivity has too, and that a target may name.
LEVELS = ("mean", "median", "p90", "p99", "p99.9")
SECONDS_IN = {"ms": 1e-3, "sec": 1.0}
POWER = {
    "avg_power_w": "nvidia_average_gpu_power",
    "joules_per_total_token": "nvidia_energy_per_total_token",
    "joules_per_output_token": "nvidia_energy_per_output_token",
}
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


@dataclass(frozen=True)
class Report:
    """`errors` counts the failed requests by their message."""

    metrics: Mapping[str, float]
    succeeded: int
    errors: Counter[str]
    complete: bool
    version: str
    invalid_reasons: tuple[str, ...]


def read(folder: Path) -> Report:
    errors: Counter[str] = Counter()
    warmup_errors: Counter[str] = Counter()
    samples = {name: array("d") for name in LATENCIES}
    for record in _records(folder):
        measured = record["metadata"]["benchmark_phase"] == "profiling"
        if error := record.get("error"):
            text = f"{error.get('code') or error.get('type')}: {error.get('message')}"
            (errors if measured else warmup_errors)[text] += 1
        elif measured:
            for name, key in LATENCIES.items():
                value = record["metrics"].get(key, {}).get("value", [])
                samples[name].extend(value if isinstance(value, list) else [value])
    try:
        summary = json.loads((folder / SUMMARY).read_bytes())
    except (FileNotFoundError, json.JSONDecodeError) as error:
        if errors or warmup_errors:  # It writes no summary when every request fails.
            return Report({}, 0, errors or warmup_errors, False, "", ())
        raise NoArtifact(f"aiperf wrote no {SUMMARY}") from error
    # Under a scenario, these are dropped from the records and from the error count.
    overflows = int(_average(summary, "context_overflow_count")) - errors.total()
    if overflows > 0:
        errors["the request is longer than the server's maximum context length"] = overflows
    return Report(
        metrics=_cache_hits(folder) | _metrics(summary, samples),
        succeeded=int(_average(summary, "request_count")),
        errors=errors,
        complete=summary.get("is_complete", True) and not summary.get("was_cancelled"),
        version=summary.get("aiperf_version", ""),
        invalid_reasons=tuple(summary.get("metadata", {}).get("submission_invalid_reasons", ())),
    )


def _records(folder: Path) -> Iterator[dict[str, Any]]:
    if (folder / RECORDS).exists():
        with (folder / RECORDS).open("rb") as lines:
            yield from (json.loads(line) for line in lines if line.endswith(b"\n"))


def _average(summary: Mapping[str, Any], key: str) -> float:
    return float(summary.get(key, {}).get("avg") or 0)


def _metrics(
    summary: Mapping[str, Any], samples: Mapping[str, Sequence[float]]
) -> dict[str, float]:
    metrics = {name: _average(summary, key) for name, key in AVERAGES.items() if key in summary}
    for name, key in LATENCIES.items():
        if found := summary.get(key):
            scale = SECONDS_IN[found["unit"]]
            for ours, theirs in STATISTICS.items():
                if found.get(theirs) is not None:
                    metrics[f"{ours}_{name}"] = found[theirs] * scale
            if samples[name]:
                metrics[f"p99.9_{name}"] = _quantile(samples[name], 0.999) * scale
    for statistic in LEVELS:
        if tpot := metrics.get(f"{statistic}_tpot"):
            metrics[f"{statistic}_intvty"] = 1 / tpot
    for name, key in POWER.items():
        if found := summary.get(key):
            metrics[name] = found["avg"] / (1000 if found["unit"].startswith("m") else 1)
    if (peak := summary.get("effective_concurrency", {}).get("max")) is not None:
        metrics["peak_concurrency"] = peak
    if (cached := "overall_usage_prompt_cache_read_pct") in summary:
        metrics["cache_hit_rate"] = _average(summary, cached) / 100
    return metrics


def _cache_hits(folder: Path) -> dict[str, float]:
    """vLLM counts them in its metrics, and reports them with a request only if asked to."""
    with suppress(FileNotFoundError, ValueError, LookupError, ZeroDivisionError):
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


def _quantile(values: Sequence[float], fraction: float) -> float:
    ordered = sorted(values)
    position = fraction * (len(ordered) - 1)
    low, high = ordered[math.floor(position)], ordered[math.ceil(position)]
    return low + (high - low) * (position % 1)
