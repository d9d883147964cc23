"""The table of metrics. Exports, targets, the gate, the report and the docs all read it.

Names and units are InferenceX's. Token counts are the server's, so they include the chat template.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache

THROUGHPUT, INTERACTIVITY = "tput_per_gpu", "median_intvty"
ATTAINMENT = "slo_attainment"
KV_TOKENS, PREFILL_KV_TOKENS = "kv_cache_tokens", "prefill_kv_cache_tokens"
HIT_RATE, POSSIBLE_HIT_RATE = "cache_hit_rate", "theoretical_cache_hit_rate"
ACCEPTANCE = "acceptance_length"
DECODE_QUEUE = "decode_queue"
COSTS = ("cost_per_million_tokens", "cost_per_million_output_tokens")


class Better(IntEnum):
    """The direction in which a metric improves, as a sign."""

    HIGHER = 1
    LOWER = -1
    NEITHER = 0


@dataclass(frozen=True)
class Metric:
    """One number of a row's `metrics`. `title` names it on a chart."""

    name: str
    title: str
    unit: str
    better: Better
    description: str

    @property
    def label(self) -> str:
        return f"{self.title} ({self.unit})" if self.unit else self.title


_UP, _DOWN, _FLAT = Better.HIGHER, Better.LOWER, Better.NEITHER
LEVELS = ("mean", "median", "p90", "p95", "p99", "p99.9")

# Each of these is reported as STATISTIC_NAME.
DISTRIBUTIONS = (
    Metric(
        "ttft", "time to first token", "s", _DOWN, "From when a request is due to its first token"
    ),
    Metric("tpot", "time per output token", "s", _DOWN, "A request's mean, after its first chunk"),
    Metric("itl", "inter-token latency", "s", _DOWN, "The time between two streamed chunks"),
    Metric("e2el", "request latency", "s", _DOWN, "From when a request is due to its last token"),
    Metric("intvty", "interactivity", "tok/s/user", _UP, "1 / the same statistic of `tpot`"),
)

# fmt: off
SINGLES = (
    Metric(THROUGHPUT, "throughput", "tok/s/GPU", _UP,
           "Input and output tokens a second, divided by all the job's GPUs"),
    Metric("input_tput_per_gpu", "input throughput", "tok/s/GPU", _UP,
           "When disaggregated, it is divided by the prefill GPUs alone"),
    Metric("output_tput_per_gpu", "output throughput", "tok/s/GPU", _UP,
           "When disaggregated, it is divided by the decode GPUs alone"),
    Metric("total_tput", "server throughput", "tok/s", _UP, "Input and output tokens"),
    Metric("input_tput", "server input throughput", "tok/s", _UP, "Input tokens"),
    Metric("output_tput", "server output throughput", "tok/s", _UP, "Output tokens"),
    Metric("request_throughput", "request throughput", "req/s", _UP, "Completed requests"),
    Metric(ATTAINMENT, "SLO attainment", "0 to 1", _UP,
           "The share of requests within the workload's `goodput`. One that failed is a miss"),
    Metric("request_goodput", "goodput", "req/s", _UP, "Requests within the workload's `goodput`"),
    Metric("sent_rate", "rate sent", "req/s", _FLAT,
           "At a rate or a speed, the requests that the client really sent"),
    Metric("send_lag", "send lag", "s", _DOWN,
           "In an open loop, how late the client sent a request, at the 99th percentile"),
    Metric("cost_per_million_tokens", "cost", "$/Mtok", _DOWN,
           "Of all the job's GPUs, for a million input and output tokens"),
    Metric("cost_per_million_output_tokens", "output cost", "$/Mtok", _DOWN,
           "Of all the job's GPUs, for a million output tokens"),
    Metric(f"{THROUGHPUT}_margin", "margin of the throughput", "0 to 1", _FLAT,
           "How well it is known: the true figure is within this share of it, 19 times in 20"),
    Metric(f"{INTERACTIVITY}_margin", "margin of the median interactivity", "0 to 1", _FLAT,
           "The same for `median_intvty`"),
    Metric("median_ttft_margin", "margin of the median time to first token", "0 to 1", _FLAT,
           "The same for `median_ttft`"),
    Metric("requests", "requests", "", _FLAT, "Those that were measured, without the warm-up"),
    Metric("failed_requests", "failed requests", "", _DOWN, "Those that did not finish"),
    Metric("duration", "duration", "s", _FLAT, "The time over which the throughput was measured"),
    Metric("mean_isl", "mean input length", "tokens", _FLAT, "As the server counted it"),
    Metric("mean_osl", "mean output length", "tokens", _FLAT, "As the server counted it"),
    Metric("osl_error_pct", "output length error", "%", _FLAT,
           "How far answers were from the length that was asked for"),
    Metric("mean_concurrency", "mean concurrency", "", _FLAT, "Requests in flight, on average"),
    Metric("peak_concurrency", "peak concurrency", "", _FLAT, "The most requests in flight"),
    Metric(HIT_RATE, "cache hit rate", "0 to 1", _UP,
           "The share of prompt tokens that were cached. When disaggregated, the prefill workers'"),
    Metric(POSSIBLE_HIT_RATE, "possible cache hit rate", "0 to 1", _FLAT,
           "What an endless cache would have hit, in the conversations that were replayed"),
    Metric(KV_TOKENS, "KV cache capacity", "tokens", _FLAT,
           "Of one worker, as its engine reports it. When disaggregated, of a decode worker"),
    Metric(PREFILL_KV_TOKENS, "KV cache capacity for prefill", "tokens", _FLAT,
           "The same, of one prefill worker"),
    Metric(DECODE_QUEUE, "waiting for decode", "", _FLAT,
           "When disaggregated, the requests that waited at decode workers, on average"),
    Metric("kv_transfer_rate", "KV transfer rate", "0 to 1", _UP,
           "The share of prompt tokens that decode workers received, and did not compute or cache"),
    Metric(ACCEPTANCE, "acceptance length", "tokens", _UP,
           "In speculative decoding, the tokens of a step with a draft: 1 if none is accepted"),
    Metric("acceptance_rate", "acceptance rate", "0 to 1", _UP,
           "The share of draft tokens that were accepted"),
    Metric("speculated_share", "speculated tokens", "0 to 1", _FLAT,
           "The share of output tokens that came from steps with a draft. Only vLLM tells it"),
    Metric("gpu_busy", "GPUs busy", "0 to 1", _FLAT,
           "The share of the time in which the GPUs worked, on average"),
    Metric("gpu_memory_gib", "GPU memory used", "GiB", _FLAT, "The most on any one GPU"),
    Metric("avg_power_w", "power of one GPU", "W", _DOWN, "The mean over the GPUs"),
    Metric("total_power_w", "power of all GPUs", "W", _DOWN, "The sum over the GPUs"),
    Metric("joules_per_total_token", "energy per token", "J", _DOWN, "Of all GPUs"),
    Metric("joules_per_output_token", "energy per output token", "J", _DOWN, "Of all GPUs"),
    Metric("score", "score", "", _UP, "An accuracy twin's score on its task"),
    Metric("stderr", "standard error", "", _FLAT, "Of the score"),
    Metric("samples", "questions", "", _FLAT, "How many questions a twin asked"),
    Metric("empty_answers", "empty answers", "", _DOWN, "A twin's answers that had no text"),
    Metric("cut_off_answers", "cut-off answers", "", _DOWN,
           "A twin's answers that reached `max_tokens`"),
)
# fmt: on


