"""A recipe's document as YAML, laid out as a person would write it."""

import sys
from collections.abc import Sequence
from typing import Any

import yaml

from infersweep.orchestrator.inputs.document import Text
from infersweep.orchestrator.planning import folding

MAX_FLOW_ITEMS = 6


def as_yaml(recipe: Any) -> str:
    return str(yaml.serialize(_node(recipe), Dumper=yaml.SafeDumper, width=120, allow_unicode=True))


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
    if isinstance(value, Text) and value.quoted and folding.is_typed(value):
        return yaml.ScalarNode("tag:yaml.org,2002:str", str(value), style='"')
    # With the tag that it would be read with, it is written bare.
    tag = yaml.resolver.Resolver().resolve(yaml.ScalarNode, value, (True, False))  # type: ignore[no-untyped-call]
    return yaml.ScalarNode(tag, str(value), style="|" if "\n" in value else None)


def _is_short(nodes: Sequence[yaml.Node]) -> bool:
    scalars = all(isinstance(node, yaml.ScalarNode) for node in nodes)
    return scalars and len(nodes) <= MAX_FLOW_ITEMS and sum(len(n.value) for n in nodes) < 30
