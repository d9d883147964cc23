"""What every backend promises."""

import json
import shlex
import signal
import subprocess
import sys
import uuid
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import httpx
import pytest

from support import hub, images
from support.project import ROOT, ROUTER, SERVER, noted, wait_for
from support.sites import TESTBEDS, Slurm
from support.traffic import CHAT, SLOTS

AWKWARD = "a 'b' \"c\" $(touch pwned) `id` ; \\ %j\nnext $HOME"
on_each_backend = pytest.mark.on("local", "slurm", "kubernetes", also=["slurm-no-sacct"])


def statuses(project):
    return [row["status"] for row in project.results()]


def two_servers(concurrency):
    """The second has one point."""
    return [
        {"shape": "agg", "concurrency": concurrency},
        {"shape": "agg", "tp": 2, "concurrency": 1},
    ]


@on_each_backend
@pytest.mark.real_client
def test_a_sweep_gives_rows_and_keeps_text_as_text_and_secrets_out(project, site):
    project.env["SHOW_SECRET"] = "hunter2-hunter2"  # which the server prints
    site.configure(secrets=["SHOW_SECRET"])
    project.recipe(
        {"note": AWKWARD, "ttft": 0.5},
        env={"SHOW_TEXT": AWKWARD},
        router=ROUTER,
        topologies=[{"shape": "2agg", "tp": 2, "concurrency": 2}],
    )
    (row,) = project.run()
    assert (row["status"], row["gpus"], row["metrics"]["requests"]) == ("ok", 4, 4)
    assert (project.latest / row["artifacts"] / "profile_export_aiperf.json").is_file()
    timeline = json.loads((project.latest / row["artifacts"] / "timeline.json").read_text())
    assert timeline["processes"].keys() == {"agg-0", "agg-1", "router"}
    seen = project.servers()["agg-1"]
    assert AWKWARD in seen["argv"]
    assert (seen["env"]["SHOW_TEXT"], seen["env"]["SHOW_SECRET"]) == (AWKWARD, "*" * 15)
    files = [file for file in project.latest.rglob("*") if file.is_file()]
    assert not [file for file in files if b"hunter2" in file.read_bytes()]
    site.assert_nothing_left()


@pytest.mark.on("local", "slurm", "kubernetes")
def test_a_secret_is_masked_before_it_reaches_a_log(project, site):
    project.env["SHOW_SECRET"] = "hunter2-hunter2"
    site.configure(secrets=["SHOW_SECRET"])
    project.recipe({"never-completes": True})
    cli = project.start_run()
    project.await_log("holding a request")  # The monitor has had no occasion to tidy up.
    assert project.servers()["agg-0"]["env"]["SHOW_SECRET"] == "*" * 15
    cli.terminate()
    project.finish(cli, status=130)

    del project.env["SHOW_SECRET"]
    assert "SHOW_SECRET is not set" in project.cli("resume", status=2).stderr
    site.assert_nothing_left()


@pytest.mark.on("slurm", "kubernetes")
def test_a_moving_tag_is_resolved_for_each_run_and_reused_by_its_digest(project, site):
    server = [sys.executable, str(SERVER), "--host", "${host}", "--port", "${port}"]
    command = ["sh", "-c", 'cat /only-in-the-image && exec "$@"', "sh", *server]
    with images.registry(site) as host:
        if site.keys["backend"] == "slurm":
            images.use_apptainer(site, [sys.base_prefix, ROOT])
        else:
            images.push(site, host, "runner:1", "the runner")
            site.configure(runner_image=f"{host}/runner:1", image_pull_policy="IfNotPresent")
        project.recipe(image=f"{host}/engine:latest-gb200", command=command)
        for night in ("Monday", "Tuesday"):
            digest = images.push(site, host, "engine:latest-gb200", night)
            (row,) = project.run("--reuse")
            assert (row["image_digest"], row["reused"]) == (digest, False)
            assert f"\n{night}\n" in f"\n{project.logs('agg-0')}"
        assert project.servers()["agg-0"]["env"]["SHOW_BASH_ENV"] == "read"
        if site.keys["backend"] == "slurm":
            (row,) = project.run("--reuse")
            assert (row["image_digest"], row["reused"]) == (digest, True)
        else:  # The tokenizer is on a volume, which the CLI cannot see.
            planned = project.cli("plan", "recipe.yaml", "--reuse", *project.options)
            assert f"since {project.tokenizer} cannot be checked" in planned.stderr


