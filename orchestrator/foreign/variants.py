"""The recipes that one srt-slurm file stands for: its overrides, zips and sweeps."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

from infersweep.orchestrator.foreign.reader import located, rewritten
from infersweep.orchestrator.inputs.document import Items, Table, Text, locate, merge
from infersweep.orchestrator.inputs.errors import refuse, suggest

MAX_VARIANTS = 2000
_GROUP = re.compile(r"(zip_)?override_(.+)")


def expand(root: Table, selector: str | None) -> list[Table]:
    """The selected recipes. As in srt-slurm, no selector means every override, but not the base."""
    if "base" not in root:
        if selector:
            raise refuse(root.where, f"there are no overrides to pick `{selector}` from; remove it")
        return list(_swept(root))
    for key, value in root.items():
        if not isinstance(value, Table) and key != "schema":
            raise refuse(locate(root, [key]), f"`{key}` must be a mapping; indent its keys")
        if key not in ("base", "schema") and not _GROUP.fullmatch(key):
            raise refuse(locate(root, [key]), f"`{key}` is no override; call it override_{key}")
    found = {"base": root["base"]}
    for key in filter(_GROUP.fullmatch, root):
        found |= _group(root["base"], key, root[key])
    names = [name for name in found if _picked(name, selector)] or ([] if selector else ["base"])
    if not names:
        raise refuse(root.where, f"there is no `{selector}`; {suggest(selector or '', found)}")
    return [recipe for name in names for recipe in _swept(found[name])]


def _picked(name: str, selector: str | None) -> bool:
    return name == selector or (
        name != "base" and fnmatchcase(name.partition("[")[0], selector or "*")
    )


def _group(base: Table, key: str, group: Table) -> dict[str, Table]:
    suffix = key.partition("override_")[2]
    if not key.startswith("zip_"):
        return {key: _named(base, group, suffix)}
    lengths = set(_lengths(group)) - {1}
    if len(lengths) > 1 or 0 in lengths:
        listed = " and ".join(map(str, sorted(lengths)))
        raise refuse(
            group.where, f"the lists of `{key}` have lengths {listed}; give them one, or 1"
        )
    variants = {}
    for index in range(max(lengths, default=1)):
        one = _slice(group, index)
        if not isinstance(group.get("name"), list):
            one.pop("name", None)
        variants[f"{key}[{index}]"] = _named(base, one, f"{suffix}_{index}")
    return variants


def _named(base: Table, override: Table, suffix: str) -> Table:
    merged: Table = merge(base, override)
    merged["name"] = override.get("name") or located(f"{base.get('name')}_{suffix}", override.where)
    return merged


def _lengths(value: Any) -> Iterator[int]:
    if isinstance(value, dict):
        yield from (length for item in value.values() for length in _lengths(item))
    elif isinstance(value, list):
        yield len(value)


def _slice(value: Any, index: int) -> Any:
    if isinstance(value, Table):
        return Table(value.where, ((key, _slice(item, index)) for key, item in value.items()))
    return value[index % len(value)] if isinstance(value, list) else value


def _swept(recipe: Table) -> Iterator[Table]:
    """The recipes of a sweep. In each, `sweep` has become the name that they share."""
    sweep = recipe.get("sweep")
    if not isinstance(sweep, dict):
        yield recipe
        return
    axes = sweep["parameters"] if isinstance(sweep.get("parameters"), dict) else sweep
    values = [axis if isinstance(axis, list) else [axis] for axis in axes.values()]
    if not 0 < math.prod(map(len, values)) <= MAX_VARIANTS:
        raise refuse(locate(recipe, ["sweep"]), f"give the sweep 1 to {MAX_VARIANTS} combinations")
    combine = zip if sweep.get("mode") == "zip" else itertools.product
    rest = Table(recipe.where, (item for item in recipe.items() if item[0] != "sweep"))
    for combination in combine(*values):
        chosen = dict(zip(axes, combination, strict=True))
        one = _substituted(rest, chosen)
        if one.get("name") == recipe.get("name"):
            suffix = "_".join(f"{key}{value}" for key, value in chosen.items())
            one["name"] = located(f"{recipe.get('name')}_{suffix}", recipe.where)
        one["sweep"] = located(str(recipe.get("name")), recipe.where)
        yield one


def _substituted(value: Any, chosen: Mapping[str, Any]) -> Any:
    if isinstance(value, Table):
        return Table(
            value.where, ((key, _substituted(item, chosen)) for key, item in value.items())
        )
    if isinstance(value, Items):
        return Items(value.where, (_substituted(item, chosen) for item in value))
    if not isinstance(value, Text):
        return value
    if value[:1] + value[-1:] == "{}" and value[1:-1] in chosen:
        return chosen[value[1:-1]]
    return rewritten(value, re.sub(r"\{(\w+)\}", lambda m: str(chosen.get(m[1], m[0])), value))
