"""Folds recipes that differ only in their topologies into one, for `import`."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from infersweep.orchestrator.inputs.document import Text
from infersweep.orchestrator.planning.gathering import as_matrix
from infersweep.orchestrator.planning.planner import make_plan
from infersweep.orchestrator.recipe.cluster import LocalCluster
from infersweep.orchestrator.recipe.schema import RecipeFile

Document = dict[str, Any]
_OWN = ("name", "topologies", "workloads", "eval", "timeouts", "acceptance")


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
    """Without empty sections. What a program is given stays whole."""
    if isinstance(value, list) and not settings:
        return list(map(_pruned, value))
    if not isinstance(value, dict) or settings:
        return value
    kept = {
        key: _pruned(item, key in ("args", "config", "body", "matrix"))
        for key, item in value.items()
    }
    return {key: item for key, item in kept.items() if key == "mooncake" or item not in (None, {})}
