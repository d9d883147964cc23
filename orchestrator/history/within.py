"""Two values of a matrix key in one run, as the two sides of a comparison."""

import json
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

from infersweep.orchestrator.history import gate
from infersweep.orchestrator.history.comparison import Comparison
from infersweep.orchestrator.history.expected import Expected
from infersweep.orchestrator.history.matching import Points
from infersweep.orchestrator.history.samples import Sample
from infersweep.orchestrator.inputs.errors import Where, refuse, suggest


def compare_values(
    samples: Sequence[Sample], key: str, values: Sequence[str], expected: Expected
) -> Comparison:
    """The first value is the baseline. With no values, the key has to have just two."""
    if key not in (keys := {name for sample in samples for name in sample.matrix}):
        hint = suggest(key, keys) if keys else "give the recipe a `matrix`"
        raise refuse(Where("--key"), f"`{key}` is no key of the run's matrix; {hint}")
    sides = defaultdict(list)
    for sample in (sample for sample in samples if key in sample.matrix):
        sides[as_typed(sample.matrix[key])].append(sample)
    if len(chosen := list(values or sides)) != 2 or chosen[0] == chosen[1]:
        message = f"name two of the values of `{key}`, the baseline first: {', '.join(sides)}"
        raise refuse(Where("--values"), message)
    for value in (value for value in chosen if value not in sides):
        raise refuse(Where("--values"), f"`{key}` was never {value}; {suggest(value, sides)}")
    base, new = (sides[value] for value in chosen)
    found = gate.compare(
        base, new, expected=expected, final=True, pairing=partial(pairs_across, key)
    )
    others = (line for line in found.changed if not line.startswith("topology: "))
    return replace(found, changed=tuple(dict.fromkeys((f"{key}: {' -> '.join(chosen)}", *others))))


def as_typed(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def pairs_across(key: str, base: Points, new: Points) -> dict[str, str]:
    """All else is equal. Among topologies that share the matrix, the labels tell which is which."""

    def place(sample: Sample) -> Hashable:
        others = sorted((k, as_typed(v)) for k, v in sample.matrix.items() if k != key)
        return sample.recipe, sample.workload, sample.pace, tuple(others)

    rivals = defaultdict(list)
    for sample in new.values():
        rivals[place(sample)].append(sample)
    fits = [
        (len({*old.topology.split()} ^ {*now.topology.split()}), old.key, now.key)
        for old in base.values()
        for now in rivals[place(old)]
    ]
    pairs: dict[str, str] = {}
    taken: set[str] = set()
    for _, old_key, new_key in sorted(fits, key=lambda fit: fit[0]):
        if old_key not in pairs and new_key not in taken:
            pairs[old_key] = new_key
            taken.add(new_key)
    return pairs
