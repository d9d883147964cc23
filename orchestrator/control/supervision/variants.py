"""What a tuning needs of a run: the diagnoses of its points, and a job for each variant."""

from collections.abc import Sequence
from dataclasses import replace

from infersweep.orchestrator.checking.preflight import preflight
from infersweep.orchestrator.inputs.errors import InputError, Where, refuse
from infersweep.orchestrator.lint.linter import lint
from infersweep.orchestrator.model.plan import Job
from infersweep.orchestrator.model.search import Curve, Search, Trial
from infersweep.orchestrator.model.tuning import Clue, Variant
from infersweep.orchestrator.planning.drafts import Draft
from infersweep.orchestrator.planning.recipe_text import without_pace
from infersweep.orchestrator.planning.tuning.variants import Seed, plan_variant
from infersweep.orchestrator.reporting.bottleneck import bottleneck_of
from infersweep.orchestrator.results.run_rows import point_row
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import RunFolder, timeline_in
from infersweep.orchestrator.runs.records import Addition
from infersweep.orchestrator.runs.state import States
from infersweep.orchestrator.search.points import point_on
from infersweep.runners.engines import ENGINES


def clue_of(run: RunFolder, states: States, trial: Trial) -> Clue | None:
    """What `show` says of its point. None if that names no cause."""
    rows = (point_row(s, p) for s in states.values() for p in s.job.points if p.id == trial.point)
    row = next(rows)
    found = bottleneck_of(
        timeline_in(run.path, row.artifacts), trial.metrics, row.notes, row.concurrency
    )
    return Clue(f"At {row.pace}: {found.sentence}", found.want) if found.cause else None


def addition_for(run: RunFolder, search: Search, states: States, variant: Variant) -> Addition:
    """It is planned and checked as a listed server is, but what is wrong only rules it out."""
    base, seeds = search.curves[variant.setup.base], storage.read(run.seeds, dict[str, list[Seed]])
    if not seeds:
        raise refuse(Where(str(run.seeds)), "is missing; restore it, or start a new run")
    listed, seed = states[base.job].job, seeds[search.recipe][variant.setup.base]
    first = point_on(listed, base, variant.level)
    try:
        drafts, jobs = plan_variant(seed, variant.setup.tweaks, listed, first, run.manifest.cluster)
        _check(run, drafts, jobs)
    except InputError as error:
        return Addition(search.recipe, variant, refusal=error.problems[0].message)
    if twin := _same_as(jobs[0], base, search, states):
        return Addition(search.recipe, variant, refusal=f"it is the same server as {twin.label}")
    curve = replace(base, job=jobs[0].id, size=jobs[0].size, knobs=(), hints=(), variant=variant)
    if curve.size != base.size:  # What was guessed of the listed server no longer holds.
        curve = replace(curve, crews={})
    return Addition(search.recipe, variant, curve, tuple(jobs), without_pace(drafts[0]))


def _check(run: RunFolder, drafts: Sequence[Draft], jobs: Sequence[Job]) -> None:
    """The engine's parser has seen each value already, before the run began."""
    file, cluster = drafts[0].file, run.manifest.cluster
    engine = ENGINES[file.recipe.engine or "command"]
    said = [each.message for each in lint([file], cluster, drafts) if each.severity == "error"]
    said += filter(None, (engine.objection(worker.args) for worker in drafts[0].launch.workers))
    if said:
        raise refuse(file.where(), said[0])
    preflight([file], cluster, jobs, run.path.parent)


def _same_as(job: Job, base: Curve, search: Search, states: States) -> Job | None:
    rivals = (c for c in search.curves if (c.measure, c.kind) == (base.measure, base.kind))
    return next((x for c in rivals if (x := states[c.job].job).launch == job.launch), None)
