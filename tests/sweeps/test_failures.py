"""A sweep that goes wrong says how, keeps what it finished, and leaves nothing running."""

import json
import os
import pty
import signal

import psutil
import pytest

from support.project import TINY, is_alive, noted, wait_for

pytestmark = pytest.mark.stand_in


def outcomes(rows):
    return [(row["status"], row["fault"]) for row in rows]


def test_a_server_that_dies_at_start(project):
    project.recipe({"crash-at-start": True, "last-words": "[red]no luck"}, concurrency=[1, 2])
    rows = project.run(status=1)
    assert outcomes(rows) == [("failed", "crashed")] * 2
    assert rows[0]["message"] == "agg-0 exited with status 3"
    assert "  | [red]no luck" in project.output.stdout


def test_a_program_that_is_not_there(project):
    project.recipe(command=["no-such-server", "${port}"])
    said = project.finish(project.start_run(), status=2).stderr
    assert "there is no program no-such-server" in said
    (row,) = project.run("--set", "setup=[':']", "--set", "retries=3", status=1)
    assert (row["fault"], row["attempts"]) == ("program_missing", 1)


def test_ready_takes_a_completion(project):
    project.env["CUDA_VISIBLE_DEVICES"] = "60,61"  # so that both wait at once
    flaws = ("never-healthy", "never-completes")
    topologies = [{"shape": "agg", "concurrency": 1, "args": {flaw: True}} for flaw in flaws]
    project.recipe({"stubborn": True}, topologies=topologies, timeouts={"startup": "4s"})
    assert outcomes(project.run(status=1)) == [("failed", "hung")] * 2
    assert not project.logs("client-*")
    assert not any(map(is_alive, project.server_pids()))


def test_failed_requests_fail_the_point_though_aiperf_exits_0(project):
    project.options = []  # for the real client
    project.recipe({"fail-every": 2}, workloads={"w": {**TINY, "requests_per_user": 10}})
    (row,) = project.run(status=1)
    assert (row["fault"], row["message"]) == ("request_errors", "5 of 10 requests failed")
    assert "scripted failure" in row["evidence"][0]
    assert not row["pareto"]


@pytest.mark.parametrize(
    ("server", "fault", "score"),
    [({"wrong-every": 2}, "accuracy", 0.5), ({"null-content": True}, "empty_answers", 0)],
)
def test_a_twin_that_fails_its_gate(project, server, fault, score):
    project.recipe(server, eval={"tasks": project.sums_task(), "min_score": 0.9})
    (row,) = project.run("--twins-only", status=1)
    assert (row["status"], row["fault"], row["metrics"]["score"]) == ("failed", fault, score)


def test_ctrl_c_stops_everything_and_keeps_finished_points(project):
    project.recipe(
        {"hold-from": 2, "ttft": 0.3, "stubborn": True},
        concurrency=[1, 4],
        eval={"tasks": project.sums_task()},
    )
    cli = project.start_run()
    project.await_log("holding a request")
    assert [row["status"] for row in project.results()] == ["ok", "pending", "pending"]
    cli.send_signal(signal.SIGINT)
    assert "1 ok, 2 cancelled" in project.finish(cli, status=130).stdout
    assert [row["status"] for row in project.results()] == ["ok", "cancelled", "cancelled"]
    assert not any(map(is_alive, project.server_pids()))
    assert not project.leftovers()


def test_a_job_outlives_a_killed_cli_on_its_frozen_inputs(project):
    project.recipe(eval={"tasks": project.sums_task()})
    cli = project.start_run("--twins-only")
    project.await_log("starting")
    cli.kill()
    project.write("tasks/data/sums.jsonl", "edited meanwhile")
    project.cli("logs", "runs/latest", "--follow")
    (row,) = project.results()
    assert (row["status"], row["metrics"]["score"]) == ("ok", 1)
    assert not project.leftovers()


@pytest.mark.parametrize("victim", ["monitor", "keeper"])
def test_nothing_outlives_a_killed_monitor(project, victim):
    project.recipe({"never-completes": True, "stubborn": True})
    cli = project.start_run()
    project.await_log("holding a request")
    monitor = psutil.Process(project.server_pids()[0]).parent()
    (monitor if victim == "monitor" else monitor.parent()).kill()
    project.finish(cli, status=1)
    assert outcomes(project.results()) == [("failed", "crashed")]
    wait_for(lambda: not any(map(is_alive, project.server_pids())), "the server to go")


def test_jobs_share_the_machine_as_far_as_its_gpus_go(project):
    project.env["CUDA_VISIBLE_DEVICES"] = "91,92,93"
    topologies = [
        {"shape": "agg", "tp": tp, "concurrency": 1, "env": {"SHOW_JOB": name}}
        for name, tp in (("a", 2), ("b", 1), ("c", 1))
    ]
    project.recipe({"never-completes": True}, topologies=topologies)
    cli = project.start_run()
    wait_for(lambda: project.logs().count("holding a request") == 2, "two servers")
    lines = [line for line in project.logs().splitlines() if line.startswith("started:")]
    seen = [json.loads(line.partition(":")[2])["env"] for line in lines]
    assert {env["SHOW_JOB"]: env["CUDA_VISIBLE_DEVICES"] for env in seen} == {
        "a": "91,92",
        "b": "93",
    }
    cli.send_signal(signal.SIGINT)
    assert "waiting for 1 free GPUs" in project.finish(cli, status=130).stderr

    refused = project.cli("run", "recipe.yaml", "--set", "topologies.0.tp=4", status=2)
    assert "it needs 4 GPUs, and this machine has 3" in refused.stderr


def test_a_terminal_gets_a_live_table(project):
    project.recipe({"never-healthy": True})
    project.env |= {"TERM": "xterm", "COLUMNS": "120"}
    ours, theirs = pty.openpty()
    cli = project.start("run", "recipe.yaml", stderr=theirs)
    screen = b""
    while b"waiting for agg-0" not in screen:
        screen += os.read(ours, 4096)
    cli.send_signal(signal.SIGINT)
    cli.communicate(timeout=60)
    os.close(ours)
    os.close(theirs)
    assert b"topology" in screen
    assert b"\x1b[2K" in screen  # It is redrawn in place.


def test_a_tokenizer_that_does_not_load_is_named_before_the_server_is_up(project):
    project.options = []  # for the real client
    project.recipe({"never-healthy": True}, model="no/such", retries=3)
    said = project.finish(project.start_run(), status=2).stderr
    assert "the tokenizer of no/such does not load" in said
    (row,) = project.run("--no-check", status=1)
    assert (row["fault"], row["attempts"]) == ("model_missing", 1)


def test_no_point_is_blamed_for_a_server_that_is_gone_and_has_not_exited(project):
    project.recipe({"closes-port": True}, concurrency=[1, 2])
    rows = project.run(status=1)
    assert [(row["fault"], row["measured"]) for row in rows] == [("crashed", False)] * 2


def test_a_gauge_that_only_a_request_refreshes_keeps_no_point_waiting(project):
    project.recipe({"stale-gauge": True}, concurrency=[1, 2], timeouts={"stall": "20s"})
    assert not any(noted(row, "not idle") for row in project.run())
