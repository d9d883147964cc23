"""Pairs the points of two sets of results, and says how the settings of a pair differ."""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterator, Mapping

from infersweep.orchestrator.results.rows import Row
from infersweep.orchestrator.runs.provenance import tidy
from infersweep.orchestrator.runs.secrets import hidden

# One row of each point, by its key.
Points = Mapping[str, Row]
# What two points must share. None leaves a point out.
Trait = Callable[[Row], Hashable | None]
# By the word for each, and the row's attribute.
_DESCRIPTIONS = {
    **{name: name for name in ("recipe", "topology", "workload", "lengths", "concurrency")},
    **{"model": "model_name", "system": "system", "variant": "variant"},
}
# Where one side lacks these, they were only not known.
_LEARNED = ("image digest", "engine version", "recipe commit")


def match(base: Points, new: Points) -> dict[str, str]:
    """Maps keys of `base` to keys of `new`. Each rule pairs what earlier rules have left."""
    shared = {row.recipe for row in base.values()} & {row.recipe for row in new.values()} - {""}

    def of_another_recipe(trait: Trait) -> Trait:
        return lambda row: None if row.recipe in shared else trait(row)

    pairs: dict[str, str] = {}

    def pair(trait: Trait, fit: Callable[[Row, Row], bool] = lambda a, b: True) -> None:
        taken = set(pairs.values())
        olds = _by(trait, {key: row for key, row in base.items() if key not in pairs})
        news = _by(trait, {key: row for key, row in new.items() if key not in taken})
        for value in olds.keys() & news.keys():
            a, b = olds[value], news[value]
            # Several on a side are ambiguous, unless they are names for one measurement.
            if _are_alike(a) and _are_alike(b) and fit(a[0], b[0]):
                pairs.update((x.key, y.key) for x, y in zip(a, b, strict=False))

    # A name is the user's word that the question is the same, whatever else has changed.
    pair(lambda row: _coordinates(row) if row.named else None)
    # The very same experiment: it was renamed, or its label changed as a sibling came or went.
    pair(lambda row: (_coordinates(row), row.experiment) if row.experiment else None)
    pair(lambda row: row.experiment or None)
    pair(lambda row: _coordinates(row))
    pair(
        of_another_recipe(
            lambda row: (row.model_name, row.system, row.topology, row.workload, row.place)
        )
    )
    # Published rows have no names, only sizes and lengths.
    pair(of_another_recipe(lambda row: (description(row), row.is_staggered)), _may_be_one)
    return pairs


def _coordinates(row: Row) -> Hashable:
    """The mocker's numbers never answer the same question as an engine's."""
    if not row.recipe:
        return row.key
    return row.recipe, row.topology, row.workload, row.place, row.simulated


def _by(trait: Trait, points: Points) -> dict[Hashable, list[Row]]:
    found = defaultdict(list)
    for row in points.values():
        if (value := trait(row)) is not None:
            found[value].append(row)
    return found


def _are_alike(rows: list[Row]) -> bool:
    return len({row.experiment or row.key for row in rows}) == 1


def _may_be_one(a: Row, b: Row) -> bool:
    """Two names, or two labels of what differs, say that two topologies are not."""
    return not (a.recipe and b.recipe) or a.topology == b.topology or a.named != b.named


def description(row: Row) -> Hashable:
    """All that a published row says of its point."""
    return (
        row.model_name,
        tidy(row.system),
        row.variant,
        row.layout,
        row.lengths or row.workload,
        row.place,
    )


def differences(old: Row, new: Row, ignoring: Container[str] = ()) -> Iterator[str]:
    if old.recipe and new.recipe:
        for word, name in _DESCRIPTIONS.items():
            if (was := getattr(old, name)) != (now := getattr(new, name)) and word not in ignoring:
                yield f"{word}: {was or 'unset'} -> {now or 'unset'}"
    yield from changed_settings(old.settings, new.settings)


def changed_settings(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[str]:
    both_runs = "load" in old and "load" in new  # InferenceX's rows have only the image.
    names = old.keys() | new.keys() if both_runs else {"image"} if old and new else set()
    for name in sorted(names) if old != new else ():
        was, now = (facts.get(name, "unset") for facts in (old, new))
        if was != now and (name not in _LEARNED or (name in old and name in new)):
            was, now = (hidden(name.rpartition(" ")[2], value) for value in (was, now))
            yield f"{name}: {was} -> {now}"
