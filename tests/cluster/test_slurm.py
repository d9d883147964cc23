"""What is particular to Slurm."""

import re
import sys
from pathlib import Path

import pytest

from support import images
from support.project import ROOT, ROUTER, SERVER, wait_for
from support.sites import shim

pytestmark = pytest.mark.on("slurm", "slurm-no-sacct")


def outcomes(project):
    return [(row["status"], row["fault"]) for row in project.results()]


def flag(server, name):
    return server["argv"][server["argv"].index(f"--{name}") + 1]


def test_placement_in_an_awkward_folder_and_shell(project, site):
    project.env |= {"SBATCH_PARTITION": "nowhere", "SLURM_NTASKS": "7", "SQUEUE_STATES": "PD"}
    site.configure(interface="eth0")
    topology = {"shape": "1p2d", "prefill": {"tp": 8}, "decode": {"tp": 2}, "concurrency": 1}
    project.recipe(
        {"leader": "${leader}", "never-completes": True},
        router=ROUTER,
        topologies=[topology],
    )
    runs = project.folder / "it's 100%j done"
    (project.folder / "runs").symlink_to(runs)
    runs.mkdir()
    cli = project.start_run()
    project.await_log("holding a request")
    wait_for(lambda: len(project.servers()) == 4, "every server")
    servers = project.servers()
    gpus = {name: server["env"]["CUDA_VISIBLE_DEVICES"] for name, server in servers.items()}
    hosts = {name: flag(server, "host") for name, server in servers.items()}
    assert gpus == {
        "prefill-0": "0,1,2,3",
        "prefill-0-1": "0,1,2,3",
        "decode-0": "0,1",
        "decode-1": "2,3",
    }
    assert hosts["decode-0"] == hosts["decode-1"]
    assert len(set(hosts.values())) == 3
    assert flag(servers["prefill-0-1"], "leader") == hosts["prefill-0"]
    assert "waiting for" in project.logs("monitor")

    del project.env["SQUEUE_STATES"]
    ((job, _, _),) = site.jobs()
    site.sh("scancel", job)  # behind the CLI's back
    project.finish(cli, status=1)
    assert outcomes(project) == [("cancelled", None)]
    site.assert_nothing_left()


def hold_second_point(project, **keys):
    server = {"hold-from": 2, "ttft": 0.3, "flawed-starts": 1}
    project.recipe(server, **{"concurrency": [1, 4], **keys})
    cli = project.start_run()
    project.await_log("holding a request")
    return cli


@pytest.mark.on("slurm-no-sacct", also=["slurm"])
def test_a_time_limit(project, site):
    cli = hold_second_point(project)
    ((job, _, _),) = site.jobs()
    site.sh("scontrol", "update", f"JobId={job}", "EndTime=now+1")
    assert "time_limit: Slurm says TIMEOUT; trying 1 point(s) again" in project.finish(cli).stderr
    assert [(row["status"], row["attempts"]) for row in project.results()] == [("ok", 1), ("ok", 2)]
    site.assert_nothing_left()


@pytest.mark.on("slurm", also=["slurm-no-sacct"])
def test_a_node_loses_power(project, site):
    starts = {"pids": f"{project.folder}/pids-${{rank}}"}  # Each node counts its own.
    topology = {"shape": "agg", "tp": 8, "concurrency": [1, 4], "args": starts}
    cli = hold_second_point(project, retries=1, topologies=[topology])
    ((_, _, nodes),) = site.jobs()
    node = site.sh("scontrol", "show", "hostnames", nodes).split()[-1]
    site.testbed("node-down", node)
    try:
        said = project.finish(cli).stderr
    finally:
        site.testbed("node-up", node)
    assert [(row["status"], row["attempts"]) for row in project.results()] == [("ok", 1), ("ok", 2)]
    assert re.search(f"bad_node: .*{node}", said)
    (script,) = project.latest.glob("jobs/*/2/job.sbatch")
    assert f"--exclude={node}\n" in script.read_text()
    site.assert_nothing_left()


