"""Results of earlier runs that a new one need not measure again."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

from infersweep.backends.errors import swallowing
from infersweep.backends.images import is_mutable
from infersweep.orchestrator.history.nights import nights_in
from infersweep.orchestrator.inputs.errors import InputError
from infersweep.orchestrator.model.basis import Basis
from infersweep.orchestrator.model.plan import Job, Point
from infersweep.orchestrator.model.results import METHOD, Result
from infersweep.orchestrator.monitor.judging import criteria
from infersweep.orchestrator.monitor.server.releases import are_installed
from infersweep.orchestrator.recipe.cluster import Cluster
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.basis import basis_now, is_contained
from infersweep.orchestrator.runs.folder import AttemptFolder, RunFolder
from infersweep.orchestrator.runs.provenance import PACKAGES, images_of, tool_versions
from infersweep.orchestrator.runs.records import Reused
from infersweep.orchestrator.runs.state import read_states

_log = logging.getLogger(__name__)


def find_reusable(
    runs: Path, cluster: Cluster, jobs: Sequence[Job], say: Callable[[str], None] = _log.info
) -> dict[str, Reused]:
    lasting = {job.id: job for job in jobs if _is_pinned(job, cluster) and not job.profiling}
    wanted = {p.id: (job, p) for job in lasting.values() for p in job.points}
    found: dict[str, Reused] = {}
    doubts: dict[str, str] = {}
    tools, now = tool_versions(), cache(lambda id: basis_now(lasting[id], cluster))
    for night in reversed(nights_in(runs)) if wanted else ():
        same = all(night.tools.get(name) == tools.get(name) for name in PACKAGES)
        if not same or not any(id in wanted and id not in found for id in night.ids):
            continue
        with swallowing(InputError, ValueError, doing=f"reading {night.run}"):
            run = RunFolder.open(runs / night.run)
            for folder, then, id, result in _of_the_same_engine(run, cluster):
                if id in found or id not in wanted or not _passes(result, *wanted[id]):
                    continue
                if doubt := then.against_reuse(now(wanted[id][0].id)):
                    doubts.setdefault(id, doubt)
                else:
                    found[id] = Reused(str(run.path), str(folder.artifacts(id)), result)
    for doubt, count in Counter(why for id, why in doubts.items() if id not in found).items():
        say(f"not reusing {count} point(s), since {doubt}")
    return found


def _of_the_same_engine(
    run: RunFolder, now: Cluster
) -> Iterator[tuple[AttemptFolder, Basis, str, Result]]:
    """An image's name is part of a point's id. Its digest is not, nor what is outside images."""
    cluster = run.manifest.cluster
    for state in read_states(run):
        if _images(state.job, cluster) != _images(state.job, now):
            continue
        contained = is_contained(state.job.image, cluster)
        for attempt in reversed(state.attempts):  # A second measurement takes the first's place.
            basis = storage.read_if_whole(attempt.folder.basis, Basis)
            if basis and (contained or are_installed(state.job, attempt.folder)):
                yield from ((attempt.folder, basis, *each) for each in attempt.results.items())


def _images(job: Job, cluster: Cluster) -> list[str]:
    return [cluster.pinned_source(image) for image in images_of(job, cluster)]


def _is_pinned(job: Job, cluster: Cluster) -> bool:
    """An endpoint, or a moving tag with no digest, may be another server by now."""
    own = [job.image] if job.image else images_of(job, cluster)
    return bool(job.server.processes) and not any(map(is_mutable, map(cluster.pinned_source, own)))


def _passes(result: Result, job: Job, point: Point) -> bool:
    """Criteria are not in an id, and may have become stricter. Nor are targets, which may take
    more requests, or name a statistic that an earlier release did not keep."""
    targets = (target for _, terms in job.names_of(point) for target in terms.targets)
    if any(target.metric not in result.metrics for target in targets):
        return False
    needed = point.load.tail_requests if point.load.type != "eval" and point.load.elastic else 0
    if result.metrics.get("requests", 0) < needed:
        return False
    return result.method == METHOD and not (
        result.failure or criteria.breach(point, result.metrics)
    )
