from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infersweep.orchestrator.monitor.checks import judge_load
from infersweep.orchestrator.runs.records import Status
from infersweep.orchestrator.runs.results import Row, with_frontier
from infersweep.runners.aiperf_output import Report
from support.project import plan

METRICS = {
    "total_tput": 1200,
    "input_tput": 1000,
    "output_tput": 200,
    "mean_isl": 16,
    "mean_osl": 4,
    "cache_hit_rate": 0,
}
GOOD = Report(METRICS, 200, Counter(), True, "0.13.0", ())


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
        ({"succeeded": 0}, "no request completed"),
        ({"complete": False}, "aiperf was cut short"),
    ],
)
def test_only_a_whole_measurement_is_ok(job, change, message):
    failure = judge_load(job, job.points[0], replace(GOOD, **change)).failure
    assert (failure and failure.message) == message


@pytest.mark.parametrize(("reached", "notes"), [(95, 0), (33.25, 1)])
def test_a_client_that_falls_behind_is_noted(job, reached, notes):
    report = replace(GOOD, metrics={**METRICS, "mean_concurrency": reached})
    expected = ("the client sustained a concurrency of only 33.2",) * notes
    assert judge_load(job, job.points[0], report).notes == expected


@given(st.lists(st.tuples(st.integers(1, 6), st.integers(1, 6), st.booleans(), st.booleans())))
def test_the_frontier_is_the_ok_points_that_none_of_their_load_beats(points):
    rows = [
        Row(
            **dict.fromkeys(
                ("recipe", "kind", "shape", "workload", "job", "model", "topology"), ""
            ),
            id=str(index),
            concurrency=1,
            gpus=1,
            measure=str(load),
            status=Status.OK if ok else Status.FAILED,
            metrics={"median_intvty": x, "tput_per_gpu": y},
        )
        for index, (x, y, ok, load) in enumerate(points)
    ]
    for row, (x, y, ok, load) in zip(with_frontier(rows), points, strict=True):
        rivals = [(a, b) for a, b, fine, other in points if fine and other == load]
        beaten = any(a >= x and b >= y and (a, b) != (x, y) for a, b in rivals)
        assert row.pareto == (ok and not beaten)
