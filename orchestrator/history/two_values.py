"""Two values of one key within a run, or two of its topologies, side by side."""

import bisect
import json
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from infersweep.orchestrator.history.regression import gate
from infersweep.orchestrator.history.regression.comparison import Comparison, Ratio
from infersweep.orchestrator.history.regression.expected import Expected
from infersweep.orchestrator.history.regression.matching import Points
from infersweep.orchestrator.inputs.errors import Where, refuse, suggest
from infersweep.orchestrator.model.metrics import INTERACTIVITY, THROUGHPUT
from infersweep.orchestrator.results.points import frontier_of, medians
from infersweep.orchestrator.results.rows import Row

TOPOLOGY = "topology"
# What a topology may set for itself, and so differs with no matrix too.
_OF_A_TOPOLOGY = (TOPOLOGY, "engine", "image")


def compare_values(
    rows: Sequence[Row], key: str, values: Sequence[str], expected: Expected
) -> Comparison:
    """The first value is the baseline. With no values, the key has to have just two."""
    key = _key_called(key, rows)
    sides = _sides_of(rows, key, values)
    if len(chosen := list(values or sides)) != 2 or chosen[0] == chosen[1]:
        message = f"name two of the values of `{key}`, the baseline first: {', '.join(sides)}"
        raise refuse(Where("--values"), message)
    for value in (value for value in chosen if value not in sides):
        known = _sides_of(rows, key)
        raise refuse(Where("--values"), f"`{key}` was never {value}; {suggest(value, known)}")
    base, new = (sides[value] for value in chosen)
    gate.require_images_ran(base, new, Where("--key"))
    pairing = partial(pairs_across, key)
    found = gate.compare(
        base, new, expected=expected, final=True, pairing=pairing, ignoring=[TOPOLOGY]
    )
    return replace(
        found,
        changed=tuple(dict.fromkeys((f"{key}: {' -> '.join(chosen)}", *found.changed))),
        baseline=f"{key}={chosen[0]}",
        sides=tuple(chosen if key in (TOPOLOGY, "engine") else (f"{key}={x}" for x in chosen)),
        releases=tuple(map(_releases, (base, new))),
        ratios=tuple(_at_each_pace(key, base, new)),
        at_equal_intvty=tuple(at_equal_intvty(base, new)),
    )


def _key_called(typed: str, rows: Sequence[Row]) -> str:
    """A flag may go by its own name. Of keys that change together, the first will do."""
    keys = [*dict.fromkeys(name for row in rows for name in row.matrix), *_OF_A_TOPOLOGY]
    wanted = typed.partition(",")[0].strip()
    alike = [x for x in keys if f".{x}".replace("_", "-").endswith(f".{wanted}".replace("_", "-"))]
    if wanted not in keys and len(alike) != 1:
        hint = suggest(typed, keys)
        raise refuse(Where("--key"), f"`{typed}` is no key of the run's matrix; {hint}")
    return wanted if wanted in keys else alike[0]


def _sides_of(rows: Sequence[Row], key: str, wanted: Sequence[str] = ()) -> dict[str, list[Row]]:
    """The rows of each value. A topology goes by its name alone, or by a label that is `wanted`."""
    sides, is_varied = defaultdict(list), any(key in row.matrix for row in rows)
    for row in rows:
        if key == TOPOLOGY:
            labels = (x for x in (row.topology, row.server) if x in wanted)
            sides[next(labels, _name_of(row))].append(row)
        elif key in row.matrix:
            sides[as_typed(row.matrix[key])].append(row)
        elif not is_varied and (value := getattr(row, key) or row.settings.get(f"unused {key}")):
            sides[value].append(row)
    return sides


def _name_of(row: Row) -> str:
    """Its label, without what a matrix has added to it."""
    words = row.server.split(" ")
    keys = {part for key in row.matrix for part in key.replace("_", "-").split(".")}
    added = (n for n, x in enumerate(words) if "=" in x and _last_step(x) in keys)
    return " ".join(words[: next(added, None)])


def _last_step(setting: str) -> str:
    return setting.partition("=")[0].rpartition(".")[2].replace("_", "-")


