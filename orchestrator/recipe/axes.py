"""The entries of a `matrix` or of `tune`: which keys vary, and over what."""

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from infersweep.orchestrator.inputs import document, values
from infersweep.orchestrator.inputs.document import Table, Text, locate, where_of
from infersweep.orchestrator.inputs.errors import Where, refuse, suggest
from infersweep.orchestrator.recipe.cells import IN_THE_TOPOLOGY, Choice, place_of, spelled
from infersweep.orchestrator.recipe.changes import KeyChange
from infersweep.orchestrator.recipe.schema import Recipe
from infersweep.orchestrator.recipe.topologies import RouterLayer, Topology

# These change no server and no load, or are lists already.
UNVARYING = (
    *("version", "name", "description", "extends", "waive", "timeouts", "retries", "repeats"),
    *("eval", "target", "stop_at_saturation", "matrix", "exclude", "kinds", "missing"),
    *("topologies", "concurrency", "request_rate", "max_concurrency", "search", "tune"),
)
# These change only how a server runs the same model, in the same image.
_TUNABLE = re.compile(
    r"(roles\.\w+\.|prefill\.|decode\.|router\.)?(args|env)\..+|router\.replicas"
    r"|((prefill|decode)\.)?[tpde]p|placement|dp_launch|mooncake\.config\..+"
)

Place = tuple[str, ...]


@dataclass(frozen=True)
class Axis:
    """Each of its `values` sets all its keys. It is for the `topology` of that number, or all."""

    values: list[tuple[Choice, ...]]
    topology: int | None

    @property
    def places(self) -> set[Place]:
        return {choice.place for choice in self.values[0]}


def flat(table: Table, above: str = "") -> Iterator[KeyChange]:
    """`{args: {a: [1]}}` is `{args.a: [1]}`."""
    for key, value in table.items():
        if isinstance(value, Table):
            yield from flat(value, f"{above}{key}.")
        else:
            yield KeyChange(f"{above}{key}", value, where_of(key, table.where))


def axes_of(owner: Table, index: int | None, topologies: int) -> Iterator[Axis]:
    if not isinstance(matrix := owner.get("matrix") or Table(owner.where), Table):
        fix = "write it like {args.max-num-seqs: [64, 256]}"
        raise refuse(locate(owner, ["matrix"]), f"`matrix` is a mapping; {fix}")
    return (axis_of(each, index, topologies) for each in flat(matrix) if each.value is not None)


def tuned_axes(root: Table, topologies: int = sys.maxsize) -> Iterator[Axis]:
    """Those that `tune` lists. `topologies` is their number, where that has to be checked."""
    listed = flat(root["tune"]) if isinstance(root.get("tune"), Table) else ()
    for change in (change for change in listed if change.value is not None):
        for key in map(str.strip, change.key.split(",")):
            if not _TUNABLE.fullmatch(".".join(place_of(key.split(".")))):
                is_a_key = key.partition(".")[0] in {*Recipe.model_fields, *Topology.model_fields}
                fix = "move it to `matrix`" if is_a_key else f"for a flag, write `args.{key}`"
                message = f"`tune` changes only flags, variables and sizes, and not `{key}`; {fix}"
                raise refuse(change.where, message)
        if re.search(r"\$\{[^}]*concurrency", spelled(change.value)):
            message = "a tuned server is measured at several concurrencies; list plain values"
            raise refuse(change.where, message)
        yield axis_of(change, None, topologies)


def axis_of(change: KeyChange, index: int | None, topologies: int) -> Axis:
    """Keys with commas between them change together."""
    keys, where, found = [key.strip() for key in change.key.split(",")], change.where, {}
    owners, paths = zip(*(_path(key, index, topologies, where) for key in keys), strict=True)
    for value in _listed(change):
        together = value if len(keys) > 1 else [value]
        if not isinstance(together, list) or len(together) != len(keys):
            fix = f"write each value as a list of {len(keys)}"
            raise refuse(where, f"`{change.key}` are keys that change together; {fix}")
        choices = zip(keys, paths, together, strict=True)
        found[spelled(together)] = tuple(Choice(*each, where) for each in choices)
    if not found:
        raise refuse(where, f"`{change.key}` has no values; give at least one")
    if len(numbers := set(owners) - {None}) > 1:
        raise refuse(where, "keys that change together are of one topology; part them")
    return Axis(list(found.values()), next(iter(numbers), None))


