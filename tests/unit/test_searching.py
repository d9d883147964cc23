"""A search under the supervisor: its jobs, its twins, its budget, and what its rows say."""

import re
import time
from collections import Counter
from dataclasses import replace

import pytest
import yaml

import infersweep
from infersweep.backends.base import Cause
from infersweep.orchestrator.control.snapshot import Snapshot
from infersweep.orchestrator.control.supervision.gatekeeper import Gatekeeper
from infersweep.orchestrator.model.faults import Failure, Fault
from infersweep.orchestrator.model.results import METHOD, Result
from infersweep.orchestrator.reporting import answers
from infersweep.orchestrator.reporting.answers import run_answers
from infersweep.orchestrator.results import inferencex
from infersweep.orchestrator.results.run_rows import read_rows
from infersweep.orchestrator.results.sources import baseline_of
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import AttemptFolder
from infersweep.orchestrator.runs.knowledge import spent_by
from infersweep.orchestrator.runs.records import Progress
from infersweep.orchestrator.runs.state import read_states
from support.searched_runs import (
    BEST,
    FAST,
    OOM,
    POINT_SECONDS,
    SLOW,
    Searched,
    best_of,
    kind_of,
    recipe,
    usually,
)

NEAR_THE_BEST = [[("fast", users)] for users in (BEST - 1, BEST)]


def said(search):
    return "\n".join(answers.search_lines(search.run, read_states(search.run)))


def is_ok(search):
    return Snapshot(search.run).ok


@pytest.fixture
def twinned(project):
    return {"tasks": str(project.folder / project.sums_task()), "min_score": 0.5}


def test_the_winner_is_measured_twice_and_the_rest_say_why_they_were_not(tmp_path):
    rows = (search := Searched(tmp_path, recipe())).finish()
    assert best_of(rows) in NEAR_THE_BEST
    (best,) = (row for row in rows if row.best)
    assert [row.repeat for row in rows if row.pace == best.pace and row.job == best.job] == [0, 1]
    left = [row for row in rows if row.status == "skipped"]
    assert len(left) > 12
    for row in left:
        assert (row.metrics, row.measured, row.pareto) == ({}, False, False)
        assert row.message.startswith("not measured: ")
        assert "; predicted: tput_per_gpu " in row.message
    near = next(row for row in left if (row.job, row.concurrency) == (best.job, 32))
    assert near.predicted["median_intvty"] == pytest.approx(51, rel=0.1)
    exported = inferencex.export(search.run.manifest, rows)
    assert [row["conc"] for row in exported] == [r.concurrency for r in rows if r.status == "ok"]
    assert all(row["coordinates"]["concurrency"] == row["conc"] for row in exported)
    assert "it started 2 of 2 servers" in said(search)
    assert "had 18 listed points" in said(search)
    assert is_ok(search)


def test_its_recipe_is_of_the_very_same_point(tmp_path, twinned):
    overrides = [
        {"when": {"topology": "other"}, "args": {"a": 1}},
        {"when": {"workload": "w", "concurrency": {"above": 20}}, "args": {"b": "007"}},
    ]
    whole = recipe(eval=twinned, overrides=overrides)
    whole["topologies"].append(
        {"name": "other", "shape": "agg", "concurrency": 1, "args": {"kind": "slow"}}
    )
    rows = (search := Searched(tmp_path, whole)).finish()
    load, twin = infersweep.plan(search.run.path / "best.yaml").jobs
    (best,) = (row for row in rows if row.best)
    assert [(p.id, p.concurrency) for p in load.points] == [(best.id, best.concurrency)]
    assert [p.id for p in twin.points] == [r.id for r in rows if r.kind == "eval" and r.measured]


def test_its_recipe_keeps_the_words_and_the_folder_of_a_command(project):
    project.write("myserver/__main__.py", "")
    project.write("tuning.json", "{}")
    command, args = ["python", "-m", "myserver", "${port}"], {"tuning": "tuning.json"}
    path = project.write("recipe.yaml", recipe(["fast"], command=command, args=args))
    (search := Searched(project.folder / "runs", path)).finish()
    (job,) = infersweep.plan(search.run.path / "best.yaml").jobs
    (process,) = job.server.processes
    assert (process.argv[:3], process.cwd) == (("python", "-m", "myserver"), str(project.folder))
    assert process.flags()["--tuning"] == "tuning.json"


