"""Staggered users, and users who start together, never meet."""

import json

import pytest
from unit.test_comparing import GOOD, RECIPE, night

import infersweep
from infersweep.orchestrator.history.nights import load_nights
from infersweep.orchestrator.history.regression.trend import lines_of
from infersweep.orchestrator.history.reuse import find_reusable
from infersweep.orchestrator.planning.options import SweepOptions
from infersweep.orchestrator.planning.sweep import plan_sweep
from infersweep.orchestrator.results import inferencex
from infersweep.orchestrator.results.run_rows import read_rows
from support.project import TINY

TOGETHER = {"workloads": {"w": TINY | {"start": "together"}}}
LOWER = GOOD | {"tput_per_gpu": 80, "median_intvty": 8}


def verdict_after(project, metrics):
    return infersweep.open_run(night(project, metrics, gated=True).path).comparison


def test_a_nightly_that_changes_its_start_begins_a_new_baseline_and_then_gates_on_it(project):
    for _ in range(3):
        night(project, **TOGETHER)
    first, second = (verdict_after(project, LOWER) for _ in range(2))
    assert (first.failed, "a new baseline starts tonight" in first.notes[0]) == (False, True)
    assert (second.failed, second.matched, second.notes) == (False, 2, ())
    lines = lines_of(load_nights([project.folder / "runs"]), ["tput_per_gpu"])
    assert [line.curve.endswith(", started together") for line in lines] == [True, False]
    assert verdict_after(project, GOOD | {"tput_per_gpu": 50}).failed


def test_runs_and_exports_of_two_starts_are_not_compared_or_ranked_together(project):
    old, new = night(project, **TOGETHER), night(project, LOWER)
    files = [
        project.write(name, json.dumps(inferencex.export(run.manifest, read_rows(run))))
        for name, run in (("old.json", old), ("new.json", new))
    ]
    for base, other in ((old.path, new.path), (files[0], new.path), files):
        with pytest.raises(infersweep.InputError, match="give both sides the same `start`"):
            infersweep.compare(base, other)
        best = infersweep.report([base, other]).best().values()
        assert sorted(row["metrics"]["tput_per_gpu"] for row in best) == [80, 100]
    assert infersweep.compare(files[1], new.path).matched == 2
    project.write("recipe.yaml", RECIPE | {"setup": ":"})
    refused = project.cli("run", "recipe.yaml", "--baseline", old.path, status=2).stderr
    assert "give both sides the same `start`" in refused


def test_each_start_has_its_own_frontier_within_a_run(project):
    run = night(
        project,
        lambda _, point: LOWER if point.load.is_staggered else GOOD,
        workloads={"steady": TINY, "wave": TINY | {"start": "together"}},
    )
    assert {(row.start, row.pareto) for row in read_rows(run)} == {
        ("staggered", True),
        ("together", True),
    }


@pytest.mark.parametrize(("keys", "reused"), [({}, 0), (TOGETHER, 2)])
def test_a_result_is_reused_only_for_its_own_start(project, keys, reused):
    night(project, **TOGETHER)
    sweep = plan_sweep(SweepOptions([RECIPE | keys]))
    assert len(find_reusable(project.folder / "runs", sweep.cluster, sweep.jobs)) == reused


@pytest.mark.parametrize("name", ["m2.5-ascend", "m2.5-h100", "m3-b200", "m3-gb300"])
def test_our_copies_of_published_sweeps_start_as_those_do(name):
    jobs = infersweep.plan(f"minimax-{name}", cluster=name.partition("-")[2]).jobs
    loads = (point.load for job in jobs if job.kind == "benchmark" for point in job.points)
    assert {load.start for load in loads} == {"together"}
