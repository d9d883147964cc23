"""How true a load that ends by itself is, and how long a server waits for its prompts."""

import itertools
import json
import math
import random
import statistics
import time
from contextlib import suppress

import psutil
from bench.timing import attempts

from support.batching import Engine, Simulation, independent, reported, staggered
from support.project import TINY
from support.traffic import lines, served


def bench_steady_state(figure):
    """On simulated engines and loads that are drawn at random."""
    draw, errors, rounds = random.Random(7), {"median_intvty": [], "tput_per_gpu": []}, []
    for seed in range(1000):
        step_tokens, users = 2 ** draw.randint(9, 16), round(2 ** draw.uniform(0, 7))
        isl, osl = round(2 ** draw.uniform(7, 13)), round(2 ** draw.uniform(6, 9))
        true = independent(Engine(step_tokens), users, isl, osl)
        window = staggered(load := Simulation(Engine(step_tokens), seed), users, isl, osl)
        found = reported(load, window, users)
        rounds.append(len(load.sent) / users)
        for name, own in errors.items():
            own.append(100 * abs(found[name] / true[name] - 1))
    for name, own in errors.items():
        figure(f"{name}: of 1,000 loads, within 3%", sum(error < 3 for error in own), "")
        figure("  the median error", statistics.median(own), "%")
        figure("  the worst", max(own), "%")
    figure("requests sent for each user, in the median", statistics.median(rounds), "")
    figure("  at most", max(rounds), "")


def peak_memory(project):
    """Runs the recipe. In MB, of all its processes but the server, with shared pages divided."""
    cli, peak = project.start_run("--no-check"), 0
    while cli.poll() is None:
        sizes = []
        for process in project.leftovers():
            with suppress(psutil.Error):
                if process.pid not in project.server_pids():
                    sizes.append(process.memory_full_info().pss)
        peak = max(peak, sum(sizes))
        time.sleep(1)
    project.finish(cli)
    return peak / 2**20


def server(project, **flags):
    return {"served": str(project.folder / "served"), "journal": None, "start-after": 15, **flags}


def bench_waits_between_points(project, figure):
    long = {**TINY, "isl": 8192, "osl": 2, "requests_per_user": 1}
    workloads = {"long": long, "next": long | {"osl": 3}}
    topologies = [
        {"shape": "agg", "concurrency": [1, 256, 4096], "workloads": "long"},
        {"shape": "agg", "concurrency": 1, "workloads": "next"},
    ]
    project.recipe(server(project), workloads=workloads, topologies=topologies)
    figure("8k tokens for up to 4,096 users: memory", peak_memory(project), "MB")
    rows = project.results()
    for before, after in itertools.pairwise(rows):
        wait = served(project, after)[0]["came"] - max(x["ended"] for x in served(project, before))
        users = f"from {before['concurrency']} to {after['concurrency']} users"
        figure(f"  the server's wait {users}", wait, "s")


def bench_large_file_of_prompts(project, figure):
    prompt = "word " * 800
    count = math.ceil(10**8 / len(json.dumps({"prompt": prompt})))
    project.write("p.jsonl", lines(*({"prompt": f"{n} {prompt}"} for n in range(count))))
    load = {"type": "prompts", "file": "p.jsonl", "osl": 4, "requests": 6}
    project.recipe(server(project, **{"start-after": 0}), workloads={"own": load})
    began = time.time()
    figure("six requests from 100 MB of prompts: memory", peak_memory(project), "MB")
    figure("  the whole run", time.time() - began, "s")
    waited = served(project)[0]["came"] - attempts(project)[0].progress.ready
    figure("  from a ready server to its first request", waited, "s")