def test_flags_that_follow_the_concurrency_hold_between_the_rungs_too(tmp_path):
    overrides = [{"when": {"concurrency": {"above": 40}}, "args": {"big": True}}]
    rows = (search := Searched(tmp_path, recipe(["fast"], overrides=overrides))).finish()
    assert best_of(rows) in NEAR_THE_BEST
    for job, point in search.measured:
        assert ("--big" in job.server.processes[0].argv) == (point.concurrency > 40)


def test_a_leader_that_falls_short_the_second_time_is_named_and_is_not_best(tmp_path):
    def measure(job, point):
        result = usually(job, point)
        if point.repeat and point.concurrency > 40:
            return replace(result, metrics={**result.metrics, "median_intvty": 40.1})
        return result

    rows = (search := Searched(tmp_path, recipe(["fast"]), measure)).finish()
    ((_, users),) = best_of(rows)
    assert 36 <= users <= 40
    assert "but fell short when it was measured again" in said(search)


def test_only_the_winner_gets_a_twin_and_at_its_own_concurrency(tmp_path, twinned):
    rows = (search := Searched(tmp_path, recipe(eval=twinned))).finish()
    twins = [(kind_of(job), p.concurrency) for job, p in search.measured if job.kind == "eval"]
    assert twins == best_of(rows)
    assert [(row.status, row.message) for row in rows if row.kind == "eval"] == [
        ("skipped", "not measured: only a winner gets its twin"),
        ("ok", None),
    ]


def test_a_twin_below_its_floor_lets_the_search_go_on(tmp_path, twinned):
    def measure(job, point):
        if job.kind == "eval" and kind_of(job) == "fast":
            return Result(point.id, Failure(Fault.ACCURACY, "it scored 0"))
        return usually(job, point)

    rows = (search := Searched(tmp_path, recipe(eval=twinned), measure)).finish()
    assert best_of(rows) == [("slow", 16)]
    assert is_ok(search)


def test_a_runner_up_is_started_once_though_the_twin_that_failed_has_not_left(tmp_path, twinned):
    search = Searched(tmp_path, recipe(eval=twinned), max_jobs=2)
    jobs = search.run.manifest.jobs

    def kind_asked(request):
        return next(kind_of(job) for job in jobs if job.id in request.folder)

    search.supervisor.step()
    while not (twins := [each for each in search.backend.live if "twin" in each.name]):
        search.monitor(min(search.backend.live, key=kind_asked))
        search.supervisor.step()
    (twin,), folder = twins, AttemptFolder(search.run.path / twins[0].folder)
    (point,), before = search.backend.points(twin), len(search.backend.requests)
    storage.write(folder.result(point.id), Result(point.id, Failure(Fault.ACCURACY, "it scored 0")))
    search.backend.start(twin)
    for _ in range(3):
        search.supervisor.step()
        for request in (each for each in search.backend.live if each is not twin):
            search.monitor(request)
    assert ["twin" in each.name for each in search.backend.requests[before:]] == [False, True]


def test_a_twin_that_gives_no_score_leaves_no_best_until_it_is_tried_again(tmp_path, twinned):
    def measure(job, point):
        broken = Result(point.id, Failure(Fault.BAD_ARGUMENT, "no such task"))
        return broken if job.kind == "eval" else usually(job, point)

    rows = (search := Searched(tmp_path, recipe(eval=twinned), measure)).finish()
    assert (best_of(rows), is_ok(search)) == ([], False)
    assert "but its twin gave no score (bad_argument)" in said(search)
    before, search.measure = len(search.measured), usually
    search.supervisor.reopen(failed=True)
    assert best_of(search.finish()) in NEAR_THE_BEST
    assert len(search.measured) == before + 1


