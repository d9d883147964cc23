"""Images on this machine, under real podman. Each has an entry point that would fail."""

import json
import subprocess
import uuid
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest

from support import hub, images
from support.project import ROUTER, wait_for
from support.sites import shim

AWKWARD = "a 'b' \"c\" $(touch pwned) `id` ; \\ %j\nnext $HOME"


def test_two_images_give_two_digests_and_two_speeds_and_download_their_model_once(project, site):
    built = dict(images.build_locally(site, ms, f"SCRIPTED_TPOT=0.0{ms}") for ms in ("20", "80"))
    project.recipe({"model": "${model}", "ttft": 0.01}, matrix={"image": list(built)})
    with hub.hub(during=lambda: project.latest.exists()) as served:
        project.env["HF_ENDPOINT"] = served.url
        fast, slow = project.run()
    assert {row["image"]: row["image_digest"] for row in (fast, slow)} == built
    assert [row["metrics"]["median_tpot"] for row in (fast, slow)] == [
        pytest.approx(0.02, rel=0.4),
        pytest.approx(0.08, rel=0.2),
    ]
    assert (fast["best"], slow["best"]) == (True, False)
    assert (served.downloads, served.seen) == ({"config.json": 1, hub.WEIGHTS: 1}, [False])
    assert "downloading scripted/model: 100% of 1.0 MB" in project.output.stderr
    assert project.logs("agg-0").count("cold start") == 2  # Each image has its own kernels.
    site.assert_nothing_left()


def test_prefill_and_decode_get_their_gpus_their_secrets_and_their_text(project, site):
    project.env |= {"SHOW_SECRET": "hunter2-hunter2", "SHOW_OTHER": "x"}
    project.env["CUDA_VISIBLE_DEVICES"] = "3,1"
    shim(project, "podman", f'echo "$@" >>{project.folder}/calls; exec $real "$@"')
    site.configure(secrets=["SHOW_SECRET"])
    image, _ = images.build_locally(site, "1")
    topology = {"shape": "1p1d", "concurrency": 2}
    keys = {"env": {"SHOW_TEXT": AWKWARD}, "router": ROUTER, "topologies": [topology]}
    project.recipe({"note": AWKWARD, "ttft": 0.3}, image=image, **keys)
    (row,) = project.run()
    assert (row["status"], row["gpus"]) == ("ok", 2)
    both = {"SHOW_GPU_1": "given", "SHOW_GPU_3": "given"}
    both |= {"SHOW_TEXT": AWKWARD, "SHOW_SECRET": "*" * 15}
    assert {name: seen["env"] for name, seen in project.servers().items()} == {
        "prefill-0": both | {"CUDA_VISIBLE_DEVICES": "1"},
        "decode-0": both | {"CUDA_VISIBLE_DEVICES": "0"},
    }
    assert AWKWARD in project.servers()["decode-0"]["argv"]
    timeline = json.loads((project.latest / row["artifacts"] / "timeline.json").read_text())
    assert timeline["processes"].keys() == {"prefill-0", "decode-0", "router"}
    calls = (project.folder / "calls").read_text()
    assert ("--env=SHOW_SECRET " in calls, "hunter2" in calls) == (True, False)
    site.assert_nothing_left()


def kill(project, *signs):
    for process in project.leftovers():
        with suppress(psutil.NoSuchProcess):
            if any(sign in " ".join(process.cmdline()[:4]) for sign in signs):
                process.kill()


@pytest.mark.parametrize(
    ("stage", "victims"),
    [
        ("waiting for agg-0", ["orchestrator.monitor"]),  # Its container is being made.
        ("waiting for agg-0", ["orchestrator.monitor", "local.keeper"]),
        ("holding a request", ["orchestrator.monitor", "local.keeper", "podman run"]),
    ],
    ids=["starting", "starting-no-keeper", "measuring-no-client"],
)
def test_no_container_outlives_a_kill(project, site, stage, victims):
    image, _ = images.build_locally(site, "1")
    project.recipe({"hold-from": 1, "stubborn": True}, image=image)
    cli = project.start_run("--no-check")
    project.await_log(stage)
    cli.kill()
    kill(project, *victims)
    wait_for(lambda: not project.leftovers() and not images.containers_of(site), seconds=60)
    assert [row["fault"] for row in project.results()] == ["crashed"]


