"""Settings that nearly all recipes of a model have, and one lacks."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from infersweep.orchestrator.lint.subject import Subject

MIN_SIBLINGS = 3
NEARLY_ALL = 0.9


def _settings(subject: Subject) -> set[str]:
    """A flag counts as set whichever way it is set."""
    names = {name for worker in subject.workers for name in (*worker.args, *worker.env)}
    return {name.removeprefix("no-") for name in names}


def lacking(subjects: Sequence[Subject]) -> Iterator[tuple[Subject, str]]:
    """Siblings serve one model on one engine, in one manner, under one type of load."""
    families: dict[object, dict[str, tuple[Subject, set[str]]]] = defaultdict(dict)
    for subject in subjects:
        recipe, situation = subject.recipe, subject.situation
        if situation.kind == "benchmark" and not subject.is_hollow:
            manner = subject.launch.router, len(situation.topology.shape.workers)
            family = recipe.model.id, recipe.engine, manner, subject.has_load("fixed")
            key = f"{subject.file.source} {recipe.name}"
            families[family].setdefault(key, (subject, set()))[1].update(_settings(subject))
    for members in families.values():
        others = len(members) - 1
        counts = Counter(name for _, names in members.values() for name in names)
        usual = [name for name, count in counts.items() if count >= NEARLY_ALL * others]
        for subject, names in members.values() if others >= MIN_SIBLINGS else ():
            for name in sorted(set(usual) - names):
                yield (
                    subject,
                    f"`{name}` is set by {counts[name]} of its {others} siblings, but not here",
                )
