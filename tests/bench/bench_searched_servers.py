"""A search on servers: scripted ones of known curves, the mocker on Slurm, and real vLLM."""

import pytest
from bench.timing import gpu_seconds

from support import engines, sites
from support.engines import VLLM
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