def test_a_pending_job_shows_its_reason_and_gives_up(project, site):
    site.configure(sbatch={"begin": "now+1hour"})
    project.recipe(timeouts={"queue": "2s"})
    (row,) = project.run(status=1)
    assert (row["fault"], row["message"]) == ("queue_timeout", "not started within 2 s: BeginTime")
    site.assert_nothing_left()


@pytest.mark.on("slurm")
def test_a_model_that_is_not_on_the_node(project, site):
    project.recipe(model="/no/such/model", retries=3)
    (row,) = project.run(status=1)
    assert (row["fault"], row["attempts"], project.server_pids()) == ("model_missing", 1, [])


def test_what_can_never_run(project, site):
    project.recipe(topologies=[{"shape": "agg", "tp": 36, "concurrency": 1}])
    refused = project.finish(project.start_run(), status=2)
    assert "it needs 9 nodes, and the partition has 8" in refused.stderr
    site.configure(gres="gpu:h100")
    project.recipe()
    (row,) = project.run(status=1)
    assert "configuration is not available" in row["message"]


def test_a_slow_controller_neither_doubles_nor_ends_a_job(project, site):
    timed_out = "error: Socket timed out on send/recv operation"
    shim(project, "sbatch", f'$real "$@" >/dev/null; echo "sbatch: {timed_out}" >&2; exit 1')
    # Every second query fails as a timed-out one does: with an empty answer.
    turn = project.folder / "turn"
    shim(project, "squeue", f'rm {turn} 2>/dev/null && exec $real "$@"; touch {turn}')
    project.recipe({"start-after": 2})
    assert [row["status"] for row in project.run()] == ["ok"]
    assert "squeue gave no answer" in project.output.stderr
    (project.folder / "bin/squeue").unlink()
    assert len(site.jobs("--states=all")) == 1


def test_a_job_that_the_controller_has_forgotten(project, site):
    project.recipe({"never-completes": True})
    cli = project.start_run()
    project.await_log("holding a request")
    cli.kill()
    site.sh("scancel", site.jobs()[0][0])
    wait_for(lambda: not site.holding(), "the job to end")
    shim(project, "squeue", "echo 'JOBID|STATE|REASON|NODELIST|NAME'")
    assert outcomes(project) == [("cancelled", None)]


def test_a_cap_on_nodes_in_flight(project, site):
    site.configure(max_nodes=2, sbatch={"hold": True})
    project.recipe({"own": "${concurrency}"}, concurrency=[1, 2, 3])
    project.finish(project.start_run("--detach"))
    events = project.latest / "events.jsonl"
    wait_for(lambda: events.exists() and events.read_text().count("JobHeld") == 2, "two held jobs")
    assert len(site.jobs()) == 2
    assert "not submitted yet" in project.cli("status", "runs/latest").stdout


@pytest.mark.on("slurm")
def test_apptainer_runs_a_server_from_an_image_that_is_imported_once(project, site):
    image = images.use_apptainer(site, [sys.base_prefix, ROOT])
    calls = project.folder / "calls"
    shim(project, "apptainer", f'echo "$1" >> {calls}; exec {ROOT}/.venv/tools/bin/apptainer "$@"')
    server = [sys.executable, str(SERVER), "--host", "${host}", "--port", "${port}"]
    project.recipe(
        {"text": "$(id) `id` $HOME"},
        image=image,
        command=["sh", "-c", 'cat /only-in-the-image && exec "$@"', "sh", *server],
        topologies=[{"shape": "agg", "tp": tp, "concurrency": 1} for tp in (1, 2)],
    )
    assert [row["status"] for row in project.run()] == ["ok", "ok"]
    assert project.logs("agg-0").count("inside the image") == 2
    assert flag(project.servers()["agg-0"], "text") == "$(id) `id` $HOME"
    assert calls.read_text().split() == ["pull", "exec", "exec"]
    assert len(list(Path(site.keys["image_cache"]).glob("*.sif"))) == 1
    site.assert_nothing_left()
