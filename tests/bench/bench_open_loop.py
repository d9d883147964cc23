"""How well an open loop keeps its schedule, and how surely and soon it knows an overload."""

import json
import random

import pytest
from bench.timing import cost

from infersweep.runners.drivers.open_loop import arrivals
from support import queues
from support.project import CLI
from support.traffic import CAPACITY, CHAT, rate_of, served, slotted, stamped

TRIALS = 100
# A name, the requests a second that it can take, the seconds of load, and its queue.
SERVERS = [
    ("4 slots of 0.5 s", 8, 60, lambda due, draw: queues.slots(due, 4, 0.5, 0, draw)),
    ("4 slots, log-normal", 8, 60, lambda due, draw: queues.slots(due, 4, 0.5, 1, draw)),
    (
        "64 slots of 20 s, log-normal",
        3.2,
        300,
        lambda due, draw: queues.slots(due, 64, 20, 0.7, draw),
    ),
    ("a batch of 128", 128 / 37, 300, lambda due, draw: queues.batching(due, 5, 0.25, 128, draw)),
]


@pytest.mark.parametrize("arrival", ["constant", "poisson", "bursty"])
def bench_rates(project, figure, arrival):
    load = {**CHAT, "arrival": arrival, "duration": 60, "goodput": {"ttft": "300ms"}}
    load["start"] = "together"  # so that the row and the server's log have the same requests
    topology = {"shape": "agg", "request_rate": [0.8 * CAPACITY, 1.2 * CAPACITY]}
    project.recipe(slotted(project), workloads={"w": load}, topologies=[topology])
    calm, over = project.run()
    log = served(project, calm)
    assert (calm["overloaded"], over["overloaded"], len(log)) == (False, True, 480)
    good = sum(each["began"] - each["came"] <= 0.3 for each in log)
    figure(
        f"{arrival}: the rate that the server saw, off that asked",
        100 * (rate_of(log) / 8 - 1),
        "%",
    )
    figure("  good requests of 480, by the row", 480 * calm["metrics"]["slo_attainment"], "")
    figure("  and by the server's log", good, "")
    figure("  120% of capacity ends after, of 60 s", over["metrics"]["duration"], "s")


def bench_timestamps(project, figure):
    times = arrivals(200, 10, 0.25, 0)
    project.write("t.jsonl", stamped(*times))
    workloads = {"w": {"type": "replay", "trace": "t.jsonl", "speed": [1, 2]}}
    project.recipe(slotted(project, slots=999), workloads=workloads)
    for row in project.run():
        ledger = (project.latest / row["artifacts"] / "schedule.jsonl").read_text().splitlines()
        start, log = json.loads(ledger[0])["due"] / 1e9, served(project, row)
        off = (
            each["came"] - start - at / row["speed"] for each, at in zip(log, times, strict=True)
        )
        figure(
            f"the worst of 200 timestamps at speed {row['speed']:g}",
            1000 * max(map(abs, off)),
            "ms",
        )


@pytest.mark.parametrize("server", SERVERS, ids=lambda server: server[0])
def bench_overloads(figure, server):
    name, capacity, seconds, queue = server
    for share in (0.8, 0.9, 1.2):
        rate, caught = capacity * share, []
        for seed in range(TRIALS):
            due = arrivals(round(rate * seconds), rate, 1, seed)
            caught.append(queues.caught_at(due, queue(due, random.Random(seed))))
        figure(f"{name}: called overloaded at {share:.0%}", sum(map(bool, caught)), "%")
    figure("  of which before half the time", sum((at or 1) < 0.5 for at in caught), "%")


def bench_large_trace(project, figure):
    request = {
        "timestamp": 0,
        "input_length": 12_800,
        "output_length": 300,
        "hash_ids": list(range(10**5, 10**5 + 25)),
    }
    line = json.dumps(request) + "\n"
    with (project.folder / "t.jsonl").open("w") as file:
        file.writelines(line for _ in range(500 * 10**6 // len(line)))
    project.recipe(workloads={"w": {"type": "replay", "trace": "t.jsonl"}})
    spent = cost(project, *CLI, "plan", "recipe.yaml")
    (project.folder / "t.jsonl").unlink()
    figure("plan, with a Mooncake trace of 500 MB", spent.seconds, "s")
    figure("  its memory", spent.megabytes, "MB")
