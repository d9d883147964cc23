"""Gathers the recipes of one srt-slurm `sweep` into a recipe with a matrix, for `import`."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from infersweep.orchestrator.recipe.axes import UNVARYING
from infersweep.orchestrator.recipe.cells import IN_THE_TOPOLOGY, spelled
from infersweep.orchestrator.recipe.schema import RecipeFile

Steps = tuple[str, ...]
Leaves = dict[Steps, Any]
_PACES = [(*IN_THE_TOPOLOGY, key) for key in ("concurrency", "max_concurrency", "request_rate")]


def as_matrix(files: Sequence[RecipeFile], name: str) -> dict[str, Any] | None:
    """None if they differ in a way that a matrix cannot say."""
    if not (variants := _with_paces_joined(files)):
        return None
    paths = list(dict.fromkeys(path for leaves in variants for path in leaves))
    varying = [path for path in paths if len({spelled(each.get(path)) for each in variants}) > 1]
    if any(_own(path)[0] in UNVARYING for path in varying):
        return None
    recipe = _nested({path: x for path, x in variants[0].items() if path not in varying})
    (topology,) = recipe["topologies"] = [recipe["topologies"]["0"]]
    inner = all(path[:2] == IN_THE_TOPOLOGY for path in varying)
    for axis in _axes(varying, variants):
        values = {spelled(x): x for x in ([each.get(path) for path in axis] for each in variants)}
        key = ", ".join(".".join(_own(path) if inner else path) for path in axis)
        listed = [value if len(axis) > 1 else value[0] for value in values.values()]
        (topology if inner else recipe).setdefault("matrix", {})[key] = listed
    if "eval" in recipe and varying:
        recipe["eval"]["for_each"] = "all"
    return {"version": recipe["version"], "name": name, **recipe}


def _own(path: Steps) -> Steps:
    return path[2:] if path[:2] == IN_THE_TOPOLOGY else path


def _with_paces_joined(files: Sequence[RecipeFile]) -> list[Leaves]:
    """One for each server and load. None at all if a list of paces would add a point."""
    one_name = len({name for file in files for name in file.recipe.workloads}) == 1
    alike = defaultdict(list)
    for file in files:
        document = {
            **file.document,
            "name": None,
            "topologies": {"0": file.document["topologies"][0]},
        }
        if not one_name:
            document["workloads"] = {"load": next(iter(file.document["workloads"].values()))}
        leaves = {path: x for path, x in _leaves(document, ()) if path not in _PACES}
        alike[spelled(sorted(map(list, leaves.items()), key=str))].append((leaves, file))
    variants = []
    for group in alike.values():
        paces = {pace for _, file in group for pace in file.recipe.topologies[0].paces()}
        users, rates = (
            sorted({getattr(p, x) for p in paces} - {None}) for x in ("concurrency", "request_rate")
        )
        if (
            len(paces) != max(1, len(users)) * max(1, len(rates))
            or len({p.kind == "concurrency" for p in paces}) > 1
        ):
            return []
        listed = ([], users, rates) if rates else (users, [], [])
        variants.append(
            group[0][0] | {path: x for path, x in zip(_PACES, listed, strict=True) if x}
        )
    return variants


def _leaves(table: Mapping[str, Any], above: Steps) -> Iterator[tuple[Steps, Any]]:
    """A flag's value stays whole."""
    for key, value in table.items():
        if isinstance(value, dict) and value and above[-1:] != ("args",):
            yield from _leaves(value, (*above, key))
        elif value is not None:
            yield (*above, key), value


def _nested(leaves: Leaves) -> dict[str, Any]:
    root: dict[str, Any] = {}
    for (*above, key), value in leaves.items():
        table = root
        for step in above:
            table = table.setdefault(step, {})
        table[key] = value
    return root


def _axes(paths: Sequence[Steps], variants: Sequence[Leaves]) -> list[list[Steps]]:
    """Keys that change together are one axis. Unless every combination is there, all of them do."""
    together = defaultdict(list)
    for path in paths:
        values = [spelled(each.get(path)) for each in variants]
        together[tuple(map(values.index, values))].append(path)
    whole = math.prod(len(set(pattern)) for pattern in together) == len(variants)
    return list(together.values()) if whole else [list(paths)]
