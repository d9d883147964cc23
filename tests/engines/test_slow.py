"""Why a point of a real engine is slow: what bound it, and a profiler's trace."""

import json

import pytest

from support import engines
from support.engines import SGLANG, SHORT, VLLM, operations_in, traces_of

LONG = {**SHORT, "osl": 128, "requests_per_user": 3}
BLOCK_BYTES = 2**19  # of the tiny model, of which vLLM keeps one back
_SPLIT = {
    "disaggregation-transfer-backend": "mooncake_tcp",
    "disaggregation-decode-retraction-backup": "cpu_tensor",
}
SGLANG_PD = {**SGLANG, "args": {**SGLANG["args"], **_SPLIT}}


def shown(project, *point):
    return json.loads(project.cli("show", project.latest, *point, "--json").stdout)


def test_a_small_cache_and_too_few_sequences_are_told_apart_and_a_trace_loads(project, site):
    """One server, with eight blocks of 128 tokens and two sequences.

    A request of `cramped` grows from four blocks to five, and one of `narrow` stays within one.
    """
    workloads = {
        "cramped": {**SHORT, "isl": 450, "osl": 96, "requests_per_user": 2},
        "narrow": {**SHORT, "isl": 16, "osl": 64},
    }
    args = {"kv-cache-memory-bytes": 9 * BLOCK_BYTES, "max-num-seqs": 2, "max-model-len": 768}
    engines.recipe(site, VLLM, {"concurrency": 8}, args, workloads=workloads)
    rows = project.run("--no-check")
    cramped, narrow = (shown(project, name) for name in workloads)
    assert cramped["bottleneck"]["cause"] == "kv_cache"
    assert "preempted a request" in cramped["bottleneck"]["sentence"]
    assert max(filter(None, cramped["timeline"]["workers"]["agg-0"]["kv_usage"])) > 0.7
    assert 1024 <= cramped["metrics"]["kv_cache_tokens"] <= 9 * 128
    assert narrow["bottleneck"]["cause"] == "prefill_queue"
    assert "No more than 2 ever ran at once" in narrow["bottleneck"]["sentence"]

    latest = project.latest.resolve()
    (trace,) = traces_of(project.cli("profile", "runs/latest", "narrow", "--steps", 7))
    operations = operations_in(trace)
    assert sum(name.startswith("execute_context") for name in operations) == 7
    assert "aten::embedding" in operations
    assert (project.latest.resolve(), project.results()) == (latest, rows)
    site.assert_nothing_left()


@pytest.mark.full_range
def test_sglangs_gauges_tell_the_same_apart(project, site):
    args = {
        "cramped": {"max-total-tokens": 1024},
        "narrow": {"max-running-requests": 2},
        "free": {},
    }
    topologies = [{"name": n, "shape": "agg", "concurrency": 8, "args": a} for n, a in args.items()]
    engines.recipe(site, SGLANG, {}, workloads={"long": LONG}, topologies=topologies)
    project.run("--no-check")
    cramped, narrow, free = (shown(project, name)["bottleneck"]["cause"] for name in args)
    assert (cramped, narrow) == ("kv_cache", "prefill_queue")
    assert free in ("decode", "client")  # The client shares these cores.


@pytest.mark.full_range
@pytest.mark.parametrize(
    ("engine", "shape", "router", "workers"),
    [
        (SGLANG, "agg", None, ["agg-0"]),
        (SGLANG_PD, "1p1d", "sglang", ["prefill-0", "decode-0"]),
        (VLLM, "1p1d", "dynamo", ["prefill-0", "decode-0"]),
    ],
    ids=["sglang", "sglang-router", "dynamo"],
)
def test_a_recipe_with_profiling_leaves_each_workers_trace(
    project, site, engine, shape, router, workers
):
    keys = {"profiling": {"steps": 3}, **({"router": router} if router else {})}
    engines.recipe(site, engine, {"shape": shape}, **keys)
    (row,) = project.run("--no-check")
    assert (row["status"], row["metrics"]) == ("profiled", {})
    assert [trace.parent.name for trace in traces_of(project.output)] == workers
    assert all("aten::embedding" in operations_in(trace) for trace in traces_of(project.output))
    site.assert_nothing_left()
