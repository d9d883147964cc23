"""The report of our own runs: failures, the gate, a point's panel, a matrix and a search."""

import json
import math
import re
import shlex
import shutil
from dataclasses import replace

import pytest

import infersweep
from infersweep.orchestrator.model.faults import Failure, Fault
from infersweep.orchestrator.model.results import METHOD, Result
from infersweep.orchestrator.recipe.cluster import load_cluster
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.retries import RESPONSES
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
    failed = next(row for row in rows if row["fault"])
    assert f"What to do: {RESPONSES[failed['fault']].advice}" in report.text("#failures")
    command = shlex.split(report.page.locator("#failures pre").nth(1).inner_text())
    assert MARKUP in project.cli(*command[1:]).stdout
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
    assert re.search(r"(?s)process agg-0.*The client", report.text("#picked"))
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
    opening = report.page.locator("header + article pre").first.inner_text()
    assert re.search(r"is worse than its baseline \S+\nregressions:\n.*from 100 to 51", opening)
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
    assert report.rows("#turns")[0]["From and to"] == "141.4 on 1970-01-08 to 113.1, at 1, 2"
    report.click_mark("trend")
    assert (report.text("#picked h2"), "1970-01-09" in report.text("#picked")) == (
        "agg tp1 at concurrency 2",
        True,
    )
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
    long_label = {f"args.max-num-batched-tokens-{n}": [8192] for n in range(4)}
    recipe = searched_runs.recipe(("huge", "slow", "fast"), matrix=long_label)
    searched = searched_runs.Searched(tmp_path, recipe)
    rows = searched.finish()
    infersweep.report(searched.run.path).write(out := tmp_path / "report.html")
    report = visit(out)
    drawn = {name: sorted(x for x, _ in own) for name, own in report.places("search").items()}
    measured = {(row.job, row.concurrency) for row in rows if row.status == "ok"}
    assert drawn["Measured"] == sorted(users for _, users in measured)
    assert drawn["Never started"] == sorted(row.concurrency for row in rows if row.is_spared)
    (best,) = (row for row in rows if row.best)
    assert drawn["Best"] == [best.concurrency]
    assert report.best() == round(best.metrics["tput_per_gpu"], 1)
    own, of_the_run = re.findall(r": (\d+ measured[^.\n]*)", report.text("#searched"))
    assert own == of_the_run
    assert own.startswith(f"{len(measured)} measured, {len(drawn['Failed'])} failed")

    def look():
        return report.page.evaluate("pareto.layout.xaxis.range")

    report.page.locator("#pareto").scroll_into_view_if_needed()
    box = report.page.locator("#pareto .nsewdrag").bounding_box()
    whole = look()
    report.page.mouse.move(box["x"] + 100, box["y"] + 50)
    report.page.mouse.down()
    report.page.mouse.move(box["x"] + 400, box["y"] + 250, steps=5)
    report.page.mouse.up()
    report.page.wait_for_function("pareto.layout.xaxis.autorange === false")
    zoomed = look()
    link = report.page.locator("#answer button").first
    link.press("Enter")
    assert report.page.evaluate("document.activeElement.id") == "picked"
    assert look() == zoomed != whole
    assert report.page.locator("#search .nsewdrag").bounding_box()["width"] > 350
    report.page.keyboard.press("Escape")
    assert link.evaluate("link => link === document.activeElement")


def test_a_matrix_with_holes_pairs_only_one_topology_and_says_why_a_value_has_no_best(
    project, visit
):
    """The flag does nothing. Each topology lacks a value that the other has."""
    speeds = {"a": 100, "b": 300}
    topologies = [{"name": x, "shape": "agg", "args": {"xx": x}, "concurrency": 1} for x in speeds]
    keys = {"matrix": {"args.aa": [1, 2, 3, 4, 5]}, "target": "median_intvty>30"}
    jobs = plan(project.recipe(topologies=topologies, **keys))

    def measure(job, point):
        flags = job.server.processes[0].flags()
        return {
            "tput_per_gpu": speeds[flags["--xx"]],
            "median_intvty": 9 + 80 * (flags["--aa"] != "3"),
        }

    run = write_run(project.folder / "runs", load_cluster(None), jobs, measure)
    for job in jobs:
        folder, (point,) = run.attempt(job.id, 1), job.points
        if job.topology in ("a aa=1", "b aa=2", "a aa=4", "b aa=4"):
            storage.write(folder.result(point.id), Result(point.id, Failure(Fault.CRASHED, "died")))
        elif job.topology.endswith("aa=5"):
            shutil.rmtree(folder.path.parent)
    report = visit(infersweep.report(run.path).write(project.folder / "report.html"))
    best = "Best under the targets (tok/s/GPU)"
    assert {r["Value"]: (r["Effect on throughput"], r[best]) for r in report.rows(".effect")} == {
        "1": ("", "300.0"),
        "2": ("", "100.0"),
        "3": ("0.0%", "misses the targets"),
        "4": ("", "failed"),
        "5": ("", "not measured"),
    }


