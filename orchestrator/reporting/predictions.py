"""What `plan` predicts of a job: what fits on its GPUs, and what its cache hits of a trace."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from infersweep.orchestrator.model.plan import Job, Point
from infersweep.orchestrator.planning.fitting.sizer import Sized
from infersweep.orchestrator.planning.sweep import Sweep
from infersweep.orchestrator.sizing.fit import Fit
from infersweep.orchestrator.sizing.hardware import GIB
from infersweep.runners.launch import Role


@dataclass(frozen=True)
class Caching:
    """At one point. The `possible` rate takes so much host memory, for all workers together."""

    cache_hit_rate: float
    theoretical_cache_hit_rate: float
    offload_tokens: int
    offload_gib: float | None


def fits_of(sweep: Sweep, job: Job) -> dict[Role, Fit]:
    return dict(sweep.draft_of(job.points[0]).sized.fits) if job.points else {}


def fit_fields(fit: Fit) -> dict[str, Any]:
    weights = fit.weights_gib and float(f"{fit.weights_gib:.5g}")
    found = {"weights_gib": weights, "kv_tokens": fit.kv_tokens}
    return {name: value for name, value in found.items() if value is not None}


def caching_of(sweep: Sweep, job: Job) -> dict[str, Caching]:
    """By the id of each point that plays a trace at a concurrency."""
    found: dict[str, Caching] = {}
    for measure in () if sweep.obstacle_of(job) else {point.measure for point in job.points}:
        own = [point for point in job.points if point.measure == measure]
        sized = sweep.draft_of(own[0]).sized
        found |= {p.id: caching for p in own if (caching := _caching(sized, p))}
    return found


def _caching(sized: Sized, point: Point) -> Caching | None:
    caches, reuse = sized.caches, sized.reuse
    if not (caches and reuse and point.concurrency) or point.request_rate:
        return None
    hits, fit = reuse.hits(caches, point.concurrency), next(iter(sized.fits.values()))
    # A cache in host memory also has what the GPUs' has, so it needs room for all.
    tokens = round(hits.needed) if hits.falls_short else 0
    is_known = not fit.model.architecture.unknown_attention
    gib = round(tokens * fit.worker_token_bytes / GIB, 1) if is_known else None
    return Caching(round(hits.rate, 3), round(hits.possible, 3), tokens, gib)


def lines_of_fit(sweep: Sweep, job: Job) -> Iterator[str]:
    for role, fit in fits_of(sweep, job).items():
        weights = f"{fit.weights_gib:,.2f} GiB of weights on each GPU" if fit.weights_gib else ""
        cache = "" if fit.kv_tokens is None else f"a cache of {fit.kv_tokens:,} tokens"
        yield f"  predicted for {role}: {', '.join(filter(None, (weights, cache, fit.unknown)))}"
    if obstacle := sweep.obstacle_of(job):
        is_searched = sweep.draft_of(job.points[0]).file.recipe.search
        yield f"  {'left out: ' if is_searched else ''}{obstacle}"


def lines_of_caching(sweep: Sweep, job: Job) -> Iterator[str]:
    found = caching_of(sweep, job)
    for workload in dict.fromkeys(point.workload for point in job.points if point.id in found):
        own = {
            p.concurrency: found[p.id]
            for p in job.points
            if p.id in found and p.workload == workload
        }
        rates = ", ".join(f"{x.cache_hit_rate:.0%} at {users}" for users, x in own.items())
        possible = max(each.theoretical_cache_hit_rate for each in own.values())
        yield f"  predicted cache hits of {workload}, of a possible {possible:.0%}: {rates}"
        if short := [f"{_amount(x)} at {users}" for users, x in own.items() if x.offload_tokens]:
            yield f"  predicted offload to keep the possible hits: {', '.join(short)}"


def _amount(caching: Caching) -> str:
    gib = caching.offload_gib
    return f"{gib:,.10g} GiB" if gib else f"{caching.offload_tokens:,} tokens"
