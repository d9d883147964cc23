"""What real sites configure: limits, preemption, prologs, memory, shared nodes and MPI."""

import fcntl
import json
import sys
import time
import uuid
from pathlib import Path

import pytest

from support import images
from support.project import ROOT, ROUTER, wait_for
from support.sites import shim

pytestmark = pytest.mark.on("slurm")


@pytest.fixture
def spare(project, site):
    """The two nodes of partitions low and high, for one test at a time. Yields Slurm's folder."""
    etc = Path(project.env["SLURM_CONF"]).parent
    with (etc / "spare.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        site.configure(partition="low")
        yield etc
        project.close()
        for broken in etc.glob("broken-*"):
            broken.unlink()
            site.sh("scontrol", "update", f"NodeName={broken.name[7:]}", "State=resume")


def quick(project, server=None, **keys):
    project.recipe(server, **keys)
    project.options = [*project.options[:2], "--no-check"]


def test_a_configuration_that_slurm_grumbles_about_and_a_qos_with_limits(project, site):
    conf = Path(project.env["SLURM_CONF"])
    project.write("slurm.conf", conf.read_text() + "ControlMachine=head\n")
    qos, manage = uuid.uuid4().hex[:8], ("sacctmgr", "--immediate")
    site.sh(*manage, "add", "qos", qos, "MaxWall=7", "GrpSubmitJobs=1", "Flags=DenyOnLimit")
    project.env["SLURM_CONF"] = str(project.folder / "slurm.conf")
    assert "error: Ignoring ControlMachine" in site.sh("sh", "-c", "sinfo 2>&1")
    site.configure(qos=qos)
    quick(project, topologies=[{"shape": "agg", "tp": tp, "concurrency": 1} for tp in (1, 2)])
    assert [row["status"] for row in project.run()] == ["ok", "ok"]
    assert "QOSGrpSubmitJobsLimit" in project.output.stderr
    assert "--time=7\n" in next(project.latest.glob("jobs/*/1/job.sbatch")).read_text()


def test_a_job_waits_behind_its_own_run_and_a_preempted_one_is_retried(project, site, spare):
    whole = [{"shape": "agg", "tp": 8, "concurrency": 1, "name": name} for name in "ab"]
    whole[1]["env"] = {"OTHER": "1"}
    hold = f"[ -e {project.folder}/go ] || {{ echo holding; exec sleep 3600; }}"
    quick(project, topologies=whole, setup=hold, retries=1, timeouts={"queue": "15s"})
    cli = project.start_run()
    project.await_log("holding")
    receipts = [json.loads(file.read_text()) for file in project.latest.glob("**/receipt.json")]
    wait_for(lambda: time.time() > max(each["time"] for each in receipts) + 17, "the queue's limit")
    project.write("go", "")
    site.sh("srun", "--partition=high", "--nodes=1", "--exclusive", "true")
    assert "preempted: Slurm says PREEMPTED" in project.finish(cli).stderr
    assert sorted((row["status"], row["attempts"]) for row in project.results()) == [
        ("ok", 1),
        ("ok", 2),
    ]
    site.assert_nothing_left()


@pytest.mark.on("slurm", "slurm-no-sacct")
def test_a_failing_prolog_is_a_bad_node(project, site, spare):
    (spare / "broken-node9").touch()
    quick(project, retries=1)
    (row,) = project.run()
    assert (row["status"], row["attempts"]) == ("ok", 2)
    assert "bad_node: Slurm's prolog failed node9" in project.output.stderr

    site.sh("scontrol", "update", "NodeName=node9", "State=resume")
    (spare / "broken-node9").rename(spare / "broken-node10")  # which runs no batch step
    quick(project, topologies=[{"shape": "agg", "tp": 8, "concurrency": 1}])
    (row,) = project.run(status=1)
    assert (row["fault"], row["message"]) == ("bad_node", "Slurm's prolog failed node10")


@pytest.mark.parametrize("victim", ["server", "monitor"])
def test_running_out_of_the_jobs_memory(project, site, victim):
    greedy = [sys.executable, "-c", "x = b'x' * 2**31", "${port}"]
    site.configure(sbatch={"mem": "1G" if victim == "server" else "20M"})
    project.recipe(command=greedy, retries=3)
    (row,) = project.run(status=1)
    assert (row["fault"], row["attempts"]) == ("host_oom", 1)
    assert victim == "server" or "Slurm says OUT_OF_MEMORY" in row["message"]


def test_two_jobs_on_a_node_get_their_own_devices_where_no_variable_says_which(project, site):
    node = {"nodelist": "node8"}
    site.configure(exclusive=False, gres="npu", device_variable="NPU_VISIBLE_DEVICES", sbatch=node)
    pair = [{"shape": "agg", "tp": 2, "concurrency": 1, "env": {"JOB": name}} for name in "ab"]
    quick(project, {"never-completes": True}, topologies=pair)
    cli = project.start_run()
    wait_for(lambda: project.logs("agg-0").count("started:") == 2, "both servers")
    assert all(f'"NPU_VISIBLE_DEVICES": "{own}"' in project.logs() for own in ("0,1", "2,3"))
    cli.terminate()
    project.finish(cli, status=130)

    site.configure(gres="tpu", sbatch={})  # which Slurm only counts
    quick(project)
    (row,) = project.run(status=1)
    assert "does not say which of" in row["message"]


@pytest.mark.parametrize(("shape", "tp"), [("agg", 8), ("2agg", 2)])
def test_trtllm_is_launched_through_mpi(project, site, spare, shape, tp):
    stand_in = ROOT / "tests/support/trtllm_stand_in.py"
    shim(project, "trtllm-llmapi-launch", f'exec /usr/bin/python3 {stand_in} {sys.executable} "$@"')
    site.configure(sbatch={"cpus-per-task": 64})  # All that a node has.
    turn = f"{project.folder}/turn-$SLURM_STEP_ID-$SLURM_NODEID"  # Two at once would fail.
    quick(
        project,
        engine="trtllm",
        command=None,
        args={"own": "${port}"},
        router=ROUTER if shape == "2agg" else None,
        setup=[f"mkdir {turn}", "export FROM_SETUP=$(python3 -c 'print(1)')", f"rmdir {turn}"],
        topologies=[{"shape": shape, "tp": tp, "concurrency": 1}],
    )
    assert [row["status"] for row in project.run()] == ["ok"]
    lines = project.logs("agg-?").splitlines()
    worlds = [json.loads(line[6:]) for line in lines if line.startswith("world:")]
    if shape == "agg":  # As text, node10 would come first.
        expected = [[[node, "0,1,2,3", "1"] for node in ("node9", "node10") for _ in range(4)]]
    else:
        expected = [[["node9", gpus, "1"]] * 2 for gpus in ("0,1", "2,3")]
    assert sorted(world["tasks"] for world in worlds) == expected
    assert len({world["settings"]["own"] for world in worlds}) == len(expected)
    site.assert_nothing_left()


def test_a_node_imports_what_the_login_node_may_not_and_a_snapshots_links_hold(project, site):
    image = images.use_apptainer(site, [sys.base_prefix, ROOT])
    refuse = '[ -n "$SLURMD_NODENAME" ] || { echo "mkdir: Permission denied" >&2; exit 1; }'
    shim(project, "apptainer", f'{refuse}; exec $real "$@"')
    site.configure(container_options=["--no-privs", "--no-mount=tmp,home"])
    blob = project.write("hub/blobs/1234", "the weights\n")
    (snapshot := project.folder / "hub/snapshots/abc").mkdir(parents=True)
    (snapshot / "weights").symlink_to(f"../../blobs/{blob.name}")
    (project.folder / "recipes").mkdir()
    model = {"id": str(snapshot), "tokenizer": str(project.tokenizer)}
    recipe = project.recipe(
        model=model, image=image, command=["cat", "${model}/weights"], args=None
    )
    recipe.rename(project.folder / "recipes/r.yaml")  # Its folder is mounted too.
    project.cli("run", "recipes/r.yaml", *project.options, status=1)
    assert project.logs("agg-0").endswith("the weights\n")