def test_a_tuning_shows_its_path_and_what_it_keeps(tmp_path, visit):
    def measure(job, point):
        model = searched_runs.FAST if searched_runs.kind_of(job) == "<b>" else searched_runs.SLOW
        return Result(point.id, None, model.at(point.concurrency), method=METHOD)

    keys = {"args": {"kind": "slow"}, "tune": {"args.kind": ["huge", "<b>"]}}
    recipe = searched_runs.recipe(topologies=[{"shape": "agg", "concurrency": "1..256"}], **keys)
    searched = searched_runs.Searched(tmp_path, recipe, measure)
    (best,) = (row for row in searched.finish() if row.best)
    infersweep.report(searched.run.path).write(out := tmp_path / "report.html")
    report = visit(out)
    assert "keeps 1 change" in report.text("#tuning")
    (kept,) = report.rows("#tuning table >> nth=0")
    assert (kept["Change"], kept["Effect"][:6]) == ("args.kind: <b>", "gives ")
    drawn = report.page.evaluate(
        "document.querySelector('#tuning .chart').data.map((each) => [each.name, each.y])"
    )
    heights = dict(drawn)
    assert (len(heights["Measured"]), heights["No answer"]) == (2, [0])
    assert heights["Kept"] == [pytest.approx(best.metrics["tput_per_gpu"], rel=0.02)]
    assert report.best() == round(best.metrics["tput_per_gpu"], 1)


def test_classes_have_their_table_and_targets_and_two_values_their_ratio(project, visit):
    def measure(job, point):
        step = 0.01 + point.concurrency * 0.001 / int(job.server.processes[0].flags()["--aa"])
        tails = {"chat.p99_ttft": 0.4 * point.concurrency, "long.p99_ttft": 9}
        return {"tput_per_gpu": point.concurrency / step, "median_intvty": 1 / step, **tails}

    workloads = {"chat": TINY, "long": TINY | {"isl": 99}}
    workloads["prod"] = {"type": "mix", "of": {"chat": 9, "long": 1}}
    topologies = [{"shape": "agg", "concurrency": [1, 2, 16], "workloads": ["prod"]}]
    keys = {"matrix": {"args.aa": [1, 2]}, "target": "chat.p99_ttft<1s"}
    jobs = plan(project.recipe(workloads=workloads, topologies=topologies, **keys))
    run = write_run(project.folder / "runs", load_cluster(None), jobs, measure)
    report = visit(infersweep.report(run.path).write(project.folder / "report.html"))
    assert report.best() == round(2 / 0.011, 1)
    assert [row["Class"] for row in report.rows("#classes")] == ["chat", "long"] * 6
    assert "At equal tok/s/user, 2 gives 2.00x the throughput per GPU" in report.text(".effect")
    report.click_mark("pareto")
    assert "The class long" in report.text("#picked")


def test_the_questions_that_a_value_loses_are_shown_and_fail_its_comparison(project, visit):
    """The real lm_eval asks. The second server is wrong on every second question."""
    task = project.sums_task(doc_to_text=f"{MARKUP} {{{{question}}}}")
    matrix = {"args.quantization, args.wrong-every": [["none", None], ["int4", 2]]}
    project.recipe(matrix=matrix, eval={"tasks": [task], "min_score": 0})
    project.run("--twins-only")
    said = project.cli("compare", "runs/latest", "--key", "quantization", "--json", status=1)
    (pair,) = json.loads(said.stdout)["answers"]
    assert (pair["lost"], pair["gained"], pair["same"], pair["p"]) == (10, 0, 10, 2 / 2**10)
    report = visit(infersweep.report(project.latest).write(project.folder / "report.html"))
    (counts,) = report.rows("#questions table >> nth=0")
    assert (counts["Lost"], counts["Gained"], counts["p"]) == ("10", "0", "0.0020")
    report.page.click("#questions summary")
    assert report.rows("#questions details")[1] == {
        **{"": "lost", "Question": f"{MARKUP} What is 2 plus 1?"},
        **{"Expected": "3", "Before": "3", "After": "4"},
    }
    assert report.page.locator("img, b").count() == 0
