"""Topologies, workloads and concurrencies become points, and points that launch alike a job."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from infersweep.orchestrator.cluster import Cluster
from infersweep.orchestrator.inputs.errors import Problem, Where, refuse, suggest
from infersweep.orchestrator.planning import tasks, workloads
from infersweep.orchestrator.planning.identity import digest
from infersweep.orchestrator.planning.layers import Situation
from infersweep.orchestrator.planning.plan import Deadlines, Gates, Job, Point
from infersweep.orchestrator.planning.selection import Selection
from infersweep.orchestrator.planning.servers import Launch, Launcher, pools_of
from infersweep.orchestrator.planning.workloads import Demand
from infersweep.orchestrator.recipe.schema import RecipeFile

MAX_POINTS = 100_000
ENDPOINT_STARTUP_SECONDS = 30.0


@dataclass(frozen=True)
class Plan:
    """`repeats` counts the load points that were left out because an earlier one is the same."""

    jobs: tuple[Job, ...]
    repeats: int = 0


def make_plan(
    files: Sequence[RecipeFile], cluster: Cluster, selection: Selection | None = None
) -> Plan:
    selection = selection or Selection()
    _check_size(files, selection)
    jobs: list[Job] = []
    seen: set[str] = set()
    repeats = 0
    for file in files:
        launcher = Launcher(file, cluster)
        groups: dict[object, tuple[Job, list[Point]]] = {}
        for index, situation, demand, measure in _situations(file, selection):
            launch = launcher.launch(situation, index)
            point_id = digest(launch.key, measure, situation.concurrency)
            if point_id in seen:
                repeats += situation.kind == "benchmark"
                continue
            seen.add(point_id)
            key = point_id if selection.isolate else (launch.key, situation.kind)
            if key not in groups:
                groups[key] = _job(file, index, situation, launch, launcher.router), []
            # A simulated model's answers are random, so no score is asked of it.
            unscored = launch.server.simulated and situation.kind == "eval"
            gates = Gates(max_empty_rate=1) if unscored else demand.gates
            groups[key][1].append(
                Point(point_id, demand.name, situation.concurrency, demand.load, measure, gates)
            )
        ordered = sorted(groups.values(), key=lambda group: group[0].kind)
        jobs += [_with_points(job, points) for job, points in ordered]
    _check_filters(jobs, files, selection)
    return Plan(tuple(jobs), repeats)


def _situations(
    file: RecipeFile, selection: Selection
) -> Iterator[tuple[int, Situation, Demand, str]]:
    """For each selected point: its topology's index, its situation, its load and that's digest."""
    recipe = file.recipe
    demands = {name: workloads.demand(file, name) for name in recipe.workloads}
    evals = list(tasks.demands(file))
    measures = {id(demand): digest(demand.load) for demand in (*demands.values(), *evals)}
    for index, topology in enumerate(recipe.topologies):
        own = [demands[name] for name in topology.workloads or demands]
        concurrencies = selection.concurrency or topology.concurrency
        points = [
            (Situation(recipe, topology, demand, concurrency, "benchmark", demand.context), demand)
            for demand in own
            for concurrency in concurrencies
        ]
        longest = max(own, key=lambda demand: demand.context or math.inf)
        for demand in evals:
            context = longest.context and max(longest.context, demand.context or 0)
            twin = Situation(recipe, topology, longest, concurrencies[-1], "eval", context)
            points.append((twin, demand))
        for situation, demand in points:
            shape = str(topology.shape)
            if selection.admits(shape, demand.name, situation.concurrency, situation.kind):
                yield index, situation, demand, measures[id(demand)]


def _job(file: RecipeFile, index: int, situation: Situation, launch: Launch, router: str) -> Job:
    recipe, topology = file.recipe, situation.topology
    deadlines = Deadlines(**dict(recipe.timeouts))
    if recipe.endpoint and "startup" not in recipe.timeouts.model_fields_set:
        deadlines = replace(deadlines, startup=ENDPOINT_STARTUP_SECONDS)
    blockers = []
    if launch.server.entry is None:
        message = f"nothing spreads the load over the workers of {topology.shape}; add a `router`"
        blockers.append(Problem(file.where("topologies", index), message))
    return Job(
        id="",
        recipe=recipe.name,
        source=file.source,
        kind=situation.kind,
        shape=str(topology.shape),
        topology=topology.label,
        model=recipe.model.id,
        precision=recipe.model.precision,
        engine=recipe.engine,
        router=router,
        image=recipe.image,
        pools=pools_of(topology),
        server=launch.server,
        points=(),
        deadlines=deadlines,
        blockers=tuple(blockers),
    )


def _with_points(job: Job, points: list[Point]) -> Job:
    kind = "-twin" if job.kind == "eval" else ""
    name = f"{job.shape}{kind}-{digest([point.id for point in points])[:10]}"
    return replace(job, id=name, points=tuple(points))


def _check_size(files: Sequence[RecipeFile], selection: Selection) -> None:
    total = 0
    for file in files:
        recipe = file.recipe
        for index, topology in enumerate(recipe.topologies):
            concurrencies = selection.concurrency or topology.concurrency
            total += len(concurrencies) * len(topology.workloads or recipe.workloads)
            total += len(recipe.eval.tasks) if recipe.eval else 0
            if total > MAX_POINTS:
                message = f"the sweep is over the limit of {MAX_POINTS:,} points; split it"
                raise refuse(file.where("topologies", index), message)


def _check_filters(jobs: Sequence[Job], files: Sequence[RecipeFile], selection: Selection) -> None:
    """A misspelt filter must not quietly shrink a sweep."""
    recipes = [file.recipe for file in files]
    shapes = {str(topology.shape) for recipe in recipes for topology in recipe.topologies}
    names = {name for recipe in recipes for name in recipe.workloads}
    if selection.workloads:
        names |= {demand.name for file in files for demand in tasks.demands(file)}
    for option, typed, known in (
        ("--shape", selection.shapes, shapes),
        ("--workload", selection.workloads, names),
    ):
        for name in typed:
            if name not in known:
                raise refuse(Where(option), f"no recipe has `{name}`; {suggest(name, known)}")
    if not jobs:
        raise refuse(Where(files[0].source), "the filters leave no point; loosen them")
