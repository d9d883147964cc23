"""Real vLLM on the clusters."""

import json
import sys

import pytest

from support import engines, images
from support.engines import VLLM
from support.project import ROOT

pytestmark = pytest.mark.real_client


def hosts(project):
    """The address that each of vLLM's processes was given."""
    (commands,) = project.latest.glob("jobs/*/1/commands.jsonl")
    records = map(json.loads, commands.read_text().splitlines())
    return {r["name"]: r["env"]["VLLM_HOST_IP"] for r in records if "VLLM_HOST_IP" in r["env"]}


@pytest.mark.on("slurm")
def test_a_misspelt_flag_is_refused_in_a_container_with_no_gpu(project, site):
    image = images.use_apptainer(site, [sys.base_prefix, ROOT])
    site.configure(sbatch={"gpus-per-node": "4", "exclusive": "true"})
    setup = "test -e /only-in-the-image"
    path = engines.recipe(site, VLLM, {}, {"max-num-sqs": 8}, image=image, setup=setup)
    started = site.sh("date", "+%FT%T").strip()
    said = project.finish(project.start_run(), status=2).stderr
    where = f"recipe.yaml:{engines.line_of(path, 'sqs')}"
    assert (
        f"{where}: vllm 0.31.0+cpu has no flag `--max-num-sqs`; the nearest is `--max-num-seqs`"
        in said
    )
    listed = site.sh("sacct", "-XPn", "-S", started, "-o", "WorkDir,JobName,AllocTRES")
    (job,) = (line for line in listed.splitlines() if line.startswith(f"{project.folder}/"))
    assert ("-check-" in job, "gpu" in job.rpartition("|")[2]) == (True, False)


@pytest.mark.full_range
@pytest.mark.on("slurm")
def test_one_prefill_and_three_decode_workers_on_four_nodes(project, site):
    router = {"type": "vllm", "args": {"policy": "round_robin"}}
    topology = {"shape": "1p3d", "concurrency": 3, "placement": "spread"}
    engines.recipe(site, VLLM, topology, env={"UCX_TLS": "tcp,self"}, router=router)
    (row,) = project.run()
    assert len(set(hosts(project).values())) == 4
    assert row["metrics"]["kv_transfer_rate"] > 0.7
    assert not engines.notes_of(row)
    site.assert_nothing_left()


@pytest.mark.full_range
@pytest.mark.on("slurm")
def test_a_data_parallel_worker_with_a_headless_follower(project, site):
    site.configure(gpus_per_node=1)
    engines.recipe(site, VLLM, {"dp": 2, "concurrency": 4}, env={"GLOO_SOCKET_IFNAME": "eth0"})
    (row,) = project.run()
    assert len(set(hosts(project).values())) == 2
    export = project.latest / row["artifacts"] / "server_metrics_export.json"
    series = json.loads(export.read_text())["metrics"]["vllm:prompt_tokens"]["series"]
    assert {each["labels"]["engine"] for each in series if each["stats"]["total"]} == {"0", "1"}
    site.assert_nothing_left()


@pytest.mark.full_range
@pytest.mark.on("kubernetes")
def test_prefill_and_decode_in_pods(project, site):
    env = {"UCX_TLS": "tcp,self", "GLOO_SOCKET_IFNAME": "eth0", "USER": "vllm"}
    engines.recipe(site, VLLM, {"shape": "1p1d"}, env=env, router="vllm")
    (row,) = project.run()
    assert "accepted by vllm 0.31.0+cpu, vllm-router 0.1.17" in project.output.stderr
    assert row["metrics"]["kv_transfer_rate"] > 0.7
    assert engines.tools(project)["engine"] == "vllm 0.31.0+cpu"
    site.assert_nothing_left()


@pytest.mark.full_range
@pytest.mark.on("slurm", "kubernetes")
def test_a_timeline_and_a_profile_come_back_from_the_nodes(project, site):
    engines.recipe(site, VLLM, {}, env={"GLOO_SOCKET_IFNAME": "eth0", "USER": "vllm"})
    (row,) = project.run("--no-check")
    assert (project.latest / row["artifacts"] / "timeline.json").is_file()
    (job,) = json.loads(project.cli("status", "--json").stdout)["jobs"]
    assert job["scheduler_id"]
    assert job["nodes"]
    (trace,) = engines.traces_of(project.cli("profile", "runs/latest", "2", "--steps", 3))
    assert "aten::embedding" in engines.operations_in(trace)
    site.assert_nothing_left()
