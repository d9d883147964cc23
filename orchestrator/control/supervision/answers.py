"""Records what a search has come to, and writes a recipe for each winner."""

import re
from collections.abc import Iterator
from statistics import median

from infersweep.orchestrator.model.plan import Point
from infersweep.orchestrator.model.search import Search, Unmeasured
from infersweep.orchestrator.model.tuning import Tuning
from infersweep.orchestrator.planning.recipe_text import with_pace
from infersweep.orchestrator.results.run_rows import job_rows, pending_points
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.gpu_time import seconds_held
from infersweep.orchestrator.runs.records import Answer, Status
from infersweep.orchestrator.runs.state import States
from infersweep.orchestrator.search.points import point_on
from infersweep.orchestrator.search.policy import Policy
from infersweep.orchestrator.search.standing import Contender
from infersweep.orchestrator.search.tuning.contest import Diagnose
from infersweep.orchestrator.search.tuning.outcome import outcome_of
from infersweep.orchestrator.search.tuning.policy import TunedPolicy


def conclude(
    run: RunFolder, search: Search, states: States, policy: Policy, diagnose: Diagnose
) -> None:
    winners, recipes, doubts = list[str](), list[str](), list(_fallen(search, states, policy))
    for leader in policy.standing.leaders():
        curve = search.curves[leader.curve]
        job = states[curve.job].job
        point = point_on(job, curve, leader.level)
        if lack := _lack(search, states, policy, leader):
            doubts.append(f"{job.label} at {point.pace} leads for {point.workload}, but {lack}")
            continue
        winners += (trial.point for trial in leader.trials)
        recipes += _write_recipe(run, search, leader.curve, point)
    tuned = policy if isinstance(policy, TunedPolicy) else None
    if policy.is_short_of_budget or (tuned and tuned.is_cut_short(diagnose)):
        doubts.append("the budget ran out, so a point that was not measured may be better")
    failed = {row.job for state in states.values() for row in job_rows(state) if row.is_a_setback}
    if winners and (lost := failed.intersection(curve.job for curve in search.curves)):
        doubts.append(f"{len(lost)} server(s) failed, and may have had a better point")
    answer = Answer(
        left=dict((*_points_left(search, states, policy), *_twins_left(states))),
        winners=tuple(winners),
        recipes=tuple(recipes),
        doubts=tuple(doubts),
        grid=None if tuned else _grid_cost(run, search, states, policy),
        tunings=tuple(_tunings(tuned, states, diagnose) if tuned else ()),
    )
    storage.write(run.answers, {**run.read_answers(), search.recipe: answer}, dict[str, Answer])


def _tunings(policy: TunedPolicy, states: States, diagnose: Diagnose) -> Iterator[Tuning]:
    labels = {id: state.job.topology for id, state in states.items()}
    for contest in policy.contests:
        curve = next(iter(contest.servers.values())).curve
        workload = point_on(states[curve.job].job, curve, curve.rungs[0]).workload
        yield outcome_of(contest, workload, labels, diagnose)


def _grid_cost(run: RunFolder, search: Search, states: States, policy: Policy) -> float | None:
    """The GPU-seconds of the recipe without its search, by the times that were seen."""
    attempts = [(s.job, a) for s in states.values() for a in s.attempts if a.results and a.ending]
    # All that a job holds its GPUs for beside its points: loading, probes and stopping.
    upkeep = [
        seconds_held(attempt, 0) - sum(r.finished - r.started for r in attempt.results.values())
        for job, attempt in attempts
        if job.kind == "benchmark"
    ]
    if not upkeep:
        return None
    jobs = {job.id: job for job in run.manifest.jobs if job.id in search.jobs}
    cost = median(upkeep) * sum(job.gpus for job in jobs.values() if job.kind == "benchmark")
    for number, curve in enumerate(search.curves):
        listed = (p for p in jobs[curve.job].points if p.measure == curve.measure)
        levels = [point.pace.level for point in listed if point.pace.kind == curve.kind]
        cost += curve.size.gpus * sum(policy.seconds_for(number, levels))
    # Each topology as it was written would have a twin.
    twins = ((j, j.points[0].coordinates[0]) for j in reversed(jobs.values()) if j.kind == "eval")
    gpus = {at.written if at.matrix else job.id: job.gpus for job, at in twins}
    seconds = [seconds_held(attempt, 0) for job, attempt in attempts if job.kind == "eval"]
    return max(0, cost + sum(gpus.values()) * median(seconds or upkeep))


def _fallen(search: Search, states: States, policy: Policy) -> Iterator[str]:
    """Their first rows meet the target, and would seem to beat the winner."""
    for number, curve in enumerate(search.listed):
        ceiling = policy.standing.ceilings[number].level
        if len(policy.standing.tried[number].get(ceiling, ())) > 1 and ceiling:
            point = point_on(job := states[curve.job].job, curve, ceiling)
            yield f"{job.label} led at {point.pace}, but fell short when it was measured again"


def _lack(search: Search, states: States, policy: Policy, leader: Contender) -> str | None:
    """What keeps it from being called best."""
    if not policy.standing.is_confirmed(leader):
        return "the budget ran out before it was measured again"
    twins = search.twins.get(search.curves[leader.curve].job, ())
    for row in (row for id in twins for row in job_rows(states[id])):
        if row.status is Status.PENDING:
            return "the budget ran out before its accuracy was checked"
        if row.status is not Status.OK:
            return (
                f"its twin gave no score ({row.fault or row.status}); `resume --failed` tries again"
            )
    return None


def _points_left(
    search: Search, states: States, policy: Policy
) -> Iterator[tuple[str, Unmeasured]]:
    for number, curve in enumerate(search.curves):
        pending = pending_points(states[curve.job])
        own = [p for p in pending if (p.measure, p.pace.kind) == (curve.measure, curve.kind)]
        reasons = policy.left(number, {point.pace.level for point in own})
        yield from ((point.id, reasons[point.pace.level]) for point in own)


def _twins_left(states: States) -> Iterator[tuple[str, Unmeasured]]:
    for state in (state for state in states.values() if state.job.kind == "eval"):
        yield from (
            (point.id, Unmeasured("only a winner gets its twin")) for point in pending_points(state)
        )


def _write_recipe(run: RunFolder, search: Search, curve: int, point: Point) -> Iterator[str]:
    """Its name says which question it answers, if the run has several."""
    if not (texts := storage.read_if_whole(run.candidates, dict[str, list[str]])):
        return
    asked = [(s.recipe, c.question) for s in run.manifest.searches for c in s.curves]
    questions = list(dict.fromkeys(asked))
    number = questions.index((search.recipe, search.curves[curve].question)) + 1
    workload = re.sub(r"[^\w.-]+", "-", point.workload)[:50]
    name = f"best-{number}-{workload}.yaml" if len(questions) > 1 else "best.yaml"
    added = (each.text for each in run.additions() if each.curve and each.recipe == search.recipe)
    text = [*texts[search.recipe], *added][curve]
    storage.write_bytes(run.path / name, with_pace(text, point.pace).encode())
    yield name