def test_a_crash_frees_the_allocation(project, site):
    project.recipe({"crash-at-start": True}, concurrency=[1, 2])
    rows = project.run(status=1)
    assert [(row["status"], row["fault"]) for row in rows] == [("failed", "crashed")] * 2
    assert "the scripted server gives up" in rows[0]["evidence"]
    site.assert_nothing_left()


@on_each_backend
@pytest.mark.parametrize("how", ["ctrl-c", "cancel"])
def test_stopping_keeps_finished_points(project, site, how):
    site.configure(max_jobs=1)
    project.recipe({"hold-from": 2, "ttft": 0.3}, topologies=two_servers([1, 4]))
    if how == "cancel":
        assert project.finish(project.start_run("--detach")).stdout.strip() == str(
            project.latest.resolve()
        )
    else:
        cli = project.start_run()
    project.await_log("holding a request")
    if how == "cancel":
        assert project.cli("cancel", "runs/latest").stdout == "1 ok, 2 cancelled\n"
        wait_for(lambda: not project.leftovers(), "the detached supervisor to exit")
    else:
        cli.send_signal(signal.SIGINT)
        project.finish(cli, status=130)
    assert statuses(project) == ["ok", "cancelled", "cancelled"]
    site.assert_nothing_left()


@pytest.mark.on("local", "slurm-no-sacct", also=["slurm", "kubernetes"])
def test_a_killed_cli_strands_nothing(project, site):
    site.configure(max_jobs=1)
    project.recipe(topologies=two_servers(1))
    cli = project.start_run()
    project.await_log("starting")
    cli.kill()
    cli.wait()
    wait_for(lambda: not site.holding() and not project.leftovers(), "the job to end by itself")
    assert statuses(project) == ["ok", "pending"]
    assert "`resume` starts one" in project.cli("status", "runs/latest").stdout
    assert not list(project.latest.glob("jobs/*/*/ending.json"))  # Reading records nothing.
    project.cli("resume", "runs/latest")
    assert statuses(project) == ["ok", "ok"]
    assert project.logs("agg-0").count("started:") == 2
    site.assert_nothing_left()


@pytest.mark.on("slurm", also=["local", "kubernetes"])
def test_a_killed_tuning_goes_on_and_measures_nothing_twice(project, site):
    """It is killed while a server runs that the search has made itself."""
    project.recipe({"tpot": 0.02, "ttft": 0.5}, concurrency="1..2", tune={"args.ttft": [0.1]})
    cli = project.start_run()
    wait_for(lambda: len(list(project.latest.glob("jobs/*/1/receipt.json"))) == 2, "a variant")
    cli.kill()
    cli.wait()
    wait_for(lambda: not site.holding() and not project.leftovers(), "the job to end by itself")
    before = project.results()
    assert {bool(row["matrix"]) for row in before if row["status"] == "ok"} == {False, True}
    assert not any(row["best"] for row in before)
    assert "keeps 1 change" in project.cli("resume", "runs/latest").stdout
    rows = project.results()
    assert [(r["matrix"], r["concurrency"]) for r in rows if r["best"]] == [({"args.ttft": 0.1}, 2)]
    lines = (x for file in project.latest.glob("jobs/*/*/commands.jsonl") for x in file.open())
    clients = [name for line in lines if (name := json.loads(line)["name"]).startswith("client-")]
    assert sorted(clients) == sorted(f"client-{row['id']}" for row in rows if row["metrics"])
    assert {row["attempts"] for row in rows} <= {0, 1}
    site.assert_nothing_left()


