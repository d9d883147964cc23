"""The servers that are worth trying for a model, a load and a number of GPUs.

The guess at their speed may be far off. So one is left out only if it falls well behind another,
however slow or quick engines turn out to be.
"""

import itertools
import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from infersweep.orchestrator.model.search import Speed
from infersweep.orchestrator.model.targets import Target
from infersweep.orchestrator.sizing.fit import Fit
from infersweep.orchestrator.sizing.hardware import GIB
from infersweep.orchestrator.sizing.speed import PREFILL_SHARES, speed_of
from infersweep.runners.launch import Parallelism

# An engine may take so many times the guessed time.
SLOWNESSES = (0.4, 0.55, 0.75, 1, 1.35, 1.8, 2.5, 3.5)
# A server is worth trying if it is guessed to have this share of the best one's throughput.
CLOSE = 0.6
# The most users of one rank, as engines are set by default, and the largest sizes that they run.
MOST_USERS, MOST_TP, MOST_DP = 1024, 16, 32
# A worker needs this much room on each GPU if its cache's size is unknown, and this to be sure.
LEAST_ROOM, SURE_ROOM = 4 * GIB, 8 * GIB
MOST_DECODE_SIZES, TRACE_DECODE_SIZES, MOST_WORKERS = 5, 2, 10
_UNEVEN_SPLITS = ((2, 3), (3, 2), (2, 5), (5, 2))


@dataclass(frozen=True)
class Requirements:
    """Requests have `isl` and `osl` tokens, and the share `reuse` of a prompt may be cached.

    An engine that `keeps_experts_whole` is usually run with ep beside its tp.
    """

    gpus: int
    gpus_per_node: int
    isl: int
    osl: int
    reuse: float = 0
    targets: Sequence[Target] = ()
    keeps_experts_whole: bool = False

    def limit(self, latency: str) -> float:
        """The seconds that the targets allow it."""
        own = (
            x for x in self.targets if x.metric.endswith(latency) and x.is_an_upper_bound_on_load
        )
        return min((target.seconds for target in own), default=math.inf)

    @cached_property
    def longest_tpot(self) -> float:
        return min(*map(self.limit, ("_tpot", "_itl", "_intvty")), self.limit("_e2el") / self.osl)


@dataclass(frozen=True)
class Layout:
    """Aggregated workers, or else decode workers behind `prefill` in each of the `splits`.

    No target can be met with more than so many `users`.
    """

    sizes: Parallelism
    users: int
    prefill: Parallelism | None = None
    splits: Sequence[tuple[int, int]] = ()


@dataclass(frozen=True)
class _Option:
    """A worker that fits."""

    fit: Fit
    need: Requirements

    @property
    def gpus(self) -> int:
        return self.fit.sizes.gpus

    @cached_property
    def speed(self) -> Speed:
        found = speed_of(self.fit, self.need.isl, self.need.osl)
        assert found
        return replace(found, prompt=found.prompt * (1 - self.need.reuse))

    @cached_property
    def most_users(self) -> int:
        fit, held = self.fit, self.need.isl + self.need.osl // 2
        room = (fit.cache_bytes or 0) / (held * fit.bytes_of_a_token(held) or 1)
        return fit.sizes.dp * max(1, min(MOST_USERS, int(room)))

    def users(self, slowness: float, stall: float) -> int:
        """The most that are within the targets on the time for a token, or 0."""
        every, limit = range(1, self.most_users + 1), self.need.longest_tpot / slowness
        return bisect_right(every, limit, key=lambda users: self.speed.tpot(users, stall))

    def rate(self, slowness: float, stall: float) -> float:
        """The requests that it answers in a second."""
        if not (users := self.users(slowness, stall)):
            return 0
        return users / (slowness * self.need.osl * float(self.speed.tpot(users, stall)))

    @property
    def is_usual(self) -> bool:
        return (self.fit.sizes.ep > 1) == self.need.keeps_experts_whole

    def is_prompt(self, slowness: float) -> bool:
        """Whether a lone request gets its first token in time."""
        return slowness * self.speed.prompt * self.fit.sizes.dp <= self.need.limit("_ttft")


def sizes_within(need: Requirements, has_experts: bool) -> Iterator[Parallelism]:
    """Tensor parallelism, and for a model with experts those spread behind it or behind dp."""
    for gpus in (2**n for n in range(need.gpus.bit_length())):
        if gpus % math.ceil(gpus / need.gpus_per_node):
            continue
        if gpus <= MOST_TP:
            yield Parallelism(tp=gpus)
        if has_experts and 1 < gpus <= MOST_TP:
            yield Parallelism(tp=gpus, ep=gpus)
        if has_experts and 1 < gpus <= MOST_DP:
            yield Parallelism(dp=gpus, ep=gpus)


