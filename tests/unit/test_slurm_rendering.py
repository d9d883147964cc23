"""What Slurm and its container runtimes are sent. None of it needs a cluster."""

import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from infersweep.backends.base import BackendError, Cause, Command, JobRequest, Slot
from infersweep.backends.slurm import containers, steps
from infersweep.backends.slurm.profile import SlurmProfile
from infersweep.orchestrator.inputs.errors import InputError
from infersweep.orchestrator.recipe.cluster import load_cluster
from infersweep.runners.routers import dynamo
from support.project import ROOT


def directives(project, **profile):
    project.write("c.yaml", {"backend": "slurm", "gpus_per_node": 4, **profile})
    timeouts = {"startup": "10m", "point": "5m"}
    project.recipe(topologies=[{"shape": "agg", "tp": 2, "concurrency": [1, 2]}], timeouts=timeouts)
    project.env["PATH"] = "/nowhere"
    script = project.cli("plan", "recipe.yaml", "--cluster", "c.yaml", "--render").stdout
    assert "\nexec " in script
    return {line.removeprefix("#SBATCH ") for line in script.splitlines() if "#SBATCH" in line}


def test_the_time_limit_comes_from_the_phases(project):
    found = directives(project, partition="gpu", account="my team", qos="high")
    assert found >= {"--time=20", "--nodes=1", "--gres=gpu:4", "--exclusive", "--no-requeue"}
    assert found >= {"--partition=gpu", "--account='my team'", "--qos=high"}


def test_the_profile_has_the_last_word(project):
    sbatch = {"cpus_per_task": 8, "--contiguous": True, "mem": "64G", "no-requeue": False}
    found = directives(project, time_limit="2h", exclusive=False, gres="none", sbatch=sbatch)
    assert found >= {"--time=120", "--cpus-per-task=8", "--contiguous", "--mem=64G"}
    assert not [x for x in found if x.startswith(("--gres", "--exclusive", "--no-requeue"))]


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ('sbatch: {comment: "a\\nrm -rf x"}', "remove the line break"),
        ("mounts: [models]", "/models:/models:ro"),
        ("partiton: gpu", "did you mean `partition`?"),
        ("container: docker", "'none', 'pyxis' or 'apptainer'"),
    ],
)
def test_a_bad_profile(project, line, fix):
    path = project.write("c.yaml", f"backend: Slurm\ngpus_per_node: 8\n{line}\n")
    with pytest.raises(InputError) as caught:
        load_cluster(str(path))
    assert str(caught.value).startswith(f"{path}:3: ")
    assert fix in str(caught.value)


def test_pyxis_gets_its_documented_flags():
    profile = SlurmProfile(gpus_per_node=8, container="pyxis", images={"a:1": "/images/a.sqsh"})
    assert containers.wrap(profile, "a:1", ["/m:/m:ro", "/w:/w"], "/w") == [
        "--container-image=/images/a.sqsh",
        "--container-mounts=/m:/m:ro,/w:/w",
        "--container-workdir=/w",
        "--no-container-entrypoint",
        "--no-container-mount-home",
        "--container-writable",
    ]


@pytest.mark.parametrize(
    ("image", "uri"),
    [
        ("vllm/vllm-openai:v0.19.1", "docker://vllm/vllm-openai:v0.19.1"),
        ("nvcr.io/nvidia/trtllm:1.2", "docker://nvcr.io#nvidia/trtllm:1.2"),
        ("nvcr.io#nvidia/trtllm:1.2", "docker://nvcr.io#nvidia/trtllm:1.2"),
        ("ubuntu:22.04", "docker://ubuntu:22.04"),
        ("nvcr.io/nvidia/trtllm:1.2@sha256:ab", "docker://nvcr.io#nvidia/trtllm:sha256:ab"),
        ("ubuntu:22.04@sha256:ab", "docker://library/ubuntu:sha256:ab"),
    ],
)
def test_enroot_sets_the_registry_apart(image, uri):
    profile = SlurmProfile(gpus_per_node=8, container="pyxis")
    expected = ["enroot", "import", "--output", "/x", uri]
    assert containers.import_command(profile, image, Path("/x")) == expected


def test_racing_imports_make_one_whole_image(project, monkeypatch):
    calls = project.folder / "calls"
    script = f'echo x >> {calls}; echo part > "$3"\n'
    script += 'case "$4" in *gone*) echo "manifest unknown" >&2; exit 1;; esac; echo rest >> "$3"'
    project.write("bin/enroot", f"#!/bin/sh\n{script}\n").chmod(0o755)
    monkeypatch.setenv("PATH", f"{project.folder}/bin:{os.environ['PATH']}")
    profile = SlurmProfile(gpus_per_node=8, container="pyxis", image_cache=str(project.folder))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: containers.import_image(profile, "a/b:1"), range(8)))
    assert calls.read_text() == "x\n"
    assert containers.image_file(profile, "a/b:1").read_text() == "part\nrest\n"

    with pytest.raises(BackendError) as caught:
        containers.import_image(profile, "a/gone:1")
    assert caught.value.cause is Cause.IMAGE_MISSING
    assert not containers.image_file(profile, "a/gone:1").exists()


