"""The points of one launch as the rules see it: effective settings, and where each was typed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from infersweep.orchestrator.inputs.document import where_of
from infersweep.orchestrator.inputs.errors import Where
from infersweep.orchestrator.planning.drafts import Draft
from infersweep.orchestrator.planning.layers import Situation
from infersweep.orchestrator.planning.loads.demands import Demand
from infersweep.orchestrator.planning.servers import Launch
from infersweep.orchestrator.recipe.cluster import Cluster
from infersweep.orchestrator.recipe.schema import Recipe, RecipeFile
from infersweep.runners.engines import ENGINES
from infersweep.runners.engines.base import Engine
from infersweep.runners.launch import Role, Worker

# Where, and what is wrong there. The rule adds the fix.
Found = Iterator[tuple[Where, str]]


@dataclass(frozen=True)
class Subject:
    drafts: Sequence[Draft]
    cluster: Cluster

    @property
    def launch(self) -> Launch:
        return self.drafts[0].launch

    @property
    def situation(self) -> Situation:
        return self.drafts[0].situation

    @property
    def is_hollow(self) -> bool:
        """Whether its flags are missing. It is then only a search space, with nothing to judge."""
        return "flags" in self.situation.topology.missing

    @cached_property
    def demands(self) -> list[Demand]:
        """Those of its loads. A mix stands for its classes."""
        whole = {draft.demand.name: draft.demand for draft in self.drafts}.values()
        return [part for demand in whole for part in demand.parts or [demand]]

    @property
    def file(self) -> RecipeFile:
        return self.drafts[0].file

    @property
    def recipe(self) -> Recipe:
        return self.file.recipe

    @property
    def engine(self) -> Engine:
        return ENGINES[self.recipe.engine or "command"]

    @property
    def topology(self) -> Where:
        return self.file.where("topologies", self.drafts[0].index)

    @property
    def workers(self) -> list[Worker]:
        """One of each role."""
        return self.launch.workers

    def has_load(self, type: str) -> bool:
        return any(demand.load.type == type for demand in self.demands)

    def where(self, role: Role | None, *names: str, default: Where | None = None) -> Where:
        """The line that set one of these flags or variables, for a role or for the router."""
        situation = self.situation
        for layer in reversed(situation.worker_layers(role) if role else situation.router_layers()):
            for key, value in (*layer.args.items(), *layer.env.items()):
                if self.engine.aliases.get(key, key) in names:
                    return where_of(key, where_of(value, self.topology))
        return default or self.topology
