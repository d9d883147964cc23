"""How full a worker is at one moment, whichever engine's names its metrics have."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain

from infersweep.runners.server import counters

_WAITING = (
    *("vllm:num_requests_waiting", "trtllm_num_requests_waiting", "llamacpp:requests_deferred"),
    # Its other queues hold the same requests again, while they wait for the other role.
    *("sglang:num_queue_reqs", "sglang:num_decode_prealloc_queue_reqs"),
)
_RUNNING = (
    *("vllm:num_requests_running", "sglang:num_running_reqs"),
    *("trtllm_num_requests_running", "llamacpp:requests_processing"),
)
_KV_USAGE = (
    *("vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc", "sglang:token_usage"),
    *("trtllm_kv_cache_utilization", "llamacpp:kv_cache_usage_ratio"),
)
_PREEMPTIONS = ("vllm:num_preemptions", "sglang:num_retracted_requests")
_CACHE = (
    *("vllm:prefix_cache_queries", "vllm:prefix_cache_hits", "vllm:external_prefix_cache_hits"),
    *("sglang:prompt_tokens", "sglang:cached_tokens"),
)
# A page has hundreds of other lines, and parsing is what costs.
_WANTED = re.compile(
    rf"^(?:{'|'.join(_WAITING + _RUNNING + _KV_USAGE + _PREEMPTIONS + _CACHE)})(?:_total)?[{{ ].*",
    re.MULTILINE,
)


@dataclass(frozen=True, slots=True)
class Gauges:
    """None is a figure that the worker does not report.

    `kv_usage` is from 0 to 1, and is that of its fullest rank. The last three only grow.
    """

    waiting: float | None = None
    running: float | None = None
    kv_usage: float | None = None
    preemptions: float | None = None
    looked_up: float | None = None
    cached: float | None = None


def parse(text: str, decodes: bool = False) -> Gauges:
    """Reads Prometheus's text format. KV sent to a worker that only `decodes` is no cache hit."""
    lines, series = _WANTED.findall(text), defaultdict(list)
    for name, _, value in counters.samples(lines):
        series[name].append(value)

    def figure(names: Iterable[str], combine: Callable[[list[float]], float]) -> float | None:
        values = list(chain.from_iterable(series[name] for name in names))
        return combine(values) if values else None

    cache = counters.parse("\n".join(line for line in lines if line.startswith(_CACHE)))
    return Gauges(
        waiting=figure(_WAITING, sum),
        running=figure(_RUNNING, sum),
        kv_usage=figure(_KV_USAGE, max),
        preemptions=figure(_PREEMPTIONS, sum),
        looked_up=cache.looked_up,
        cached=(cache if decodes else cache.with_offloaded()).cached,
    )
