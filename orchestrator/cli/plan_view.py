"""A plan, for people and for programs."""

import sys
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from infersweep.orchestrator.cli import commands_view
from infersweep.orchestrator.history.estimate import Estimate, estimate_on
from infersweep.orchestrator.model.coordinates import Coordinates
from infersweep.orchestrator.model.plan import Job
from infersweep.orchestrator.model.prices import NO_PRICES, Prices, parse_prices
from infersweep.orchestrator.planning.planner import Plan, without
from infersweep.orchestrator.planning.searches import searches_of
from infersweep.orchestrator.planning.sweep import Sweep
from infersweep.orchestrator.runs.logs import printable
from infersweep.orchestrator.runs.provenance import hardware_of, tidy

PLAN_VERSION = 1
_JOB_FIELDS = ("id", "recipe", "source", "kind", "shape", "topology", "image", "nodes", "gpus")
_PROCESS_FIELDS = ("name", "role", "worker", "node", "gpus", "argv", "env", "files", "setup")
_POINT_FIELDS = ("id", "workload", "concurrency")
_COORDINATES = ("recipe", "topology", "workload", "concurrency")


def as_json(
    sweep: Sweep,
    runs: Path,
    reused: Container[str] = (),
    commands: bool = False,
    prices: Prices = NO_PRICES,
) -> dict[str, Any]:
    """With `commands`, each point has its client's."""

    def pick(value: object, names: Sequence[str]) -> dict[str, Any]:
        return {name: getattr(value, name) for name in names}

    def points(job: Job) -> Iterator[dict[str, Any]]:
        for point in job.points:
            found = pick(point, _POINT_FIELDS) | _if_any(point.coordinates[0])
            if commands:
                found["client"] = asdict(commands_view.client(job, point, sweep.cluster))
            yield found

    jobs = [
        {
            **pick(job, _JOB_FIELDS),
            "processes": [
                pick(commands_view.shown(each), _PROCESS_FIELDS) for each in job.server.processes
            ],
            "points": list(points(job)),
            "coordinates": {
                point.id: [pick(each, _COORDINATES) | _if_any(each) for each in point.coordinates]
                for point in job.points
            },
            "reused": [point.id for point in job.points if point.id in reused],
            "simulated": job.server.simulated,
            "blockers": [str(blocker) for blocker in job.blockers],
        }
        for job in sweep.jobs
    ]
    cost = estimate_on(sweep.cluster, _left(sweep, reused), runs, prices)
    return {"version": PLAN_VERSION, "jobs": jobs, "estimate": asdict(cost)}


def _if_any(at: Coordinates) -> dict[str, Any]:
    found = {"request_rate": at.request_rate, "speed": at.speed, "matrix": at.matrix_values}
    return {name: value for name, value in found.items() if value}


def prices_for(sweep: Sweep, typed: Sequence[str]) -> Prices:
    prices = parse_prices(typed)
    prices.check(hardware_of(job, sweep.cluster) for job in sweep.jobs)
    return prices


def show_findings(sweep: Sweep) -> None:
    """With the errors for which `run` would refuse it."""
    from infersweep.orchestrator.cli.linting import show
    from infersweep.orchestrator.lint.linter import lint

    show(lint(sweep.files, sweep.cluster, sweep.drafts), sys.stderr)


def as_text(
    sweep: Sweep,
    runs: Path,
    reused: Container[str] = (),
    commands: bool = False,
    prices: Prices = NO_PRICES,
) -> str:
    cluster = sweep.cluster
    place = "this machine" if cluster.backend == "local" else cluster.backend.capitalize()
    lines = [f"{summary(sweep.jobs)}, on {place} ({tidy(cluster.hardware or '')})"]
    if taken := sum(point.id in reused for job in sweep.jobs for point in job.points):
        lines.append(f"{count(taken, 'point')} would be reused")
    lines.append(_cost(estimate_on(cluster, _left(sweep, reused), runs, prices)))
    if searches_of(sweep):
        lines.append(
            "that is for the whole grid; its search measures only what can change the answer"
        )
    for job in sweep.jobs:
        lines += ["", *_job(job, reused)]
        if commands:
            lines += commands_view.of_job(job, cluster)
    if sweep.jobs and not commands:
        lines += ["", "--commands shows the command of each server and client."]
    return printable("\n".join(lines))


def as_submissions(sweep: Sweep) -> str:
    return commands_view.submissions(sweep.jobs, sweep.cluster)


def note_repeats(sweep: Sweep) -> None:
    if sweep.repeats:
        said = f"note: {sweep.repeats} point(s) repeat an earlier one, and run once"
        print(said, file=sys.stderr)


def summary(jobs: Sequence[Job]) -> str:
    points = sum(len(job.points) for job in jobs)
    largest = max((job.gpus for job in jobs), default=0)
    if jobs and jobs[0].hold:
        return f"{jobs[0].label} on {count(largest, 'GPU')}"
    return f"{count(points, 'point')} in {count(len(jobs), 'job')} of up to {count(largest, 'GPU')}"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" + ("" if number == 1 else "s")


def _left(sweep: Sweep, reused: Container[str]) -> Sequence[Job]:
    return without(Plan(tuple(sweep.jobs)), reused).jobs if reused else sweep.jobs


def _cost(found: Estimate) -> str:
    if not found.server_starts:
        return "no server starts"
    basis = (
        f"with {count(found.points_timed, 'point')} timed by earlier runs"
        if found.points_timed
        else "a rough guess until it has run once"
    )
    starts = count(found.server_starts, "server start")
    dollars = "" if found.cost is None else f" or ${found.cost:,.2f}"
    return f"{starts}, about {found.gpu_hours:,.2f} GPU-hours{dollars}, {basis}"


def _job(job: Job, reused: Container[str]) -> Iterator[str]:
    size = f"{count(job.gpus, 'GPU')} on {count(job.nodes, 'node')}"
    yield f"{job.id}: {job.recipe}, {job.label}, {size}"
    paces = defaultdict(list)
    for point in job.points:
        level = f"{point.pace.level:.10g}{' (reused)' * (point.id in reused)}"
        paces[point.workload, point.measure, point.pace.kind].append(level)
    for (workload, _, kind), listed in paces.items():
        yield f"  {workload} at {kind} {', '.join(listed)}"
    if not job.server.processes:
        yield f"  endpoint {job.server.entry}"
    for blocker in job.blockers:
        yield f"  cannot run: {blocker}"