@pytest.mark.real_client
def test_doctor(project, site):
    site.configure(models={"a/b": str(project.tokenizer)})
    doctor = ("doctor", *project.options)
    assert "ok   clients: aiperf 0." in project.cli(*doctor).stdout
    site.configure(models={"a/b": "/no/such/model"}, client_python="/no/python")
    failures = [x for x in project.cli(*doctor, status=1).stdout.splitlines() if "FAIL" in x]
    assert [x.partition(":")[0] for x in failures] == [
        "FAIL clients",
        "FAIL model path /no/such/model",
    ]


@pytest.mark.on("local")
def test_a_full_disk_loses_no_finished_point(project, site):
    disk = project.folder / "runs"
    disk.mkdir()
    site.sh("mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk)
    try:
        project.recipe({"ttft": 0.5}, concurrency=[1, 2, 3], retries=3)
        cli = project.start_run()
        project.await_log("measuring tiny at 2")
        with suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))
        project.finish(cli, status=1)
        first = project.results()[0]
        assert first["status"] == "ok"
        assert len(project.server_pids()) == 1
        wait_for(lambda: not project.leftovers(), "the job to end")
        (disk / "filler").unlink()
        project.cli("resume", "runs/latest")
        assert statuses(project) == ["ok"] * 3
        assert project.results()[0]["metrics"] == first["metrics"]
    finally:
        site.sh("umount", "--lazy", disk)


@pytest.mark.on("local", "slurm", "kubernetes")
def test_a_served_topology_is_reached_as_its_directions_say(project, site):
    topologies = [{"shape": "agg", "tp": tp, "concurrency": [1, 2]} for tp in (1, 2)]
    project.recipe(topologies=topologies)
    serve = ("serve", "recipe.yaml", *project.options)
    assert "name one of 1 (agg tp1), 2 (agg tp2)" in project.cli(*serve, status=2).stderr
    cli = project.start(*serve, "--topology", "2", "--for", "2h")
    url = httpx.URL(cli.stdout.readline().strip())
    (progress,) = project.latest.glob("jobs/*/1/progress.json")
    directions = json.loads(progress.read_text())["directions"]
    assert f"serving at {url}" in project.cli("status").stdout
    with ExitStack() as stack:
        if site.keys["backend"] == "kubernetes":
            _, *argv = shlex.split(directions)
            kubectl = (TESTBEDS / "kubernetes/bin/kubectl", "--cache-dir", project.folder / "k")
            forward = subprocess.Popen([*kubectl, *argv], env=project.env, stdout=subprocess.PIPE)
            stack.enter_context(forward)
            stack.callback(forward.kill)
            assert b"Forwarding" in forward.stdout.readline()
            url = url.copy_with(host="127.0.0.1")
        elif site.keys["backend"] == "slurm":
            assert directions.startswith(f"ssh -N -L {url.port}:{url.host}:{url.port} ")
        question = {"messages": [{"role": "user", "content": "What is 2 plus 3?"}]}
        answer = httpx.post(f"{url}/v1/chat/completions", json=question, trust_env=False)
    assert answer.json()["choices"][0]["message"]["content"] == "5"
    cli.send_signal(signal.SIGINT)
    project.finish(cli, status=130)
    site.assert_nothing_left()


@pytest.mark.on("local", "slurm")
@pytest.mark.parametrize("ending", ["done", "cancelled"])
def test_only_a_servers_own_files_are_removed_after_it(project, site, ending):
    ours, theirs = (Path(f"/dev/shm/test-{uuid.uuid4().hex}") for _ in range(2))
    project.recipe(
        {
            "litters": str(ours),
            "stubborn": True,
            "hold-from": ending != "done" and 1,
            "start-after": 2,
        }
    )
    cli = project.start_run()
    project.await_log("temporary file")
    there = site.sh
    if site.keys["backend"] == "slurm":  # Each node has shared memory of its own.
        there = partial(site.testbed, "exec", site.jobs()[0][2])
    there("touch", theirs)
    if ending == "cancelled":
        project.await_log("holding a request")
        cli.send_signal(signal.SIGINT)
    project.finish(cli, status=0 if ending == "done" else 130)
    there("rm", theirs)
    there("test", "!", "-e", ours)
    assert not Path(
        project.logs("agg-0").partition("temporary file: ")[2].split()[0]
    ).parent.exists()


