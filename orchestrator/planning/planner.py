"""Drafts become points with ids, and points that launch alike a job."""

import functools
import itertools
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace

from infersweep.backends.base import SlurmOptions
from infersweep.orchestrator.inputs.errors import refuse
from infersweep.orchestrator.model.coordinates import Coordinates
from infersweep.orchestrator.model.identity import digest, point_id, script_digests
from infersweep.orchestrator.model.plan import (
    Criteria,
    Deadlines,
    Job,
    Point,
    Profiling,
    Server,
    Stop,
    Terms,
)
from infersweep.orchestrator.model.targets import parse_target
from infersweep.orchestrator.planning import profilers
from infersweep.orchestrator.planning.drafts import Draft, make_drafts
from infersweep.orchestrator.planning.processes import serve
from infersweep.orchestrator.planning.selection import Selection
from infersweep.orchestrator.planning.servers import Launch, pools_of
from infersweep.orchestrator.recipe.cluster import Cluster
from infersweep.orchestrator.recipe.schema import RecipeFile
from infersweep.runners.loads import Load, Traffic, is_unmarked
from infersweep.runners.pace import Pace

ENDPOINT_STARTUP_SECONDS = 30.0


@dataclass(frozen=True)
class Planned:
    """`repeats` counts the load points that were left out because an earlier one is the same.

    `reserve` has the twins that run only for a server with the best point.
    """

    jobs: tuple[Job, ...]
    repeats: int = 0
    reserve: tuple[Job, ...] = ()


def make_plan(
    files: Sequence[RecipeFile], cluster: Cluster, selection: Selection | None = None
) -> Planned:
    isolate = bool(selection and selection.isolate)
    return plan_drafts(make_drafts(files, cluster, selection), cluster, isolate)


def plan_drafts(drafts: Sequence[Draft], cluster: Cluster, isolate: bool) -> Planned:
    """A point that several names ask for is measured once, in the first job that has it."""
    first: dict[str, tuple[Job, Point]] = {}
    kept: list[tuple[Job, list[str], bool]] = []
    repeats = 0
    for in_reserve in (False, True):
        chosen = (draft for draft in drafts if draft.in_reserve == in_reserve)
        recipes = itertools.groupby(chosen, lambda draft: draft.file.family)
        for job, points in (each for _, own in recipes for each in _jobs(own, cluster, isolate)):
            ids = []
            for point in points:
                if earlier := first.get(point.id):
                    first[point.id] = earlier[0], _shared(*earlier, job.names_of(point), point.load)
                    repeats += job.kind == "benchmark"
                else:
                    first[point.id] = job, point
                    ids.append(point.id)
            kept.append((job, ids, in_reserve))
    jobs: dict[bool, list[Job]] = {False: [], True: []}
    for job, ids, in_reserve in kept:
        if ids:
            jobs[in_reserve].append(with_points(job, [first[id][1] for id in ids]))
    return Planned(tuple(jobs[False]), repeats, tuple(jobs[True]))


def _shared(job: Job, point: Point, more: Sequence[tuple[Coordinates, Terms]], load: Load) -> Point:
    """The point with more names. It is measured so that it serves all of them."""
    names = job.names_of(point)
    known = {(at, terms.criteria, terms.targets) for at, terms in names}
    names += ((at, terms) for at, terms in more if (at, terms.criteria, terms.targets) not in known)
    coordinates, terms = zip(*names, strict=True)
    if isinstance(load, Traffic) and isinstance(point.load, Traffic):
        load = max(point.load, load, key=lambda each: each.tail_requests)
    return replace(
        point,
        load=load,
        coordinates=coordinates,
        terms=terms if len(set(terms)) > 1 else (),
        criteria=functools.reduce(Criteria.loosened, (each.criteria for each in terms)),
    )


def without(plan: Planned, ids: Container[str]) -> Planned:
    left = ((job, [point for point in job.points if point.id not in ids]) for job in plan.jobs)
    return replace(plan, jobs=tuple(with_points(job, points) for job, points in left if points))


def with_points(job: Job, points: list[Point]) -> Job:
    kind = "-twin" if job.kind == "eval" else ""
    name = f"{job.shape}{kind}-{digest([point.id for point in points])[:10]}"
    return replace(job, id=name, points=tuple(points))


