"""Expands `matrix`, `exclude` and shapes with a `*`, into a recipe for each combination."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from infersweep.orchestrator.inputs.document import Items, Table, Text, locate
from infersweep.orchestrator.inputs.errors import refuse, suggest
from infersweep.orchestrator.inputs.sections import validate
from infersweep.orchestrator.inputs.values import MAX_WORKERS
from infersweep.orchestrator.recipe import own_engines
from infersweep.orchestrator.recipe.axes import (
    Axis,
    Place,
    axes_of,
    axis_of,
    flat,
    in_force,
    tuned_axes,
    with_settings,
)
from infersweep.orchestrator.recipe.cells import IN_THE_TOPOLOGY, Cell, Choice, place_of, spelled
from infersweep.orchestrator.recipe.changes import KeyChange, changed
from infersweep.orchestrator.recipe.sections import asks_for_tuning
from infersweep.orchestrator.recipe.topologies import Topology

MAX_CELLS = 10_000
_OWN_KEYS = ("matrix", "exclude")
_PATTERN = re.compile(r"\*agg|(\*|\d{1,9})p(\*|\d{1,9})d")


def has_topologies(root: Table) -> bool:
    """Whether there is anything to expand. If not, the schema says what is wrong."""
    listed = root.get("topologies")
    return bool(listed) and isinstance(listed, Items) and all(isinstance(t, Table) for t in listed)


def has_cells(root: Table) -> bool:
    """A tuning makes cells of its own, from a recipe for each topology."""
    parts = [root, *root["topologies"]]
    varies = (any(map(part.get, _OWN_KEYS)) or is_pattern(part.get("shape")) for part in parts)
    return any(varies) or own_engines.has_any(root) or asks_for_tuning(root.get("tune"))


def expand(
    root: Table, added: Sequence[KeyChange] = (), pinned: Sequence[KeyChange] = ()
) -> Iterator[tuple[Table, Cell]]:
    """`added` are more keys, or other values. `pinned` leave a key of the matrix with one value."""
    topologies = root["topologies"]
    written = list(axes_of(root, None, len(topologies)))
    for index, topology in enumerate(topologies):
        written += axes_of(topology, index, len(topologies))
    typed = [axis_of(change, None, len(topologies)) for change in added]
    _check_tuned(list(tuned_axes(root, len(topologies))), [*written, *typed])
    general = _exclusions(root, [*written, *typed], topologies)
    count, family = 0, object()
    for index, topology in enumerate(topologies):
        known = [axis for axis in (*written, *typed) if axis.topology in (None, index)]
        axes = [with_settings(axis, pinned, index) for axis in in_force(known)]
        if count + math.prod(len(axis.values) for axis in axes) > MAX_CELLS:
            where = axes[0].values[0][0].where if axes else topology.where
            raise refuse(where, f"a matrix has at most {MAX_CELLS:,} combinations; split it")
        rules = [*general, *_exclusions(topology, known, [topology])]
        for doc, choices in _combinations(_alone(root, topology), axes, rules):
            count += 1
            yield own_engines.with_its_engine(doc, root.get("engine")), Cell(family, index, choices)
    if not count:
        raise refuse(locate(root, ["exclude"]), "`exclude` leaves no combination; remove an entry")


def _check_tuned(tuned: Sequence[Axis], varied: Sequence[Axis]) -> None:
    for number, axis in enumerate(tuned):
        for other in (*varied, *tuned[:number]):
            meet = None in (axis.topology, other.topology) or axis.topology == other.topology
            if meet and axis.places & other.places:
                first = axis.values[0][0]
                raise refuse(
                    first.where, f"`{first.key}` is in `tune` or `matrix` already; keep one"
                )


def _alone(root: Table, topology: Table) -> Table:
    def bare(table: Table) -> Table:
        return Table(table.where, (item for item in table.items() if item[0] not in _OWN_KEYS))

    alone = bare(root)
    alone["topologies"] = Items(root["topologies"].where, [bare(topology)])
    return alone


# For each of its places, the values that it rules out.
_Rule = dict[Place, set[str]]


def _exclusions(owner: Table, axes: Sequence[Axis], topologies: Sequence[Table]) -> list[_Rule]:
    """A misspelt one would quietly keep what it was to leave out."""
    entries = owner.get("exclude") or []
    known: _Rule = (
        {("shape",): set()} if any(is_pattern(t.get("shape")) for t in topologies) else {}
    )
    for choice in (choice for axis in axes for value in axis.values for choice in value):
        known.setdefault(choice.place, set()).add(spelled(choice.value))
    rules = []
    for entry in entries if isinstance(entries, list) else [entries]:
        if not (entry and isinstance(entry, Table)):
            fix = "write it like [{tp: 2, args.max-num-seqs: 256}]"
            raise refuse(locate(owner, ["exclude"]), f"`exclude` lists combinations; {fix}")
        rules.append(dict(_ruled_out(each, known) for each in flat(entry)))
    return rules


def _ruled_out(change: KeyChange, known: _Rule) -> tuple[Place, set[str]]:
    place = place_of(change.key.split("."))
    if place not in known:
        hint = suggest(change.key, map(".".join, known))
        raise refuse(change.where, f"`{change.key}` is no key of the matrix; {hint}")
    several = isinstance(change.value, list) and spelled(change.value) not in known[place]
    ruled = set(map(spelled, change.value if several else [change.value]))
    if place != ("shape",) and (unknown := ruled - known[place]):
        fix = f"use one of {', '.join(sorted(known[place]))}"
        raise refuse(change.where, f"`{change.key}` is never {min(unknown)}; {fix}")
    return place, ruled


def _is_excluded(choices: Sequence[Choice], rules: Sequence[_Rule]) -> bool:
    chosen = {choice.place: spelled(choice.value) for choice in choices}
    return any(all(chosen.get(place) in ruled for place, ruled in rule.items()) for rule in rules)


def _combinations(
    alone: Table, axes: Sequence[Axis], rules: Sequence[_Rule]
) -> Iterator[tuple[Table, tuple[Choice, ...]]]:
    seen = set()
    for combination in itertools.product(*(axis.values for axis in axes)):
        choices = [choice for value in combination for choice in value]
        if _is_excluded(choices, rules):
            continue
        shape = next(
            (c.value for c in choices if c.place == ("shape",)), alone["topologies"][0].get("shape")
        )
        choices = [choice for choice in choices if has_its_role(choice, str(shape))]
        if (name := spelled([[choice.key, choice.value] for choice in choices])) in seen:
            continue
        seen.add(name)
        doc = alone
        for choice in choices:
            doc = changed(doc, choice.steps, choice.value, choice.where)
        for split in _splits(doc, choices):
            if not _is_excluded(split[1], rules):
                yield split


def has_its_role(choice: Choice, shape: str) -> bool:
    """A key of the decode workers is no part of an aggregated topology, and the reverse."""
    role = next((step for step in choice.place if step != "roles"), "")
    return role not in (("prefill", "decode") if "agg" in shape.lower() else ("agg",))


def _splits(doc: Table, choices: list[Choice]) -> Iterator[tuple[Table, tuple[Choice, ...]]]:
    topology = doc["topologies"][0]
    if not is_pattern(topology.get("shape")):
        yield doc, tuple(choices)
        return
    where, steps = locate(topology, ["shape"]), (*IN_THE_TOPOLOGY, "shape")
    own = next((c for c in choices if c.place == ("shape",)), Choice("shape", steps, "", where))
    for split in (Text(each, where) for each in splits(topology)):
        others = (choice for choice in choices if choice is not own)
        yield changed(doc, steps, split, where), (replace(own, value=split), *others)


def is_pattern(typed: object) -> bool:
    return isinstance(typed, str) and "*" in typed


def splits(topology: Table) -> list[str]:
    """Every one that takes just `total_gpus`, with the fewest prefill workers first."""
    typed, where = topology["shape"], locate(topology, ["shape"])
    if not (counts := _PATTERN.fullmatch(re.sub(r"[\s_-]", "", typed.lower()))):
        raise refuse(where, f'`{typed}` is not a shape; write "*p*d", "2p*d" or "*agg"')
    stand_in = {"shape": "1p1d" if counts[1] else "agg"}
    sized = validate(Topology, Table(topology.where, {**topology, **stand_in}.items()))
    if not (total := sized.total_gpus):
        raise refuse(where, f"`{typed}` splits a number of GPUs; add `total_gpus`")
    first, *second = (sized.parallelism(role).gpus for role, _ in sized.shape.workers)
    replicas, left = divmod(total, first)
    found = [] if second or left else [f"{replicas}agg" if replicas > 1 else "agg"]
    for prefill in range(1, MAX_WORKERS + 1) if second else ():
        decode, left = divmod(total - prefill * first, second[0])
        fits = counts[1] in ("*", str(prefill)) and counts[2] in ("*", str(decode))
        if decode > 0 and not left and fits:
            found.append(f"{prefill}p{decode}d")
    if not found:
        sizes = " and ".join(map(str, (first, *second)))
        fix = "change the sizes or `total_gpus`, or `exclude` them"
        raise refuse(where, f"no `{typed}` of workers with {sizes} GPUs comes to {total}; {fix}")
    return found
