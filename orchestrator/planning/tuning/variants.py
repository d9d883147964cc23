"""A recipe with some keys changed: as a draft to check, and as the jobs of a running search."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from infersweep.orchestrator.inputs import document
from infersweep.orchestrator.inputs.errors import Where
from infersweep.orchestrator.inputs.sections import validate
from infersweep.orchestrator.model.coordinates import Coordinates
from infersweep.orchestrator.model.plan import Job, Point
from infersweep.orchestrator.model.tuning import Tweak
from infersweep.orchestrator.planning.drafts import Demands, Draft, make_drafts
from infersweep.orchestrator.planning.planner import plan_drafts
from infersweep.orchestrator.planning.recipe_text import with_pace
from infersweep.orchestrator.planning.servers import Launcher
from infersweep.orchestrator.recipe.axes import axis_of
from infersweep.orchestrator.recipe.cells import Cell, Choice
from infersweep.orchestrator.recipe.changes import KeyChange, changed
from infersweep.orchestrator.recipe.cluster import Cluster
from infersweep.orchestrator.recipe.loader import check_topology
from infersweep.orchestrator.recipe.schema import Recipe, RecipeFile
from infersweep.orchestrator.recipe.settings import normalise


@dataclass(frozen=True)
class Seed:
    """What a run keeps of a listed server, so that its variants need none of the user's files.

    Its `recipe` lacks only a pace. `release` is the engine's, if that is known.
    """

    recipe: str
    demands: Demands
    release: str | None = None


def choices_of(tweaks: Iterable[Tweak], where: Where) -> list[Choice]:
    changes = (KeyChange(key, document.parse(f"[{value}]", where), where) for key, value in tweaks)
    return [choice for each in changes for choice in axis_of(each, None, sys.maxsize).values[0]]


def varied(draft: Draft, choices: Sequence[Choice]) -> Draft:
    """The draft of a recipe with one topology, with these changes."""
    file = _changed(draft.file, choices)
    situation = replace(draft.situation, recipe=file.recipe, topology=file.recipe.topologies[0])
    launch = Launcher(file, draft.sizer.cluster).launch(situation, 0)
    return replace(draft, file=file, situation=situation, launch=launch)


def _changed(file: RecipeFile, choices: Sequence[Choice]) -> RecipeFile:
    root = file.document
    for choice in choices:
        root = changed(root, choice.steps, choice.value, choice.where)
    release = {"engine_version": file.recipe.engine_version}
    cell = file.cell or Cell(object(), 0, ())
    file = replace(
        file,
        recipe=validate(Recipe, root).model_copy(update=release),
        document=root,
        cell=replace(cell, choices=(*cell.choices, *choices)),
    )
    check_topology(file, 0)
    return file


def plan_variant(
    seed: Seed, tweaks: Sequence[Tweak], listed: Job, first: Point, cluster: Cluster
) -> tuple[list[Draft], list[Job]]:
    """The load's draft and job, and then those of its twins.

    `first` is the point of the `listed` job that the variant is to begin with.
    """
    where = Where(listed.source)
    root = normalise(document.parse(with_pace(seed.recipe, first.pace), where))
    recipe = validate(Recipe, root).model_copy(update={"engine_version": seed.release})
    file = _changed(RecipeFile(listed.source, recipe, root), choices_of(tweaks, where))
    drafts = make_drafts([file], cluster, known=seed.demands)
    sizes = recipe.topologies[0].label, file.recipe.topologies[0].label
    planned = plan_drafts(drafts, cluster, isolate=False)
    jobs = (*planned.jobs, *planned.reserve)
    return drafts, [_named_after(first.coordinates[0], job, *sizes) for job in jobs]


def _named_after(listed: Coordinates, job: Job, old_sizes: str, new_sizes: str) -> Job:
    """It has the listed server's label and matrix values, and then its own."""
    is_a_load = job.kind == "benchmark"
    server = (
        new_sizes + listed.server.removeprefix(old_sizes) + job.topology.removeprefix(new_sizes)
    )
    label = server + listed.topology.removeprefix(listed.server) * is_a_load
    matrix = [each for each in listed.matrix if is_a_load or not each[0].startswith("workloads.")]

    def renamed(at: Coordinates) -> Coordinates:
        return replace(at, topology=label, matrix=(*matrix, *at.matrix), written=listed.written)

    points = (replace(p, coordinates=tuple(map(renamed, p.coordinates))) for p in job.points)
    return replace(job, topology=label, points=tuple(points), is_variant=is_a_load)
