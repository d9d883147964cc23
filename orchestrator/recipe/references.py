"""Checks that the parts of a recipe fit each other, which no one section can."""

from collections.abc import Sequence

from infersweep.orchestrator.inputs.errors import refuse, suggest
from infersweep.orchestrator.recipe.schema import RecipeFile


def check_references(files: Sequence[RecipeFile]) -> None:
    """They are the cells of one recipe, or the recipe itself."""
    labels = list({t.label: None for file in files for t in file.recipe.topologies})

    def check(names: Sequence[str] | None, known: Sequence[str], *path: str | int) -> None:
        for name in names or ():
            if name not in known:
                message = f"`{name}` is not in this recipe; {suggest(name, known)}"
                raise refuse(file.where(*path), message)

    keys = {".".join(c.place) for file in files if file.cell for c in file.cell.choices}
    for file in files:
        recipe = file.recipe
        for index, topology in enumerate(recipe.topologies):
            check(topology.workloads, list(recipe.workloads), "topologies", index, "workloads")
            _check_topology(file, index)
        for index, override in enumerate(recipe.overrides):
            when = ("overrides", index, "when")
            check(override.when.topology, labels, *when, "topology")
            check(override.when.workload, list(recipe.workloads), *when, "workload")
        check(recipe.eval.for_each if recipe.eval else (), [*keys, "all"], "eval", "for_each")
    if len(labels) > len({file.recipe.endpoint for file in files}) and files[0].recipe.endpoint:
        raise refuse(
            files[0].where("endpoint"), "an `endpoint` has one topology; keep the one it runs"
        )


def _check_topology(file: RecipeFile, index: int) -> None:
    recipe, topology = file.recipe, file.recipe.topologies[index]
    own = (recipe.workloads[name] for name in topology.workloads or recipe.workloads)
    if not topology.paces() and not all(workload.speeds for workload in own):
        message = "`concurrency` is missing; add it, or a `request_rate`"
        raise refuse(file.where("topologies", index), message)
    gpus = sum(count * topology.parallelism(role).gpus for role, count in topology.shape.workers)
    if topology.total_gpus not in (None, gpus):
        fix = 'write the shape as "*agg" or "*p*d", or remove `total_gpus`'
        message = f"{topology.label} has {gpus} GPUs, and not {topology.total_gpus}; {fix}"
        raise refuse(file.where("topologies", index, "total_gpus"), message)
