"""The sweep for `serve`: one topology's server, with no points."""

from collections.abc import Sequence
from dataclasses import replace

from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.planning.drafts import Draft
from infersweep.orchestrator.planning.planner import plan_drafts
from infersweep.orchestrator.planning.sweep import Sweep


def held(sweep: Sweep, topology: str | None, seconds: float) -> Sweep:
    """The sweep as one server, launched for its longest context and highest concurrency."""
    drafts = _of_one_topology(sweep.drafts, topology)
    draft = max(drafts, key=lambda d: (d.situation.kind == "benchmark", *_demands(d)))
    if not draft.launch.deployment:
        raise refuse(draft.file.where("endpoint"), "an endpoint is up already; just use it")
    (job,) = plan_drafts([draft], sweep.cluster, isolate=False).jobs
    holding = replace(
        job, id=f"{job.shape}-served", points=(), stop=None, hold=seconds, profiling=None
    )
    replan = sweep.replan
    return replace(
        sweep,
        drafts=[draft],
        tryouts=(),
        jobs=[holding],
        replan=replan and (lambda releases: held(replan(releases), topology, seconds)),
    )


def _demands(draft: Draft) -> tuple[float, int]:
    return draft.situation.context or float("inf"), draft.situation.concurrency or 0


def _of_one_topology(drafts: Sequence[Draft], wanted: str | None) -> list[Draft]:
    """The drafts of a topology, named by its label or by its number in the refusal's list."""
    groups: dict[tuple[int, int], list[Draft]] = {}
    for draft in drafts:
        groups.setdefault((id(draft.file), draft.index), []).append(draft)
    labelled = [(own[0].coordinates.topology, own) for own in groups.values()]
    chosen = [own for n, (label, own) in enumerate(labelled, 1) if wanted in (None, label, str(n))]
    if len(chosen) == 1:
        return chosen[0]
    listed = ", ".join(f"{n} ({label})" for n, (label, _) in enumerate(labelled, 1))
    wrong = f"{len(chosen)} topologies fit" if chosen else f"there is no topology `{wanted}`"
    raise refuse(Where("--topology"), f"{wrong}, and one is served; name one of {listed}")
