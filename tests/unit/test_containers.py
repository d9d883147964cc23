"""What is decided about containers on this machine, with stand-ins for the runtimes."""

import json
import os
import shutil

import pytest

import infersweep
from infersweep.backends import registry
from infersweep.backends.base import NotNow
from infersweep.backends.local import containers, profile
from infersweep.backends.local.profile import LocalProfile
from infersweep.backends.local.runtime import Image, Runtime, runtime_of
from infersweep.orchestrator.history.regression import gate
from infersweep.orchestrator.inputs.errors import Where
from infersweep.orchestrator.results.sources import load_rows
from support.exports import ONE_BOX, measured

ID, OLD, NEW = (f"sha256:{digit * 64}" for digit in "123")
NO_DAEMON = '[ "$1" = --version ] || { echo "Cannot connect to the Docker daemon" >&2; exit 1; }'
NONE = {**ONE_BOX, "container": "none"}


@pytest.fixture
def install(project, monkeypatch):
    """Only these programs are on PATH."""
    monkeypatch.setenv("PATH", str(project.folder / "bin"))
    monkeypatch.setattr(containers, "_CDI_FOLDERS", (project.folder / "cdi",))
    monkeypatch.setattr(profile, "AMD_DRIVER", project.folder / "kfd")

    def install(**scripts):
        for name, script in scripts.items():
            project.write(f"bin/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)

    return install


@pytest.mark.parametrize(
    ("programs", "chosen"),
    [
        ({"docker": "", "podman": "echo podman"}, ("docker", False)),
        ({"docker": NO_DAEMON, "podman": "echo podman"}, ("podman", True)),
        ({"docker": "echo podman version 5"}, ("docker", True)),
    ],
)
def test_the_first_runtime_that_works_is_taken(install, programs, chosen):
    install(**programs)
    runtime = runtime_of(LocalProfile())
    assert (runtime.program, runtime.is_podman) == chosen


def test_with_no_runtime_an_image_is_refused(project, install):
    install(docker=NO_DAEMON)
    planned = infersweep.plan(project.recipe(image="a/b:1"), runs=project.folder / "runs")
    said = "recipe.yaml:.*Docker daemon.*podman is not installed.*`container: none`"
    with pytest.raises(infersweep.InputError, match=said):
        planned.submit()
    assert not project.latest.exists()


@pytest.mark.parametrize("cluster", [NONE, {"backend": "slurm", "gpus_per_node": 8}])
def test_images_that_would_not_run_are_not_compared(project, cluster):
    options = {"cluster": cluster, "runs": project.folder / "runs"}
    project.recipe(image="a/b:1").rename(first := project.folder / "first.yaml")
    for planned in (
        infersweep.plan([first, project.recipe(image="a/b:2", name="other")], **options),
        infersweep.plan(first, matrix={"image, args.x": [["a:1", 1], ["a:2", 2]]}, **options),
    ):
        with pytest.raises(infersweep.InputError, match="images cannot be compared"):
            planned.submit()
    with pytest.raises(infersweep.InputError, match="neither a:1 nor a:3 has run"):
        infersweep.plan(first, **options).bisect("image", ["a:1", "a:2", "a:3"])


def test_images_that_did_not_run_have_no_winner_and_no_verdict(project):
    matrix = measured(project, {}, NONE, image=None, matrix={"image": ["a:1", "a:2"]})
    assert not any(row["best"] or row["pareto"] for row in matrix.rows())
    old, new = (measured(project, {}, NONE, image=f"a:{n}") for n in (1, 2))
    for arguments, options in (((matrix,), {"key": "image"}), ((old, new), {})):
        with pytest.raises(infersweep.InputError, match="neither a:1 nor a:2 has run"):
            infersweep.compare(*arguments, **options)
    assert not infersweep.compare(old, old).failed
    gate.require_images_ran(load_rows(old.path), load_rows(measured(project).path), Where(""))


@pytest.mark.parametrize(
    ("tag", "origins", "served", "outcome"),
    [
        ("latest", [], {}, Image(ID, True)),
        ("v1.2", [OLD], {}, Image(OLD, False)),
        ("latest", [OLD], {OLD: OLD, None: OLD}, Image(OLD, False)),
        ("latest", [OLD], {None: NEW}, Image(OLD, False, "404")),  # It was built here.
        ("latest", [OLD], {OLD: OLD, None: NEW}, Image(NEW, False)),
    ],
)
def test_only_a_tag_that_has_moved_is_pulled(
    project, install, monkeypatch, tag, origins, served, outcome
):
    def resolve(image):
        if image.digest not in served:
            raise NotNow("404")
        return served[image.digest]

    def record(digests):
        return json.dumps([{"Id": ID, "RepoDigests": [f"a/b@{each}" for each in digests]}])

    monkeypatch.setattr(registry, "resolve", resolve)
    pulled = project.folder / "pulled"
    install(
        docker=f'[ "$1" != pull ] || : >{pulled}\n'
        f"if [ -e {pulled} ]; then echo '{record([NEW])}'; else echo '{record(origins)}'; fi"
    )
    assert Runtime("docker").fetch(f"a/b:{tag}") == outcome


@pytest.mark.parametrize(
    ("keys", "files", "user", "wanted", "unwanted"),
    [
        ({}, [], 1000, ['--gpus="device=0,1"', "--user=1000:", "--env=HOME=/tmp"], "nvidia.com"),
        ({}, ["cdi/nvidia.yaml"], 0, ["--device=nvidia.com/gpu=1", "--user=0:"], "HOME="),
        ({}, ["kfd"], 0, ["--device=/dev/kfd", "--device=/dev/dri"], "--gpus"),
        (
            {"device_variable": "ROCR_VISIBLE_DEVICES"},
            [],
            0,
            ["ROCR_VISIBLE_DEVICES=0,1"],
            "--gpus",
        ),
        ({"container": "podman"}, [], 1000, ["nvidia.com/gpu=0", "--user=0:0"], "HOME="),
        ({"cache": "/big"}, [], 0, ["HF_HUB_CACHE=/big/hub", "target=/big/hub"], "huggingface"),
        ({"cache": "none"}, [], 0, ["docker run"], "_CACHE"),
    ],
)
def test_a_render_shows_the_containers_gpus_user_and_caches(
    project, install, monkeypatch, keys, files, user, wanted, unwanted
):
    install(docker="", podman="echo podman")
    monkeypatch.setattr(os, "getuid", lambda: user)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for name in files:
        project.write(name, "")
    recipe = project.recipe(image="a/b:1", topologies=[{"shape": "agg", "tp": 2, "concurrency": 1}])
    cluster = {"backend": "local", "gpus_per_node": 4, **keys}
    shown = infersweep.plan(recipe, cluster=cluster).preview().render()
    assert ([word for word in wanted if word not in shown], unwanted in shown) == ([], False)


def test_a_run_from_before_containers_has_run_no_image(project):
    run = measured(project)
    stored = json.loads((run.path / "plan.json").read_text())
    del stored["cluster"]["container"]
    shutil.copytree(run.path, old := project.folder / "old")
    (old / "plan.json").write_text(json.dumps(stored | {"version": 4}))
    (then, *_), (now, *_) = infersweep.open_run(old).rows(), run.rows()
    assert (then["image"], then["note_codes"], now["note_codes"]) == (None, ["image_unused"], [])