def test_running_out_of_memory_is_evidence(tmp_path, twinned):
    def measure(job, point):
        return OOM if kind_of(job) == "fast" and point.concurrency > 30 else usually(job, point)

    search = Searched(
        tmp_path, recipe(["huge", "slow", "fast"], eval=twinned), measure, fail_fast=True
    )
    rows = search.finish()
    assert best_of(rows) in ([("fast", 29)], [("fast", 30)])
    assert Counter(kind_of(job) for job, _ in search.measured)["huge"] == 1
    assert any("its server did not start (gpu_oom)" in (row.message or "") for row in rows)
    assert is_ok(search)
    search.supervisor.reopen(failed=False)
    assert search.supervisor.finished


def test_a_run_with_a_baseline_confirms_what_its_search_has_measured(tmp_path):
    grid = Searched(tmp_path / "grid", recipe(search="none", target=[]))
    grid.finish()

    def halved(job, point):
        result = usually(job, point)
        return replace(result, metrics={name: x / 2 for name, x in result.metrics.items()})

    search = Searched(tmp_path / "runs", recipe(target=[]), halved, baseline=grid.run.path)
    search.supervisor.before_submitting = gate = Gatekeeper(
        search.supervisor, baseline_of(search.run)
    ).check
    search.finish()
    gate()
    rows = search.finish()
    assert {row.status for row in rows if row.first_metrics} == {"ok"}
    assert Snapshot(search.run).comparison.regressions


def test_another_failure_is_retried_and_then_casts_doubt(tmp_path):
    def measure(job, point):
        return Failure(Fault.PREEMPTED, "") if kind_of(job) == "slow" else usually(job, point)

    rows = (search := Searched(tmp_path, recipe(retries=1), measure)).finish()
    assert best_of(rows) in NEAR_THE_BEST
    assert Counter(kind_of(job) for job, _ in search.measured)["slow"] == 2
    assert "1 server(s) failed, and may have had a better point" in said(search)
    assert not is_ok(search)


def test_a_hopeless_point_is_no_measurement(tmp_path):
    def measure(job, point):
        result = usually(job, point)
        slow = result.metrics["median_intvty"] < 40.2
        return replace(result, failure=Failure(Fault.HOPELESS, "stopped")) if slow else result

    rows = (search := Searched(tmp_path, recipe(), measure)).finish()
    stopped = [row for row in rows if row.message == "stopped"]
    assert {(r.status, r.fault, r.measured, bool(r.metrics)) for r in stopped} == {
        ("skipped", None, False, False)
    }
    assert all(row.predicted["median_intvty"] < 40.2 for row in stopped)
    assert (best_of(rows) in NEAR_THE_BEST, is_ok(search)) == (True, True)


@pytest.mark.parametrize("seconds", [50, 200, 330, 500, 5000])
def test_a_budget_is_overrun_by_one_point_at_most(tmp_path, seconds):
    search = Searched(tmp_path, recipe(search={"budget": seconds / 3600}))
    rows = search.finish()
    # Here the first server is ready and has measured before the supervisor can look.
    assert spent_by(read_states(search.run)) <= max(100, seconds) + POINT_SECONDS + 5
    assert ("the budget ran out" in said(search)) == (seconds < 5000)
    assert bool(best_of(rows)) == (seconds > 50)


def test_a_server_that_is_still_starting_is_let_go_when_the_budget_is_spent(tmp_path):
    search = Searched(tmp_path, recipe(search={"budget": 50 / 3600}), max_jobs=2)
    search.supervisor.step()
    first, second = search.backend.live
    search.monitor(first, points=0)
    search.supervisor.step()
    assert search.backend.cancelled == [second]


def test_only_one_point_may_end_after_the_budget_has(tmp_path):
    search = Searched(tmp_path, recipe(search={"budget": 150 / 3600}), max_jobs=2)
    search.supervisor.step()
    first, second = search.backend.live
    for request in (first, second):
        search.monitor(request, points=0)
    search.supervisor.step()
    assert search.backend.cancelled == [second]


def test_a_missing_image_ends_the_search_after_one_start(tmp_path):
    search = Searched(tmp_path, recipe(image="i:1"))
    search.supervisor.step()
    search.backend.end(*search.backend.live, Cause.IMAGE_MISSING)
    rows = search.finish()
    assert len(search.backend.requests) == 1
    assert {row.fault for row in rows} == {Fault.IMAGE_MISSING, None}
    assert not any(row.predicted for row in rows)


