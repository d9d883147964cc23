"""A plan, for people and for programs."""

import itertools
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any

from infersweep.orchestrator.cli.sweep import Sweep
from infersweep.orchestrator.estimate import Estimate, estimate
from infersweep.orchestrator.planning.plan import Job, Process
from infersweep.orchestrator.runs.logs import printable
from infersweep.orchestrator.secrets import hidden
from infersweep.orchestrator.submission import request_for

PLAN_VERSION = 1
_JOB_FIELDS = ("id", "recipe", "source", "kind", "shape", "topology", "image", "nodes", "gpus")
_PROCESS_FIELDS = ("name", "role", "worker", "node", "gpus", "argv", "env", "files", "setup")
_POINT_FIELDS = ("id", "workload", "concurrency")


def as_json(sweep: Sweep, runs: Path) -> dict[str, Any]:
    def pick(value: object, names: Sequence[str]) -> dict[str, Any]:
        return {name: getattr(value, name) for name in names}

    jobs = [
        {
            **pick(job, _JOB_FIELDS),
            "processes": [
                pick(_shown(process), _PROCESS_FIELDS) for process in job.server.processes
            ],
            "points": [pick(point, _POINT_FIELDS) for point in job.points],
            "simulated": job.server.simulated,
            "blockers": [str(blocker) for blocker in job.blockers],
        }
        for job in sweep.jobs
    ]
    return {"version": PLAN_VERSION, "jobs": jobs, "estimate": asdict(estimate(sweep.jobs, runs))}


def as_text(sweep: Sweep, runs: Path) -> str:
    lines = [line for job in sweep.jobs for line in (*_job(job), "")]
    cost = _cost(estimate(sweep.jobs, runs))
    return printable("\n".join([*lines, cost, summary(sweep.jobs)]))


def _cost(found: Estimate) -> str:
    if not found.server_starts:
        return "no server starts"
    basis = (
        f"with {count(found.points_timed, 'point')} timed by earlier runs"
        if found.points_timed
        else "a rough guess until it has run once"
    )
    starts = count(found.server_starts, "server start")
    return f"{starts}, about {found.gpu_hours:,.2f} GPU-hours, {basis}"


def as_submissions(sweep: Sweep) -> str:
    """What the backend would be sent, with RUN for the name that the run has yet to get."""
    backend = sweep.cluster.connect(Path("runs/RUN").resolve())
    requests = (request_for(job, sweep.cluster, "run", 1) for job in sweep.jobs)
    return "\n".join(map(backend.render, requests))


def summary(jobs: Sequence[Job]) -> str:
    points = sum(len(job.points) for job in jobs)
    largest = max((job.gpus for job in jobs), default=0)
    if jobs and jobs[0].hold:
        return f"{jobs[0].label} on {count(largest, 'GPU')}"
    return f"{count(points, 'point')} in {count(len(jobs), 'job')} of up to {count(largest, 'GPU')}"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" + ("" if number == 1 else "s")


def _job(job: Job) -> Iterator[str]:
    size = f"{count(job.gpus, 'GPU')} on {count(job.nodes, 'node')}"
    yield f"{job.id}: {job.recipe}, {job.label}, {size}"
    for workload, points in itertools.groupby(job.points, lambda point: point.workload):
        yield f"  {workload} at concurrency {', '.join(str(p.concurrency) for p in points)}"
    if not job.server.processes:
        yield f"  endpoint {job.server.entry}"
    for process in job.server.processes:
        yield from _process(_shown(process))
    for blocker in job.blockers:
        yield f"  cannot run: {blocker}"


def _shown(process: Process) -> Process:
    """Without any secret that was typed into the recipe."""
    argv = tuple(map(hidden, ("", *process.argv), process.argv))
    env = {name: hidden(name, value) for name, value in process.env.items()}
    return replace(process, argv=argv, env=env, setup=tuple(hidden("", c) for c in process.setup))


def _process(process: Process) -> Iterator[str]:
    gpus = f", GPU {','.join(map(str, process.gpus))}" if process.gpus else ""
    yield f"  {process.name} on node {process.node}{gpus}:"
    yield from (f"    {command}" for command in process.setup)
    variables = [f"{key}={_quote(value)}" for key, value in process.env.items()]
    yield "    " + " ".join([*variables, *map(_quote, process.argv)])
    for name, text in process.files.items():
        yield f"    with ${{scratch}}/{name}:"
        yield from (f"      {line}" for line in text.splitlines())


@cache
def _quote(word: str) -> str:
    """Names that the allocation fills in are no reason for quotes."""
    plain = re.sub(r"(?<!\$)\$\{[\w.-]+\}", "x", word)
    return word if shlex.quote(plain) == plain else shlex.quote(word)
