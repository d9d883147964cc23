"""Real SGLang, alone and behind its router."""

import os

import pytest

from support import engines
from support.engines import SGLANG, notes_of


@pytest.mark.full_range
def test_data_parallelism_follows_the_release_that_is_installed(project, site):
    """The image would hold 0.5, but no image runs here."""
    site.configure(container="none")
    topology = {"dp": 2, "concurrency": [1, 2]}
    cores = sorted(os.sched_getaffinity(0))
    env = {"SGLANG_CPU_OMP_THREADS_BIND": f"{cores[0]}|{cores[-1]}"}
    engines.recipe(
        site,
        SGLANG,
        topology,
        env=env,
        model=str(engines.HOME / "tiny-qwen3"),
        image="lmsysorg/sglang:v0.5.12",
    )
    assert "--enable-dp-attention" in project.cli("plan", "recipe.yaml", "--commands").stdout
    rows = project.run()
    note = "the image lmsysorg/sglang:v0.5.12 did not run, but what is installed on the node"
    assert [(row["status"], row["gpus"], notes_of(row)) for row in rows] == [("ok", 2, [note])] * 2
    assert all(row["metrics"]["cache_hit_rate"] < 0.3 for row in rows)
    assert engines.tools(project)["engine"] == "sglang 1.0.1"
    site.assert_nothing_left()


def test_prefill_and_decode_behind_its_router(project, site):
    decode = {"args": {"disaggregation-decode-retraction-backup": "cpu_tensor"}}
    args = {"disaggregation-transfer-backend": "mooncake_tcp"}
    engines.recipe(site, SGLANG, {"shape": "1p1d", "decode": decode}, args, router="sglang")
    (row,) = project.run()
    assert "accepted by sglang 1.0.1, sglang-router 0.3.2" in project.output.stderr
    assert row["metrics"]["kv_cache_tokens"] == row["metrics"]["prefill_kv_cache_tokens"] == 8192
    assert notes_of(row) == ["the decode workers report no KV transfers, so those were not checked"]
    assert engines.tools(project)["router"] == "sglang-router 0.3.2"
    site.assert_nothing_left()
