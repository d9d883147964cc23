"""`tune: auto` on real engines on a CPU, from too few sequences and too small a cache.

It leaves alone what a recipe sets, so those two stand in the engine's own file of settings.
"""

import pytest

from infersweep.orchestrator.runs.folder import RunFolder
from support import engines, sites
from support.engines import SGLANG, VLLM

LOAD = {"type": "fixed", "isl": 96, "osl": 96, "requests_per_user": 3, "warmup_per_user": 1}
# The flags for sequences and the cache, each with a poor value and a good one.
LIMITS = {
    "vllm": {"max-num-seqs": (2, 32), "kv-cache-memory-bytes": (9 * 2**19, 2**27)},
    "sglang": {"max-running-requests": (2, 32), "max-total-tokens": (1024, 16384)},
}


@pytest.mark.parametrize("engine", [VLLM, SGLANG], ids=LIMITS)
def bench_vllm_and_sglang_tuned(project, figure, engine):
    site, name = sites.Local(project), engine["engine"]
    limits, topology = LIMITS[name], {"concurrency": "1..16"}
    engine = {**engine, "args": {k: x for k, x in engine["args"].items() if k not in limits}}

    def best_of(args, **keys):
        engines.recipe(site, engine, topology, args, workloads={"load": LOAD}, **keys)
        (best,) = (row for row in project.run() if row["best"])
        return best["median_metrics"]["tput_per_gpu"]

    poor = project.write("poor.yaml", {flag: values[0] for flag, values in limits.items()})
    tuned = best_of({"config": str(project.folder / poor)}, tune="auto")
    print(project.output.stderr, project.output.stdout)
    (tuning,) = RunFolder(project.latest).read_answers()[name].tunings
    good = best_of({flag: values[1] for flag, values in limits.items()}, search="best")
    assert {kept.change.partition(":")[0] for kept in tuning.kept} >= {f"args.{x}" for x in limits}
    figure(
        f"{name}: of a good configuration's throughput, untuned", 100 * tuning.before / good, "%"
    )
    figure(f"{name}: the same, tuned", 100 * tuned / good, "%")
    figure(f"{name}: starts", tuning.starts, "")
    site.assert_nothing_left()
