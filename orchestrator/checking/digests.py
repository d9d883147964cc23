"""Fixes, once for a run, which image each tag stands for."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from infersweep.backends.base import BackendError, NotNow
from infersweep.backends.errors import swallowing
from infersweep.backends.images import Reference, is_mutable
from infersweep.backends.local.runtime import NO_RUNTIME, runtime_of
from infersweep.orchestrator.inputs.errors import Remark, Where, refuse
from infersweep.orchestrator.model.plan import Job
from infersweep.orchestrator.planning.sweep import Sweep
from infersweep.orchestrator.recipe.cluster import (
    Cluster,
    KubernetesCluster,
    LocalCluster,
    SlurmCluster,
)
from infersweep.orchestrator.runs.provenance import images_of


def pinned(cluster: Cluster, jobs: Sequence[Job]) -> tuple[Cluster, list[Remark]]:
    """The profile with the digests filled in, and a note for each that could not be learned.

    A moving tag with no digest is fetched anew, unless the profile says otherwise.
    """
    if isinstance(cluster, LocalCluster):
        return _as_they_are_here(cluster, jobs), []
    digests, notes, moving = dict(cluster.digests), [], False
    for source, (named, job) in dict(_tags(cluster, jobs)).items():
        from infersweep.backends.registry import resolve

        try:
            digests[source] = resolve(named)
        except NotNow as reason:
            moving |= is_mutable(source)
            message = f"the digest of {source} is not known: {reason}"
            notes.append(Remark("no-digest", Where(job.source), message))
    update: dict[str, Any] = {"digests": digests}
    if moving and isinstance(cluster, SlurmCluster):
        update["image_edition"] = cluster.image_edition or uuid.uuid4().hex[:10]
    elif moving and "image_pull_policy" not in cluster.model_fields_set:
        update["image_pull_policy"] = "Always"
    return cluster.model_copy(update=update), notes


def _tags(cluster: Cluster, jobs: Sequence[Job]) -> Iterator[tuple[str, tuple[Reference, Job]]]:
    if isinstance(cluster, KubernetesCluster) and cluster.image_pull_policy == "Never":
        return  # The nodes run what they have, whatever a registry says.
    for job in jobs:
        for image in images_of(job, cluster):
            if (named := Reference.parse(cluster.pinned_source(image))) and not named.digest:
                yield cluster.image_source(image), (named, job)


def pulled(
    cluster: LocalCluster, sweep: Sweep, say: Callable[[str], None]
) -> tuple[Cluster, list[Remark]]:
    """As `pinned`, on this machine, which pulls its images now. An image may exist only here."""
    users = {image: job for job in sweep.jobs for image in images_of(job, cluster)}
    if not users:
        return cluster, []
    typed = {file.recipe.image: file.where("image") for file in sweep.files}
    digests, local, notes = dict(cluster.digests), list(cluster.local_images), []
    try:
        runtime = runtime_of(cluster)
    except BackendError as error:
        raise refuse(sweep.files[0].where("image"), f"{error}; {NO_RUNTIME}") from error
    for image, job in users.items():
        try:
            found = runtime.fetch(source := cluster.pinned_source(image), say)
        except BackendError as error:
            message = f"{error}; check the image's name, and that you are logged in to its registry"
            raise refuse(typed.get(image, Where(job.source)), message) from error
        if "@" not in source:
            digests[image] = found.digest
            local += [image] if found.is_local else []
        if found.doubt:
            message = f"this machine's {image} will run, and may be out of date: {found.doubt}"
            notes.append(Remark("stale-image", Where(job.source), message))
    update = {"container": runtime.program, "digests": digests, "local_images": tuple(local)}
    return cluster.model_copy(update=update), notes


def _as_they_are_here(cluster: LocalCluster, jobs: Sequence[Job]) -> Cluster:
    digests = {}
    with swallowing(BackendError, doing="looking at this machine's images"):
        if images := {image for job in jobs for image in images_of(job, cluster)}:
            runtime = runtime_of(cluster)
            digests = {x: found.digest for x in images if (found := runtime.inspect(x))}
    return cluster.model_copy(update={"digests": digests | cluster.digests})
