import json

import pytest
import yaml

from infersweep.orchestrator.inputs import shipped
from support.launches import INFERENCEX, differences, expected_launches, flags_of
from support.project import needs_corpus, plan

CLUSTERS = {
    "minimax-m3-gb300": "gb300",
    "minimax-m2.5-h100": "h100",
    "minimax-m3-b200": "b200",
    "minimax-m2.5-ascend": "ascend",
}
ORIGINALS = (
    "1p1d-tep4-tp4-c1",
    "1p1d-tp2-tp4-c20-c24",
    "1p3d-dep4-tp4-c24",
    "1p3d-tp2-tp2-c48",
    "2p5d-tp2-tp2-c120",
)


def jobs(name, **selection):
    return plan(name, cluster=CLUSTERS[name], **selection)


@pytest.mark.parametrize("name", CLUSTERS)
def test_it_lints_clean(project, name):
    for cluster in (("--cluster", CLUSTERS[name]), ()):
        assert json.loads(project.cli("lint", name, *cluster, "--json").stdout) == {"findings": []}


def test_gb300_is_short():
    files = ("minimax-m3-gb300.yaml", "families/minimax-m3.yaml")
    assert sum(len((shipped.RECIPES / file).read_text().splitlines()) for file in files) < 150


@needs_corpus
def test_gb300_is_the_ten_original_files():
    rows = {row["file"]: row for row in expected_launches()}
    names = [f"{stem}{kind}-agentic.yaml" for kind in ("", "-eval") for stem in ORIGINALS]
    planned = jobs("minimax-m3-gb300")
    assert [job.kind for job in planned] == ["benchmark"] * 5 + ["eval"] * 5
    assert [[p.concurrency for p in job.points] for job in planned[:5]] == [
        [1],
        [20, 24],
        [24],
        [48],
        [120],
    ]
    for job, name in zip(planned, names, strict=True):
        file = f"vllm/minimax-m3/agentic/gb300-fp4/{name}"
        assert differences(job, rows[file]) == {}
        original = yaml.safe_load((INFERENCEX / "recipes" / file).read_text())
        backend, frontend = original["backend"], original["frontend"]
        for process in job.server.processes:
            if process.role == "router":
                env = frontend["env"]
                assert flags_of(process.argv).items() >= frontend["args"].items()
            elif process.role == "mooncake":
                config = json.loads(process.files["mooncake.json"])
                assert config.pop("master_server_address") == "${mooncake.host}:${mooncake.port}"
                assert config == backend["mooncake_kv_store"]["store_config"]
                continue
            elif process.worker is not None:
                env = backend["mooncake_kv_store"]["env"] | backend[f"{process.role}_environment"]
            else:
                continue
            # Beside them are only addresses, ports and the switch against telemetry.
            typed = {k: v for k, v in process.env.items() if "${" not in v and "USAGE" not in k}
            assert typed == original["environment"] | env


def test_b200_plans_20_points_as_6_jobs():
    planned = jobs("minimax-m3-b200", kinds=["benchmark"])
    flags = [flags_of(job.server.processes[0].argv) for job in planned]
    assert [
        (j.gpus, len(j.points), "no-enable-chunked-prefill" in f)
        for j, f in zip(planned, flags, strict=True)
    ] == [*((8, 3, True), (4, 3, True), (4, 3, False), (2, 6, True), (2, 2, False), (4, 3, False))]
    limits = {
        "max-model-len": 9472,
        "max-num-batched-tokens": 16384,
        "no-enable-prefix-caching": True,
    }
    assert all(each.items() >= limits.items() for each in flags)


def test_h100_has_what_its_siblings_have():
    *loads, twin = jobs("minimax-m2.5-h100")
    assert sum(len(job.points) for job in loads) == 16
    (process,) = twin.server.processes
    assert process.argv[2] == twin.server.tokenizer == "/scratch/models/MiniMax-M2.5-NVFP4"
    assert flags_of(process.argv) == {
        "enable-auto-tool-choice": True,
        "gpu-memory-utilization": 0.9,
        "host": "${agg-0.host}",
        "max-model-len": 16384,
        "max-num-seqs": 512,
        "no-enable-prefix-caching": True,
        "port": "${agg-0.port}",
        "reasoning-parser": "minimax_m2_append_think",
        "served-model-name": "nvidia/MiniMax-M2.5-NVFP4",
        "tensor-parallel-size": 8,
        "tool-call-parser": "minimax_m2",
        "trust-remote-code": True,
    }
    assert twin.points[0].criteria.min_score == 0.92


def test_ascend_has_a_head_and_a_headless_follower():
    head, follower = jobs("minimax-m2.5-ascend")[0].server.processes
    first, second = flags_of(head.argv), flags_of(follower.argv)
    both = {
        "data-parallel-size": 2,
        "data-parallel-size-local": 1,
        "data-parallel-address": "${agg-0.host}",
        "data-parallel-rpc-port": "${agg-0.rpc_port}",
        "max-model-len": 196608,
    }
    assert first.items() >= both.items() <= second.items()
    assert (first.keys() - second.keys(), follower.health) == ({"host", "port"}, None)
    assert {k: second[k] for k in second.keys() - first.keys()} == {
        "headless": True,
        "data-parallel-start-rank": 1,
    }
    assert follower.env["HCCL_IF_IP"] == follower.env["VLLM_HOST_IP"] == "${agg-0-1.host}"
    assert follower.env["HCCL_SOCKET_IFNAME"] == "eth0"


@pytest.mark.parametrize("name", CLUSTERS)
def test_a_rehearsal_keeps_the_topologies(project, name):
    def outline(*options):
        planned = project.cli("plan", name, "--cluster", CLUSTERS[name], "--json", *options)
        return {
            (
                point["concurrency"],
                job["kind"],
                str([(p["role"], p["node"], p["gpus"]) for p in workers]),
            )
            for job in json.loads(planned.stdout)["jobs"]
            for workers in [[p for p in job["processes"] if p["worker"] is not None]]
            for point in job["points"]
            if job["simulated"] == bool(options)
        }

    assert outline("--rehearse") == outline()