def _statistics(of: Metric, levels: tuple[str, ...]) -> Iterator[Metric]:
    for level in levels:
        yield Metric(
            f"{level}_{of.name}", f"{level} {of.title}", of.unit, of.better, of.description
        )


_LATENCIES = [metric for each in DISTRIBUTIONS for metric in _statistics(each, LEVELS)]
_SPREADS = [metric for each in DISTRIBUTIONS[:-1] for metric in _statistics(each, ("std",))]
METRICS = {metric.name: metric for metric in (*SINGLES, *_LATENCIES, *_SPREADS)}
TARGETABLE = (*(metric.name for metric in _LATENCIES), ATTAINMENT)

# fmt: off
# What published rows have beside those.
_PUBLISHED = (
    Metric("std_intvty", "std interactivity", "tok/s/user", _FLAT, ""),
    Metric("avg_util_pct", "GPU utilisation", "%", _FLAT, ""),
    Metric("avg_mem_used_mb", "GPU memory used", "MB", _FLAT, ""),
    Metric("prefill_avg_power_w", "power of one prefill GPU", "W", _DOWN, ""),
    Metric("decode_avg_power_w", "power of one decode GPU", "W", _DOWN, ""),
    Metric("joules_per_input_token", "energy per input token", "J", _DOWN, ""),
    Metric("em_strict", "strict exact match", "", _UP, ""),
    Metric("em_strict_se", "standard error of strict exact match", "", _FLAT, ""),
    Metric("em_flexible", "flexible exact match", "", _UP, ""),
    Metric("em_flexible_se", "standard error of flexible exact match", "", _FLAT, ""),
    Metric("score_se", "standard error of the score", "", _FLAT, ""),
    Metric("n_eff", "questions scored", "", _FLAT, ""),
)
# fmt: on
_KNOWN = METRICS | {metric.name: metric for metric in _PUBLISHED}


@cache
def metric_called(name: str) -> Metric:
    """A task or a published row may have any figure. Of an unknown one, no direction is assumed."""
    load_class, base = split_class(name)
    if load_class:
        return replace(METRICS[base], name=name, title=f"{METRICS[base].title} of {load_class}")
    return _KNOWN.get(name) or Metric(name, name.replace("_", " "), "", _FLAT, "")


@cache
def split_class(name: str) -> tuple[str, str]:
    """The class that a metric such as `chat.p99_ttft` is of, if any, and the rest of its name."""
    dots = (at for at, letter in enumerate(name) if letter == "." and at)
    at = next((at for at in dots if name[at + 1 :].lower() in METRICS), None)
    return ("", name) if at is None else (name[:at], name[at + 1 :].lower())


def is_ours(name: str) -> bool:
    """Whether it is in the table, for a whole load or for a class."""
    return split_class(name)[1] in METRICS


def of_class(load_class: str, metrics: Mapping[str, float]) -> dict[str, float]:
    """One class's metrics by their plain names. The empty name gives those of the whole load."""
    parts = ((split_class(name), value) for name, value in metrics.items())
    return {base: value for (own, base), value in parts if own == load_class}


def for_class(load_class: str, metrics: Mapping[str, float]) -> dict[str, float]:
    """The reverse."""
    return {f"{load_class}.{name}": value for name, value in metrics.items()}


def figure_text(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


# From this share of its prompts that a load repeats, a cache that gives way matters.
MUCH_REUSE = 0.2
# Past the cache cliff, at least this share of the possible hits is lost.
LOST = 0.3


def lost_hits(metrics: Mapping[str, float]) -> float | None:
    """The share of the possible ones. None if that is not known, or few are possible."""
    possible, rate = metrics.get(POSSIBLE_HIT_RATE, 0), metrics.get(HIT_RATE)
    return None if rate is None or possible < MUCH_REUSE else max(0, 1 - rate / possible)
