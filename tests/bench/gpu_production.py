"""Parts of `make bench-gpu`: mixes and conversations, and synthetic acceptance."""

import json
import re
from functools import partial

FIGURES = ("tput_per_gpu", "median_intvty", "median_ttft", "p99_ttft", "p99_itl")
LONG_SECONDS = 75


def with_workloads(bench, size, users, workloads, measured=None, **keys):
    path = bench.recipe(size, users, 1, 1, engine="vllm", **keys)
    recipe = json.loads(path.read_text()) | {"workloads": workloads}
    recipe["topologies"][0]["workloads"] = measured or list(workloads)
    path.write_text(json.dumps(recipe))
    return path


def told(name, metrics, *more):
    shown = (each for each in ("requests", "duration", *FIGURES, *more) if each in metrics)
    return f"{name}: " + ", ".join(f"{each} {metrics[each]:.4g}" for each in shown)


def mixes(bench, short=("docs", "prod"), beside=("chat",)):
    """Each default load is measured again for much longer, to see if it was the steady state."""
    workloads = {
        "chat": {"type": "fixed", "isl": 1024, "osl": 128},
        "long": {"type": "fixed", "isl": 16384, "osl": 128},
        "talk": {"type": "fixed", "isl": 256, "osl": 128, "turns": 6, "think_time": "1s"},
        "docs": {"type": "mix", "of": {"chat": "95%", "long": "5%"}},
        "prod": {"type": "mix", "of": {"chat": "70%", "talk": "30%"}},
    }
    workloads["brisk"] = workloads["talk"] | {"think_time": False}
    workloads |= {f"{x} for long": workloads[x] | {"duration": LONG_SECONDS} for x in short}
    measured = [*beside, *short, *(f"{name} for long" for name in short)]
    keys = {"args": {"load-format": "dummy", "max-model-len": 17000}, "target": "chat.p99_ttft<10s"}
    for row in bench.run(with_workloads(bench, "8b", 32, workloads, measured, **keys)):
        hits = ("cache_hit_rate", "theoretical_cache_hit_rate", "mean_isl")
        yield told(row["workload"], row["metrics"], *hits)
        yield from (told(f"  {name}", own) for name, own in row["classes"].items())


def synthetic(bench):
    small = json.loads(bench.recipe("0.6b", 1, 1, 1).read_text())["model"]
    drafting = {"method": "draft_model", "model": small, "num_speculative_tokens": 3}
    args = {"load-format": "dummy", "enforce-eager": True, "speculative-config": drafting}
    workloads = {"chat": {"type": "fixed", "isl": 1024, "osl": 128}}
    recipe = with_workloads(bench, "8b", 16, workloads, args=args, acceptance={"length": 2.5})
    (row,) = bench.run(recipe)
    yield told("pinned to 2.5", row["metrics"], "acceptance_length", "acceptance_rate")
    (log,) = bench.folder.glob("runs/latest/jobs/*/*/logs/agg-0.log")
    yield "its log: " + ", ".join(re.findall(r"acceptance length: ([\d.]+)", log.read_text()))


PARTS = {
    "mixes": mixes,
    "talk": partial(mixes, short=["talk"], beside=[]),
    "brisk": partial(mixes, short=["brisk"], beside=[]),
    "synthetic": synthetic,
}