def as_typed(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _releases(rows: Sequence[Row]) -> str:
    said = (
        f"{row.release} with {row.model_name} on {row.hardware}" for row in rows if row.measured
    )
    return "; ".join(dict.fromkeys(said))


def _facts(row: Row) -> Mapping[str, Hashable]:
    return {"": row.written, **{key: as_typed(value) for key, value in row.matrix.items()}}


def pairs_across(key: str, base: Points, new: Points) -> dict[str, str]:
    """Pairs points that differ in that key, and in those that change together with it.

    Old runs tell topologies apart only by label.
    """
    before, after = (
        {x for row in side.values() for x in _facts(row).items()} for side in (base, new)
    )
    held = {name for name, _ in before & after} - {key}

    def place(row: Row) -> Hashable:
        others = frozenset(pair for pair in _facts(row).items() if pair[0] in held)
        sizes = key != TOPOLOGY and key not in row.matrix and row.layout
        return row.recipe if key != TOPOLOGY else "", row.workload, row.place, others, sizes

    rivals = defaultdict(list)
    for row in new.values():
        rivals[place(row)].append(row)
    fits = [
        (len({*old.topology.split()} ^ {*now.topology.split()}), old.key, now.key)
        for old in base.values()
        for now in rivals[place(old)]
    ]
    pairs: dict[str, str] = {}
    taken: set[str] = set()
    for _, old_key, new_key in sorted(fits, key=lambda fit: fit[0]):
        if old_key not in pairs and new_key not in taken:
            pairs[old_key] = new_key
            taken.add(new_key)
    return pairs


def _loads(rows: Sequence[Row]) -> dict[str, Row]:
    """Those with no result are there too, so that none takes their place in a pair."""
    points = sorted(medians(rows), key=lambda row: row.status == "ok")
    return {row.key: row for row in points if not row.is_twin}


def _at_each_pace(key: str, base: Sequence[Row], new: Sequence[Row]) -> Iterator[Ratio]:
    before, after = _loads(base), _loads(new)
    pairs = [(before[a], after[b]) for a, b in pairs_across(key, before, after).items()]
    has_several = len({(now.recipe, now.topology) for _, now in pairs}) > 1
    for old, now in sorted(pairs, key=lambda pair: pair[1].number):
        ratios = [_ratio(old, now, name) for name in (THROUGHPUT, INTERACTIVITY, "median_ttft")]
        if ratios[0] and old.kept_up and now.kept_up:
            shared = [word for word in now.topology.split() if word in old.topology.split()]
            what = " ".join([*shared * has_several, now.workload])
            figures = old.metrics[THROUGHPUT], now.metrics[THROUGHPUT], ratios[0]
            yield Ratio(what, *figures, str(now.pace), None, *ratios[1:])


def _ratio(old: Row, new: Row, metric: str) -> float | None:
    before, after = old.metrics.get(metric), new.metrics.get(metric)
    return after / before if before and after else None


def at_equal_intvty(base: Sequence[Row], new: Sequence[Row]) -> Iterator[Ratio]:
    """For each workload, at each point of either frontier that lies where the two overlap."""
    before, after = _frontiers(base), _frontiers(new)
    for workload in (name for name in before if name in after):
        frontiers = before[workload], after[workload]
        low, high = max(own[0][0] for own in frontiers), min(own[-1][0] for own in frontiers)
        for speed in sorted({x for own in frontiers for x, _ in own if low <= x <= high}):
            old, now = (_read_off(own, speed) for own in frontiers)
            yield Ratio(workload, old, now, now / old, intvty=speed)


def _frontiers(rows: Sequence[Row]) -> dict[str, list[tuple[float, float]]]:
    """Each workload's interactivities, upwards, with their throughputs."""
    loads = defaultdict(list)
    for row in _loads(rows).values():
        if row.metrics.get(INTERACTIVITY) and row.metrics.get(THROUGHPUT):
            loads[row.workload, row.lengths, row.traffic].append(row)
    names = [name for name, *_ in loads]
    found = {}
    for (name, *_), own in loads.items():
        places = {(x.metrics[INTERACTIVITY], x.metrics[THROUGHPUT]) for x in frontier_of(own)}
        told = own[0].topology.removeprefix(own[0].server) * (names.count(name) > 1)
        if places:
            found[name + told] = sorted(places)
    return found


def _read_off(frontier: Sequence[tuple[float, float]], speed: float) -> float:
    """Between two points, a frontier is taken to be straight."""
    right = bisect.bisect_left(frontier, (speed,))
    (x0, y0), (x1, y1) = frontier[max(0, right - 1)], frontier[right]
    return y1 if x1 == speed else y0 + (y1 - y0) * (speed - x0) / (x1 - x0)
