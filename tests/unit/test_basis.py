"""What keeps a result from being reused, though its recipe is the same."""

import json
import os
import venv

import pytest

import infersweep
from infersweep.orchestrator.model.basis import differing
from infersweep.orchestrator.recipe.cluster import load_cluster
from infersweep.orchestrator.runs.basis import basis_now
from infersweep.runners import marks
from support.project import TINY

PYXIS = {"backend": "slurm", "gpus_per_node": 8, "container": "pyxis"}


def looker(cluster=None, **keys):
    recipe = {"version": 1, "name": "b", "model": "a/b", "command": ["true"], **keys}
    recipe |= {"workloads": {"w": TINY}, "topologies": [{"shape": "agg", "concurrency": 1}]}
    (job,) = infersweep.plan({k: v for k, v in recipe.items() if v}, cluster=cluster).jobs
    return lambda: basis_now(job, load_cluster(cluster))


@pytest.mark.parametrize(
    ("file", "keys"),
    [
        ("m/model.safetensors", {"model": "HERE/m"}),
        ("t.jinja", {"args": {"chat-template": "HERE/t.jinja"}}),
        ("d/draft.safetensors", {"args": {"speculative-config": {"model": "HERE/d"}}}),
        ("kernels.json", {"env": {"KERNELS": "HERE/kernels.json"}}),
        ("patch.sh", {"setup": "sh HERE/patch.sh"}),
        ("code/engine/layer.py", {"env": {"PYTHONPATH": "HERE/code"}}),
        ("serve", {"command": ["HERE/serve"]}),
    ],
)
def test_whatever_a_command_names(project, file, keys):
    project.write(file, "old").chmod(0o755)
    look = looker(**json.loads(json.dumps(keys).replace("HERE", str(project.folder))))
    before = look()
    assert before.against_reuse(look()) is None
    project.write(file, "newer")
    assert "has changed" in before.against_reuse(look())


def test_a_file_in_a_container_is_found_through_its_mount(project):
    project.write("configs/t.jinja", "old")
    cluster = PYXIS | {"mounts": [f"{project.folder}/configs:/configs"]}
    look = looker(cluster, image="i:1.0", args={"chat-template": "/configs/t.jinja"})
    before = look()
    project.write("configs/t.jinja", "new")
    assert before.against_reuse(look()) == f"{project.folder}/configs/t.jinja has changed"


def test_an_engine_that_is_upgraded_or_edited_in_place(project):
    venv.create(project.folder / "env", symlinks=True)
    (site,) = project.folder.glob("env/lib/python*/site-packages")
    origin = {"url": (project.folder / "source").as_uri(), "dir_info": {"editable": True}}
    record = project.write(site / "vllm-1.0.dist-info/direct_url.json", json.dumps(origin)).parent
    look = looker(command=[str(project.folder / "env/bin/python")])
    for change in (
        lambda: project.write("source/vllm/layer.py", "faster"),
        lambda: record.rename(site / "vllm-1.1.dist-info"),
        lambda: (site / "torch-3.0.dist-info").mkdir(),
    ):
        before = look()
        change()
        assert "has changed" in before.against_reuse(look())


def test_a_hub_model_goes_by_its_revision(project, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(project.folder / "hub"))
    look = looker(engine="vllm", command=None)
    assert look().against_reuse(look()) == "the revision of a/b cannot be checked"
    project.cache_revision("a/b", "1" * 40)
    before = look()
    assert before.against_reuse(look()) is None
    project.cache_revision("a/b", "2" * 40)
    assert before.against_reuse(look()) == "the revision of a/b has changed"


@pytest.mark.parametrize(
    "keys",
    [{"setup": "pip install my-plugin"}, {"cluster": PYXIS | {"models": {"a/b": "/nodes/own"}}}],
)
def test_what_cannot_be_known_is_measured(keys):
    basis = looker(**keys)()
    assert basis.against_reuse(basis).endswith("cannot be checked")


def test_a_file_that_the_server_writes_is_no_change(project):
    look = looker(args={"log-file": str(project.folder / "log")})
    before = look()
    project.write("log", "a line")
    stored = before.with_outputs(look())
    project.write("log", "and another run's")
    assert stored.against_reuse(look()) is None


def test_huge_weights_are_only_sampled_and_a_change_between_samples_shows(project):
    with project.write("m/model.safetensors", "").open("r+b", buffering=0) as weights:
        weights.truncate(700 * 10**9)
        look = looker(model=str(project.folder / "m"))
        os.utime(weights.fileno(), (0, 0))
        before = look()
        os.pwrite(weights.fileno(), b"tuned", marks.WHOLE_BYTES)
    assert before.firm == look().firm
    assert "has changed" in before.against_reuse(look())


def test_jobs_that_were_meant_to_differ_do_not_stop_each_other(project):
    def firm(release):
        project.write(f"{release}/vllm", release).chmod(0o755)
        own = {"env": {"PATH": str(project.folder / release)}, "args": {"revision": release * 40}}
        return looker(engine="vllm", command=None, **own)().firm

    assert len(firm("a")) == 2
    assert differing(firm("a"), firm("b")) is None


def test_a_file_that_each_set_up_writes_anew_stops_no_job_and_is_not_reused(project):
    look = looker(setup=f"generate > {project.write('made.yaml', 'the last')}")
    before = look()
    project.write("made.yaml", "its own")
    stored = before.less_what_moved(look())
    assert differing(stored.firm, look().firm) is None
    assert stored.against_reuse(look()).endswith("cannot be checked")
