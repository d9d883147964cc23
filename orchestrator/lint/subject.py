"""A planned job as the rules see it: effective settings, and where each was typed."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from infersweep.orchestrator.cluster import Cluster
from infersweep.orchestrator.inputs.document import where_of
from infersweep.orchestrator.inputs.errors import Where
from infersweep.orchestrator.planning.plan import Job
from infersweep.orchestrator.planning.planner import Origin
from infersweep.orchestrator.recipe.schema import Recipe, RecipeFile
from infersweep.runners.engines import ENGINES
from infersweep.runners.engines.base import Engine
from infersweep.runners.launch import Role, Worker

# Where, and what is wrong there. The rule adds the fix.
Found = Iterator[tuple[Where, str]]


@dataclass(frozen=True)
class Subject:
    job: Job
    origin: Origin
    cluster: Cluster

    @property
    def file(self) -> RecipeFile:
        return self.origin.file

    @property
    def recipe(self) -> Recipe:
        return self.origin.file.recipe

    @property
    def engine(self) -> Engine:
        return ENGINES[self.recipe.engine or "command"]

    @property
    def topology(self) -> Where:
        return self.file.where("topologies", self.origin.index)

    @cached_property
    def workers(self) -> list[Worker]:
        """One of each role."""
        deployment = self.origin.deployment
        return [worker for worker in deployment.workers if not worker.index] if deployment else []

    def has_load(self, type: str) -> bool:
        return any(point.load.type == type for point in self.job.points)

    def where(self, role: Role | None, *names: str, default: Where | None = None) -> Where:
        """The line that set one of these flags or variables, for a role or for the router."""
        situation = self.origin.situations[0]
        for layer in reversed(situation.worker_layers(role) if role else situation.router_layers()):
            for key, value in (*layer.args.items(), *layer.env.items()):
                if self.engine.aliases.get(key, key) in names:
                    return where_of(key, where_of(value, self.topology))
        return default or self.topology
