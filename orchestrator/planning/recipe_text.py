"""Writes a recipe as YAML, laid out as a person would: a whole one, or one for a single point."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import yaml

from infersweep.orchestrator.inputs import document
from infersweep.orchestrator.inputs.document import Text, where_of
from infersweep.orchestrator.inputs.errors import Where
from infersweep.orchestrator.model.targets import bearing_on, parse_target
from infersweep.orchestrator.planning import folds
from infersweep.orchestrator.planning.drafts import Draft
from infersweep.orchestrator.planning.loads.tasks import is_task_file
from infersweep.orchestrator.recipe.settings import folder_of
from infersweep.runners.loads import class_names
from infersweep.runners.pace import Pace

MAX_FLOW_ITEMS = 6
_OF_THE_SWEEP = ("extends", "search", "tune", "matrix", "exclude", "stop_at_saturation")
_PACES = ("concurrency", "request_rate", "max_concurrency")


def as_yaml(recipe: Any) -> str:
    return str(yaml.serialize(_node(recipe), Dumper=yaml.SafeDumper, width=120, allow_unicode=True))


def as_line(value: Any) -> str:
    """One value, as it would stand in a list between brackets."""
    listed = yaml.SequenceNode("tag:yaml.org,2002:seq", [_node(value)], flow_style=True)
    text = yaml.serialize(listed, Dumper=yaml.SafeDumper, width=2**30, allow_unicode=True)
    return str(text).strip()[1:-1]


def _node(value: Any) -> yaml.Node:
    if isinstance(value, dict):
        pairs = [(_node(key), _node(item)) for key, item in value.items()]
        flow = _is_short([item for _, item in pairs])
        return yaml.MappingNode("tag:yaml.org,2002:map", pairs, flow_style=flow)
    if isinstance(value, list):
        items = list(map(_node, value))
        flow = all(isinstance(item, yaml.ScalarNode) and len(item.value) < 40 for item in items)
        return yaml.SequenceNode("tag:yaml.org,2002:seq", items, flow_style=flow)
    if not isinstance(value, str):
        return yaml.SafeDumper(sys.stdout).represent_data(value)
    if isinstance(value, Text) and value.quoted and folds.is_typed(value):
        return yaml.ScalarNode("tag:yaml.org,2002:str", str(value), style='"')
    # With the tag that it would be read with, it is written bare.
    tag = yaml.resolver.Resolver().resolve(yaml.ScalarNode, value, (True, False))  # type: ignore[no-untyped-call]
    # Several lines cannot be, and neither can `*`, `=` and `<<`.
    if "\n" in value or tag.endswith((":yaml", ":value", ":merge")):
        tag = "tag:yaml.org,2002:str"
    return yaml.ScalarNode(tag, str(value), style="|" if "\n" in value else None)


def _is_short(nodes: Sequence[yaml.Node]) -> bool:
    scalars = all(isinstance(node, yaml.ScalarNode) for node in nodes)
    return scalars and len(nodes) <= MAX_FLOW_ITEMS and sum(len(n.value) for n in nodes) < 30


def without_pace(draft: Draft) -> str:
    """A recipe for the draft's server and load, which lacks only a pace."""
    given = _anchored(draft)
    recipe = _without(given, *_OF_THE_SWEEP, "overrides")
    recipe["topologies"] = [_without(given["topologies"][draft.index], *_PACES, "workloads")]
    if len(recipe["workloads"]) > 1:
        recipe["topologies"][0]["workloads"] = [draft.demand.name]
    load, targets = (draft.demand.name, class_names(draft.demand.load)), draft.file.recipe.target
    kept = [text for text in targets if bearing_on([parse_target(text)], *load)]
    if len(kept) < len(targets):
        recipe["target"] = kept
    if recipe.get("eval"):
        recipe["eval"] = _without(recipe["eval"], "for_each")
    if overrides := list(_overrides(draft, given.get("overrides") or ())):
        recipe["overrides"] = overrides
    return as_yaml(recipe)


def _overrides(draft: Draft, typed: Sequence[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Its overrides, without names of other topologies and workloads, which would be refused."""
    label, name = draft.situation.topology.label, draft.demand.name
    for keys, override in zip(typed, draft.file.recipe.overrides, strict=True):
        when = override.when
        if label in (when.topology or [label]) and name in (when.workload or [name]):
            yield {**keys, "when": _without(keys["when"], "topology", "workload")}


def with_pace(text: str, pace: Pace) -> str:
    recipe = document.parse(text, Where(""))
    (topology,), (workload, *_) = recipe["topologies"], recipe["workloads"].values()
    if pace.speed:
        workload["speed"] = [pace.speed]
    if pace.request_rate:
        topology["request_rate"] = pace.request_rate
    if pace.concurrency:
        topology["max_concurrency" if pace.request_rate else "concurrency"] = pace.concurrency
    return as_yaml(recipe)


def _without(table: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key not in keys and value is not None}


def _anchored(draft: Draft) -> dict[str, Any]:
    """Its recipe with absolute paths, since that will be saved elsewhere.

    Only a program knows which of its words are paths, so a command keeps its folder instead.
    """
    recipe, given = draft.file.recipe, dict(draft.file.document)
    model = recipe.model.model_dump(include={"id", "tokenizer"}, exclude_none=True)
    given["model"] = (
        {**given["model"], **model} if isinstance(given["model"], dict) else model["id"]
    )
    typed, given["workloads"] = given["workloads"], {}
    for name in (draft.demand.name, *recipe.workloads[draft.demand.name].of):
        files = recipe.workloads[name].model_dump(include={"file", "trace"}, exclude_none=True)
        given["workloads"][name] = typed[name] | {key: str(path) for key, path in files.items()}
    if recipe.eval:
        given["eval"] = {**given["eval"], "tasks": list(map(_task, recipe.eval.tasks))}
    if recipe.command:
        given["workdir"] = folder_of(recipe.command, recipe.workdir)
    if (router := recipe.router) and router.command:
        given["router"] = {**given["router"], "workdir": folder_of(router.command, router.workdir)}
    return given


def _task(task: str) -> str:
    return str(where_of(task, Where("")).resolve(task)) if is_task_file(task) else task
