"""The label of each topology: its name or its sizes, its matrix values, and what else differs."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from typing import Any

from pydantic import BaseModel

from infersweep.backends.secrecy import looks_secret
from infersweep.orchestrator.model import coordinates
from infersweep.orchestrator.model.coordinates import Facts
from infersweep.orchestrator.recipe.axes import UNVARYING
from infersweep.orchestrator.recipe.cells import Choice, spelled
from infersweep.orchestrator.recipe.schema import Recipe, RecipeFile
from infersweep.orchestrator.recipe.settings import resolve
from infersweep.orchestrator.recipe.topologies import Topology

_SIZES = ("tp", "pp", "dp", "ep", "gpus")
# The keys of a recipe or a topology that do not bear on how its server is launched.
_BESIDE_THE_LAUNCH = frozenset((*UNVARYING, "workloads", "total_gpus"))
# A topology with no name has these in its label already.
_IN_THE_SIZES = re.compile(r"shape|((prefill|decode)\.)?[tpde]p")
_UNSAID = ("args", "roles", "workloads")
MAX_SHOWN = 100


def labels_of(files: Sequence[RecipeFile]) -> dict[int, str]:
    """Each topology's label, by its `id`.

    Labels come from whole recipes, so no filter changes one.
    """
    # For each label, the topologies as they were written, and all that each has become.
    alike: dict[tuple[str, str], dict[object, list[tuple[RecipeFile, Topology]]]] = defaultdict(
        dict
    )
    engines = Counter(family for family, _ in {(f.family, f.recipe.engine) for f in files})
    for file in files:
        for topology in file.recipe.topologies:
            written = (file.family, file.cell.topology) if file.cell else id(topology)
            words = list(_of_the_server(file, topology))
            if engines[file.family] > 1 and not (topology.name or _varies_the_engine(file)):
                words.insert(0, f"engine={file.recipe.engine}")
            name = " ".join([topology.label, *words])
            alike[file.recipe.name, name].setdefault(written, []).append((file, topology))
    labels: dict[int, str] = {}
    for (_, name), rivals in alike.items():
        told = _told_apart(name, [cells[0] for cells in rivals.values()])
        for cells, label in zip(rivals.values(), told, strict=True):
            labels |= {id(topology): label for _, topology in cells}
    return labels


def of_loads(choices: Sequence[Choice]) -> list[str]:
    """What a matrix adds to a label for one workload alone."""
    return [_setting(choice) for choice in choices if choice.workload]


def recorded(choice: Choice) -> str:
    """Its value as JSON."""
    text = _text(choice.key, choice.value)
    return json.dumps(text) if text.startswith("#") else spelled(choice.value)


def _of_the_server(file: RecipeFile, topology: Topology) -> Iterator[str]:
    for choice in file.cell.bearing_on() if file.cell else ():
        if topology.name or not _IN_THE_SIZES.fullmatch(".".join(choice.place)):
            yield _setting(choice)


def _varies_the_engine(file: RecipeFile) -> bool:
    return bool(file.cell and any(choice.place == ("engine",) for choice in file.cell.choices))


def _setting(choice: Choice) -> str:
    key = ".".join(x for x in choice.place if x not in _UNSAID) or choice.place[-1]
    return f"{key}={coordinates.shown(_text(choice.key, choice.value), MAX_SHOWN)}"


def _told_apart(name: str, rivals: Sequence[tuple[RecipeFile, Topology]]) -> list[str]:
    if len(rivals) == 1:
        return [name]
    shared = set.intersection(*(set(file.recipe.workloads) for file, _ in rivals))
    if len({file.family for file, _ in rivals}) == 1:
        shared.clear()
    declared = [_declared(file.recipe, topology, shared) for file, topology in rivals]
    keys = coordinates.telling_keys([declared])
    return [coordinates.label(name, facts, keys) for facts in declared]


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
    as_json = isinstance(typed, bool | list | tuple | dict | None)
    text = json.dumps(typed, default=str, separators=(",", ":")) if as_json else str(typed)
    return coordinates.fingerprint(text) if looks_secret(key.rpartition(".")[2], text) else text
