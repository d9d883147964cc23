"""Failing fast, resuming, and running only what has to be run."""

import json
import os
import pty
import shutil
import signal
import subprocess

import pytest

from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.state import read_states
from support.project import TINY, wait_for

pytestmark = pytest.mark.stand_in
TOPOLOGIES = [{"shape": "agg", "tp": tp, "concurrency": [2, 1]} for tp in (4, 2, 1)]


def statuses(rows):
    return [row["status"] for row in rows]


def test_fail_fast_holds_everything_behind_the_cheapest_point(project):
    project.env["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, range(70, 77)))  # room for all at once
    project.recipe({"crash-at-start": True}, topologies=TOPOLOGIES, retries=3)
    rows = project.run("--fail-fast", status=1)
    assert [(row["gpus"], row["status"]) for row in rows[::2]] == [
        (4, "cancelled"),
        (2, "cancelled"),
        (1, "failed"),
    ]
    assert len(project.server_pids()) == 2  # The canary's retry was not yet a final failure.


def test_fail_fast_cancels_what_is_running(project):
    project.env["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, range(80, 87)))
    flaws = ({"never-healthy": True}, {"crash-at-start": True}, {})
    topologies = [
        {**t, "args": f, "concurrency": 1} for t, f in zip(TOPOLOGIES, flaws, strict=True)
    ]
    project.recipe(topologies=topologies)
    assert statuses(project.run("--fail-fast", status=1)) == ["cancelled", "failed", "ok"]
    assert not project.leftovers()


def test_sigterm_then_resume_then_reuse(project):
    server = {"hold-from": 2, "ttft": 0.2, "flawed-starts": 1}
    project.use_stand_in(container="none")
    project.recipe(server, concurrency=[1, 2], image="engine:1.0")
    cli = project.start_run()
    project.await_log("holding a request")
    assert "has a supervisor already" in project.cli("resume", "runs/latest", status=2).stderr
    cli.send_signal(signal.SIGTERM)
    project.finish(cli, status=130)
    first, second = project.results()
    assert (first["status"], second["status"]) == ("ok", "cancelled")

    project.cli("resume", "runs/latest")
    assert project.results()[0]["metrics"] == first["metrics"]
    assert [(row["status"], row["attempts"]) for row in project.results()] == [("ok", 1), ("ok", 2)]
    project.cli("resume", "runs/latest")
    assert len(project.server_pids()) == 2

    origin = str(project.latest.resolve())
    rows = project.run("--reuse")
    assert [(row["reused"], row["reused_from"]) for row in rows] == [(True, origin)] * 2
    assert (rows[0]["metrics"], len(project.server_pids())) == (first["metrics"], 2)
    assert f"reused from {origin}" in project.output.stdout
    assert "at concurrency 1 (reused), 3\n" in would_reuse(project, "--concurrency", "1,3")


def would_reuse(project, *options):
    return project.cli("plan", "recipe.yaml", *project.options, "--reuse", *options).stdout


def test_what_is_never_reused(project):
    project.use_stand_in(container="none")
    project.recipe({"wrong-every": 4}, image="engine:1.0", eval={"tasks": project.sums_task()})
    project.run("--twins-only")
    assert "(reused)" in would_reuse(project, "--twins-only")
    assert "(reused)" not in would_reuse(project, "--twins-only", "--set", "eval.min_score=0.9")
    project.recipe(image="engine:latest")
    project.run()
    assert "(reused)" not in would_reuse(project)


def test_changed_since(project):
    def git(*argv):
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
        subprocess.run(
            ["git", *identity, *argv], cwd=project.folder, check=True, capture_output=True
        )

    def changed():
        plan = project.cli("plan", ".", "--changed-since", "HEAD", "--json").stdout
        return [
            (j["recipe"], p["workload"], p["concurrency"])
            for j in json.loads(plan)["jobs"]
            for p in j["points"]
        ]

    project.write("t.jsonl", '{"input_length": 5, "output_length": 2}\n')
    project.write("weights/config.json", "{}")
    keys = {
        "model": "./weights",
        "workloads": {"w": TINY, "t": {"type": "replay", "trace": "t.jsonl"}},
    }
    project.recipe(**keys)
    git("init")
    git("add", ".")
    git("commit", "-m", "first")
    assert changed() == []
    assert "nothing to run" in project.cli("run", ".", "--changed-since", "HEAD").stderr

    project.recipe(concurrency=[1, 2], description="Reworded, and one concurrency more.", **keys)
    assert changed() == [("scripted", "w", 2), ("scripted", "t", 2)]
    project.recipe(**keys)
    project.write("t.jsonl", '{"input_length": 6, "output_length": 2}\n')
    assert changed() == [("scripted", "t", 1)]
    assert (
        "fetch `nowhere` first"
        in project.cli("plan", ".", "--changed-since", "nowhere", status=2).stderr
    )


@pytest.mark.parametrize("options", [[], ["--isolate"]], ids=["one server", "a server each"])
def test_points_past_the_target_are_skipped(project, options):
    project.recipe({"ttft": 0.2}, concurrency=[1, 2, 4], target="median_ttft<100ms")
    project.use_stand_in(max_jobs=1)
    assert "rough guess" in project.cli("plan", "recipe.yaml").stdout
    rows = project.run(*options)
    assert statuses(rows) == ["ok", "skipped", "skipped"]
    assert "at concurrency 1, past the target of 0.1" in rows[2]["message"]
    project.cli("resume", "runs/latest")
    assert (len(project.load_requests()), len(project.server_pids())) == (2, 1)

    plan = project.cli("plan", "recipe.yaml", "--json", "--concurrency", "1")
    estimate = json.loads(plan.stdout)["estimate"]
    assert (estimate["server_starts"], estimate["points_timed"]) == (1, 1)
    (attempt,) = read_states(RunFolder.open(project.latest))[0].attempts
    progress, result = attempt.progress, attempt.results[rows[0]["id"]]
    seconds = progress.ready - progress.allocated + result.finished - result.started
    assert estimate["gpu_hours"] == pytest.approx(seconds / 3600)


def test_a_server_is_held_for_its_time_and_its_run_still_opens(project):
    project.recipe()
    assert project.cli("serve", "recipe.yaml", "--for", "1s").stdout.startswith("http://127.0.0.1:")
    assert (project.results(), project.leftovers()) == ([], [])
    assert "done" in project.cli("status").stdout
    project.cli("resume")
    assert len(project.server_pids()) == 1
    assert "not a duration" in project.cli("serve", "recipe.yaml", "--for", "ever", status=2).stderr


def test_a_server_that_is_to_be_held_and_dies_says_why(project):
    project.recipe({"crash-at-start": True, "last-words": "CUDA out of memory"}, retries=3)
    said = project.cli("serve", "recipe.yaml", status=1)
    assert (said.stdout, "  | agg-0: CUDA out of memory" in said.stderr) == ("", True)


def test_a_dropped_terminal_stops_nothing_in_a_folder_that_looks_like_a_pattern(project):
    project.recipe(eval={"tasks": project.sums_task(questions=2)})
    folder = project.folder / "night[1]"
    folder.mkdir()
    for name in ("recipe.yaml", "tasks"):
        (project.folder / name).rename(folder / name)
    terminal, own = pty.openpty()
    arguments = ("night[1]/recipe.yaml", "--twins-only", "--runs", folder / "runs")
    cli = project.start("run", *arguments, stdout=own, stderr=own)
    wait_for(lambda: list(folder.glob("runs/*/events.jsonl")), "the submission")
    for descriptor in (terminal, own):
        os.close(descriptor)
    cli.send_signal(signal.SIGHUP)
    assert cli.wait(600) == 0
    report = folder / "runs/latest/report.html"
    report.unlink()

    resumed = project.start("resume", report.parent, preexec_fn=lambda: os.close(1))
    project.finish(resumed)
    assert report.exists()


@pytest.mark.stand_in
def test_resuming_with_a_baseline_measures_only_the_doubtful_point_again(project):
    project.recipe(concurrency=[1, 2, 3])
    project.run()
    shutil.copytree(project.latest, base := project.folder / "base")
    for file in base.glob("jobs/*/1/points/*.json"):
        result = json.loads(file.read_text())
        result["metrics"]["tput_per_gpu"] *= 5 if result["pace"]["concurrency"] == 2 else 1
        file.write_text(json.dumps(result))
    assert "at 2: tput_per_gpu" in project.cli("resume", "--baseline", base, status=1).stdout
    assert [bool(row["first_metrics"]) for row in project.results()] == [False, True, False]
    assert "has a baseline already" in project.cli("resume", "--baseline", base, status=2).stderr
