"""Folds recipes that differ only in their topologies, or in a `sweep`, into one, for `import`."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from infersweep.orchestrator.inputs.document import Text
from infersweep.orchestrator.planning.planner import make_plan
from infersweep.orchestrator.recipe.axes import UNVARYING
from infersweep.orchestrator.recipe.cells import IN_THE_TOPOLOGY, spelled
from infersweep.orchestrator.recipe.cluster import LocalCluster
from infersweep.orchestrator.recipe.schema import RecipeFile

Document = dict[str, Any]
_OWN = ("name", "topologies", "workloads", "eval", "timeouts", "acceptance")
Steps = tuple[str, ...]
Leaves = dict[Steps, Any]
_PACES = [(*IN_THE_TOPOLOGY, key) for key in ("concurrency", "max_concurrency", "request_rate")]


def fold(files: Sequence[RecipeFile]) -> list[tuple[Document, list[RecipeFile]]]:
    """Each folded recipe, with those that went into it."""
    sweeps: dict[tuple[str, str], list[RecipeFile]] = {}
    for file in (file for file in files if file.sweep):
        sweeps.setdefault((file.source, file.sweep), []).append(file)
    matrices = []
    for swept in sweeps.values():
        if recipe := as_matrix(swept, _common_name([file.recipe.name for file in swept])):
            matrices.append((dict(_pruned(recipe)), swept))
    gathered = {id(file) for _, swept in matrices for file in swept}
    return [*matrices, *_fold_alike([file for file in files if id(file) not in gathered])]


def _fold_alike(files: Sequence[RecipeFile]) -> list[tuple[Document, list[RecipeFile]]]:
    families: dict[str, list[RecipeFile]] = {}
    for file in files:
        families.setdefault(
            _key({k: v for k, v in file.document.items() if k not in _OWN}), []
        ).append(file)
    groups: list[list[RecipeFile]] = []
    for family in families.values():
        own: list[list[RecipeFile]] = []
        for file in family:
            group = next(
                (group for group in own if all(_agree(file, other) for other in group)), None
            )
            own += [] if group else [[]]
            (group or own[-1]).append(file)
        groups += own
    return [(_folded(group), group) for group in groups]


def _key(value: Any) -> str:
    """Equal for values that mean the same. Quotes change what a text means."""

    def marked(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: marked(each) for key, each in item.items()}
        if isinstance(item, list):
            return list(map(marked, item))
        return [item] if isinstance(item, Text) and item.quoted and is_typed(item) else item

    return json.dumps(marked(value), sort_keys=True)


def is_typed(text: str) -> bool:
    """Whether it would be more than text without its quotes."""
    return (
        text.lower() in ("", "true", "false", "yes", "no", "null", "~") or text[0] in "-.0123456789"
    )


def _agree(a: RecipeFile, b: RecipeFile) -> bool:
    """One `eval` serves all topologies. A table of lengths would pin a sibling that has none."""
    evals = {_key(file.document["eval"]) for file in (a, b) if "eval" in file.document}
    loads = [file for file in (a, b) if "benchmark" in file.recipe.topologies[0].kinds]
    return len(evals) < 2 and len({_key(file.document.get("acceptance")) for file in loads}) < 2


def _folded(files: Sequence[RecipeFile]) -> Document:
    recipe: Document = {}
    workloads: Document = {}
    for file in files:
        recipe = {**file.document, **recipe}
    copies = {_twin(file): file for file in files if file.recipe.topologies[0].kinds == ("eval",)}
    topologies = []
    for file in sorted(files, key=lambda file: "benchmark" not in file.recipe.topologies[0].kinds):
        topology = _copy(file.document["topologies"][0])
        if any(other.recipe.name != file.recipe.name for other in files):
            topology = {"name": file.document["name"], **topology}
        if "eval" in recipe and "eval" not in file.document:
            # An eval copy that is exactly this topology's twin needs no line of its own.
            settings = next(other.recipe.eval for other in files if other.recipe.eval)
            twinned = replace(file, recipe=file.recipe.model_copy(update={"eval": settings}))
            if not copies.pop(_twin(twinned), None):
                topology["kinds"] = ["benchmark"]
        elif file.recipe.topologies[0].kinds == ("eval",) and _twin(file) not in copies:
            continue
        topology["workloads"] = [
            _share(workloads, *item) for item in file.document["workloads"].items()
        ]
        topologies.append(topology)
    for topology in topologies if len(workloads) == 1 else ():
        del topology["workloads"]
    recipe["name"] = _common_name([file.recipe.name for file in files])
    recipe["timeouts"] = {"startup": int(max(file.recipe.timeouts.startup for file in files))}
    hoisted = _hoist(topologies)
    router = {**recipe.pop("router", {}), **hoisted.pop("router")}
    head = {
        key: value
        for key, value in recipe.items()
        if key not in ("workloads", "topologies", "eval", "timeouts")
    }
    tail = {
        "workloads": workloads,
        "topologies": topologies,
        "eval": recipe.get("eval"),
        "timeouts": recipe["timeouts"],
    }
    return dict(_pruned({**head, "router": router, **hoisted, **tail}))


def _common_name(names: Sequence[str]) -> str:
    """The words that all of them have."""
    words = [re.split(r"[-_]", name) for name in names]
    shared = "-".join(word for word in words[0] if all(word in other for other in words))
    return shared if shared and len(set(names)) > 1 else names[0]


def _twin(file: RecipeFile) -> str:
    return make_plan([file], LocalCluster()).jobs[-1].points[0].id


def _share(workloads: Document, name: str, workload: Any) -> str:
    """The name under which the recipe has this workload, once it has it."""
    for known, other in workloads.items():
        if _key(other) == _key(workload):
            return known
    unique = f"{name}-{len(workloads) + 1}" if name in workloads else name
    workloads[unique] = workload
    return unique


def _copy(topology: Document) -> Document:
    """Deep enough for settings to be moved out of it."""
    nested = ("prefill", "decode", "router", "args", "env")
    return {
        key: _copy(value) if key in nested and isinstance(value, dict) else value
        for key, value in topology.items()
    }


def _hoist(topologies: Sequence[Document]) -> Document:
    """Take out the settings that all workers share, then all of a role, and all routers."""
    roles = {role: [t[role] for t in topologies if role in t] for role in ("prefill", "decode")}
    roles["agg"] = [topology for topology in topologies if "prefill" not in topology]
    shared = _common([layer for layers in roles.values() for layer in layers])
    shared["roles"] = {
        role: _common(layers) for role, layers in roles.items() if len(topologies) > 1
    }
    return {**shared, "router": _common([topology.get("router", {}) for topology in topologies])}


def _common(layers: Sequence[Document]) -> Document:
    found: Document = {"args": {}, "env": {}}
    for section, shared in found.items() if layers else ():
        tables = [layer.get(section, {}) for layer in layers]
        for key, value in list(tables[0].items()):
            if all(key in table and _key(table[key]) == _key(value) for table in tables):
                shared[key] = value
                for table in tables:
                    del table[key]
    return found


def _pruned(value: Any, settings: bool = False) -> Any:
    """The value without empty sections. What a program is given stays whole."""
    if isinstance(value, list) and not settings:
        return list(map(_pruned, value))
    if not isinstance(value, dict) or settings:
        return value
    kept = {
        key: _pruned(item, key in ("args", "config", "body", "matrix"))
        for key, item in value.items()
    }
    return {key: item for key, item in kept.items() if key == "mooncake" or item not in (None, {})}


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