def can_serve(fit: Fit) -> bool:
    """Whether it is expected to start. That is stricter than that nothing surely prevents it."""
    model, sizes = fit.model.architecture, fit.sizes
    # An expert that tp splits must not have a block of quantized weights cut in two.
    is_cut = sizes.ep < sizes.tp and model.expert_size % (sizes.tp * fit.model.block)
    if fit.obstacle or is_cut or model.heads % sizes.tp or model.experts % sizes.ep:
        return False
    if fit.kv_tokens is None:
        return (fit.cache_bytes or 0) >= LEAST_ROOM
    return fit.kv_tokens >= sizes.dp * fit.context


def candidates(fits: Sequence[Fit], need: Requirements) -> list[Layout]:
    """Of workers that can serve, the smallest first. With no hope of the targets, the quickest."""
    options, stall = [_Option(fit, need) for fit in fits], 1 / need.osl

    def aggregated(option: _Option, slowness: float) -> float:
        return option.rate(slowness, stall) * option.is_prompt(slowness) / option.gpus

    shares = _shares(options, aggregated)
    kept = [option for option, share in zip(options, shares, strict=True) if share >= CLOSE]
    found = [
        Layout(option.fit.sizes, _range_for(option, stall))
        for option in kept or [min(options, key=lambda option: option.speed.step(1))]
    ]
    return found + list(
        _disaggregated(options, _for_prefill(kept if need.reuse and kept else options))
    )


def _shares(options: Sequence[_Option], merit: Callable[[_Option, float], float]) -> list[float]:
    """The most that each has of the best one's merit, at any slowness."""
    table = [[merit(option, slowness) for option in options] for slowness in SLOWNESSES]
    shares = ([each / (max(row, default=0) or 1) for each in row] for row in table)
    return [max(column) for column in zip(*shares, strict=True)]


def _for_prefill(options: Sequence[_Option]) -> _Option:
    """It gains little from a large worker. All splits depend on it, so it must not be tight."""

    def rank(option: _Option) -> tuple[bool, bool, int, float, bool]:
        is_tight = (option.fit.cache_bytes or 0) < SURE_ROOM
        return (
            is_tight,
            not option.is_prompt(1),
            option.gpus,
            option.speed.prompt,
            not option.is_usual,
        )

    return min(options, key=rank)


def _disaggregated(options: Sequence[_Option], prefill: _Option) -> Iterator[Layout]:
    """A search cannot foresee one split from another under a trace, so that gets fewer."""
    need, reads = prefill.need, max(PREFILL_SHARES) / prefill.speed.prompt
    forms = {
        (x.gpus, x.fit.sizes.dp): x for x in sorted(options, key=lambda x: (x.gpus, x.is_usual))
    }
    beside = [option for option in forms.values() if prefill.gpus + option.gpus <= need.gpus]

    def splits(decode: _Option) -> list[tuple[int, int]]:
        counts = range(1, MOST_WORKERS + 1)
        every = {*((1, n) for n in counts), *((n, 1) for n in counts), *_UNEVEN_SPLITS}
        fitting = (x for x in every if x[0] * prefill.gpus + x[1] * decode.gpus <= need.gpus)
        return sorted(fitting, key=lambda split: split[0] / split[1])

    def merit(decode: _Option, slowness: float, split: tuple[int, int], reads: float) -> float:
        rate = min(split[0] * reads, split[1] * decode.rate(slowness, 0))
        return rate / (split[0] * prefill.gpus + split[1] * decode.gpus)

    shares = _shares(beside, lambda x, slow: max(merit(x, slow, each, reads) for each in splits(x)))
    ranked = sorted(zip(shares, itertools.count(0, -1), beside, strict=False), reverse=True)
    most = TRACE_DECODE_SIZES if need.reuse else MOST_DECODE_SIZES
    kept = [option for share, _, option in ranked[:most] if share >= CLOSE]
    for decode in (option for option in beside if option in kept):
        every, best = splits(decode), set()
        for slowness, share in itertools.product(SLOWNESSES, PREFILL_SHARES):
            if decode.rate(slowness, 0):
                rate = share / prefill.speed.prompt
                best.add(every.index(max(every, key=lambda x: merit(decode, slowness, x, rate))))
        between = every[min(best) : max(best) + 1]
        chosen = list(
            dict.fromkeys([(1, 1), *([between[len(between) // 2]] if need.reuse else between)])
        )
        users = _range_for(decode, 0, max(workers for _, workers in chosen))
        yield Layout(decode.fit.sizes, users, prefill.fit.sizes, chosen)


def _range_for(option: _Option, stall: float, workers: int = 1) -> int:
    """A power of two. Users who wait for prefill, or think, come on top of those who are served."""
    users = max(4, option.users(min(SLOWNESSES), stall)) * workers * (4 if option.need.reuse else 1)
    return 1 << (users - 1).bit_length()
