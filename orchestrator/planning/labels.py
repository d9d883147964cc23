"""The label of each topology: its name or its sizes and, where two share those, what differs."""

import json
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from typing import Any

from pydantic import BaseModel

from infersweep.orchestrator.model import coordinates
from infersweep.orchestrator.model.coordinates import Facts
from infersweep.orchestrator.recipe.schema import Recipe, RecipeFile
from infersweep.orchestrator.recipe.settings import resolve
from infersweep.orchestrator.recipe.topologies import Topology
from infersweep.orchestrator.runs.secrets import looks_secret

_SIZES = ("tp", "pp", "dp", "ep", "gpus")
# The keys of a recipe or a topology that do not bear on how its server is launched.
_BESIDE_THE_LAUNCH = frozenset(
    (
        *("version", "name", "description", "extends", "waive", "timeouts", "retries", "repeats"),
        *("topologies", "workloads", "eval", "target", "stop_at_saturation"),
        *("concurrency", "kinds", "missing"),
    )
)


def labels_of(files: Sequence[RecipeFile]) -> dict[int, str]:
    """By the `id` of each topology. They come from whole recipes, so no filter changes one."""
    alike: dict[tuple[str, str], list[tuple[Recipe, Topology]]] = defaultdict(list)
    for recipe in (file.recipe for file in files):
        for topology in recipe.topologies:
            alike[recipe.name, topology.label].append((recipe, topology))
    labels = {}
    for (_, name), rivals in alike.items():
        if len(rivals) == 1:
            labels[id(rivals[0][1])] = name
            continue
        shared = set.intersection(*(set(recipe.workloads) for recipe, _ in rivals))
        declared = [_declared(recipe, topology, shared) for recipe, topology in rivals]
        keys = coordinates.telling_keys([declared])
        for (_, topology), facts in zip(rivals, declared, strict=True):
            labels[id(topology)] = coordinates.label(name, facts, keys)
    return labels


def _declared(recipe: Recipe, topology: Topology, workloads: Container[str]) -> Facts:
    """Two recipes of one name may also differ in `workloads` of one name."""
    loads = {name: load for name, load in recipe.workloads.items() if name in workloads}
    found = dict((*_flat("", recipe), *_flat("", topology), *_flat("", loads)))
    for role, _ in topology.shape.workers:
        sizes, prefix = topology.parallelism(role), "" if role == "agg" else f"{role}."
        found |= {prefix + size: getattr(sizes, size) for size in _SIZES}
    return {key: _text(key, value) for key, value in found.items() if value is not None}


def _flat(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """A flag goes by its own name, without `args.`, and a role's without `roles.`."""
    if isinstance(value, BaseModel):
        for key, item in value:
            if item is not None and key not in _SIZES and (path or key not in _BESIDE_THE_LAUNCH):
                yield from _flat(path if key in ("args", "roles") else f"{path}{key}.", item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _flat(f"{path}{key}.", item)
    else:
        yield path.removesuffix("."), value


def _text(key: str, value: Any) -> str:
    typed = resolve(value, str)
    spelled = isinstance(typed, bool | list | tuple)
    text = json.dumps(typed, default=str, separators=(",", ":")) if spelled else str(typed)
    return coordinates.fingerprint(text) if looks_secret(key.rpartition(".")[2], text) else text
