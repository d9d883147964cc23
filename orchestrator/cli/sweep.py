"""From the options that several commands share to a plan."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from infersweep.orchestrator.cluster import Cluster, load_cluster
from infersweep.orchestrator.planning.plan import Job
from infersweep.orchestrator.planning.planner import make_plan
from infersweep.orchestrator.planning.selection import parse_selection
from infersweep.orchestrator.recipe.loading import load_recipes
from infersweep.orchestrator.recipe.schema import RecipeFile


@dataclass(frozen=True)
class Sweep:
    files: Sequence[RecipeFile]
    cluster: Cluster
    jobs: Sequence[Job]


def plan_sweep(options: Mapping[str, Any]) -> Sweep:
    kinds = [options["kind"], options["twins_only"] and "eval", options["no_twins"] and "benchmark"]
    selection = parse_selection(
        concurrency=options["concurrency"],
        shapes=options["shapes"] or (),
        workloads=options["workloads"] or (),
        only_concurrency=options["only_concurrency"],
        kinds=[kind for kind in kinds if kind],
        isolate=options["isolate"],
    )
    cluster = load_cluster(options["cluster"])
    files = load_recipes(options["recipes"], options["settings"] or ())
    plan = make_plan(files, cluster, selection)
    if plan.repeats:
        print(f"note: {plan.repeats} point(s) repeat an earlier one, and run once", file=sys.stderr)
    return Sweep(files, cluster, plan.jobs)