@pytest.mark.on("slurm", also=["local", "kubernetes"])
@pytest.mark.real_client
def test_a_matrix_with_a_rate_sweep(project, site):
    """One slot cannot keep up with 8 requests a second, and 64 can."""
    load = {**CHAT, "arrival": "constant", "duration": 4, "goodput": {"ttft": "5s"}}
    topology = {"shape": "agg", "request_rate": [1, 8, 16], "matrix": {"args.slots": [1, 64]}}
    project.recipe(SLOTS, workloads={"chat": load}, topologies=[topology])
    rows = project.run()
    assert [(row["matrix"], row["status"], row["overloaded"]) for row in rows] == [
        ({"args.slots": 1}, "ok", False),
        ({"args.slots": 1}, "ok", True),
        ({"args.slots": 1}, "skipped", False),
        *[({"args.slots": 64}, "ok", False)] * 3,
    ]
    assert [row["best"] for row in rows] == [False] * 5 + [True]
    site.assert_nothing_left()


@pytest.mark.on("slurm", also=["kubernetes"])
def test_a_flagged_point_is_measured_again_on_another_node_if_there_is_one(project, site):
    def gated(slow_start):
        project.recipe({"ttft": 0.3, "tpot": 0.03, "slow-start": slow_start})
        (row,) = project.run("--baseline", baseline, "--fail-fast", "--no-check")
        assert (row["attempts"], row["first_metrics"]["median_ttft"] > 1.5) == (2, True)
        return noted(row, "on a node that it had before")

    project.recipe({"ttft": 0.6, "tpot": 0.06})
    project.run("--no-check")
    baseline, has_others = project.latest.resolve(), isinstance(site, Slurm)
    assert gated(2) != has_others
    if has_others:
        site.configure(sbatch={"nodelist": "node2"})
        assert gated(4)
    site.assert_nothing_left()


@pytest.mark.on("slurm", "kubernetes")
def test_three_jobs_download_a_model_once_with_no_gpu_held(project, site):
    """Only the nodes can reach the hub, which is at this machine's end of the testbed's link."""
    keys = {"matrix": {"args.note": [1, 2, 3]}}
    if is_slurm := isinstance(site, Slurm):
        keys["image"] = images.use_apptainer(site, [sys.base_prefix, ROOT])
        project.env["HF_HUB_CACHE"] = str(project.folder / "hub")
        project.env.pop("SSL_CERT_FILE", None)  # The image lacks this machine's.

    def gpus_asked_for():
        """By each of the project's jobs or pods."""
        if not is_slurm:
            return ["nvidia.com/gpu" in json.dumps(pod["spec"]) for pod in site.holding()]
        jobs = site.sh("squeue", "-ho", "%b %Z").splitlines()
        return ["gpu" in job.split()[0] for job in jobs if f"{project.folder}/" in job]

    project.recipe({"model": "${model}", "journal": None, "pids": None}, **keys)
    with hub.hub("198.18.10.1" if is_slurm else "198.18.20.1", gpus_asked_for) as served:
        project.env["HF_HUB_OFFLINE"] = "1"
        site.configure(env={"HF_ENDPOINT": served.url, "HF_HUB_OFFLINE": "0"}, max_jobs=2)
        rows = project.run("--no-check")
    assert [row["status"] for row in rows] == ["ok"] * 3
    assert served.downloads == {"config.json": 1, hub.WEIGHTS: 1}
    assert [set(asked) for asked in served.seen] == [{False}]
    assert "downloading scripted/model: 100%" in project.output.stderr
    assert project.logs("agg-0").count(f"loaded {len(hub.FILES[hub.WEIGHTS])}") == 3
    assert "warm start" in project.logs("agg-0")
    site.assert_nothing_left()
