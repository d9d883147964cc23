"""Run folders and recipes of every format version still open, whole."""

import json
import shutil

import pytest

from infersweep.orchestrator.history.nights import summarised
from infersweep.orchestrator.history.regression.comparison import Comparison
from infersweep.orchestrator.history.regression.expected import Expected
from infersweep.orchestrator.history.summaries import Summary
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.records import FORMAT_VERSION
from support.project import ROOT, plan, point_ids

FORMATS = ROOT / "tests/formats"


def test_every_version_has_a_sample():
    assert all((FORMATS / f"v{n + 1}/plan.json").is_file() for n in range(FORMAT_VERSION))


def test_version_1(project):
    shutil.copytree(FORMATS / "v1", project.latest)
    rows = project.results()
    assert [(r["workload"], r["concurrency"], r["status"], r["pareto"]) for r in rows] == [
        ("short", 1, "ok", True),
        ("short", 2, "ok", False),
        ("short", 4, "ok", True),
        ("agent", 4, "ok", True),
        ("capitals", 4, "ok", False),
    ]
    assert rows[2]["metrics"]["tput_per_gpu"] == pytest.approx(98.6, abs=0.05)
    assert rows[4]["metrics"]["score"] == 1
    assert [row["start"] for row in rows] == ["together"] * 4 + [None]
    assert project.cli("status", "runs/latest").stdout.endswith("5 ok\n")
    assert "measuring short at 4" in project.cli("logs", "runs/latest").stdout

    points = [point for job in plan(FORMATS / "v1-recipe.yaml") for point in job.points]
    assert [(p.workload, p.concurrency) for p in points] == [
        (r["workload"], r["concurrency"]) for r in rows
    ]


@pytest.mark.parametrize("change", [{"version": FORMAT_VERSION + 1}, {"jobs": "?"}])
def test_a_later_or_damaged_run_is_refused(project, change):
    shutil.copytree(FORMATS / "v1", project.latest)
    path = project.latest / "plan.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert "later release" in project.cli("results", "runs/latest", status=2).stderr


def test_points_whose_users_start_together_keep_their_ids():
    """Baselines, `--changed-since` and people's own tables go by them."""
    together = "workloads.short.start=together"
    ids = point_ids(plan(FORMATS / "v1-recipe.yaml", together, cluster="h100"))
    assert ids[:3] == ["ee2d8293bcd62047", "78b04a5790c2d90b", "494d2b21528077a3"]


def test_version_1_with_a_gate(project):
    """It failed on a second measurement, and was accepted."""
    shutil.copytree(FORMATS / "v1-gated", project.latest)
    run, row = RunFolder.open(project.latest), project.results()[0]
    assert (row["first_metrics"]["tput_per_gpu"], row["metrics"]["tput_per_gpu"]) == (50, 51)
    assert project.cli("status").stdout.endswith("worse than the baseline, and accepted: known\n")
    assert storage.read(run.summary, Summary).metrics["tput_per_gpu"] == [51, 51, None, None]
    assert storage.read(run.comparison, Comparison).regressions[0].new == pytest.approx(51)
    assert len(storage.read(run.expected, Expected).levels) == 2


def test_version_2(project):
    """A search that stopped one point, and never started its second server."""
    shutil.copytree(FORMATS / "v2", project.latest)
    rows = project.results()
    assert [row["concurrency"] for row in rows if row["status"] == "ok"] == [25, 41, 47, 49, 49, 50]
    assert [row["concurrency"] for row in rows if row["best"]] == [49]
    assert [row["concurrency"] for row in rows if row["predicted"]] == [16, 51, 64, 16, 64]
    assert "5 measured, 1 stopped early, 4 never started" in project.cli("resume").stdout
    assert [p.concurrency for p in plan(project.latest / "best.yaml")[0].points] == [49]


def test_version_3(project):
    """One workload of each start, with the CPU of the server's process."""
    shutil.copytree(FORMATS / "v3", project.latest)
    steady, wave = project.results()
    assert [(row["start"], row["status"]) for row in (steady, wave)] == [
        ("staggered", "ok"),
        ("together", "ok"),
    ]
    assert 0 < steady["metrics"]["tput_per_gpu_margin"] < 0.1
    shown = json.loads(project.cli("show", "runs/latest", steady["id"], "--json").stdout)
    assert shown["timeline"]["processes"]["agg-0"]["role"] == "agg"


def test_version_4(project):
    """A matrix whose leader failed its twin, so that the next got one."""
    shutil.copytree(FORMATS / "v4", project.latest)
    loads = [row for row in project.results() if row["kind"] == "benchmark"]
    assert [(row["accuracy"], row["best"], row["note_codes"]) for row in loads] == [
        ("passed", False, ["not_idle"]),
        ("passed", True, ["not_idle"]),
        ("failed", False, ["not_idle", "twin_failed"]),
    ]


def test_version_5(project):
    """An image that was built on the machine, and ran under Podman."""
    shutil.copytree(FORMATS / "v5", project.latest)
    (row,) = project.results()
    assert (row["status"], row["image_digest"][:15]) == ("ok", "sha256:e25cb519")
    assert f"  {row['image_digest']} " in project.cli("export").stdout


def test_version_6(project):
    """A tuning that keeps one value, and has met a crash with the other."""
    shutil.copytree(FORMATS / "v6", project.latest)
    rows = project.results()
    assert [row["matrix"] for row in rows if row["best"]] == [{"args.cc": "x"}]
    assert [row["matrix"] for row in rows if row["fault"]] == [{"args.cc": "y"}]
    assert "- args.cc: x gives" in project.cli("resume").stdout
    assert "--cc x" in project.cli("export").stdout


def test_version_7(project):
    """A mix on two engines, whose twins have a mark for each question."""
    shutil.copytree(FORMATS / "v7", project.latest)
    (best,) = (row for row in project.results() if row["best"])
    assert (best["engine"], best["classes"]["long"]["median_ttft"]) == ("sglang", 2)
    found = json.loads(
        project.cli("compare", "runs/latest", "--key", "engine", "--json", status=1).stdout
    )
    assert (found["answers"][0]["lost"], found["ratios"][0]["ratio"]) == (8, 1.2)


@pytest.mark.parametrize("name", ["v1-gated", "v2", "v3", "v4", "v5", "v6", "v7"])
def test_a_stored_summary_has_the_keys_that_its_run_gets_today(name):
    """Later nights find their history by these texts."""
    run = RunFolder.open(FORMATS / name)
    stored, today = storage.read(run.summary, Summary), summarised(run)
    assert [(c.series, c.name, c.kind) for c in stored.curves] == [
        (c.series, c.name, c.kind) for c in today.curves
    ]
    assert (stored.curve, stored.pace) == (today.curve, today.pace)
