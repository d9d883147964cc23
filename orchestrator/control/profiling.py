"""A run that repeats one point of another under a profiler."""

from dataclasses import replace

from infersweep.orchestrator.checking.preflight import preflight_again
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.model.identity import digest
from infersweep.orchestrator.model.plan import Point, Profiling
from infersweep.orchestrator.planning.planner import with_points
from infersweep.orchestrator.planning.profilers import objection
from infersweep.orchestrator.results.lookup import Found
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.state import JobState
from infersweep.runners.loads import FixedLoad


def create_profile(run: RunFolder, found: Found, profiling: Profiling) -> RunFolder:
    """It lies within `run`, where neither the gate, nor a trend, nor reuse looks for runs."""
    where, cluster = Where(str(run.path)), run.manifest.cluster
    if found.job.kind != "benchmark":
        raise refuse(where, "a twin has no load to profile; name a load point")
    if why := objection(found.job.engine):
        raise refuse(where, why)
    point = replace(_from_the_run(found.point, run), id=digest(found.point.id, profiling), repeat=0)
    job = replace(with_points(found.job, [point]), stop=None, profiling=profiling)
    preflight_again(run, [JobState(job, {})], failed=False)
    return RunFolder.create(run.profiles, cluster, [job], commits=run.manifest.commits)


def _from_the_run(point: Point, run: RunFolder) -> Point:
    """With the run's own copy of its trace, since the first may have changed or gone."""
    if isinstance(point.load, FixedLoad) or not (files := point.load.files):
        return point
    kept = replace(files, root=str(run.path / files.folder), parsed=())
    return replace(point, load=replace(point.load, files=kept))
