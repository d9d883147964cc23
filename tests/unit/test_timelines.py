"""A point's timeline, and what it shows of what bound the point."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infersweep.orchestrator.model.notes import Note, NoteCode
from infersweep.orchestrator.model.timeline import SLICES, Reading, Sensed, timeline_of
from infersweep.orchestrator.monitor.clients.recorder import (
    MOST_READINGS,
    MOST_REQUESTS,
    Sampler,
    Tally,
)
from infersweep.orchestrator.reporting.bottleneck import bottleneck_of
from infersweep.runners.clients import lm_eval
from infersweep.runners.clients.aiperf.command import RECORDS
from infersweep.runners.clients.aiperf.live import Follower, Timing
from infersweep.runners.clients.aiperf.schedule import MeasuredRange
from infersweep.runners.server import gauges
from infersweep.runners.server.gauges import Gauges

VLLM = """\
# TYPE vllm:num_requests_waiting gauge
vllm:num_requests_waiting{engine="0"} 3.0
vllm:num_requests_waiting{engine="1"} 1.0
vllm:num_requests_waiting_by_reason{engine="0",reason="capacity"} 3.0
vllm:num_requests_running{engine="0"} 8.0
vllm:kv_cache_usage_perc{engine="0"} 0.25
vllm:kv_cache_usage_perc{engine="1"} 0.75
vllm:num_preemptions_total{engine="0"} 2.0
vllm:num_preemptions_created{engine="0"} 1.7e9
vllm:prefix_cache_queries_total{engine="0"} 100.0
vllm:prefix_cache_hits_total{engine="0"} 40.0
"""
SGLANG = """\
sglang:num_queue_reqs{tp_rank="0"} 3.0
sglang:num_decode_prealloc_queue_reqs{tp_rank="0"} 1.0
sglang:num_running_reqs{tp_rank="0"} 8.0
sglang:token_usage{tp_rank="0"} 0.75
sglang:swa_token_usage{tp_rank="0"} 0.9
sglang:num_retracted_reqs{tp_rank="0"} 7.0
sglang:num_retracted_requests_total{tp_rank="0"} 2.0
sglang:prompt_tokens_total{model_name="m"} 100.0
sglang:cached_tokens_total{model_name="m"} 40.0
"""
DECODING = {"requests": 100, "mean_ttft": 0.2, "mean_tpot": 0.02, "mean_e2el": 4}
STRAINED = Note(NoteCode.CLIENT_BOTTLENECK, "it had no CPU left")


@pytest.mark.parametrize("page", [VLLM, SGLANG])
def test_each_engines_gauges_read_alike(page):
    assert gauges.parse(page) == Gauges(4, 8, 0.75, 2, 100, 40)
    assert gauges.parse("<html>") == Gauges()


@given(st.lists(st.integers(0, 5), min_size=2, max_size=400), st.floats(0.1, 10))
def test_a_timeline_has_a_fixed_size_and_loses_no_preemption(counts, interval):
    totals = [sum(counts[: n + 1]) for n in range(len(counts))]
    readings = [Reading(n * interval, Gauges(2, preemptions=x)) for n, x in enumerate(totals)]
    found = timeline_of({("agg", "w"): readings}, [], 0, readings[-1].time)
    track = found.workers["w"]
    assert len(track.waiting) == len(found.latencies["ttft"]) == min(SLICES, len(counts))
    assert {*track.waiting} - {None} == {2}
    assert sum(filter(None, track.preemptions)) == sum(counts[1:])


def test_a_timeline_leaves_out_the_warm_up():
    looked_up, cached = (0, 100, 200, 300, 400), (0, 100, 100, 150, 150)
    readings = [
        Reading(at, Gauges(9 if at < 2 else 1, looked_up=looked_up[at], cached=cached[at]))
        for at in range(5)
    ]
    requests = [Timing(at, at + 0.5, 9, {"ttft": x}) for at, x in ((2, 1), (2.1, 3), (3.9, 5))]
    found = timeline_of({("agg", "w"): readings}, requests, 2, 4)
    assert found.latencies["ttft"] == [2, None, 5]
    assert (found.workers["w"].waiting, found.workers["w"].cache_hit_rate) == ([1] * 3, [0, 0.5, 0])


def test_a_long_point_keeps_a_bounded_number_of_readings_from_its_start_on():
    counts = iter(range(10**6))
    sampler = Sampler({("agg", "w"): lambda: Gauges(next(counts)), ("agg", "mute"): Gauges})
    first = sampler.interval
    for _ in range(2 * MOST_READINGS):
        sampler.sample()
    kept, mute = sampler.readings.values()
    assert (len(kept), kept[0].gauges.waiting, mute) == (MOST_READINGS // 2, 0, [])
    assert sampler.interval == 8 * first


def test_every_request_is_counted_and_an_even_sample_is_kept():
    tally, count = Tally(), 3 * MOST_REQUESTS
    for number in range(count):
        tally.add(Timing(number, number + 1, 10, {}, number), MeasuredRange(first=4))
    assert (tally.warmups, tally.done, tally.first, tally.last) == (4, count - 4, 4, count)
    assert [each.start for each in tally.kept] == list(range(4, count, 4))


def test_a_twins_progress_is_read_from_its_bar():
    log = [
        "Building contexts: 100%|█| 50/50 [00:00<00:00]",
        "Requesting API:   0%|  | 0/50 [00:00<?]",
    ]
    assert lm_eval.progress_in(log[:1]) == (0, None)
    assert lm_eval.progress_in([*log, "Requesting API:  14%|█ | 7/50 [00:02<00:12]"]) == (7, 50)


def test_records_are_followed_with_their_errors_and_without_a_torn_end(tmp_path):
    about = {"request_start_ns": 10**9, "request_end_ns": 3 * 10**9, "benchmark_phase": "profiling"}
    about["session_num"] = 7
    values = {"inter_chunk_latency": [1, 2], "output_sequence_length": 3, "request_latency": 2000}
    good = {"metadata": about, "metrics": {name: {"value": x} for name, x in values.items()}}
    bad = {"metadata": about, "error": {"message": "no"}}
    lines = (json.dumps(each, separators=(",", ":")) + "\n" for each in (good, bad))
    (tmp_path / RECORDS).write_text("".join(lines) + '{"metadata"')
    follower = Follower(tmp_path)
    follower.catch_up()
    assert (follower.timings, follower.failed) == ([Timing(1, 3, 3, {"e2el": 2}, 7)], 1)


def timeline(slices=20, cpu=None, **workers):
    """Each worker's readings go round. Its name starts with its role.

    `cpu` has, for some processes, the share of its limit that the frontend uses.
    """
    sensed = {
        (name.rstrip("01"), name): [Sensed(n, 2, share, {}) for n in range(slices)]
        for name, share in (cpu or {}).items()
    }
    readings = {
        (name.rstrip("01"), name): [
            Reading(n, own[n % len(own)]) for n in range(slices * bool(own))
        ]
        for name, own in workers.items()
    }
    return timeline_of(readings, [], 0, slices - 1, sensed)


def preempting(count):
    return [Gauges(0, 30, 0.97, count * (n > 10)) for n in range(20)]


@pytest.mark.parametrize(
    ("workers", "cause", "words"),
    [
        ({"agg0": [Gauges(0, 16, 0.3)]}, "decode", "95% of a request's time"),
        ({"agg0": [Gauges(0, 16, 0.99)]}, "decode", "20.0 ms a token with 16.0 running"),
        ({"agg0": [Gauges(12, 4, 0.1)]}, "prefill_queue", "No more than 4 ever ran"),
        ({"agg0": [Gauges(40, 8, 0.1), Gauges(0, 48, 0.5)]}, "prefill_queue", "tokens that a step"),
        ({"agg0": [Gauges(12, 200, 0.99), Gauges(120, 180, 0.95)]}, "kv_cache", "97% full on agg0"),
        # A third request would not fit, though the cache is far from full.
        ({"agg0": [Gauges(6, 2, 0.7)]}, "kv_cache", "75% of their time"),
        ({"agg0": preempting(30)}, "kv_cache", "preempted a request 30 time(s)"),
        ({"agg0": preempting(1)}, "decode", ""),
        ({"agg0": [Gauges(9, 8, 0.99)], "agg1": [Gauges(0, 0, 0)]}, "idle_worker", "agg1 held 0.0"),
        ({"agg0": [Gauges(0, 1, 0.1)], "agg1": [Gauges(0, 0, 0)]}, "decode", ""),
        (
            {"prefill0": [Gauges(20, 1, 0.1)], "decode0": [Gauges(1, 9, 0.2)]},
            "prefill_queue",
            "at prefill0,",
        ),
        ({"prefill0": [Gauges(0, 0, 0)], "decode0": [Gauges(9, 9, 0.2)]}, "decode", "at decode0,"),
        (
            {"prefill0": [Gauges(0, 0, 0)], "decode0": [Gauges(9, 9, 0.98)]},
            "kv_cache",
            "on decode0",
        ),
        ({"prefill0": [], "decode0": [Gauges(0, 9, 0.2)]}, None, "reported by prefill0"),
        ({"agg0": [Gauges(running=9)]}, None, "reported by agg0"),
        ({"agg0": [Gauges(running=9)], "agg1": [Gauges(running=0)]}, "idle_worker", ""),
        ({"agg0": [Gauges(0, 1, 0.1)], "slices": 2}, None, "too short"),
    ],
)
def test_what_bound_a_point(workers, cause, words):
    found = bottleneck_of(timeline(**workers), DECODING, ())
    assert (found.cause, words in found.sentence) == (cause, True), found.sentence


@pytest.mark.parametrize(
    ("cpu", "figures", "cause", "words"),
    [
        ({"agg0": 0.99}, {"gpu_busy": 0.63}, "frontend", "63% busy. Give it more processes"),
        ({"agg0": 0.99}, {"gpu_busy": 0.97}, "decode", ""),
        ({"agg0": 0.5}, {"gpu_busy": 0.63}, "decode", ""),
        ({"agg0": 0.2, "router": 1}, {"gpu_busy": 0.4}, "frontend", "the router's `replicas`"),
        ({"agg0": 0.99}, {"mean_concurrency": 256}, "frontend", "only 100.0 of 256.0 requests"),
        ({"agg0": 0.99}, {"mean_concurrency": 104}, "decode", ""),
    ],
)
def test_a_frontend_is_the_limit_if_it_has_no_cpu_left_and_the_gpus_wait(
    cpu, figures, cause, words
):
    found = bottleneck_of(timeline(cpu=cpu, agg0=[Gauges(0, 100, 0.1)]), DECODING | figures, ())
    assert (found.cause, words in found.sentence) == (cause, True), found.sentence


@pytest.mark.parametrize(("lag", "cause"), [(0.06, "decode"), (0.8, "client")])
def test_a_late_client_is_blamed_only_if_that_could_explain_the_latency(lag, cause):
    metrics = DECODING | {"send_lag": lag, "p99_ttft": 1.5}
    assert bottleneck_of(timeline(agg0=[Gauges(0, 4, 0.1)]), metrics, ()).cause == cause


def test_the_client_is_blamed_only_if_nothing_waits_in_the_server():
    idle, queued = (timeline(agg0=[Gauges(waiting, 4, 0.1)]) for waiting in (0, 12))
    assert bottleneck_of(idle, DECODING, [STRAINED]).cause == "client"
    assert bottleneck_of(None, DECODING, [STRAINED]).cause == "client"
    assert bottleneck_of(queued, DECODING, [STRAINED]).cause == "prefill_queue"
    thinned = Note(NoteCode.THINNED_OUT, "the client sustained a concurrency of only 3.0")
    assert bottleneck_of(idle, DECODING, [thinned]).cause == "decode"


def test_with_no_queue_a_late_first_token_is_prefills_and_with_no_timeline_nothing_is_known():
    reading = {**DECODING, "mean_ttft": 3}
    assert bottleneck_of(timeline(agg0=[Gauges(0, 1, 0.1)]), reading, ()).cause == "prefill"
    assert bottleneck_of(None, reading, ()).cause is None
