"""The cache cliff: what is predicted of it, how a search and skipping meet it, and its name."""

import json
import random
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import infersweep
from infersweep.orchestrator.history.backtest import backtests
from infersweep.orchestrator.model.results import Result
from infersweep.orchestrator.model.search import Speed
from infersweep.orchestrator.model.timeline import Reading, timeline_of
from infersweep.orchestrator.reporting.bottleneck import bottleneck_of
from infersweep.orchestrator.results.sources import load_table
from infersweep.orchestrator.search.skips import skipped
from infersweep.orchestrator.sizing.reuse import Caches, Reuse
from infersweep.runners.clients.conversations import Request
from infersweep.runners.server.gauges import Gauges
from support import cliffs
from support.models import QWEN_8B, saved
from support.project import SHARING_TRACE, plan
from support.traffic import lines

SPEED = Speed(fixed=0.01, each=1e-4, prompt=0.1)
TOKEN_BYTES = 36 * 4096


def conversations(count=20, turns=5, pause=10):
    """Each turn adds 1,000 tokens, so an endless cache hits two thirds."""
    return [
        [
            Request(
                [((n, block), 1000) for block in range(turn)], 1000 * turn, 10, pause * (turn > 1)
            )
            for turn in range(1, turns + 1)
        ]
        for n in range(count)
    ]


def test_a_cache_hits_what_is_possible_until_the_users_outgrow_it():
    reuse, caches = Reuse(conversations(), None), Caches(100_000, SPEED)
    few, many = reuse.hits(caches, 8), reuse.hits(caches, 200)
    assert (reuse.possible, few.rate, many.possible) == pytest.approx([2 / 3] * 3, abs=0.01)
    assert (few.falls_short, many.falls_short, many.rate < 0.1) == (False, True, True)
    assert 0.5 < reuse.cliff(caches) * reuse.isl / caches.tokens < 1.5
    assert not reuse.hits(replace(caches, tokens=1.1 * many.needed), 200).falls_short
    assert reuse.hits(replace(caches, tokens=0.7 * many.needed), 200).falls_short


@given(
    st.integers(1, 100),
    st.integers(1, 10**6),
    st.integers(1, 4),
    st.booleans(),
    st.sampled_from([0, 5]),
)
def test_no_cache_hits_more_than_an_endless_one(users, tokens, turns, aggregated, pause):
    reuse = Reuse(conversations(3, turns, pause), measured=None)
    hits = reuse.hits(Caches(tokens, SPEED, aggregated=aggregated), users)
    assert 0 <= hits.rate <= hits.possible + 1e-9 == pytest.approx(reuse.possible, abs=0.01)


def previewed(project, trace, tokens, users, load=(), **args):
    recipe = {
        **{"version": 1, "name": "r", "model": saved(project.folder, QWEN_8B), "engine": "vllm"},
        "args": {"kv-cache-memory-bytes": tokens * TOKEN_BYTES, **args},
        "workloads": {"w": {"type": "replay", "trace": str(trace), **dict(load)}},
        "topologies": [{"shape": "agg", "concurrency": users}],
    }
    preview = infersweep.plan(recipe, cluster="h100").preview()
    (job,) = preview.to_dict()["jobs"]
    return [point.get("predicted") for point in job["points"]], preview.to_text()


def test_plan_predicts_the_hits_and_the_offload_that_keeps_them(project):
    turns = (
        {"session_id": str(n), "input_length": 1000, "output_length": 10, "delay": 9000}
        for _ in range(5)
        for n in range(40)
    )
    trace = project.write("t.jsonl", lines(*turns))
    (few, many), text = previewed(project, trace, 60_000, [4, 40])
    assert (few["cache_hit_rate"], few["offload_gib"]) == (pytest.approx(2 / 3, abs=0.01), 0)
    assert many["cache_hit_rate"] < 0.4
    assert many["offload_gib"] == pytest.approx(
        many["offload_tokens"] * TOKEN_BYTES / 2**30, abs=0.1
    )
    assert re.search(r"predicted cache hits of w, of a possible 6\d%: 6\d% at 4, ", text)
    assert f"predicted offload to keep the possible hits: {many['offload_gib']:g} GiB at 40" in text
    offload = {"kv-offloading-size": 1.1 * many["offload_gib"]}
    assert previewed(project, trace, 60_000, [40], **offload)[0][0]["cache_hit_rate"] > 0.6
    assert previewed(project, trace, 60_000, [4], **{"enable-prefix-caching": False})[0] == [None]


@pytest.mark.parametrize(("cache_bust", "rate"), [("point", 2560 / 9615), ("conversation", 0)])
def test_conversations_share_a_prefix_only_where_their_marker_does(project, cache_bust, rate):
    trace = project.write("t.jsonl", SHARING_TRACE)
    ((predicted,), _) = previewed(project, trace, 60_000, [1], {"cache_bust": cache_bust})
    assert predicted["cache_hit_rate"] == pytest.approx(rate, abs=0.002)


