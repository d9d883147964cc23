"""A search on servers: scripted ones of known curves, the mocker on Slurm, and real vLLM."""

import json
import statistics

import pytest
from bench import real_cliffs
from bench.timing import gpu_seconds

import infersweep
from infersweep.orchestrator.model.search import Trial
from infersweep.orchestrator.planning.searches import searches_of
from infersweep.orchestrator.search.forecast import Forecast
from support import engines, sites
from support.engines import VLLM
from support.project import needs_corpus
from support.traffic import CHAT

LOAD = {"type": "fixed", "isl": 16, "osl": 32, "warmup_per_user": 1, "requests_per_user": 5}


def searched(project):
    """The winner's row, and how many points were tried."""
    rows = project.run("--search")
    print(project.output.stderr, project.output.stdout)
    (best,) = (row for row in rows if row["best"])
    return best, sum(row["attempts"] > 0 for row in rows)


@pytest.mark.parametrize(
    ("server", "target", "highest"),
    [
        ({"tpot": 0.02, "tpot-each": 0.002}, "median_intvty>14.9", 23),
        ({"tpot": 0.06, "tpot-each": 0.0005}, "median_tpot<104.8ms", 89),
        ({"tpot": 0.05, "slots": 45}, "p99_ttft<500ms", 45),
        ({"tpot": 0.05, "slots": 45}, "p90_ttft<500ms", 45),
    ],
)
def bench_known_concurrency(project, figure, server, target, highest):
    """`highest` is the best by the server's formula, if no user ever pauses between requests."""
    project.recipe(server, "1..256", workloads={"w": LOAD}, target=target)
    best, tried = searched(project)
    figure(f"{target}: the concurrency found, of {highest}", best["concurrency"], "")
    figure("  points tried", tried, "")


@pytest.mark.parametrize("slots", [3, 17])
def bench_known_rate(project, figure, slots):
    """An answer takes 0.4 s. Above its capacity, the wait passes the target within the point."""
    load = {**CHAT, "arrival": "constant", "duration": 20}
    topology = {"shape": "agg", "request_rate": "1..64"}
    server, target = {"slots": slots, "ttft": 0.1, "tpot": 0.1}, "p90_ttft<200ms"
    project.recipe(server, workloads={"w": load}, topologies=[topology], target=target)
    best, tried = searched(project)
    figure(f"the rate found, of a capacity of {slots / 0.4:g}", best["request_rate"], "/s")
    figure("  points tried", tried, "")


def beside_the_grid(project, figure, name, metric, least):
    """The grid has no target, so that it measures every point."""
    grid = project.run()
    print(project.output.stdout)
    whole = gpu_seconds(project)
    meeting = [row for row in grid if row["metrics"].get(metric, 0) >= least]
    top = max(meeting, key=lambda row: row["metrics"]["tput_per_gpu"])
    project.options += ["--set", f"target={metric}>{least}"]
    best, tried = searched(project)
    figure(f"{name}: its grid of {len(grid)} points", whole, "GPU-s")
    figure(f"  the search, of {tried} points", gpu_seconds(project), "GPU-s")
    for who, row in (("the grid", top), ("the search", best)):
        answer = f"  {who} finds {row['topology']} at {row['concurrency']}"
        figure(answer, row["metrics"]["tput_per_gpu"], "tok/s/GPU")


@pytest.mark.on("slurm")
def bench_mocker(project, site, smol, figure):
    """It is slowed and given little cache, so that it saturates before the client does."""
    site.configure(models=smol, max_jobs=1)
    shapes = ("agg", "1p1d", "1p3d", "2p5d")
    recipe = {
        "extends": "mocker-disagg",
        "args": {"speedup-ratio": 0.2, "num-gpu-blocks-override": 1024},
        "workloads": {"agent": None},
        "topologies": [{"shape": shape, "concurrency": "1..512"} for shape in shapes],
        "eval": None,
    }
    project.write("recipe.yaml", recipe)
    beside_the_grid(project, figure, "the mocker", "median_intvty", 24)


def bench_vllm_flags(project, figure):
    matrix = {"args.max-num-seqs": [2, 16], "args.max-num-batched-tokens": [64, 512]}
    load = {"type": "fixed", "isl": 128, "osl": 32}
    topology = {"concurrency": "1..32", "matrix": matrix}
    engines.recipe(sites.Local(project), VLLM, topology, workloads={"load": load})
    project.options.append("--no-check")
    beside_the_grid(project, figure, "vLLM", "median_intvty", 30)


@needs_corpus
def bench_vllm_cliff(project):
    """A token of the tiny model takes 4 KiB, and a prompt has about 2,300."""
    load = real_cliffs.sessions(real_cliffs.WEKA, project.folder / "sessions", part=8)
    matrix = {"args.kv-cache-memory-bytes": [n * 2**20 for n in (64, 128, 256)]}
    topology = {"concurrency": [2, 4, 8, 12, 16, 24, 32], "matrix": matrix}
    workloads = {"agents": {**load, "conversations": 36, "max_context": 8000}}
    engines.recipe(sites.Local(project), VLLM, topology, workloads=workloads)
    plan = json.loads(project.cli("plan", "recipe.yaml", "--json", *project.options).stdout)
    print(*real_cliffs.held_to(plan, grid := project.run()), sep="\n")
    shown = json.loads(project.cli("show", project.latest, grid[6]["id"], "--json").stdout)
    assert shown["bottleneck"]["cause"] == "cache_cliff"
    print(
        shown["bottleneck"]["sentence"],
        *real_cliffs.beside(grid, project.run("--search")),
        sep="\n",
    )


@pytest.mark.on("local")
@pytest.mark.real_client
@pytest.mark.parametrize(("isl", "osl"), [(256, 64), (2048, 32)])
def bench_mocker_splits(project, site, smol, figure, isl, osl):
    """Decode bounds the first load's 1p1d, and prefill the second's."""
    site.configure(models=smol, max_jobs=1, gpus_per_node=8)
    load = {"isl": isl, "osl": osl, "requests_per_user": 4}
    recipe = {
        "extends": "mocker-disagg",
        "args": {"speedup-ratio": 0.2},
        "workloads": {"agent": None, "short": load},
        "topologies": [{"shape": x, "concurrency": "2..128"} for x in ("1p1d", "1p3d", "2p5d")],
        "placement": "packed",
        "eval": None,
    }
    path = project.write("recipe.yaml", recipe)
    rows = project.run()
    plan = infersweep.plan(path, cluster=project.folder / "cluster.yaml", search=True)
    ((search, _),) = searches_of(plan._sweep)
    curves = [[row for row in rows if row["job"] == curve.job] for curve in search.curves]
    forecast = Forecast(
        search.curves, (), [Trial(0, x["concurrency"], x["metrics"]) for x in curves[0]]
    )
    for number, own in enumerate(curves[1:], 1):
        predicted = forecast.futures(number, [row["concurrency"] for row in own]).predicted
        for name, values in predicted.items():
            errors = [abs(x / row["metrics"][name] - 1) for x, row in zip(values, own, strict=True)]
            figure(
                f"{isl}/{osl}, {own[0]['shape']}: {name} is off by at most", 100 * max(errors), "%"
            )
            figure("  and typically by", 100 * statistics.median(errors), "%")
