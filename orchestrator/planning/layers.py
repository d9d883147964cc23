"""Folds a recipe's layers of flags into what each role gets at one point."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from infersweep.orchestrator.inputs import templates
from infersweep.orchestrator.inputs.document import merge
from infersweep.orchestrator.model.names import ROUTER, WORKER, late
from infersweep.orchestrator.planning.loads.demands import Demand
from infersweep.orchestrator.recipe.schema import Recipe
from infersweep.orchestrator.recipe.settings import resolve
from infersweep.orchestrator.recipe.topologies import Layer, Override, RouterLayer, Topology, When
from infersweep.runners.launch import Role

WORKER_NAMES, ROUTER_NAMES = late(WORKER), late(ROUTER)


@dataclass(frozen=True)
class Situation:
    """All that a launch may depend on. A twin borrows the workload with the longest context."""

    recipe: Recipe
    topology: Topology
    demand: Demand
    concurrency: int | None
    kind: str
    context: int | None
    eval_context: int = 0

    def matches(self, when: When, role: Role | None) -> bool:
        topology = self.topology
        sizes = topology.parallelism(role or topology.shape.workers[-1][0])
        return (
            (not when.concurrency or when.concurrency.holds(self.concurrency))
            and (not when.tp or when.tp.holds(sizes.tp))
            and (not when.dp or when.dp.holds(sizes.dp))
            and (not when.shape or topology.shape in when.shape)
            and (not when.topology or topology.label in when.topology)
            and (not when.workload or self.demand.name in when.workload)
            and (not when.engine or self.recipe.engine in when.engine)
            and when.kind in (None, self.kind)
        )

    def overrides(self, role: Role | None) -> list[Override]:
        return [each for each in self.recipe.overrides if self.matches(each.when, role)]

    def worker_layers(self, role: Role) -> list[Layer]:
        """The layers of a worker's settings, from the most general to the most particular."""
        recipe, topology = self.recipe, self.topology
        layers = [recipe, getattr(recipe.roles, role), topology, topology.workers(role)]
        for override in self.overrides(role):
            layers += [override, getattr(override.roles, role)]
        return layers

    def router_layers(self) -> list[RouterLayer]:
        own: list[RouterLayer] = [self.recipe.router] if self.recipe.router else []
        return [*own, self.topology.router, *(override.router for override in self.overrides(None))]


@dataclass(frozen=True)
class Folded:
    args: Mapping[str, Any]
    env: Mapping[str, str]
    command: tuple[str, ...]


def merged(mappings: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Still as typed, so that each key knows its line."""
    result: Mapping[str, Any] = reduce(merge, [each for each in mappings if each] or [{}])
    return {key: value for key, value in result.items() if value is not None}


def fold(
    layers: Sequence[Layer], command: Sequence[str], names: templates.Names, later: Sequence[str]
) -> Folded:
    expand = partial(templates.expand, names=names, later=later)
    env = merged(layer.env for layer in layers)
    return Folded(
        args=resolve(merged(layer.args for layer in layers), expand),
        env={str(key): str(expand(value)) for key, value in env.items()},
        command=tuple(str(expand(word)) for word in command),
    )