def _listed(change: KeyChange) -> list[Any]:
    """The values of a key. With no brackets, there may still be commas, or a range that doubles."""
    value = change.value
    if isinstance(value, Text) and not value.quoted:
        if re.fullmatch(r"[1-9]\d{0,5} *\.\. *[1-9]\d{0,5}", value):
            try:
                return [Text(str(n), change.where) for n in values.concurrencies(value)]
            except ValueError as error:
                raise refuse(change.where, str(error)) from error
        value = document.parse(f"[{re.sub(r'(?<![^, ])[*][^, ]*', _quoted, value)}]", change.where)
    return value if isinstance(value, list) else [value]


def _quoted(word: re.Match[str]) -> str:
    """Quotes a word, since YAML would take a shape such as `*p*d` for an alias."""
    return f'"{word[0]}"'


def _path(
    key: str, index: int | None, topologies: int, where: Where
) -> tuple[int | None, tuple[str, ...]]:
    """The topology that a key is for, and its steps. A topology's matrix may hold a key that only
    the recipe has, and the reverse."""
    steps = key.split(".")
    if steps[0] == "topologies" and index is None and len(steps) > 2:
        if not steps[1].isdecimal() or int(steps[1]) >= topologies:
            raise refuse(where, f"`{steps[1]}` is no index of that list; count from 0")
        index, steps = int(steps[1]), steps[2:]
    head, known = steps[0], {*Recipe.model_fields, *Topology.model_fields}
    if head not in known or not all(steps):
        hint = suggest(head, known - {*UNVARYING}) if "-" not in head else f"write `args.{key}`"
        raise refuse(where, f"a matrix cannot change `{key}`; {hint}")
    if head in UNVARYING or (head == "workloads" and (len(steps) < 3 or steps[2] == "speed")):
        raise refuse(where, f"`{key}` cannot vary in a matrix; set it beside the matrix")
    of_the_recipe = head not in Topology.model_fields or head == "workloads"
    of_the_recipe |= head == "router" and steps[1:2] not in [[x] for x in RouterLayer.model_fields]
    if of_the_recipe or (index is None and head in Recipe.model_fields):
        return index, tuple(steps)
    return index, (*IN_THE_TOPOLOGY, *steps)


def in_force(axes: Sequence[Axis]) -> list[Axis]:
    """A later one gives its values to an earlier one of the same keys. A topology's place stays."""
    found: list[Axis] = []
    for axis in axes:
        rival = next((each for each in found if each.places & axis.places), None)
        if not rival:
            found.append(axis)
            continue
        if rival.places != axis.places:
            first = axis.values[0][0]
            raise refuse(first.where, f"`{first.key}` is in another entry of a matrix; keep one")
        inner = {c.place: c.steps for c in rival.values[0] if c.steps[:2] == IN_THE_TOPOLOGY}
        moved = [
            tuple(replace(c, steps=inner.get(c.place, c.steps)) for c in v) for v in axis.values
        ]
        found[found.index(rival)] = replace(axis, values=moved)
    return found


def with_settings(axis: Axis, settings: Sequence[KeyChange], index: int) -> Axis:
    own = {}
    for setting in settings:
        steps = setting.key.split(".")
        if steps[0] != "topologies" or steps[1:2] == [str(index)]:
            own[place_of(steps)] = setting.value
    values = [tuple(replace(c, value=own.get(c.place, c.value)) for c in v) for v in axis.values]
    return replace(axis, values=values)
