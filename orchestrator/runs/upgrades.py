"""What the plans of earlier releases lack, worked out as they are read."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from infersweep.orchestrator.model import coordinates
from infersweep.orchestrator.model.coordinates import Facts
from infersweep.orchestrator.model.plan import Job, Point, Terms
from infersweep.orchestrator.runs.secrets import hidden


def with_coordinates(jobs: Sequence[Job]) -> tuple[Job, ...]:
    """Topologies that shared a label show in their commands what their recipe had declared."""
    if any(point.coordinates for job in jobs for point in job.points[:1]):
        return tuple(jobs)
    alike = defaultdict(list)
    for job in jobs:
        alike[job.recipe, job.topology].append(job)
    keys = {name: _telling_keys(rivals) for name, rivals in alike.items()}
    upgraded = []
    for job in jobs:
        label = coordinates.label(job.topology, _facts(job), keys[job.recipe, job.topology])
        job = replace(job, topology=label)
        points = (replace(point, coordinates=job.coordinates_of(point)) for point in job.points)
        upgraded.append(replace(job, points=tuple(points)))
    return tuple(upgraded)


def with_terms(jobs: Sequence[Job]) -> tuple[Job, ...]:
    """A point that two recipes shared had only the first one's targets.

    The other's are taken from a job of its own, if it has one.
    """
    stops = {job.recipe: job.stop for job in jobs if job.kind == "benchmark"}

    def upgraded(job: Job, point: Point) -> Point:
        recipes = [at.recipe for at in point.coordinates]
        if job.kind == "eval" or len(set(recipes)) < 2:
            return point
        own = (job.stop if name == job.recipe else stops.get(name, job.stop) for name in recipes)
        return replace(point, terms=tuple(Terms(point.criteria, stop) for stop in own))

    return tuple(replace(job, points=tuple(upgraded(job, p) for p in job.points)) for job in jobs)


def _telling_keys(rivals: Sequence[Job]) -> list[str]:
    """Only jobs that meet at a point are surely two topologies: flags may follow concurrency."""
    meeting = defaultdict(list)
    for job in [job for job in rivals if job.kind == "benchmark"] or rivals:
        facts = _facts(job)
        for point in job.points:
            meeting[point.workload, point.concurrency].append(facts)
    return coordinates.telling_keys([group for group in meeting.values() if len(group) > 1])


def _facts(job: Job) -> Facts:
    facts = {"model.id": job.model, "image": job.image or "", "nodes": str(job.nodes)}
    by_role: dict[str, dict[str, str]] = defaultdict(dict)
    for process in reversed(job.server.processes):
        flags = {flag.removeprefix("--"): v or "true" for flag, v in process.flags().items()}
        env = {f"env.{name}": value for name, value in process.env.items()}
        by_role[process.role] |= {**flags, **env, **process.files}
    for role, own in by_role.items():
        for key, value in own.items():
            common = role in job.pools and all(by_role[r].get(key) == value for r in job.pools)
            facts[key if common else f"{role}.{key}"] = hidden(key.rpartition(".")[2], value)
    return facts
