"""From results on disk to rows, exports and reuse. The run folders are written by hand."""

import json
import math
from dataclasses import replace

import pytest

import infersweep
from infersweep.orchestrator.history.reuse import find_reusable
from infersweep.orchestrator.inputs import shipped
from infersweep.orchestrator.model.notes import Note, NoteCode
from infersweep.orchestrator.model.results import METHOD, Result
from infersweep.orchestrator.recipe.cluster import load_cluster
from infersweep.orchestrator.reporting import exports
from infersweep.orchestrator.results import inferencex
from infersweep.orchestrator.results.run_rows import read_rows
from support.project import ROUTER, TINY, plan
from support.runs import write_run


def finished(project, metrics, cluster=None, method=METHOD, **keys):
    """A run whose points, in order, have these metrics."""
    jobs, profile = plan(project.recipe(**keys), cluster=cluster), load_cluster(cluster)
    left = iter(metrics)
    return write_run(project.folder / "runs", profile, jobs, lambda *_: next(left), method)


def exported(run):
    return inferencex.export(run.manifest, read_rows(run))


def test_repeats_compete_as_their_median(project):
    """The two topologies differ only in a flag, and the first has the luckiest repeat."""
    topologies = [{"shape": "agg", "args": {"seed": n}, "concurrency": 1} for n in (1, 2)]
    speeds = [(150, 60), (90, 40), (100, 45), (112, 52), (110, 50), (108, 48)]
    metrics = ({"tput_per_gpu": tput, "median_intvty": pace} for tput, pace in speeds)
    run = finished(project, metrics, topologies=topologies, repeats=3)
    rows = read_rows(run)
    assert [row.pareto for row in rows] == [False] * 4 + [True, False]
    spread = "median of 3 repeats: 100.0 tok/s/GPU (90.0 to 150.0), 45.0 tok/s/user (40.0 to 60.0)"
    assert rows[0].spread == spread
    assert spread in project.cli("results").stdout

    for source in (run.path, project.write("out.json", json.dumps(exported(run)))):
        for limit, best in (("median_intvty>40", 110), ("median_intvty>51", None)):
            (found,) = infersweep.report(source).best(limit).values()
            assert (found and found["metrics"]["tput_per_gpu"]) == best
    said = project.cli("report", run.path, "--target", "median_intvty>40").stdout
    assert "(108.0 to 112.0)" in said


def test_a_null_that_an_earlier_release_stored_still_opens(project):
    run = finished(project, [{"tput_per_gpu": 7, "std_ttft": 0.125}])
    (file,) = run.path.glob("jobs/*/1/points/*.json")
    file.write_text(file.read_text().replace("0.125", "null"))
    (row,) = project.results()
    assert (row["metrics"], row["notes"]) == (
        {"tput_per_gpu": 7},
        ["the client gave no number for std_ttft"],
    )
    assert project.cli("cancel", run.path).stdout == "1 ok\n"
    assert Result("", None, {"a": math.inf}).metrics == {}


@pytest.mark.parametrize(
    ("limit", "method", "reused"), [(0.5, METHOD, 1), (0.05, METHOD, 0), (0.5, 0, 0)]
)
def test_reuse_holds_a_point_to_todays_gates_and_method(project, limit, method, reused):
    workload = {**TINY, "isl": 1000, "max_cache_hit": 0.5}
    metrics = {"mean_isl": 1000, "mean_osl": 4, "cache_hit_rate": 0.4}
    run = finished(project, [metrics], method=method, workloads={"w": workload})
    jobs = plan(project.recipe(workloads={"w": {**workload, "max_cache_hit": limit}}))
    assert jobs[0].points[0].id == run.manifest.jobs[0].points[0].id
    assert len(find_reusable(run.path.parent, load_cluster(None), jobs)) == reused


@pytest.mark.parametrize(("container", "ran"), [("none", False), ("pyxis", True)])
def test_an_image_that_did_not_run_is_not_recorded(project, container, ran):
    profile = {"backend": "slurm", "gpus_per_node": 8, "container": container}
    cluster = str(project.write("c.yaml", profile))
    run = finished(project, [{"tput_per_gpu": 1}], cluster, image="no/such:1")
    (row,) = exported(run)
    assert row["image"] == ("no/such:1" if ran else None)
    assert ("no/such:1 did not run" in str(row.get("notes"))) != ran
    linted = project.cli("lint", "recipe.yaml", "--cluster", cluster).stdout
    assert ("[image-unused]" in linted) != ran


def test_the_export_of_a_replay_has_inferencexs_meanings(project):
    replay = {"type": "replay", "trace": str(shipped.RECIPES / "traces/demo")}
    topology = {"shape": "1p1d", "prefill": {"tp": 2}, "decode": {"tp": 8}, "concurrency": 1}
    metrics = {"input_tput": 1000, "input_tput_per_gpu": 500, "median_itl": 0.2}
    metrics |= {"output_tput": 80, "output_tput_per_gpu": 10, "median_tpot": 0.02}
    keys = {"workloads": {"fixed": TINY, "replay": replay}, "topologies": [topology]}
    run = finished(project, [metrics] * 2, router=ROUTER, **keys)
    fixed, replayed = (row["metrics"] for row in exported(run))
    assert fixed == metrics
    changed = {"input_tput_per_gpu": 100, "output_tput_per_gpu": 8, "median_itl": 0.02}
    assert replayed == metrics | changed


def test_a_total_that_was_stored_as_avg_power_is_not_exported(project):
    run = finished(project, [{"avg_power_w": 4000}], method=0)
    assert exported(run)[0]["metrics"] == {}


def test_a_note_stays_text_in_csv(project):
    (row,) = read_rows(finished(project, [{"tput_per_gpu": 1}]))
    header, line = exports.as_csv(
        [replace(row, notes=tuple(Note(NoteCode.OTHER, x) for x in ("=1+1", "b")))]
    ).splitlines()
    assert dict(zip(header.split(","), line.split(","), strict=True))["notes"] == "'=1+1 | b"