def test_a_cancelled_container_leaves_no_shared_memory(project, site):
    image, _ = images.build_locally(site, "1")
    memory = Path(f"/dev/shm/test-{uuid.uuid4().hex}")
    flaws = {"litters": str(memory), "stubborn": True, "start-after": 1.5, "hold-from": 1}
    project.recipe(flaws, image=image)
    cli = project.start_run("--no-check")
    project.await_log("holding a request")
    assert (memory.exists(), len(images.containers_of(site))) == (True, 1)
    cli.terminate()
    project.finish(cli, status=130)
    assert not memory.exists()
    site.assert_nothing_left()


def test_a_child_that_is_killed_for_its_memory_is_named(project, site):
    image, _ = images.build_locally(site, "1")
    site.configure(container_options=["--memory=200m", "--memory-swap=200m"])
    project.recipe({"hogs": 400}, image=image)
    (row,) = project.run("--no-check", status=1)
    assert row["fault"] == "host_oom"


def test_a_moving_tag_is_pulled_and_a_missing_image_is_refused(project, site):
    command = ["sh", "-c", "cat /only-in-the-image; exit 1"]
    with images.registry(site, port=5000) as host:
        project.recipe(image=f"{host}/engine:nightly", command=command)
        said = project.finish(project.start_run(), status=2).stderr
        assert f"cannot pull {host}/engine:nightly" in said
        assert not project.latest.exists()
        for night in ("Monday", "Tuesday"):
            digest = images.push(site, host, "engine:nightly", night)
            (row,) = project.run(status=1)
            assert (row["image_digest"], row["evidence"][0]) == (digest, night)
    checked = project.cli("doctor", "recipe.yaml", *project.options).stdout
    assert "ok   container runtime: podman" in checked
    assert "will run, and may be out of date: its registry does not answer" in checked


@pytest.mark.full_range
def test_bisect_finds_the_bad_one_of_eight_images(project, site):
    speeds = [f"SCRIPTED_TPOT={0.02 if night < 5 else 0.06}" for night in range(8)]
    names = [images.build_locally(site, str(n), speed)[0] for n, speed in enumerate(speeds)]
    project.recipe({"ttft": 0.05})
    options = ("--key", "image", "--values", ",".join(names), "--json", *project.options)
    found = json.loads(project.cli("bisect", "recipe.yaml", *options).stdout)
    assert (found["first_bad"], len(found["probes"])) == (names[5], 4)


@pytest.mark.full_range
def test_an_exported_script_serves_from_its_containers_and_takes_them_down(project, site):
    image, _ = images.build_locally(site, "1", "SCRIPTED_TPOT=0.03")
    topology = {"shape": "1p1d", "concurrency": 2}
    project.recipe({"ttft": 0.1}, image=image, router=ROUTER, topologies=[topology])
    (winner,) = project.run()
    script = project.write("serve.sh", project.cli("export", "--port", 31000).stdout)
    with subprocess.Popen(["bash", script], env=project.env) as served:
        try:
            keys = {"engine": None, "command": None, "args": None, "timeouts": {"startup": 90}}
            project.recipe(endpoint="http://127.0.0.1:31000", concurrency=2, **keys)
            (again,) = project.run()
        finally:
            served.terminate()
    for name in ("total_tput", "median_intvty", "median_ttft"):
        assert again["metrics"][name] == pytest.approx(winner["metrics"][name], rel=0.15)


@pytest.mark.full_range
def test_a_served_container_answers_until_it_is_stopped(project, site):
    project.recipe(image=images.build_locally(site, "1")[0])
    cli = project.start("serve", "recipe.yaml", *project.options)
    url = cli.stdout.readline().strip()
    assert httpx.get(f"{url}/health", trust_env=False).is_success
    cli.terminate()
    project.finish(cli, status=130)
    site.assert_nothing_left()
