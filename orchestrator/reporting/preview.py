"""A plan before it is run, for people and for programs."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from infersweep.orchestrator.history.estimate import Estimate
from infersweep.orchestrator.model.coordinates import Coordinates
from infersweep.orchestrator.model.plan import Job
from infersweep.orchestrator.planning.searches import searches_of
from infersweep.orchestrator.planning.sweep import Sweep
from infersweep.orchestrator.reporting import predictions
from infersweep.orchestrator.reporting.commands import (
    client_of,
    lines_of_job,
    submissions,
    without_secrets,
)
from infersweep.orchestrator.reporting.tunings import scope_of
from infersweep.orchestrator.runs.logs import count, printable
from infersweep.orchestrator.runs.provenance import tidy

PLAN_VERSION = 1
_JOB_FIELDS = ("id", "recipe", "source", "kind", "shape", "topology", "image", "nodes", "gpus")
_PROCESS_FIELDS = ("name", "role", "worker", "node", "gpus", "argv", "env", "files", "setup")
_POINT_FIELDS = ("id", "workload", "concurrency")
_COORDINATES = ("recipe", "topology", "workload", "concurrency")


@dataclass(frozen=True)
class Preview:
    """What `infersweep plan` shows. Get one from `Plan.preview`."""

    _sweep: Sweep
    _reused: Container[str]
    _estimate: Estimate

    def to_dict(self, commands: bool = False) -> dict[str, Any]:
        """What `plan --json` prints. With `commands`, each point has its client's command."""
        jobs = [self._job_as_dict(job, commands) for job in self._sweep.jobs]
        return {"version": PLAN_VERSION, "jobs": jobs, "estimate": asdict(self._estimate)}

    def to_text(self, commands: bool = False) -> str:
        """What `plan` prints. With `commands`, it has the command of each server and client."""
        sweep, cluster, reused = self._sweep, self._sweep.cluster, self._reused
        place = "this machine" if cluster.backend == "local" else cluster.backend.capitalize()
        lines = [f"{summary(sweep.jobs)}, on {place} ({tidy(cluster.hardware or '')})"]
        if taken := sum(point.id in reused for job in sweep.jobs for point in job.points):
            lines.append(f"{count(taken, 'point')} would be reused")
        lines.append(_cost(self._estimate))
        if searches := [search for search, _ in searches_of(sweep)]:
            lines.append(
                "that is for the whole grid; its search measures only what can change the answer"
            )
        for search in (search for search in searches if search.is_tuned):
            lines.append(f"{scope_of(search)}. Its servers come on top of these")
        if sweep.reserve and any(job.kind == "benchmark" for job in sweep.jobs):
            lines.append("if a combination with no accuracy twin leads, it gets one as well")
        for job in sweep.jobs:
            lines += ["", *_job(job, reused), *predictions.lines_of_fit(sweep, job)]
            lines += predictions.lines_of_caching(sweep, job)
            if commands:
                lines += lines_of_job(job, cluster)
        if sweep.jobs and not commands:
            lines += ["", "--commands shows the command of each server and client."]
        return printable("\n".join(lines))

    def render(self) -> str:
        """What the backend would be sent, as `plan --render` prints it."""
        return submissions(self._sweep.jobs, self._sweep.cluster)

    def _job_as_dict(self, job: Job, commands: bool) -> dict[str, Any]:
        points = [_pick(p, _POINT_FIELDS) | _if_any(p.coordinates[0]) for p in job.points]
        if commands:
            for fields, point in zip(points, job.points, strict=True):
                fields["client"] = asdict(client_of(job, point, self._sweep.cluster))
        caching = predictions.caching_of(self._sweep, job)
        for fields in (fields for fields in points if fields["id"] in caching):
            fields["predicted"] = asdict(caching[fields["id"]])
        fits = predictions.fits_of(self._sweep, job)
        fit = {role: own for role in fits if (own := predictions.fit_fields(fits[role]))}
        foreseen = {"fit": fit, "cannot_start": self._sweep.obstacle_of(job)}
        return {
            **_pick(job, _JOB_FIELDS),
            **{name: value for name, value in foreseen.items() if value},
            "processes": [_pick(without_secrets(p), _PROCESS_FIELDS) for p in job.server.processes],
            "points": points,
            "coordinates": {
                point.id: [_pick(at, _COORDINATES) | _if_any(at) for at in point.coordinates]
                for point in job.points
            },
            "reused": [point.id for point in job.points if point.id in self._reused],
            "simulated": job.server.simulated,
            "blockers": [str(blocker) for blocker in job.blockers],
        }


def _pick(value: object, names: Sequence[str]) -> dict[str, Any]:
    return {name: getattr(value, name) for name in names}


def _if_any(at: Coordinates) -> dict[str, Any]:
    found = {"request_rate": at.request_rate, "speed": at.speed, "matrix": at.matrix_values}
    return {name: value for name, value in found.items() if value}


def summary(jobs: Sequence[Job]) -> str:
    points = sum(len(job.points) for job in jobs)
    largest = max((job.gpus for job in jobs), default=0)
    if jobs and jobs[0].hold:
        return f"{jobs[0].label} on {count(largest, 'GPU')}"
    return f"{count(points, 'point')} in {count(len(jobs), 'job')} of up to {count(largest, 'GPU')}"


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
