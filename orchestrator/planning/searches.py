"""The curves among which each recipe with a `search` has to choose."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from infersweep.orchestrator.inputs.errors import refuse
from infersweep.orchestrator.model.coordinates import fingerprint
from infersweep.orchestrator.model.identity import digest
from infersweep.orchestrator.model.plan import Job, Point
from infersweep.orchestrator.model.search import BEST, USUAL_REUSE, Curve, Search, Work
from infersweep.orchestrator.model.targets import parse_target
from infersweep.orchestrator.model.tuning import Knob
from infersweep.orchestrator.planning.drafts import Draft
from infersweep.orchestrator.planning.fitting.sizer import Sized
from infersweep.orchestrator.planning.servers import Launcher
from infersweep.orchestrator.planning.sweep import Sweep
from infersweep.orchestrator.planning.tuning.knobs import knobs_of, name_of
from infersweep.orchestrator.runs.provenance import model_of
from infersweep.orchestrator.search.points import between
from infersweep.runners.launch import Worker
from infersweep.runners.loads import (
    EvalLoad,
    FixedLoad,
    class_names,
    mean_lengths,
    planned_seconds,
    trace_in,
)

# What a load that ends by itself usually takes, with its warm-up and its end.
STEADY_ROUNDS = 5
# The flags that follow from a topology's sizes, of which the search has a model of its own.
_OF_THE_SIZES = re.compile(r"(tensor|data|pipeline|expert)-parallel|dp-attention|att(n|ention)-dp")


def searches_of(sweep: Sweep) -> list[tuple[Search, list[Draft]]]:
    """Each with a draft for each of its curves."""
    if not any(file.recipe.search for file in sweep.files):
        return []
    planner, recipes = _Planner(sweep), defaultdict(list)
    for job in (job for job in sweep.jobs if job.points):
        recipes[job.recipe].append(job)
    return [found for name, jobs in recipes.items() for found in planner.search(name, jobs)]


def work_of(point: Point, sized: Sized) -> Work:
    load, work = point.load, Work()
    if isinstance(load, EvalLoad):
        return work
    rounds = load.requests_per_user + load.warmup_per_user or work.rounds
    work = Work(
        rounds=STEADY_ROUNDS if load.elastic else rounds, seconds=planned_seconds(load, point.pace)
    )
    if isinstance(load, FixedLoad):  # A whole conversation warms up, and another is measured.
        work = replace(work, rounds=max(work.rounds, 2 * load.conversation_turns))
    if lengths := mean_lengths(load):
        work = replace(work, isl=lengths[0], osl=lengths[1])
    if isinstance(load, FixedLoad) and load.mean_history:
        return replace(work, reuse=load.mean_history / work.isl * sized.keeps_prefixes)
    if not (reuse := sized.reuse):
        is_replayed = load is trace_in(load)
        return replace(work, reuse=USUAL_REUSE * sized.keeps_prefixes) if is_replayed else work
    work = replace(work, isl=reuse.isl, osl=reuse.osl, reuse=reuse.possible * sized.keeps_prefixes)
    if work.has_a_cliff and not sized.obstacle and (caches := sized.caches):
        return replace(work, cliff=reuse.cliff(caches) * reuse.isl / caches.tokens)
    return work


class _Planner:
    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        self._ladders: dict[object, list[float]] = defaultdict(list)
        for draft in sweep.drafts:
            self._ladders[_ladder(draft)].append(draft.pace.level)
        self._askers: dict[object, set[str]] = defaultdict(set)
        self._twin_sharers: dict[str, set[str]] = defaultdict(set)
        for job in sweep.jobs:
            for point in job.points:
                recipes = {at.recipe for at in point.coordinates}
                self._askers[job.launch, point.measure] |= recipes
                for name in recipes if job.kind == "eval" else ():
                    self._twin_sharers[name] |= recipes

    def search(self, name: str, jobs: Sequence[Job]) -> Iterator[tuple[Search, list[Draft]]]:
        recipe = self._sweep.draft_of(jobs[0].points[0]).file.recipe
        servers = [job for job in jobs if job.kind == "benchmark"]
        if not (recipe.search and servers):
            return
        if others := self._twin_sharers[name] - {name}:
            message = f"{min(others)} has the same accuracy twin; run the two apart"
            raise refuse(self._sweep.draft_of(jobs[0].points[0]).file.where("search"), message)
        drawn = [each for job in servers for each in self._curves(job, recipe.search.goal)]
        twins = _twins(servers, [job for job in jobs if job.kind == "eval"])
        curves = (replace(c, knobs=self._knobs(d, bool(twins[c.job]))) for c, d in drawn)
        search = Search(
            recipe=name,
            curves=tuple(curves),
            targets=tuple(map(parse_target, recipe.target)),
            goal=recipe.search.goal,
            tolerance=recipe.search.tolerance,
            measurements=max(2, recipe.repeats),
            budget=recipe.search.budget,
            twins=twins,
        )
        yield search.with_telling_traits(), [draft for _, draft in drawn]

    def _knobs(self, draft: Draft, has_twins: bool) -> tuple[Knob, ...]:
        """Without the values that the engine's parser has refused."""
        found = []
        for knob in knobs_of(draft, self._sweep.selection, has_twins):
            refused = [
                x for x in knob.values if name_of(draft, (knob.key, x)) in self._sweep.refused
            ]
            if not refused or len(refused) < len(knob.values):
                found.append(knob.without(refused))
        return tuple(found)

    def _curves(self, job: Job, goal: str) -> Iterator[tuple[Curve, Draft]]:
        groups = defaultdict(list)
        for point in job.points:
            groups[point.measure, point.pace.kind].append(point)
        for (measure, kind), points in groups.items():
            draft, rungs = (
                self._sweep.draft_of(points[0]),
                sorted({point.pace.level for point in points}),
            )
            if others := self._askers[job.launch, measure] - {job.recipe}:
                message = f"{min(others)} has the same server and load; run the two apart"
                raise refuse(draft.file.where("search"), message)
            closely = goal == BEST and not self._sweep.selection.isolate
            curve = Curve(
                job=job.id,
                question=digest(model_of(job), points[0].workload, measure, job.server.simulated),
                measure=measure,
                kind=kind,
                size=job.size,
                work=work_of(points[0], draft.sized),
                rungs=tuple(rungs),
                spans=tuple(self._spans(draft, rungs)) if closely else (),
                traits=_traits(job, draft),
                crews=draft.sized.crews,
                obstacle=draft.sized.obstacle,
                workload=points[0].workload,
                classes=class_names(points[0].load),
            )
            yield curve, draft

    def _spans(self, draft: Draft, rungs: Sequence[float]) -> Iterator[tuple[float, float]]:
        """Flags may follow the concurrency. Then a server has only the paces that launch alike."""
        ladder = {*rungs, *self._ladders[_ladder(draft)]}
        by_users = any(each.when.concurrency for each in draft.file.recipe.overrides)
        if draft.pace.is_open or (len(ladder) == len(rungs) and not by_users):
            yield min(ladder), max(ladder)
            return
        launcher = Launcher(draft.file, self._sweep.cluster)
        own = launcher.launch(draft.situation, draft.index)

        def is_alike(level: float) -> bool:
            situation = replace(draft.situation, concurrency=int(level))
            return launcher.launch(situation, draft.index) is own

        every = sorted({*ladder, *between(min(ladder), max(ladder), whole=True)})
        for alike, run in itertools.groupby(every, is_alike):
            if alike:
                span = list(run)
                yield span[0], span[-1]


