"""What a server's own metrics say, whichever engine's names they have."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, replace

_log = logging.getLogger(__name__)

_SGLANG_QUEUES = (
    *("running", "queue", "prefill_bootstrap_queue", "prefill_prealloc_queue"),
    *("prefill_inflight_queue", "decode_prealloc_queue", "decode_transfer_queue"),
)
BUSY = (
    *("vllm:num_requests_running", "vllm:num_requests_waiting"),
    *(f"sglang:num_{queue}_reqs" for queue in _SGLANG_QUEUES),
    "dynamo_frontend_inflight_requests",
    *("llamacpp:requests_processing", "llamacpp:requests_deferred"),
)
# Measures of work done, of which the first that a server has is used.
_WORK = (
    *("vllm:prompt_tokens", "sglang:prompt_tokens", "llamacpp:prompt_tokens"),
    *("dynamo_component_requests{generate}", "trtllm_request_success"),
)
_BY_SOURCE = "vllm:prompt_tokens_by_source"
_CAPACITY = "vllm:cache_config_info"
_TELLING_LABELS = ("source", "dynamo_endpoint", "mode")
# SGLang's gauges, which are 0 for a rank that has not drafted yet.
_OF_DRAFTS = ("spec_accept_length", "spec_accept_rate", "spec_num_draft_tokens")
_PREFIXES = ("vllm:", "sglang:", "llamacpp:", "dynamo_", "trtllm_")
# SGLang's ranks that differ only in these all count the same requests.
_IN_STEP = ("tp_rank", "pp_rank", "moe_ep_rank")


@dataclass(frozen=True)
class Drafts:
    """Speculative decoding so far. `tokens` were drafted for so many `steps`, and some `accepted`.

    `written` counts all output tokens. Older releases of SGLang tell only how it went `lately`,
    and their figures are then those of one step.
    """

    steps: float
    tokens: float
    accepted: float
    written: float = 0
    lately: bool = False

    def since(self, earlier: "Drafts | None") -> "Drafts":
        if self.lately or not earlier or earlier.lately:
            return self
        counts = (field.name for field in fields(self)[:-1])
        return replace(self, **{x: getattr(self, x) - getattr(earlier, x) for x in counts})


@dataclass(frozen=True)
class Counters:
    """None is a figure that the server does not report.

    `busy` counts requests now. The rest only grow: `cached` of the `looked_up` tokens came from
    its own cache, and `received` of the `prompted` ones from another worker.
    """

    busy: float | None = None
    work: float | None = None
    looked_up: float | None = None
    cached: float | None = None
    prompted: float | None = None
    received: float | None = None
    drafts: Drafts | None = None
    capacity: float | None = None  # of its KV cache, in tokens
    reports: bool = False  # any metric at all of an engine that we know

    def since(self, earlier: "Counters") -> "Counters":
        """A counter with labels appears only once it has counted something."""
        grown = {
            field.name: now - (getattr(earlier, field.name) or 0)
            for field in fields(self)[1:-3]
            if (now := getattr(self, field.name)) is not None
        }
        return replace(self, **grown, drafts=self.drafts and self.drafts.since(earlier.drafts))

    def with_offloaded(self) -> "Counters":
        """Counts what a worker that reads prompts has received as hits in an offloaded cache."""
        if self.cached is None:
            return self
        return replace(self, cached=self.cached + (self.received or 0))


def parse(text: str) -> Counters:
    """Reads Prometheus's text format. Any other text has no figures."""
    totals = _totals(text)
    busy = [totals[name] for name in BUSY if name in totals]
    looked_up, cached = (totals.get(f"vllm:prefix_cache_{x}") for x in ("queries", "hits"))
    if "sglang:prompt_tokens" in totals:
        looked_up, cached = totals["sglang:prompt_tokens"], totals.get("sglang:cached_tokens", 0)
    prompted = totals.get(_BY_SOURCE)
    received = totals.get(_BY_SOURCE + "{external_kv_transfer}", 0)
    if prompted is None and "vllm:external_prefix_cache_hits" in totals:  # earlier releases
        prompted, received = totals.get(_WORK[0]), totals["vllm:external_prefix_cache_hits"]
    return Counters(
        busy=sum(busy) if busy else None,
        work=next((totals[name] for name in _WORK if name in totals), None),
        looked_up=looked_up,
        cached=cached,
        prompted=prompted,
        received=None if prompted is None and not received else received,
        drafts=_vllm_drafts(totals) or _sglang_drafts(totals),
        capacity=totals.get(_CAPACITY) or totals.get("sglang:max_total_num_tokens") or None,
        reports=bool(totals),
    )


