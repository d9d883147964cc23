"""The engine of a topology, with its image and its router.

A recipe with several is split into one for each topology, which has these at its top. So nothing
after the loader has to know that there are several.
"""

from collections.abc import Iterator
from typing import Any

from infersweep.orchestrator.inputs.document import Items, Table, where_of
from infersweep.orchestrator.recipe.changes import changed

_KEYS = ("engine", "image", "engine_version", "command")


def has_any(root: Table) -> bool:
    return any(any(_given(layer)) for layer in (*root["topologies"], *_overrides(root)))


def with_its_engine(root: Table, usual: object) -> Table:
    """`root` has one topology. The recipe as it was written has the `usual` engine."""
    (topology,) = root["topologies"]
    implied = topology.get("command") and "command"
    engine = _word(topology.get("engine") or implied or root.get("engine"))
    if implied and not topology.get("engine"):
        root = _without(root, "engine")
    if usual and engine != _word(usual):
        root = _without(root, "engine_version")
    if engine not in ("", "command") and engine != _word(usual):
        root = _without(root, "command", "workdir")
    meant = (each for each in _overrides(root) if (engine or "command") in _engines_of(each))
    for steps, value in (pair for layer in (topology, *meant) for pair in _given(layer)):
        root = changed(root, steps, value, where_of(value, topology.where))
    root = Table(root.where, root.items())
    root["topologies"] = Items(root["topologies"].where, [_without(topology, *_KEYS)])
    return root


def _given(layer: Table) -> Iterator[tuple[tuple[str, ...], Any]]:
    yield from (((key,), layer[key]) for key in _KEYS if layer.get(key) is not None)
    router = layer.get("router")
    if kind := router.get("type") if isinstance(router, Table) else router:
        yield ("router", "type"), kind


def _overrides(root: Table) -> list[Table]:
    """The schema says what is wrong with any others."""
    listed = root.get("overrides")
    return [each for each in listed if isinstance(each, Table)] if isinstance(listed, list) else []


def _engines_of(override: Table) -> list[str]:
    named = when.get("engine") if isinstance(when := override.get("when"), Table) else None
    return list(map(_word, named if isinstance(named, list) else [named]))


def _word(value: object) -> str:
    return value.strip().lower() if isinstance(value, str) else ""


def _without(table: Table, *keys: str) -> Table:
    return Table(table.where, (item for item in table.items() if item[0] not in keys))
