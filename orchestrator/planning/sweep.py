"""From what is asked for to a planned sweep."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from infersweep.backends.errors import swallowing
from infersweep.orchestrator.inputs.errors import InputError, Problem, collecting
from infersweep.orchestrator.model.coordinates import Coordinates
from infersweep.orchestrator.model.plan import Job, Point
from infersweep.orchestrator.planning.commits import snapshot
from infersweep.orchestrator.planning.drafts import Draft, make_drafts
from infersweep.orchestrator.planning.options import SweepOptions
from infersweep.orchestrator.planning.planner import make_plan, plan_drafts, without
from infersweep.orchestrator.planning.selection import Selection, parse_selection
from infersweep.orchestrator.planning.tuning.knobs import Tryout, tryouts_of
from infersweep.orchestrator.recipe.cluster import Cluster, load_cluster
from infersweep.orchestrator.recipe.loader import load_recipes
from infersweep.orchestrator.recipe.rehearsal import rehearsal
from infersweep.orchestrator.recipe.schema import RecipeFile

# The engine's release for a recipe, by its `release_key`.
Releases = Mapping[tuple[str, str], str]


@dataclass(frozen=True)
class Outline:
    """A sweep as far as the linter needs it. `tryouts` stand for the values of its tunings."""

    files: Sequence[RecipeFile]
    cluster: Cluster
    selection: Selection
    drafts: Sequence[Draft]
    tryouts: Sequence[Tryout]

    @property
    def written(self) -> list[Draft]:
        """The drafts, and one for each value that a tuning lists."""
        return [*self.drafts, *(each.draft for each in self.tryouts if each.is_listed)]


@dataclass(frozen=True)
class Sweep(Outline):
    """A planned sweep. `repeats` counts the load points that are the same as an earlier one.

    With `only_changes`, it lacks the points that an earlier commit had. The twins in `reserve` run
    only for a server with the best point. `refused` names the tryouts that an engine has refused.
    """

    jobs: Sequence[Job]
    replan: Callable[[Releases], "Sweep"] | None = None
    repeats: int = 0
    only_changes: bool = False
    reserve: Sequence[Job] = ()
    refused: Container[object] = ()

    @cached_property
    def _by_name(self) -> dict[Coordinates, Draft]:
        return {draft.coordinates: draft for draft in reversed(self.drafts)}

    def draft_of(self, point: Point) -> Draft:
        return self._by_name[point.coordinates[0]]

    def obstacle_of(self, job: Job) -> str:
        """Why its server certainly cannot start under any of its loads. A search leaves it out."""
        loads = {point.measure: point for point in job.points}.values()
        found = [self.draft_of(point).sized.obstacle for point in loads]
        return found[0] if found and all(found) else ""

    @property
    def startable(self) -> list[Job]:
        return [job for job in self.jobs if not self.obstacle_of(job)]

    @property
    def as_written(self) -> list[Job]:
        """The jobs that can start, and one for each value that a tuning lists."""
        return [*self.startable, *self.jobs_of(each for each in self.tryouts if each.is_listed)]

    def jobs_of(self, tryouts: Iterable[Tryout]) -> list[Job]:
        """They are only for checks, and never run."""
        drafts = (each.draft for each in tryouts if not each.draft.sized.obstacle)
        return [job for draft in drafts for job in plan_drafts([draft], self.cluster, False).jobs]


def outline_sweep(options: SweepOptions, problems: list[Problem] | None = None) -> Outline:
    """Given `problems`, what is wrong with one recipe is noted there, and the others go on."""
    kinds = [options.kind, options.twins_only and "eval", options.no_twins and "benchmark"]
    selection = parse_selection(
        concurrency=options.concurrency,
        shapes=options.shapes or (),
        workloads=options.workloads or (),
        only_concurrency=options.only_concurrency,
        kinds=[kind for kind in kinds if kind],
        isolate=options.isolate,
        request_rate=options.request_rate,
    )
    files = load_recipes(options.recipes, options.changes, problems, options.matrix or ())
    if not files:
        raise InputError(*problems or ())
    cluster = load_cluster(options.cluster, files[0].recipe.gpus_per_node)
    if options.rehearse:
        files, cluster = [rehearsal(file) for file in files], _for_rehearsal(cluster)
    return _outline(files, cluster, selection, problems)


def _outline(
    files: Sequence[RecipeFile],
    cluster: Cluster,
    selection: Selection,
    problems: list[Problem] | None = None,
) -> Outline:
    drafts, tryouts = make_drafts(files, cluster, selection, problems), list[Tryout]()
    with collecting(problems):
        tryouts += tryouts_of(drafts, selection)
    return Outline(files, cluster, selection, drafts, tryouts)


def plan_sweep(options: SweepOptions) -> Sweep:
    """Planning again starts from the recipes as they were read, whatever becomes of their files."""
    read = outline_sweep(options)

    def planned(releases: Releases | None) -> Sweep:
        outline = read
        if releases:
            outline = _outline(_following(read.files, releases), read.cluster, read.selection)
        plan = plan_drafts(outline.drafts, outline.cluster, options.isolate)
        if (ref := options.changed_since) is not None:
            plan = without(plan, _ids_at(ref, options, outline, releases))
        sweep = Sweep(**vars(outline), jobs=plan.jobs, replan=planned, repeats=plan.repeats)
        return replace(sweep, only_changes=ref is not None, reserve=plan.reserve)

    return planned(None)


def _following(files: Sequence[RecipeFile], releases: Releases | None) -> list[RecipeFile]:
    """What a recipe says itself stays."""

    def follow(file: RecipeFile) -> RecipeFile:
        version = file.recipe.engine_version or (releases or {}).get(file.release_key)
        return replace(file, recipe=file.recipe.model_copy(update={"engine_version": version}))

    return list(map(follow, files) if releases else files)


def _for_rehearsal(cluster: Cluster) -> Cluster:
    """The mocker is installed beside infersweep, and not with the engine."""
    return cluster.model_copy(update={"engine_python": None})


def _ids_at(
    ref: str, options: SweepOptions, outline: Outline, releases: Releases | None
) -> set[str]:
    """What could not be planned then counts as new."""
    ids: set[str] = set()
    sources = list(dict.fromkeys(file.source for file in outline.files))
    unfiltered = Selection(
        outline.selection.concurrency, request_rate=outline.selection.request_rate
    )
    with snapshot(ref, sources) as then:
        profile = options.cluster
        if isinstance(profile, str) and Path(profile).is_file():
            profile = then.name(profile)
        for source in sources:
            with swallowing(InputError, doing=f"planning {source} as it was at {ref}"):
                old = load_recipes([then.name(source)], options.changes, None, options.matrix or ())
                old = _following(list(map(then.at_home, old)), releases)
                cluster = load_cluster(profile, old[0].recipe.gpus_per_node)
                if options.rehearse:
                    old, cluster = list(map(rehearsal, old)), _for_rehearsal(cluster)
                jobs = make_plan(old, cluster, unfiltered).jobs
                ids.update(point.id for job in jobs for point in job.points)
    return ids
