"""The reference sweeps with the mocker, and what stands around their engines."""

from collections import defaultdict

import pytest

from infersweep.orchestrator.inputs.shipped import RECIPES
from support.project import ROUTER


@pytest.mark.on("slurm")
@pytest.mark.parametrize(
    ("name", "filters", "points"),
    [
        ("minimax-m3-gb300", ["--only-concurrency", "20", "--no-twins"], 1),
        ("minimax-m2.5-ascend", ["--only-concurrency", "8"], 1),
        *(
            pytest.param(name, [], points, marks=pytest.mark.full_range)
            for name, points in (
                ("minimax-m3-gb300", 11),
                ("minimax-m3-b200", 24),
                ("minimax-m2.5-h100", 9),
                ("minimax-m2.5-ascend", 5),
            )
        ),
    ],
)
@pytest.mark.real_client
def test_a_rehearsal(project, site, smol, name, filters, points):
    site.configure(models=smol, max_jobs=1)
    run = project.start("run", name, "--rehearse", *project.options, *filters)
    project.finish(run, seconds=1800)
    assert [(row["status"], row["simulated"]) for row in project.results()] == [
        ("ok", True)
    ] * points
    site.assert_nothing_left()


@pytest.mark.on("kubernetes", also=["local"])
@pytest.mark.real_client
def test_nginx_keeps_each_session_on_one_router_after_set_up(project, site):
    seen = project.folder / "seen"
    replay = {
        "type": "replay",
        "trace": str(RECIPES / "traces/demo"),
        "conversations": 16,
        "think_time": False,
    }
    project.recipe(
        router={**ROUTER, "replicas": 3, "affinity": "X-Session", "env": {"SEEN": str(seen)}},
        setup=['export SHOW_SETUP="${HOME:+ran} in $0"'],
        workloads={"agent": replay},
        concurrency=4,
    )
    (row,) = project.run()
    routers = defaultdict(set)
    for line in seen.read_text().splitlines():
        session, port = line.split()
        routers[session].add(port)
    assert (row["metrics"]["requests"], len(routers) >= 16) == (36, True)
    assert {len(ports) for ports in routers.values()} == {1}
    assert len(set.union(*routers.values())) > 1
    assert project.servers()["agg-0"]["env"]["SHOW_SETUP"] == "ran in setup"


@pytest.mark.on("slurm")
@pytest.mark.real_client
def test_an_srt_slurm_recipe_for_its_mocker(project, site, smol):
    site.configure(models={"smol": next(iter(smol.values()))})
    resources = {"gpus_per_node": 4, "prefill_nodes": 1, "decode_nodes": 1}
    recipe = {
        "name": "mocked",
        "model": {"path": "smol", "container": "dynamo-runtime", "precision": "fp8"},
        "resources": {**resources, "prefill_workers": 1, "decode_workers": 2},
        "backend": {
            "type": "mocker",
            "speedup_ratio": 2,
            "mocker_config": {"decode": {"max-num-seqs": 8}},
        },
        "benchmark": {"type": "sa-bench", "isl": 128, "osl": 16, "concurrencies": "1x2"},
    }
    project.write("recipe.yaml", recipe)
    rows = project.run()
    assert [(r["shape"], r["gpus"], r["metrics"]["requests"]) for r in rows] == [
        ("1p2d", 8, 10),
        ("1p2d", 8, 20),
    ]
    assert "nginx" in project.logs("monitor")
