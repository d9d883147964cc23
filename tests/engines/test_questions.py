"""Rates, a real trace at its own pace, and a matrix of flags, on real vLLM."""

import json

import pytest

from support import engines
from support.engines import SHORT, VLLM, notes_of
from support.project import CORPUS
from support.traffic import stamped

MOONCAKE = CORPUS / "traces/mooncake-conversation-first-1000.jsonl"


@pytest.mark.full_range
def test_a_rate_sweep_and_a_trace_at_its_own_pace(project, site):
    project.write("t.jsonl", MOONCAKE.read_text() if MOONCAKE.exists() else stamped(0, 3, 6))
    chat = {**SHORT, "osl": 32, "duration": 8, "goodput": {"e2el": "20s"}}
    prod = {"type": "replay", "trace": "t.jsonl", "speed": 1, "duration": 10, "max_osl": 4}
    workloads = {"chat": chat, "prod": prod | {"max_context": 2048}}
    rates = {"concurrency": None, "request_rate": [1, 150, 300]}
    engines.recipe(
        site, VLLM, rates, {"max-model-len": 2048, "max-num-seqs": 2}, workloads=workloads
    )
    calm, over, higher, played = project.run("--no-check")
    assert (calm["status"], calm["overloaded"], calm["best"], notes_of(calm)) == (
        "ok",
        False,
        True,
        [],
    )
    assert (calm["metrics"]["requests"], calm["metrics"]["slo_attainment"]) == (8, 1)
    assert (over["status"], over["overloaded"], higher["status"]) == ("ok", True, "skipped")

    trace = map(json.loads, next(project.latest.glob("inputs/*/t.jsonl")).read_text().splitlines())
    times = [request["timestamp"] / 1000 for request in trace]
    metrics = played["metrics"]
    assert (played["status"], played["overloaded"], metrics["requests"]) == (
        "ok",
        False,
        len(times),
    )
    span = (len(times) - 1) / metrics["sent_rate"]
    assert span == pytest.approx(times[-1] - times[0], abs=0.05 + metrics["send_lag"]) and span > 2
    site.assert_nothing_left()


@pytest.mark.full_range
def test_half_a_minute_of_the_mooncake_trace_at_two_speeds(project, site):
    """With all the requests that the tiny model's context takes."""
    prod = {"type": "replay", "trace": str(MOONCAKE), "speed": [0.25, 1], "duration": 30}
    workloads = {"prod": prod | {"max_osl": 8, "max_context": 8192}}
    engines.recipe(site, VLLM, {}, {"kv-cache-memory-bytes": 2**29}, workloads=workloads)
    slow, own = project.run()
    print(project.output.stdout)
    assert (slow["status"], slow["overloaded"], own["status"]) == ("ok", False, "ok")
    metrics = slow["metrics"]
    assert metrics["requests"] > 30 and metrics["duration"] > 100
    assert metrics["cache_hit_rate"] == pytest.approx(
        metrics["theoretical_cache_hit_rate"], abs=0.05
    )


@pytest.mark.full_range
def test_a_matrix_of_flags_names_its_winner(project, site):
    matrix = {"args.max-num-seqs": [1, 2, 8], "args.max-num-batched-tokens": [64, 512]}
    workloads = {"chat": {**SHORT, "osl": 32, "requests_per_user": 5, "warmup_per_user": 1}}
    engines.recipe(site, VLLM, {"concurrency": 8, "matrix": matrix}, workloads=workloads)
    rows = project.run()
    print(project.output.stdout)
    assert [row["status"] for row in rows] == ["ok"] * 6
    (best,) = (row for row in rows if row["best"])
    assert best["matrix"]["args.max-num-seqs"] == 8
    assert f"best for chat: {best['topology']} at 8" in project.output.stdout
