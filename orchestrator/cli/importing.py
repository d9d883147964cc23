"""`import`: native recipes and profiles from srt-slurm and InferenceX files."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from infersweep.orchestrator.foreign import formats, srt_cluster
from infersweep.orchestrator.inputs import document
from infersweep.orchestrator.inputs.document import Text
from infersweep.orchestrator.inputs.errors import Note, Where, refuse
from infersweep.orchestrator.planning import folding
from infersweep.orchestrator.recipe.cluster import load_cluster
from infersweep.orchestrator.recipe.loading import load_recipes
from infersweep.orchestrator.runs.logs import one_line

MAX_FLOW_ITEMS = 6


def import_recipes(names: Sequence[str], out: Path) -> None:
    profiles = [name for name in names if _is_profile(Path(name))]
    files = load_recipes([name for name in names if name not in profiles])
    if native := next((file for file in files if not file.foreign), None):
        raise refuse(Where(native.source), "is a native recipe already; leave it out")
    texts: dict[Path, str] = {}

    def unused(stem: str) -> Path:
        stems = (stem, *(f"{stem}-{n + 2}" for n in range(len(texts))))
        return next(path for each in stems if (path := out / f"{each}.yaml") not in texts)

    for name in profiles:
        texts[unused("cluster")] = _profile(name, files[0].recipe.gpus_per_node if files else None)
    for recipe, sources in folding.fold(files):
        path = unused(re.sub(r"[^\w.-]+", "-", recipe["name"]).strip(".-")[:100] or "recipe")
        notes = [note for file in sources for note in file.notes]
        header = _header([file.source for file in sources], notes)
        texts[path] = header + _dump({**recipe, "name": path.stem})
    if taken := next((path for path in texts if path.exists()), None):
        raise refuse(Where(str(taken)), "exists already; remove it, or choose another --out")
    try:
        out.mkdir(parents=True, exist_ok=True)
        for path, text in texts.items():
            path.write_text(text, encoding="utf-8")
            print(path)
    except OSError as error:
        raise refuse(Where(str(out)), f"{error.strerror}; choose another --out") from error
    if files:
        print(f"{len(files)} recipe(s) folded into {len(texts) - len(profiles)}", file=sys.stderr)


def _is_profile(path: Path) -> bool:
    root = document.read(path, repeats=[]) if path.is_file() else None
    return root is not None and srt_cluster.is_profile(root) and not formats.is_foreign(root)


def _profile(name: str, gpus_per_node: int | None) -> str:
    notes = load_cluster(name, gpus_per_node).notes
    keys = srt_cluster.translate(document.read(Path(name)), gpus_per_node).document
    return _header([name], notes) + _dump({key: value for key, value in keys.items() if value})


def _header(sources: Sequence[str], notes: Sequence[Note]) -> str:
    """Where it came from, and what did not come with it."""
    origins = (f"Imported from {Path(source).name}" for source in sources)
    lines = dict.fromkeys((*origins, *(note.message for note in notes)))
    return "".join(f"# {one_line(line)}\n" for line in lines)


def _dump(recipe: Any) -> str:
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
