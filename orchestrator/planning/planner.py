"""Topologies, workloads and concurrencies become points, and points that launch alike a job."""

import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field, replace

from infersweep.orchestrator.cluster import Cluster
from infersweep.orchestrator.inputs.errors import Problem, Where, refuse, suggest
from infersweep.orchestrator.inputs.targets import parse_target
from infersweep.orchestrator.planning import tasks, workloads
from infersweep.orchestrator.planning.identity import digest
from infersweep.orchestrator.planning.layers import Situation
from infersweep.orchestrator.planning.plan import Deadlines, Job, Point, Stop
from infersweep.orchestrator.planning.selection import Selection
from infersweep.orchestrator.planning.servers import Launch, Launcher, pools_of
from infersweep.orchestrator.planning.workloads import Demand
from infersweep.orchestrator.recipe.schema import RecipeFile
from infersweep.runners.launch import Deployment

MAX_POINTS = 100_000
ENDPOINT_STARTUP_SECONDS = 30.0


@dataclass(frozen=True)
class Origin:
    """What a job was made from: its topology's index, and each point's situation and demand."""

    file: RecipeFile
    index: int
    deployment: Deployment | None
    situations: list[Situation] = field(default_factory=list)
    demands: list[Demand] = field(default_factory=list)


@dataclass(frozen=True)
class Plan:
    """`repeats` counts the load points that were left out because an earlier one is the same.

    `origins` has every recipe's jobs whole, so that each is linted whatever it repeats.
    """

    jobs: tuple[Job, ...]
    repeats: int = 0
    origins: tuple[tuple[Job, Origin], ...] = ()


def make_plan(
    files: Sequence[RecipeFile], cluster: Cluster, selection: Selection | None = None
) -> Plan:
    selection = selection or Selection()
    _check_size(files, selection)
    origins = [each for file in files for each in _jobs(file, cluster, selection)]
    jobs: list[Job] = []
    seen: set[str] = set()
    repeats = 0
    for job, _ in origins:
        new = {point.id: point for point in job.points if point.id not in seen}
        seen.update(new)
        repeats += len(job.points) - len(new) if job.kind == "benchmark" else 0
        jobs += [with_points(job, list(new.values()))] if new else []
    _check_filters(jobs, files, selection)
    return Plan(tuple(jobs), repeats, tuple(origins))


def without(plan: Plan, ids: Container[str]) -> Plan:
    left = ((job, [point for point in job.points if point.id not in ids]) for job in plan.jobs)
    return replace(plan, jobs=tuple(with_points(job, points) for job, points in left if points))


def _jobs(file: RecipeFile, cluster: Cluster, selection: Selection) -> Iterator[tuple[Job, Origin]]:
    launcher = Launcher(file, cluster)
    groups: dict[object, tuple[Job, Origin, list[Point]]] = {}
    for index, situation, demand, measure in _situations(file, selection):
        launch, concurrency = launcher.launch(situation, index), situation.concurrency
        point_id = digest(launch.key, measure, concurrency)
        key = (
            point_id
            if selection.isolate
            else (launch.key, situation.kind, *situation.topology.missing)
        )
        if key not in groups:
            job = _job(file, index, situation, launch, launcher.router)
            job = replace(job, blockers=_blockers(file, index, launch, selection))
            groups[key] = job, Origin(file, index, launch.deployment), []
        _, origin, points = groups[key]
        gates = demand.gates
        if launch.server.simulated:  # Its answers are random, so nothing is asked of them.
            gates = replace(gates, max_empty_rate=1, min_score=None, thinking=None)
        for repeat in range(file.recipe.repeats if situation.kind == "benchmark" else 1):
            own = digest(point_id, repeat) if repeat else point_id
            points.append(Point(own, demand.name, concurrency, demand.load, measure, gates, repeat))
        origin.situations.append(situation)
        origin.demands.append(demand)
    for job, origin, points in sorted(groups.values(), key=lambda group: group[0].kind):
        yield replace(job, points=tuple(points)), origin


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
            room = demand.context or 0
            context = longest.context and max(longest.context, room)
            twin = Situation(recipe, topology, longest, concurrencies[-1], "eval", context, room)
            points.append((twin, demand))
        for situation, demand in points:
            shape = str(topology.shape)
            if situation.kind in topology.kinds and selection.admits(
                shape, demand.name, situation.concurrency, situation.kind
            ):
                yield index, situation, demand, measures[id(demand)]


def _job(file: RecipeFile, index: int, situation: Situation, launch: Launch, router: str) -> Job:
    recipe, topology = file.recipe, situation.topology
    deadlines = Deadlines(**dict(recipe.timeouts))
    if recipe.endpoint and "startup" not in recipe.timeouts.model_fields_set:
        deadlines = replace(deadlines, startup=ENDPOINT_STARTUP_SECONDS)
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
        retries=recipe.retries,
        labels=recipe.labels,
        stop=_stop(file, index) if situation.kind == "benchmark" else None,
    )


def _stop(file: RecipeFile, index: int) -> Stop | None:
    recipe = file.recipe
    if not (recipe.target or recipe.stop_at_saturation):
        return None
    topology, targets = digest(file.source, recipe.name, index), map(parse_target, recipe.target)
    return Stop(topology, tuple(targets), recipe.stop_at_saturation, recipe.repeats)


def _blockers(
    file: RecipeFile, index: int, launch: Launch, selection: Selection
) -> tuple[Problem, ...]:
    topology, where = file.recipe.topologies[index], file.where("topologies", index)
    given = {"concurrency"} if selection.concurrency else set()
    messages = [text for key, text in topology.missing.items() if key not in given]
    if launch.server.entry is None and not topology.missing.keys() & {"flags", "router"}:
        messages.append(
            f"nothing spreads the load over the workers of {topology.shape}; add a `router`"
        )
    return tuple(Problem(where, message) for message in messages)


def with_points(job: Job, points: list[Point]) -> Job:
    kind = "-twin" if job.kind == "eval" else ""
    name = f"{job.shape}{kind}-{digest([point.id for point in points])[:10]}"
    return replace(job, id=name, points=tuple(points))


def _check_size(files: Sequence[RecipeFile], selection: Selection) -> None:
    total = 0
    for file in files:
        recipe = file.recipe
        for index, topology in enumerate(recipe.topologies):
            concurrencies = selection.concurrency or topology.concurrency
            total += (
                recipe.repeats * len(concurrencies) * len(topology.workloads or recipe.workloads)
            )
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
