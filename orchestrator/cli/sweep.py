"""From the options that several commands share to a plan."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from infersweep.orchestrator.cli.options import SweepOptions
from infersweep.orchestrator.cluster import Cluster, load_cluster
from infersweep.orchestrator.planning.plan import Job
from infersweep.orchestrator.planning.planner import Plan, make_plan
from infersweep.orchestrator.planning.selection import parse_selection
from infersweep.orchestrator.recipe.loading import load_recipes
from infersweep.orchestrator.recipe.rehearsal import rehearsal
from infersweep.orchestrator.recipe.schema import RecipeFile


@dataclass(frozen=True)
class Sweep:
    files: Sequence[RecipeFile]
    cluster: Cluster
    plan: Plan

    @property
    def jobs(self) -> Sequence[Job]:
        return self.plan.jobs


def plan_sweep(options: SweepOptions) -> Sweep:
    kinds = [options.kind, options.twins_only and "eval", options.no_twins and "benchmark"]
    selection = parse_selection(
        concurrency=options.concurrency,
        shapes=options.shapes or (),
        workloads=options.workloads or (),
        only_concurrency=options.only_concurrency,
        kinds=[kind for kind in kinds if kind],
        isolate=options.isolate,
    )
    files = load_recipes(options.recipes, options.settings or ())
    cluster = load_cluster(options.cluster, files[0].recipe.gpus_per_node)
    if options.rehearse:
        files = [rehearsal(file) for file in files]
    plan = make_plan(files, cluster, selection)
    if plan.repeats:
        print(f"note: {plan.repeats} point(s) repeat an earlier one, and run once", file=sys.stderr)
    return Sweep(files, cluster, plan)
