"""Fixes, once for a run, which image each tag stands for."""

import uuid
from collections.abc import Iterator, Sequence
from typing import Any

from infersweep.backends.base import NotNow
from infersweep.backends.images import Reference, is_mutable
from infersweep.orchestrator.inputs.errors import Remark, Where
from infersweep.orchestrator.model.plan import Job
from infersweep.orchestrator.recipe.cluster import Cluster, KubernetesCluster, SlurmCluster
from infersweep.orchestrator.runs.provenance import images_of


def pinned(cluster: Cluster, jobs: Sequence[Job]) -> tuple[Cluster, list[Remark]]:
    """The profile with the digests filled in, and a note for each that could not be learned.

    A moving tag with no digest is fetched anew, unless the profile says otherwise.
    """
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