def test_max_jobs_servers_run_side_by_side_and_learn_from_each_other(tmp_path):
    alone = Searched(tmp_path, recipe())
    alone.supervisor.step()
    search = Searched(tmp_path, recipe(), max_jobs=4)
    search.supervisor.step()
    assert (len(alone.backend.live), len(search.backend.live)) == (1, 2)
    slow, fast = search.backend.live
    search.monitor(fast)
    search.monitor(slow)
    assert Counter(kind_of(job) for job, _ in search.measured)["slow"] == 1
    assert best_of(search.finish()) in NEAR_THE_BEST


def test_a_queued_server_that_can_no_longer_win_is_cancelled(tmp_path):
    sizes = [{"shape": "agg", "concurrency": "1..16", "matrix": {"tp": [1, 8]}}]
    whole = recipe(topologies=sizes, args={"kind": "fast"})
    search = Searched(tmp_path, whole, max_jobs=2)
    search.supervisor.step()
    small, large = search.backend.live
    search.monitor(small)
    rows = search.finish()
    assert search.backend.cancelled == [large]
    assert {row.status for row in rows if row.gpus == 8} == {"skipped"}


@pytest.mark.parametrize("points", [0, 1, 3])
@pytest.mark.parametrize("how", ["killed", "cancelled"])
def test_a_search_goes_on_where_it_was_stopped(tmp_path, points, how):
    search = Searched(tmp_path, recipe(retries=0))
    search.supervisor.step()
    search.monitor(*search.backend.live, points)
    if how == "cancelled":
        search.supervisor.cancel()
        assert {row.status for row in search.finish()} <= {"ok", "cancelled"}
    else:
        search.backend.end(*search.backend.live)
    assert not best_of(read_rows(search.run))
    search.restart()
    search.supervisor.reopen(failed=False)
    assert best_of(search.finish()) in NEAR_THE_BEST
    assert set(Counter(point.id for _, point in search.measured).values()) == {1}


def test_a_damaged_answer_is_worked_out_again(tmp_path):
    rows = (search := Searched(tmp_path, recipe())).finish()
    search.run.answers.write_text("{")
    search.restart()
    assert search.finish() == rows


def test_each_workload_has_its_own_answer_and_recipe(tmp_path):
    whole = recipe(["fast"])
    whole["workloads"]["a/b"] = {"type": "fixed", "isl": 1024, "osl": 256, "requests_per_user": 5}
    rows = (search := Searched(tmp_path, whole)).finish()
    assert [row.workload for row in rows if row.best] == ["w", "a/b"]
    assert len(search.backend.requests) == 1
    written = yaml.safe_load((search.run.path / "best-2-a-b.yaml").read_text())
    assert list(written["workloads"]) == ["a/b"]


def test_a_frontier_has_only_listed_paces_and_a_twin_for_each_of_its_servers(tmp_path, twinned):
    search = Searched(tmp_path, recipe(search="frontier", target=[], eval=twinned))
    rows = search.finish()
    assert [row.concurrency for row in rows if row.pareto] == [2**n for n in range(9)]
    assert [kind_of(job) for job, _ in search.measured if job.kind == "eval"] == ["fast"]


def test_what_a_search_left_is_not_gated_and_not_reused(tmp_path):
    grid = Searched(tmp_path / "grid", recipe(search="none", target=[]))
    grid.finish()
    search = Searched(tmp_path / "runs", recipe(target=[]))
    rows = search.finish()
    verdict = infersweep.compare(grid.run.path, search.run.path)
    assert (verdict.failed, verdict.matched > 0) == (False, True)
    assert "not compared, since the search did not measure it" in verdict.notes[0]
    again = Searched(tmp_path / "runs", recipe(search="none", target=[]), reuse=True)
    assert set(again.run.manifest.reused) <= {row.id for row in rows if row.status == "ok"}


def test_an_earlier_run_is_a_prior_and_never_a_result(tmp_path):
    first = Searched(tmp_path, recipe())
    first.finish()
    second = Searched(tmp_path, recipe(), prior=[first.run.path])
    rows = second.finish()
    assert best_of(rows) in NEAR_THE_BEST
    assert sum(row.status == "ok" for row in rows) == len(second.measured) < len(first.measured)
    assert kind_of(second.measured[0][0]) == "fast"


