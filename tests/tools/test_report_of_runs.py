"""The report of our own runs: failures, the gate, a point's panel, a matrix and a search."""

import json
import math
import shutil
from dataclasses import replace

import pytest

import infersweep
from infersweep.orchestrator.recipe.cluster import load_cluster
from infersweep.orchestrator.runs import storage
from support import searched_runs
from support.project import ROOT, TINY, plan
from support.runs import write_run

MARKUP = "</script><img src=x onerror=alert(1)><b>bold</b>"


def test_a_real_run_beside_a_failure_whose_text_stays_text(project, visit):
    shutil.copytree(ROOT / "tests/formats/v1", project.folder / "old")
    crash = {"crash-at-start": True, "last-words": MARKUP}
    topologies = [
        {"name": "=narrow<b>", "shape": "agg", "concurrency": 6},
        {"name": "broken", "shape": "agg", "concurrency": 1, "args": crash},
    ]
    twin = {"tasks": [project.sums_task()], "min_score": 0.5}
    server = {"slots": 2, "ttft": 0.1, "tpot": 0.1, "wrong-every": 5}
    workloads = {"w": {**TINY, "requests_per_user": 4}}
    project.recipe(server, topologies=topologies, workloads=workloads, eval=twin)
    rows = project.run(status=1)
    project.cli("report", "runs", "runs/latest", "old", "--out", "report.html")
    report = visit(project.folder / "report.html")
    assert MARKUP in report.text("#failures")
    assert report.best() == round(rows[0]["metrics"]["tput_per_gpu"], 1)
    score = next(row for row in report.rows("#twins") if "narrow" in row["Configuration"])
    error = f"± {math.sqrt(0.8 * 0.2 / 19):.3f}"
    assert (score["Score"], score["Standard error"], score["Floor"]) == ("0.800", error, "0.500")
    assert {row["topology"] for row in report.csv()} == {"'=narrow<b>", "broken"}

    total, *each = (float(row["Total (GPU-minutes)"]) for row in report.rows("#time"))
    assert total == pytest.approx(sum(each), abs=0.11)
    assert f"{each[0]:.1f} GPU-minutes: " in project.output.stderr

    report.click_mark("pareto")
    shown = json.loads(project.cli("show", "runs/latest", "best", "--json").stdout)
    assert report.text("#picked .bound") == shown["bottleneck"]["sentence"]
    (waiting,) = report.traces("timeline", "Requests waiting")
    assert waiting["y"] == shown["timeline"]["workers"]["agg-0"]["waiting"]
    (latency,) = report.traces("timeline", "Median request latency (s)")
    assert latency["y"] == shown["timeline"]["latencies"]["e2el"]
    assert "Time to first token (s)" in report.text("#picked")
    report.page.get_by_role("button", name="Copy").first.click()
    assert report.page.evaluate("navigator.clipboard.readText()") == shown["commands"][0]

    report.choose("x", "Duration (s)")
    assert (report.places("pareto", "frontier"), report.page.is_hidden("#picked")) == ({}, True)

    report.page.locator("#failures button").first.click()
    assert MARKUP in report.text("#picked")
    assert report.page.locator("img, b").count() == 0


def test_the_gates_verdict_and_runs_in_their_own_colours(project, visit):
    shutil.copytree(ROOT / "tests/formats/v1-gated", project.folder / "gated")
    shutil.copytree(ROOT / "tests/formats/v1-gated", project.folder / "again")
    verdict = project.cli("status", "gated").stdout.splitlines()[-1]
    project.cli("report", "gated", "again", "--out", "report.html")
    report = visit(project.folder / "report.html")
    assert "points compared" in verdict
    assert f"gated: {verdict}" in report.text("#verdicts")
    assert report.chosen("colour") == "Run"
    assert [*report.places("pareto", "frontier")] == ["again", "gated"]


def test_a_folder_of_nights_has_its_step_marked_and_is_answered_from_the_last(project, visit):
    jobs, runs = plan(project.recipe(concurrency=[1, 2])), project.folder / "runs"
    for night in range(12):
        speed = 100 if night < 8 else 80

        def measure(job, point, speed=speed):
            return {"tput_per_gpu": speed * point.concurrency, "median_intvty": 9}

        run = write_run(runs, load_cluster(None), jobs, measure)
        storage.write(run.plan, replace(run.manifest, created=night * 86400 + 7200))
    said = project.cli("report", *runs.iterdir(), "--target", "median_intvty>5", "--out", "r.html")
    assert "160.0 tok/s/GPU, by cpu command, scripted, agg tp1 at 2, on 1970-01-12" in said.stdout
    report = visit(project.folder / "r.html")
    assert (report.best(), len(report.rows("#points"))) == (160, 2)
    (marks,) = report.traces("trend", "turns")
    assert marks["x"] == ["1970-01-09T02:00:00"]
    assert [row["Change"] for row in report.rows("#turns")] == ["step -20.0% (worse)"]
    report.choose("colour", "Run")
    assert (report.best(), len(report.rows("#points"))) == (160, 24)


def test_each_key_of_a_matrix_has_its_effect(project, visit):
    factors = {"--aa": {"1": 1, "2": 1.5, "3": 0.5}, "--bb": {"x": 1, "y": 1.1}}

    def measure(job, point):
        flags = job.server.processes[0].flags()
        speed = math.prod(factors[flag][flags[flag]] for flag in factors)
        return {
            "tput_per_gpu": 100 * speed * point.concurrency,
            "median_intvty": 80 / point.concurrency,
        }

    keys = {"matrix": {"args.aa": [1, 2, 3], "args.bb": ["x", "y"]}, "target": "median_intvty>30"}
    keys["exclude"] = [{"args.aa": 2, "args.bb": "x"}]  # So plain means would be wrong.
    jobs = plan(project.recipe(concurrency=[1, 2, 4], **keys))
    run = write_run(project.folder / "runs", load_cluster(None), jobs, measure)
    infersweep.report(run.path).write(out := project.folder / "report.html")
    report = visit(out)
    a, b = (report.rows(f".effect:has(h3:text-is('args.{key}'))") for key in ("aa", "bb"))
    effects = [(r["Value"], r["Pairs"], r["Effect on throughput"][:6]) for r in (*a, *b)]
    assert sorted(effects) == [
        *(("1", "", ""), ("2", "3", "+50.0%"), ("3", "6", "-50.0%")),
        *(("x", "", ""), ("y", "6", "+10.0%")),
    ]
    bests = {row["Value"]: row["Best under the targets (tok/s/GPU)"] for row in a}
    assert (bests, report.best()) == ({"1": "220.0", "2": "330.0", "3": "110.0"}, 330)
    report.choose("colour", "Matrix: args.bb")
    assert [*report.places("pareto", "frontier")] == ["x", "y"]


def test_a_search_shows_what_it_measured_and_what_it_spared(tmp_path, visit):
    searched = searched_runs.Searched(tmp_path, searched_runs.recipe(("huge", "slow", "fast")))
    rows = searched.finish()
    infersweep.report(searched.run.path).write(out := tmp_path / "report.html")
    report = visit(out)
    drawn = {name: sorted(x for x, _ in own) for name, own in report.places("search").items()}
    measured = {(row.job, row.concurrency) for row in rows if row.status == "ok"}
    assert drawn["Measured"] == sorted(users for _, users in measured)
    assert drawn["Spared"] == sorted(row.concurrency for row in rows if row.is_spared)
    (best,) = (row for row in rows if row.best)
    assert drawn["Best"] == [best.concurrency]
    assert report.best() == round(best.metrics["tput_per_gpu"], 1)
    assert "The search tried" in report.text("#searched")