def test_nothing_is_predicted_of_text_whose_tokens_are_not_known(project):
    trace = project.write("t.jsonl", lines({"text_input": "Hello", "output_length": 4}))
    assert previewed(project, trace, 60_000, [1])[0] == [None]


@pytest.mark.parametrize("is_sharp", [True, False])
def test_a_search_finds_the_peak_in_a_dozen_points(is_sharp):
    shares, points = zip(
        *(cliffs.tried(cliffs.queueing, is_sharp, seed) for seed in range(3)), strict=True
    )
    assert (min(shares) >= 0.95, sum(points) <= 12 * 3) == (True, True)


@pytest.mark.parametrize("load", [{"workload": "agents"}, {"isl": 1024, "osl": 256}])
def test_a_backtest_finds_it_though_nothing_foretells_it(project, load):
    rows = [
        {
            **{"model": "m", "hardware": "x", "framework": "vllm", "disagg": False, **load},
            **{"decode_tp": server.gpus, "decode_ep": 1, "decode_dp_attention": False},
            **{"prefill_num_workers": 0, "decode_num_workers": 0, "num_decode_gpu": server.gpus},
            "conc": users,
            "metrics": {k: x for k, x in server.at(users).items() if "hit" not in k},
        }
        for server in cliffs.queueing(random.Random(4), is_sharp=True)
        for users in (2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)
    ]
    (found,) = backtests(load_table(project.write("table.json", json.dumps(rows))), [])
    assert (found.share >= 0.95, len(found.measured) <= 14) == (True, True)


def skipped_under_a_trace(project, figures, **keys):
    project.write("t.jsonl", SHARING_TRACE)
    workloads = {"w": {"type": "replay", "trace": "t.jsonl"}}
    jobs = plan(project.recipe(concurrency="1..32", workloads=workloads, **keys))
    points = sorted((point for job in jobs for point in job.points), key=lambda p: p.concurrency)
    results = {p.id: Result(p.id, metrics=x) for p, x in zip(points, figures, strict=False)}
    reasons = skipped(jobs, results)
    return {point.concurrency: reasons[point.id] for point in points if point.id in reasons}


def point(throughput, hit=0.8, seconds=1):
    hits = {"cache_hit_rate": hit, "theoretical_cache_hit_rate": 0.8}
    return {"tput_per_gpu": throughput, "mean_e2el": seconds, **hits}


def test_saturation_stops_at_a_cliff_but_not_at_a_dip_or_where_pauses_bound_a_trace(project):
    def left(*figures):
        return skipped_under_a_trace(project, figures, stop_at_saturation=True)

    said = "past the cache cliff: -70% throughput from concurrency 2 to 4"
    assert left(point(30), point(100), point(30, hit=0.1)) == dict.fromkeys([8, 16, 32], said)
    assert not left(point(30), point(100), point(30))
    assert not left(point(30), point(30), point(30))
    assert list(left(point(30), point(30), point(30, seconds=4))) == [8, 16, 32]


@pytest.mark.parametrize(
    ("flag", "left"), [("kv-offloading-size", [4]), ("max-num-seqs", [4, 8, 16, 32])]
)
def test_a_miss_says_nothing_of_a_server_with_another_cache(project, flag, left):
    overrides = [{"when": {"concurrency": {"at_least": 8}}, "args": {flag: 100}}]
    figures = [point(30), point(10, seconds=9)]
    assert (
        list(skipped_under_a_trace(project, figures, target="mean_e2el<5s", overrides=overrides))
        == left
    )


@pytest.mark.parametrize(
    ("figures", "used", "is_a_cliff"),
    [
        ({"cache_hit_rate": 0.05, "kv_cache_tokens": 400_000}, 0.2, True),
        ({"cache_hit_rate": 0.05}, 0.95, True),
        ({"cache_hit_rate": 0.75, "kv_cache_tokens": 400_000}, 0.95, False),
        ({"cache_hit_rate": 0.3, "kv_cache_tokens": 9_000_000}, 0.05, False),
        ({"cache_hit_rate": 0, "kv_cache_tokens": 400_000}, 0.95, False),
    ],
    ids=["by its size", "by its use", "it holds", "a router loses them", "it is off"],
)
def test_show_names_the_cliff(figures, used, is_a_cliff):
    readings = {("agg", "agg-0"): [Reading(second, Gauges(20, 10, used)) for second in range(20)]}
    metrics = {"theoretical_cache_hit_rate": 0.8, "mean_isl": 20_000, **figures}
    found = bottleneck_of(timeline_of(readings, [], 0, 20, {}), metrics, (), users=32)
    assert (found.cause == "cache_cliff") == is_a_cliff
    assert ("hit 5% of the prompts, where the load allows 80%" in found.sentence) == is_a_cliff
