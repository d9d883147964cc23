"""The rule against a model that certainly cannot start on its GPUs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from infersweep.orchestrator.lint.subject import Subject


def unfit(subjects: Sequence[Subject]) -> Iterator[tuple[Subject, str]]:
    """A search leaves such servers out, with their twins, as long as it has another."""
    recipes = defaultdict(list)
    for subject in subjects:
        recipes[subject.file.family].append((subject, _obstacle(subject)))
    for own in recipes.values():
        loads = [(each, why) for each, why in own if each.situation.kind == "benchmark"]
        goes_on = own[0][0].recipe.search and not all(why for _, why in loads)
        left_out = {_server(each) for each, why in loads if why and goes_on}
        yield from ((each, why) for each, why in own if why and _server(each) not in left_out)


def _obstacle(subject: Subject) -> str:
    loads = {draft.demand.name: draft for draft in subject.drafts}.values()
    return next(filter(None, (draft.sized.obstacle for draft in loads)), "")


def _server(subject: Subject) -> str:
    return subject.drafts[0].label
