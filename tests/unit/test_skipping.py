"""Targets and saturation."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infersweep.orchestrator.model.faults import Failure, Fault
from infersweep.orchestrator.model.results import Result
from infersweep.orchestrator.search.skips import skipped
from support.project import plan

USERS = [1, 2, 4, 5, 8, 16]


def results_for(jobs, metric, values):
    points = (point for job in jobs for point in job.points)
    pairs = zip(points, values, strict=False)
    return {point.id: Result(point.id, metrics={metric: value}) for point, value in pairs}


def skipped_users(jobs, results):
    reasons = skipped(jobs, results)
    return [p.concurrency for job in jobs for p in job.points if p.id in reasons]


@pytest.mark.parametrize(
    ("keys", "metric", "values", "expected"),
    [
        ({}, "p99_ttft", [9, 9], []),
        ({"target": "p99_ttft<2s"}, "p99_ttft", [1, 2], []),
        ({"target": "p99_ttft<2000ms"}, "p99_ttft", [1, 2, 3], [5, 8, 16]),
        ({"target": "median_intvty>50"}, "median_intvty", [90, 70, 60, 49], [8, 16]),
        ({"target": "p99_itl<1s"}, "p99_ttft", [9], []),
        ({"target": "p99_ttft<2s", "repeats": 3}, "p99_ttft", [9, 1, 1, 9, 9], []),
        ({"stop_at_saturation": True}, "tput_per_gpu", [10, 20, 40, 40.1, 60], []),
        ({"stop_at_saturation": True}, "tput_per_gpu", [10, 20, 40, 41, 41], []),
        ({"stop_at_saturation": True}, "tput_per_gpu", [1437, 1500, 3063, 3419, 5145], []),
        ({"stop_at_saturation": True}, "tput_per_gpu", [10, 40, 41, 41, 42], [16]),
        ({"stop_at_saturation": True}, "tput_per_gpu", [40, 30, 31], [5, 8, 16]),
        ({"stop_at_saturation": True}, "tput_per_gpu", [0, 0, 0], []),
    ],
)
def test_what_is_skipped(project, keys, metric, values, expected):
    jobs = plan(project.recipe(concurrency=USERS, **keys))
    assert skipped_users(jobs, results_for(jobs, metric, values)) == expected


def test_a_failed_point_and_another_topology_say_nothing(project):
    topologies = [{"shape": "agg", "args": {"seed": n}, "concurrency": [1, 2]} for n in (1, 2)]
    jobs = plan(project.recipe(topologies=topologies, target="p99_ttft<1s"))
    first, second = jobs[0].points
    assert list(skipped(jobs, results_for(jobs, "p99_ttft", [9]))) == [second.id]
    failed = Result(first.id, Failure(Fault.REQUEST_ERRORS, ""), {"p99_ttft": 9})
    assert not skipped(jobs, {first.id: failed})


def test_more_results_never_take_a_skip_back(project):
    jobs = plan(project.recipe(concurrency=USERS, stop_at_saturation=True, repeats=2))

    @given(st.lists(st.floats(1, 9), min_size=6, max_size=12), st.randoms())
    def holds(values, random):
        every = results_for(jobs, "tput_per_gpu", values)
        some = {id: result for id, result in every.items() if random.random() < 0.8}
        assert skipped(jobs, some).keys() <= skipped(jobs, every).keys() | every.keys()

    holds()


def test_a_bad_target_is_refused(project):
    project.recipe(target="p99_tftt<2s")
    assert "p99_ttft" in project.cli("plan", "recipe.yaml", status=2).stderr