def _ladder(draft: Draft) -> object:
    at = draft.coordinates
    return at.recipe, at.topology, at.workload, draft.pace.kind


def _traits(job: Job, draft: Draft) -> dict[str, str]:
    """Their values are only compared, and may be secret."""
    found: dict[str, object] = {"image": job.image, "engine": job.engine, "labels": job.labels}
    if deployment := draft.launch.deployment:
        first, last = deployment.workers[0], deployment.workers[-1]
        routing = deployment.routing
        found |= {f"args.{flag}": value for flag, value in _unsized(last).items()}
        found |= {f"env.{name}": value for name, value in last.env.items()}
        found |= {
            "command": last.command,
            "pp": last.parallelism.pp,
            "dp": last.parallelism.dp > 1,
            "ep": last.parallelism.ep > 1,
            "setup": draft.file.recipe.setup,
        }
        found["router"] = routing.type, routing.args, routing.env, routing.replicas
        found["prefill"] = (_unsized(first), first.env) if first.role == "prefill" else None
    return {key: fingerprint(repr(value)) for key, value in found.items()}


def _unsized(worker: Worker) -> dict[str, object]:
    return {flag: value for flag, value in worker.args.items() if not _OF_THE_SIZES.search(flag)}


def _twins(servers: Sequence[Job], twins: Sequence[Job]) -> Mapping[str, tuple[str, ...]]:
    by_label = defaultdict(set)
    for twin in twins:
        for at in (at for point in twin.points for at in point.coordinates):
            by_label[at.topology].add(twin.id)
    found = {}
    for job in servers:
        names = (at for point in job.points for at in point.coordinates)
        labels = {at.server for at in names}
        found[job.id] = tuple(sorted({id for label in labels for id in by_label[label]}))
    return found
