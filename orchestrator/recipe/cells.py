"""One combination of a matrix, as the recipe that it has become remembers it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from infersweep.orchestrator.inputs.errors import Where
from infersweep.orchestrator.recipe.settings import resolve
from infersweep.runners.flags import flag_name

IN_THE_TOPOLOGY = ("topologies", "0")


def place_of(steps: Sequence[str]) -> tuple[str, ...]:
    """The same for every spelling of a key, in a topology or for all of them."""
    own = steps[2:] if steps[0] == "topologies" and steps[2:] else steps
    pairs = zip(("", *own), own, strict=False)
    return tuple(flag_name(step) if above.endswith("args") else step for above, step in pairs)


def spelled(value: Any) -> str:
    """The value as JSON, which is the same for values that mean the same."""
    return json.dumps(resolve(value, str), sort_keys=True, separators=(",", ":"))


@dataclass(frozen=True)
class Choice:
    """The value of one `key`, as both were written. `steps` lead to it in the cell's recipe."""

    key: str
    steps: tuple[str, ...]
    value: Any
    where: Where

    @cached_property
    def place(self) -> tuple[str, ...]:
        return place_of(self.steps)

    @property
    def workload(self) -> str | None:
        """The one that it changes, if any."""
        return self.place[1] if self.place[0] == "workloads" else None


@dataclass(frozen=True)
class Cell:
    """Its recipe has one topology, which was number `topology` in the file.

    `family` is one object for all the cells of a recipe.
    """

    family: object
    topology: int
    choices: tuple[Choice, ...]

    def bearing_on(self, *workloads: str) -> list[Choice]:
        """Those of the server, and of these workloads."""
        return [each for each in self.choices if each.workload in (None, *workloads)]
