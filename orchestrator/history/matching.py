"""Which point of one set of results answers the same question as which of another."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping

from infersweep.orchestrator.history.samples import Sample
from infersweep.orchestrator.runs.provenance import tidy

# One sample of each point, by its key.
Points = Mapping[str, Sample]
# What two points must share. None leaves a point out.
Trait = Callable[[Sample], Hashable | None]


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