@pytest.mark.parametrize(
    ("typed", "wanted"),
    [
        ("Best", ("best", 0.02, None)),
        ("yes", ("best", 0.02, None)),
        ("{for: frontier, tolerance: 5%}", ("frontier", 0.05, None)),
        ("{budget: 200 GPU-hours, tolerance: 0.1}", ("best", 0.1, 200)),
        ("false", None),
    ],
)
def test_spellings(project, typed, wanted):
    path = project.recipe()
    path.write_text(f"{path.read_text()}search: {typed}\n")
    search = infersweep.plan(path)._sweep.files[0].recipe.search
    assert (search and (search.goal, search.tolerance, search.budget)) == wanted


@pytest.mark.parametrize(
    ("keys", "options", "message"),
    [
        ({"search": "bets"}, ["plan"], "did you mean `best`"),
        ({"search": {"budget": "lots"}}, ["plan"], "is no number of GPU-hours"),
        ({"search": {"goal": "best"}}, ["plan"], "unknown key `goal`"),
        ({}, ["run", "--prior", "x.json"], "add --search"),
        ({}, ["run", "--search", "--prior", "x.json"], "x.json: No such file"),
        ({}, ["nightly", "--search"], "a nightly needs the same points"),
    ],
)
def test_bad_input(project, keys, options, message):
    project.recipe(**keys)
    done = project.cli(options[0], "recipe.yaml", *options[1:], status=2)
    assert message in done.stdout + done.stderr
    assert not list(project.folder.glob("runs/*/plan.json"))


def test_a_search_cannot_share_a_server_with_another_recipe(tmp_path):
    with pytest.raises(infersweep.InputError, match="run the two apart"):
        Searched(tmp_path, [recipe(), recipe(name="other", search="none")])


def test_a_search_whose_budget_paid_for_no_point_fails_and_judges_none(tmp_path):
    search = Searched(tmp_path, recipe(search={"budget": 50 / 3600}))
    search.supervisor.step()
    (request,) = search.backend.live
    began, folder = time.time() - 60, AttemptFolder(search.run.path / request.folder)
    storage.write(folder.progress, Progress(began, "loading", None, began))
    search.backend.start(request)
    search.supervisor.step()
    rows = search.finish()
    assert search.measured == [] and not infersweep.open_run(search.run.path).ok
    assert list(run_answers(rows)) == ["the budget ran out before any point of w was measured"]


@pytest.mark.parametrize(("each", "failed"), [(0.0003, False), (0.0012, True), (1, True)])
def test_a_search_fails_its_gate_if_its_answer_has_fallen(tmp_path, each, failed):
    def measure(job, point):
        model = SLOW if kind_of(job) == "slow" else replace(FAST, each=each)
        return Result(point.id, None, model.at(point.concurrency), method=METHOD)

    (first := Searched(tmp_path, recipe())).finish()
    (second := Searched(tmp_path, recipe(), measure)).finish()
    found = infersweep.compare(first.run.path, second.run.path)
    assert found.failed == failed
    assert any(f"was agg tp1 kind=fast at {BEST} " in c.what for c in found.regressions) == failed


def test_the_counts_of_a_search_add_up_to_its_points(tmp_path):
    rows = (search := Searched(tmp_path, recipe(("huge", "slow", "fast"), repeats=3))).finish()
    line = said(search).splitlines()[0]
    listed, added, *counts = map(int, re.findall(r"\d+", line))
    assert listed + added == sum(counts) == len({row.key for row in rows})
    assert f"{len({row.key for row in rows if row.status == 'ok'})} measured" in line


@pytest.mark.parametrize("more", [{}, {"eval": {"tasks": ["gsm8k"]}}, {"repeats": 2}])
def test_the_estimate_of_the_grid_is_what_the_grid_takes(tmp_path, more):
    (search := Searched(tmp_path, recipe(**more), timed=True)).finish()
    (grid := Searched(tmp_path, recipe(search="none", target=[], **more), timed=True)).finish()
    estimate = read_states(search.run)[0].answer.grid
    assert estimate == pytest.approx(spent_by(read_states(grid.run)), rel=0.15)
