import math
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infersweep.orchestrator.monitor.judging.results import judge_eval, judge_load
from infersweep.orchestrator.results.points import ranked
from infersweep.orchestrator.results.rows import Row
from infersweep.orchestrator.runs.records import Status
from infersweep.runners.clients import lm_eval
from infersweep.runners.clients.aiperf.output import LoadOutput, Signs
from infersweep.runners.clients.aiperf.power import Power
from infersweep.runners.clients.aiperf.schedule import MeasuredRange
from support.project import plan

METRICS = {
    "total_tput": 1200,
    "input_tput": 1000,
    "output_tput": 200,
    "mean_isl": 16,
    "mean_osl": 4,
    "cache_hit_rate": 0,
}
WINDOW = MeasuredRange(first=100, last=300)
GOOD = LoadOutput(METRICS, 200, Counter(), True, "0.13.0", (), Signs(window=WINDOW))


@pytest.fixture
def job(project):
    topology = {"shape": "1p2d", "prefill": {"tp": 2}, "decode": {"tp": 4}, "concurrency": 100}
    return plan(project.recipe(topologies=[topology]))[0]


def test_each_direction_is_divided_by_its_own_gpus(job):
    result = judge_load(job, job.points[0], GOOD)
    names = ("tput_per_gpu", "input_tput_per_gpu", "output_tput_per_gpu")
    assert (result.failure, [result.metrics[name] for name in names]) == (None, [120, 500, 25])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"succeeded": 198, "errors": Counter(boom=2)}, None),
        ({"succeeded": 197, "errors": Counter(boom=3)}, "3 of 200 requests failed"),
        ({"succeeded": 150}, "150 requests were measured, of 200 planned"),
        (
            {"signs": Signs(window=MeasuredRange(first=100))},
            "the load ended before its measurement did",
        ),
        ({"succeeded": 0}, "no request completed"),
        ({"complete": False}, "aiperf was cut short"),
    ],
)
def test_only_a_whole_measurement_is_ok(job, change, message):
    failure = judge_load(job, job.points[0], replace(GOOD, **change)).failure
    assert (failure and failure.message) == message


@pytest.mark.parametrize(
    ("reached", "peak", "signs", "said"),
    [
        (95, 100, {"stalled": 0.5}, []),
        (33.25, 100, {}, ["a concurrency of only 33.2: the last requests ran alone"]),
        (33.25, 40, {}, ["a concurrency of only 33.2: answers ended faster than it sent"]),
        (33.25, 40, {"cpu": 99}, ["only 33.2: one of aiperf's workers used 99% of a CPU; give"]),
        (95, 100, {"stalled": 2}, ["latencies may read high: aiperf's event loop was 2.00 s late"]),
        (95, 100, {"stalled": 2, "longest_stall": 0.5}, ["the client was a bottleneck"]),
    ],
)
def test_a_client_that_falls_behind_is_noted_with_its_cause(job, reached, peak, signs, said):
    metrics = {**METRICS, "mean_concurrency": reached, "peak_concurrency": peak, "duration": 100}
    metrics["p99_ttft"] = 1.5
    notes = judge_load(
        job, job.points[0], replace(GOOD, metrics=metrics, signs=Signs(**signs))
    ).notes
    assert all(text in note.text for text, note in zip(said, notes, strict=True))


@pytest.mark.parametrize(("interval", "said"), [(1, False), (30, True)])
def test_a_power_exporter_that_is_slow_for_the_point_is_noted(job, interval, said):
    signs = Signs(power=Power(interval=interval))
    report = replace(GOOD, metrics={**METRICS, "duration": 100}, signs=signs)
    assert ("samples too slowly" in str(judge_load(job, job.points[0], report).notes)) == said


@pytest.mark.parametrize(
    ("tokens", "off", "fault"), [(30, -70, "length_mismatch"), (96, -4, None), (3, -25, None)]
)
def test_answers_that_fall_short_only_under_load(job, tokens, off, fault):
    report = replace(GOOD, metrics={**METRICS, "mean_osl": tokens, "osl_error_pct": off})
    failure = judge_load(job, job.points[0], report).failure
    assert (failure and failure.fault) == fault


@pytest.mark.parametrize(("name", "fault"), [("p99_ttft", None), ("total_tput", "request_errors")])
def test_a_metric_that_is_no_number_is_left_out(job, name, fault):
    result = judge_load(job, job.points[0], replace(GOOD, metrics={**METRICS, name: math.nan}))
    assert (result.failure and result.failure.fault, name in result.metrics) == (fault, False)
    assert f"no number for {name}" in result.notes[0].text


@pytest.mark.parametrize("floor", [None, 0.5])
def test_a_score_that_is_no_number_fails(project, floor):
    point = plan(project.recipe(eval={"tasks": "gsm8k", "min_score": floor}))[-1].points[0]
    report = lm_eval.EvalOutput({"exact_match,none": math.nan}, {}, 20, 0, "0.4.13")
    assert "not a number" in judge_eval(point, point.load, report).failure.message


@given(st.lists(st.tuples(st.integers(1, 6), st.integers(1, 6), st.booleans(), st.booleans())))
def test_the_frontier_is_the_ok_points_that_none_of_their_load_beats(points):
    rows = [
        Row(
            model="m",
            topology=str(index),
            workload=str(load),
            number=index,
            concurrency=1,
            status=Status.OK if ok else Status.FAILED,
            metrics={"median_intvty": x, "tput_per_gpu": y},
        )
        for index, (x, y, ok, load) in enumerate(points)
    ]
    for row, (x, y, ok, load) in zip(ranked(rows, ()), points, strict=True):
        rivals = [(a, b) for a, b, fine, other in points if fine and other == load]
        beaten = any(a >= x and b >= y and (a, b) != (x, y) for a, b in rivals)
        assert row.pareto == (ok and not beaten)
