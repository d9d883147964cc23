"""Real vLLM, alone and behind its routers."""

import json
import os
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from huggingface_hub.errors import IncompleteSnapshotError

from support import engines
from support.engines import SHORT, SMOL, VLLM, notes_of
from support.project import CORPUS, ROOT, SHARING_TRACE, noted


def assert_clean(row):
    assert (row["status"], notes_of(row)) == ("ok", [])


def own_mean(project, row, histogram):
    export = project.latest / row["artifacts"] / "server_metrics_export.json"
    (series,) = json.loads(export.read_text())["metrics"][histogram]["series"]
    assert series["stats"]["count"] == row["metrics"]["requests"]
    return series["stats"]["sum"] / series["stats"]["count"]


def test_a_real_model_under_fixed_load_a_replay_and_a_twin(project, site):
    """Offline, and the hub's cache holds only the files that vLLM reads."""
    with pytest.raises(IncompleteSnapshotError):
        snapshot_download(SMOL, cache_dir=engines.HOME / "hub", local_files_only=True)
    replay = {"type": "replay", "trace": str(ROOT / "recipes/traces/demo"), "max_osl": 4}
    twin = {"tasks": [str(ROOT / "recipes/tasks/capitals.yaml")], "max_tokens": 16, "context": 512}
    wave = SHORT | {"start": "together"}  # All of its requests are measured, as by vLLM itself.
    keys = {"model": SMOL, "workloads": {"short": wave, "agent": replay}, "eval": twin}
    keys["env"] = {"VLLM_SERVER_DEV_MODE": "1"}
    engines.recipe(site, VLLM, {}, {"max-model-len": 2048, "kv-cache-memory-bytes": 2**28}, **keys)
    fixed, replayed, scored = project.run()
    assert "accepted by vllm 0.31.0" in project.output.stderr
    assert engines.tools(project)["engine"] == "vllm 0.31.0+cpu"
    assert_clean(fixed)
    assert not (noted(fixed, "came in bursts") or noted(fixed, "chunks held"))
    assert (fixed["metrics"]["requests"], fixed["metrics"]["mean_osl"]) == (6, 8)
    for ours, theirs in (("ttft", "time_to_first_token"), ("e2el", "e2e_request_latency")):
        own = own_mean(project, fixed, f"vllm:{theirs}_seconds")
        assert fixed["metrics"][f"mean_{ours}"] == pytest.approx(own, rel=0.05, abs=0.02)
    assert replayed["metrics"]["cache_hit_rate"] > 0.1  # A session's turns share their prefix.
    assert project.logs("agg-0").count("Successfully reset prefix cache") == 3
    assert scored["metrics"]["score"] > 0.5
    site.assert_nothing_left()


@pytest.mark.full_range
@pytest.mark.parametrize("size", ["tp", "dp"])
def test_a_worker_of_two_ranks_hits_a_traces_prefixes_as_it_says(project, site, size):
    """The cache is not reset between the points, which only their markers keep apart."""
    project.env["TMPDIR"] = tmp = f"/tmp/isw-test-{os.getpid()}"
    Path(tmp).mkdir()
    case = CORPUS.parent / "cases/mooncake-shared-prefix.jsonl"
    project.write("t.jsonl", case.read_text() if case.exists() else SHARING_TRACE)
    workloads = {"w": {"type": "replay", "trace": "t.jsonl", "max_osl": 4}}
    keys = {"workloads": workloads, "repeats": 2}
    engines.recipe(site, VLLM, {size: 2, "concurrency": 1}, **keys)
    cli = project.start_run("--no-check")
    project.await_log("measuring")
    servers = (p for p in project.leftovers() if "vllm" in p.name().lower())
    maps = (Path(f"/proc/{process.pid}/maps").read_text() for process in servers)
    shared = {Path(word) for text in maps for word in text.split() if word.startswith("/dev/shm/")}
    project.finish(cli)
    for row in project.results():
        assert_clean(row)
        assert row["gpus"] == 2
        assert row["metrics"]["theoretical_cache_hit_rate"] == pytest.approx(0.266, abs=0.001)
        assert size == "dp" or row["metrics"]["cache_hit_rate"] == pytest.approx(0.266, abs=0.03)
    assert shared
    assert not [file for file in shared if file.exists()]
    Path(tmp).rmdir()  # which fails unless it is empty


@pytest.mark.parametrize(
    ("router", "release"),
    [
        pytest.param("vllm", "vllm-router 0.1.17", marks=pytest.mark.full_range),
        ("dynamo", "ai-dynamo 1.6.1"),
    ],
)
def test_kv_moves_from_prefill_to_decode(project, site, router, release):
    engines.recipe(site, VLLM, {"shape": "1p1d"}, router=router)
    (row,) = project.run()
    assert "could not check" not in project.output.stderr
    assert_clean(row)
    assert row["metrics"]["kv_transfer_rate"] > 0.7
    assert engines.tools(project)["router"] == release
    site.assert_nothing_left()


@pytest.mark.full_range
def test_without_a_connector_the_point_fails(project, site):
    engines.recipe(site, VLLM, {"shape": "1p1d"}, {"kv-transfer-config": False}, router="vllm")
    (row,) = project.run("--no-check", status=1)
    assert (row["fault"], row["metrics"]) == ("kv_transfer", {"kv_transfer_rate": 0})


@pytest.mark.full_range
def test_two_workers_behind_vllm_router_share_the_load(project, site):
    router = {"type": "vllm", "args": {"policy": "round_robin"}}
    engines.recipe(site, VLLM, {"shape": "2agg"}, router=router)
    (row,) = project.run("--no-check")
    assert_clean(row)


@pytest.mark.full_range
@pytest.mark.parametrize(
    ("args", "fault", "line"),
    [
        ({"max-model-len": 99999}, "bad_argument", "greater than the derived max_model_len"),
        ({"kv-cache-memory-bytes": 600000}, "gpu_oom", "To serve at least one request"),
        (
            {"tool-call-parser": "nope", "enable-auto-tool-choice": True},
            "bad_argument",
            "invalid tool call parser",
        ),
    ],
)
def test_a_death_is_named_by_its_cause(project, site, args, fault, line):
    engines.recipe(site, VLLM, {}, args)
    (row,) = project.run("--no-check", status=1)
    assert row["fault"] == fault
    assert line in row["evidence"][0]
    assert engines.tools(project)["vllm"] == "0.31.0+cpu"
