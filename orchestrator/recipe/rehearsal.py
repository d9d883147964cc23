"""A recipe's topologies with the mocker and a short load, to try a cluster before holding it."""

from dataclasses import replace
from typing import Any

from infersweep.orchestrator.inputs import shipped
from infersweep.orchestrator.inputs.errors import refuse
from infersweep.orchestrator.recipe.loader import load_recipe
from infersweep.orchestrator.recipe.schema import Recipe, RecipeFile, Router
from infersweep.orchestrator.recipe.topologies import OwnRouter, Topology

OPEN_LOOP_USERS = 4
_SIZING = ("shape", "tp", "pp", "dp", "ep", "gpus", "total_gpus", "placement", "replicas")
_BARE: dict[str, Any] = {"args": {}, "env": {}}


def rehearsal(file: RecipeFile) -> RecipeFile:
    """Shapes, sizes, placement, concurrencies and the number of routers stay as they are.

    An open loop becomes a few users.
    """
    recipe = file.recipe
    if recipe.endpoint:
        raise refuse(file.where("endpoint"), "an endpoint has no topology to rehearse; just run it")
    stand_in = load_recipe(shipped.RECIPES / "mocker-disagg.yaml").recipe
    short = stand_in.workloads["short"].model_copy(
        update={"requests_per_user": 1, "warmup_per_user": 0}
    )
    loads = {"replay": stand_in.workloads["agent"]}
    own = recipe.router or Router(type="dynamo")
    rehearsed = Recipe.model_construct(
        version=recipe.version,
        name=f"{recipe.name} (rehearsal)",
        model=stand_in.model,
        engine="mocker",
        router=Router(type="dynamo", replicas=own.replicas, affinity=own.affinity),
        placement=recipe.placement,
        gpus_per_node=recipe.gpus_per_node,
        workloads={name: loads.get(own.type, short) for name, own in recipe.workloads.items()},
        topologies=tuple(map(_bare, recipe.topologies)),
        eval=recipe.eval and stand_in.eval,
        timeouts=recipe.timeouts,
    )
    if not (cell := file.cell):
        return replace(file, recipe=rehearsed)
    kept = tuple(choice for choice in cell.choices if choice.place[-1] in _SIZING)
    return replace(file, recipe=rehearsed, cell=replace(cell, choices=kept))


def _bare(topology: Topology) -> Topology:
    roles = {
        role: getattr(topology, role).model_copy(update=_BARE) for role in ("prefill", "decode")
    }
    missing = {key: text for key, text in topology.missing.items() if key == "concurrency"}
    users = topology.concurrency or topology.max_concurrency or (OPEN_LOOP_USERS,)
    pace = {"concurrency": users, "request_rate": (), "max_concurrency": ()}
    router = OwnRouter(replicas=topology.router.replicas)
    return topology.model_copy(
        update={**_BARE, **roles, "router": router, "dp_launch": None, "missing": missing, **pace}
    )