def _jobs(
    drafts: Iterable[Draft], cluster: Cluster, isolate: bool
) -> list[tuple[Job, list[Point]]]:
    """Those of one recipe, with the twins last."""
    servers: dict[tuple[Launch, int], tuple[Server, str]] = {}
    measures: dict[int, str] = {}
    groups: dict[object, tuple[Job, list[Point]]] = {}
    for draft in drafts:
        situation, demand = draft.situation, draft.demand
        pace = draft.pace if draft.pace.level else Pace(situation.concurrency)
        if (draft.launch, draft.index) not in servers:
            servers[draft.launch, draft.index] = _server(draft, cluster)
        if id(demand) not in measures:
            measures[id(demand)] = digest(demand.load)
        (server, launch), measure = servers[draft.launch, draft.index], measures[id(demand)]
        first = point_id(launch, measure, pace)
        profiled = _profiling(draft)
        alone = isolate or profiled  # nsys records once in the life of a server.
        shared = first if alone else (launch, situation.kind, *situation.topology.missing)
        criteria = replace(demand.criteria, context=demand.context)
        if server.simulated:  # Its answers are random, so nothing is asked of them.
            criteria = replace(criteria, max_empty_rate=1, min_score=None, thinking=None)
        is_repeated = situation.kind == "benchmark" and not profiled
        for repeat in range(situation.recipe.repeats if is_repeated else 1):
            own = point_id(launch, measure, pace, repeat) if repeat else first
            key = own if _needs_a_new_cache(draft, server) else shared
            if key not in groups:
                groups[key] = replace(_job(draft, server, cluster), launch=launch), []
            job, points = groups[key]
            if not job.stop and pace.is_open and not profiled:
                groups[key] = replace(job, stop=_stop(draft)), points
            asked = (demand.name, pace.concurrency, demand.load, measure, criteria, repeat)
            more = ((draft.coordinates,), pace.request_rate, pace.speed, demand.notes)
            points.append(Point(own, *asked, *more))
    return sorted(groups.values(), key=lambda group: group[0].kind)


def _needs_a_new_cache(draft: Draft, server: Server) -> bool:
    """Where prompts have no marker, and only a new server has an empty cache."""
    if not (is_unmarked(draft.demand.load) and server.caches and not server.reset_path):
        return False
    if draft.file.recipe.search:
        message = "a search's points would hit each other's cache; remove this, or `search`"
        raise refuse(draft.file.where("workloads", draft.demand.name, "cache_bust"), message)
    return True


def _server(draft: Draft, cluster: Cluster) -> tuple[Server, str]:
    """The server, and a digest of all about it that can change a number."""
    recipe = draft.file.recipe
    server = serve(draft.launch, recipe, cluster)
    if unbound := server.unbound():
        message = (
            f"nothing in this topology gives `${{{unbound[0]}}}` a value; remove what needs it"
        )
        raise refuse(draft.file.where("topologies", draft.index), message)
    scripts = [script_digests(p.argv, p.cwd) for p in server.processes if not p.worker]
    image = recipe.image and cluster.image_source(recipe.image)
    around = (recipe.model.id, recipe.model.precision, image, cluster.hardware)
    python = server.processes and cluster.python_of(recipe.engine)
    given = filter(None, [recipe.labels, python, _slurm(draft, cluster), _profiling(draft)])
    return server, digest(server, pools_of(draft.situation.topology), scripts, around, *given)


def _slurm(draft: Draft, cluster: Cluster) -> SlurmOptions | None:
    own = draft.file.recipe.slurm
    return SlurmOptions(**dict(own)) if own and cluster.backend == "slurm" else None


def _profiling(draft: Draft) -> Profiling | None:
    file, recipe = draft.file, draft.file.recipe
    if not recipe.profiling or draft.situation.kind != "benchmark":
        return None
    if objection := profilers.objection(recipe.engine):
        raise refuse(file.where("profiling"), objection)
    if recipe.search:
        raise refuse(file.where("profiling"), "a trace gives a `search` no figures; remove one")
    return recipe.profiling.as_planned()


def _job(draft: Draft, server: Server, cluster: Cluster) -> Job:
    file, situation = draft.file, draft.situation
    recipe, topology = file.recipe, situation.topology
    deadlines = Deadlines(**dict(recipe.timeouts))
    if recipe.endpoint and "startup" not in recipe.timeouts.model_fields_set:
        deadlines = replace(deadlines, startup=ENDPOINT_STARTUP_SECONDS)
    stops = (recipe.target or recipe.stop_at_saturation) and not recipe.profiling
    return Job(
        id="",
        recipe=recipe.name,
        source=file.source,
        kind=situation.kind,
        shape=str(topology.shape),
        topology=draft.coordinates.topology,
        model=recipe.model.id,
        precision=recipe.model.precision,
        engine=recipe.engine,
        router=draft.launch.router,
        image=recipe.image,
        pools=pools_of(topology),
        server=server,
        points=(),
        deadlines=deadlines,
        blockers=draft.blockers,
        retries=recipe.retries,
        labels=recipe.labels,
        stop=_stop(draft) if stops and situation.kind == "benchmark" else None,
        slurm=_slurm(draft, cluster),
        profiling=_profiling(draft),
        hardware=_endpoints_hardware(cluster) if recipe.endpoint else None,
    )


def _endpoints_hardware(cluster: Cluster) -> str | None:
    """What a profile finds out by itself is the client's."""
    return "unknown" if cluster.hardware == cluster.describe() else None


def _stop(draft: Draft) -> Stop:
    file, recipe = draft.file, draft.file.recipe
    which = (file.cell.topology, draft.label) if file.cell else (draft.index,)
    topology, targets = digest(file.source, recipe.name, *which), map(parse_target, recipe.target)
    return Stop(topology, tuple(targets), recipe.stop_at_saturation, recipe.repeats)