def test_each_srun_is_shown_with_its_image_and_mounts_and_stays_a_comment(project):
    profile = {"backend": "slurm", "gpus_per_node": 4, "container": "pyxis", "mounts": ["/data"]}
    project.write("c.yaml", profile | {"images": {"a:1": "/images/a.sqsh"}})
    topology = {"shape": "2agg", "tp": 4, "concurrency": 1}
    project.recipe(image="a:1", topologies=[topology], setup=["one\nrm -rf two"])
    script = project.cli("plan", "recipe.yaml", "--cluster", "c.yaml", "--render").stdout
    steps = script.partition("\nexec ")[2].splitlines()[1:]
    assert all(line.startswith("#") for line in steps if line)
    for node, step in enumerate(line for line in steps if line.startswith("# srun ")):
        assert f"--nodelist=NODE{node} --job-name=agg-{node}" in step
        assert "--container-image=/images/a.sqsh --container-mounts=/data:/data," in step
    assert node == 1


def test_the_cpus_that_are_asked_for_are_a_nodes_however_many_tasks_mpi_has(project):
    project.recipe(
        engine="trtllm",
        command=None,
        args=None,
        topologies=[{"shape": "agg", "tp": 8, "concurrency": 1}],
    )
    script = project.cli("plan", "recipe.yaml", "--cluster", "gb300", "--render").stdout
    assert "#SBATCH --ntasks-per-node=4\n" in script
    assert "#SBATCH --cpus-per-task=18\n" in script


def test_this_machines_python_is_refused_for_nodes_of_another_architecture(monkeypatch, tmp_path):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setenv("PATH", "/nowhere")

    def objection(**keys):
        cluster = load_cluster("gb300").model_copy(update=keys)
        return cluster.connect(tmp_path).objection(JobRequest("", "", "", (), 0))

    assert "`srun make node-python` builds" in objection()
    assert "`srun make node-python` builds" in objection(python=sys.executable)
    assert "no Slurm login node" in objection(python="/shared/.venv-aarch64/bin/python")
    assert "no Slurm login node" in objection(arch="amd64")
    assert "\nnode-python:\n" in (ROOT / "Makefile").read_text()


def test_the_links_of_a_hub_snapshot_lead_somewhere_in_the_container(project):
    blob = project.write("hub/models--a--b/blobs/1234", "weights")
    snapshot = blob.parents[1] / "snapshots/abc"
    snapshot.mkdir(parents=True)
    (snapshot / "model.safetensors").symlink_to("../../blobs/1234")
    (alias := project.folder / "x/models/b").parent.mkdir(parents=True)
    alias.symlink_to(snapshot)
    profile = SlurmProfile(gpus_per_node=8, container="pyxis")
    for path, inside in ((snapshot, blob.parent), (alias, project.folder / "x/blobs")):
        slot = Slot("agg-0", 0, (0,), (), "a:1")
        request = JobRequest("", "", "", (slot,), 0, paths=(str(path),))
        site = steps.Site(["node"], ["0"], "/tmp")
        argv = steps.step(profile, Path("/run"), request, slot, Command(("serve",)), site)
        assert f"{blob.parent}:{inside}:ro" in " ".join(argv)


def test_the_tasks_of_a_container_install_dynamo_once(project):
    script = f'[ "$1" = -c ] && echo {project.folder} || echo "$PIP_BREAK_SYSTEM_PACKAGES $*"'
    project.write("bin/python3", f"#!/bin/sh\n{script}\n").chmod(0o755)
    install = dynamo.install_command("1.4.0", "https://example.com/simple", once=True)
    env = {"PATH": f"{project.folder}/bin:{os.defpath}"}
    said = [subprocess.check_output(["sh", "-ec", install], env=env, text=True) for _ in range(2)]
    options = "--quiet --extra-index-url https://example.com/simple"
    assert said == [f"1 -m pip install {options} ai-dynamo==1.4.0 ai-dynamo-runtime==1.4.0\n", ""]


def test_a_worker_has_only_the_device_variable_of_its_profile(tmp_path):
    profile, slot = (
        SlurmProfile(gpus_per_node=8, device_variable="ROCR_VISIBLE_DEVICES"),
        Slot("w", 0, (2,), ()),
    )
    request = JobRequest("n", "folder", "module", (slot,), 60)
    argv = steps.step(
        profile, tmp_path, request, slot, Command(("env",), {}), steps.Site(["a"], ["2"], "/t")
    )
    as_in_a_step = {"PATH": os.environ["PATH"], "CUDA_VISIBLE_DEVICES": "0,1,2,3"}
    seen = subprocess.check_output(argv[argv.index("env") :], env=as_in_a_step, text=True)
    assert [line for line in seen.split() if "VISIBLE" in line] == ["ROCR_VISIBLE_DEVICES=2"]