def _vllm_drafts(totals: Mapping[str, float]) -> Drafts | None:
    names = (f"vllm:spec_decode_num_{x}" for x in ("drafts", "draft_tokens", "accepted_tokens"))
    steps, tokens, accepted = map(totals.get, names)
    if steps is None:
        return None
    return Drafts(steps, tokens or 0, accepted or 0, totals.get("vllm:generation_tokens", 0))


def _sglang_drafts(totals: Mapping[str, float]) -> Drafts | None:
    """It counts steps and all their tokens: as they come, or in older releases as requests end."""

    def total(name: str) -> float:
        return totals.get(f"sglang:{name}", 0)

    length, rate, size = (total(name) / (total(f"{name}{{ranks}}") or 1) for name in _OF_DRAFTS)
    each = size - 1 if size else (length - 1) / rate if rate else 0
    if steps := total("realtime_spec_verify_calls"):
        return Drafts(steps, steps * each, total("realtime_tokens{decode}") - steps)
    if steps := total("spec_verify_calls"):  # A request's first token comes from its prefill.
        return Drafts(
            steps, steps * each, total("generation_tokens") - total("num_requests") - steps
        )
    return Drafts(1, each, length - 1, lately=True) if length else None


def samples(lines: Iterable[str]) -> Iterator[tuple[str, Mapping[str, str], float]]:
    """The name, the labels and the value of each line that counts something of its own."""
    in_step: dict[object, tuple[str, Mapping[str, str], float]] = {}
    for name, labels, value in _parsed(lines):
        if not name.startswith("sglang:"):
            yield name, labels, value
        elif not (name.endswith("_reqs") and labels.get("priority")):  # a part of a queue
            key = name, frozenset(pair for pair in labels.items() if pair[0] not in _IN_STEP)
            if key not in in_step or value > in_step[key][2]:
                in_step[key] = name, labels, value
    yield from in_step.values()


def _parsed(lines: Iterable[str]) -> Iterator[tuple[str, Mapping[str, str], float]]:
    # Imported late, since it brings an HTTP server that no command of the CLI needs.
    from prometheus_client.parser import text_string_to_metric_families

    for line in lines:
        try:
            ((sample,),) = (family.samples for family in text_string_to_metric_families(line))
        except (ValueError, IndexError):
            _log.info("a line of metrics cannot be read: %.200s", line)
            continue
        if math.isfinite(sample.value):
            yield sample.name.removesuffix("_total"), sample.labels, sample.value


def _totals(text: str) -> dict[str, float]:
    """Each series summed over its labels, and also by those labels that tell its parts apart."""
    totals: defaultdict[str, float] = defaultdict(float)
    lines = (x for x in text.splitlines() if x.startswith(_PREFIXES) and "_bucket{" not in x)
    for name, labels, value in samples(lines):
        totals[name] += _tokens_in(labels) if name == _CAPACITY else value
        if value and name.removeprefix("sglang:") in _OF_DRAFTS:
            totals[f"{name}{{ranks}}"] += 1
        for label in labels.keys() & _TELLING_LABELS:
            totals[f"{name}{{{labels[label]}}}"] += value
    return dict(totals)


def _tokens_in(labels: Mapping[str, str]) -> int:
    """Earlier releases of vLLM tell only its blocks."""
    names = ("kv_cache_size_tokens", "num_gpu_blocks", "block_size")
    tokens, blocks, size = (
        int(x) if x.isdecimal() else 0 for x in (labels.get(n, "") for n in names)
    )
    return tokens or blocks * size
