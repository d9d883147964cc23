"""What a load asks of a server."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from infersweep.orchestrator.inputs.errors import Where
from infersweep.orchestrator.model.notes import Note
from infersweep.orchestrator.model.plan import Criteria
from infersweep.runners.launch import Role
from infersweep.runners.loads import Load


@dataclass(frozen=True)
class Demand:
    """A load, and the lengths that a server needs to serve it. None is unknown.

    `adapters` has where each was named. A mix has the demands of its classes as `parts`, and a
    conversation has so many `turns` on average.
    """

    name: str
    load: Load
    criteria: Criteria
    isl: int | None
    osl: int | None
    context: int | None
    least_context: int | None = None  # with no margin
    notes: tuple[Note, ...] = ()
    adapters: Mapping[str, Where] = field(default_factory=dict)
    parts: tuple["Demand", ...] = ()
    turns: int = 1

    def least_for(self, role: Role) -> int:
        """The least context that can work, or 0. A prefill worker writes one token."""
        if self.parts:
            return max(part.least_for(role) for part in self.parts)
        if self.load.type == "fixed":
            return self.load.longest_prompt + (1 if role == "prefill" else self.load.outputs.most)
        return self.least_context or 0
