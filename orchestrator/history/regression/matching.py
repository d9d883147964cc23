"""Pairs the points of two sets of results, and says how the settings of a pair differ."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping

from infersweep.orchestrator.history.samples import Sample
from infersweep.orchestrator.runs.provenance import tidy
from infersweep.orchestrator.runs.secrets import hidden

# One sample of each point, by its key.
Points = Mapping[str, Sample]
# What two points must share. None leaves a point out.
Trait = Callable[[Sample], Hashable | None]
_DESCRIPTIONS = (
    *("recipe", "topology", "workload", "lengths"),
    *("concurrency", "model", "system", "variant"),
)
# Where one side lacks these, they were only not known.
_LEARNED = ("image digest", "engine version", "recipe commit")


def match(base: Points, new: Points) -> dict[str, str]:
    """For a key of `base`, the key of `new`. Each rule pairs what the rules before it have left."""
    shared = {s.recipe for s in base.values()} & {s.recipe for s in new.values()} - {""}

    def of_another_recipe(trait: Trait) -> Trait:
        return lambda s: None if s.recipe in shared else trait(s)

    pairs: dict[str, str] = {}

    def pair(trait: Trait, fit: Callable[[Sample, Sample], bool] = lambda a, b: True) -> None:
        taken = set(pairs.values())
        olds = _by(trait, {key: s for key, s in base.items() if key not in pairs})
        news = _by(trait, {key: s for key, s in new.items() if key not in taken})
        for value in olds.keys() & news.keys():
            a, b = olds[value], news[value]
            # Several on a side are ambiguous, unless they are names for one measurement.
            if _are_alike(a) and _are_alike(b) and fit(a[0], b[0]):
                pairs.update((x.key, y.key) for x, y in zip(a, b, strict=False))

    # A name is the user's word that the question is the same, whatever else has changed.
    pair(lambda s: s.coordinates if s.named else None)
    # The very same experiment: it was renamed, or its label changed as a sibling came or went.
    pair(lambda s: (s.coordinates, s.experiment) if s.experiment else None)
    pair(lambda s: s.experiment or None)
    pair(lambda s: s.coordinates)
    pair(of_another_recipe(lambda s: (s.model, s.system, s.topology, s.workload, s.pace)))
    # Published rows have no names, only sizes and lengths.
    pair(of_another_recipe(_description), _may_be_one)
    return pairs


def _by(trait: Trait, points: Points) -> dict[Hashable, list[Sample]]:
    found = defaultdict(list)
    for sample in points.values():
        if (value := trait(sample)) is not None:
            found[value].append(sample)
    return found


def _are_alike(samples: list[Sample]) -> bool:
    return len({sample.experiment or sample.key for sample in samples}) == 1


def _may_be_one(a: Sample, b: Sample) -> bool:
    """Two names, or two labels of what differs, say that two topologies are not."""
    return not (a.recipe and b.recipe) or a.topology == b.topology or a.named != b.named


def _description(s: Sample) -> Hashable:
    return (
        s.model,
        tidy(s.system),
        s.variant,
        s.sizes or s.topology,
        s.lengths or s.workload,
        s.pace,
        s.staggered,
    )


def of_samples(old: Sample, new: Sample) -> Iterator[str]:
    if old.recipe and new.recipe:
        for name in _DESCRIPTIONS:
            if (was := getattr(old, name)) != (now := getattr(new, name)):
                yield f"{name}: {was or 'unset'} -> {now or 'unset'}"
    yield from of_facts({**old.settings, **old.origin}, {**new.settings, **new.origin})


def of_facts(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[str]:
    both_runs = "load" in old and "load" in new  # InferenceX's rows have only the image.
    names = old.keys() | new.keys() if both_runs else {"image"} if old and new else set()
    for name in sorted(names) if old != new else ():
        was, now = (facts.get(name, "unset") for facts in (old, new))
        if was != now and (name not in _LEARNED or (name in old and name in new)):
            was, now = (hidden(name.rpartition(" ")[2], value) for value in (was, now))
            yield f"{name}: {was} -> {now}"
