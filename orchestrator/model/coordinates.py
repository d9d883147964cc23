"""A point's coordinates: the question that it answers, in the words that the user declared."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

MAX_SHOWN = 40
_OF_A_WORKLOAD = re.compile(r"(?:^|\.)workloads\.([^.]+)\.")

# The settings of a topology, by their dotted keys.
Facts = Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Coordinates:
    """Unlike an id, these survive a new image or flag. An accuracy twin has no pace.

    `named` is whether the user gave the topology its name. `matrix` has each value as JSON, and
    `written` is the number of the topology that the matrix has expanded.
    """

    recipe: str
    topology: str
    workload: str
    concurrency: int | None
    named: bool = False
    request_rate: float | None = None
    speed: float | None = None
    matrix: tuple[tuple[str, str], ...] = ()
    written: int = field(default=0, compare=False)

    @property
    def server(self) -> str:
        """The label as its twin has it: without the values of a matrix over the workload."""
        names = (_OF_A_WORKLOAD.search(key) for key, _ in self.matrix)
        first = next(filter(None, names), None)
        return self.topology.partition(f" {first[1]}.")[0] if first else self.topology

    @property
    def matrix_values(self) -> dict[str, Any]:
        return {key: json.loads(value) for key, value in self.matrix}


def telling_keys(groups: Sequence[Sequence[Facts]]) -> list[str]:
    """A few keys that tell apart any two of a group that differ. Order has no bearing on them."""

    def merit(key: str) -> tuple[int, int, int]:
        values = sum(len({facts.get(key) for facts in group}) for group in groups)
        return values, sum(key in facts for group in groups for facts in group), -len(key)

    known = sorted({key for group in groups for facts in group for key in facts})
    if not known or merit(best := max(known, key=merit))[0] == len(groups):
        return []
    parts = defaultdict(list)
    for number, group in enumerate(groups):
        for facts in group:
            parts[number, facts.get(best)].append(facts)
    return [best, *telling_keys(list(parts.values()))]


def label(name: str, facts: Facts, keys: Sequence[str]) -> str:
    """The name, followed by those of the keys that are set: `agg tp8 max-num-seqs=64`."""
    return " ".join([name, *(_setting(key, facts[key]) for key in keys if key in facts)])


def fingerprint(value: str) -> str:
    """Stands for a value that cannot be shown."""
    return "#" + hashlib.sha256(value.encode(errors="replace")).hexdigest()[:6]


def shown(value: str, longest: int = MAX_SHOWN) -> str:
    return value if len(value) <= longest and value.isprintable() else fingerprint(value)


def _setting(key: str, value: str) -> str:
    return key if value == "true" else f"{key}={shown(value)}"
