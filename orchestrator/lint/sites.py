"""Rules for a recipe on one kind of cluster."""

import json
import os
import re

from infersweep.backends.slurm.profile import given
from infersweep.orchestrator.lint.subject import Found, Subject
from infersweep.orchestrator.recipe.cluster import KubernetesCluster, SlurmCluster

_FABRIC = re.compile(
    r"rdma|roce(?!ss)|infiniband|/ib\b|/efa|sriov|hostdev|mlnx|resourceClaims", re.I
)
_INDEX_VARIABLES = {"PIP_EXTRA_INDEX_URL", "PIP_INDEX_URL", "PIP_FIND_LINKS"}


def no_rdma(subject: Subject) -> Found:
    cluster = subject.cluster
    transfers = len(subject.workers) > 1 and not subject.engine.simulated
    if transfers and isinstance(cluster, KubernetesCluster):
        asked = [list(cluster.resources), cluster.annotations, cluster.overlay, cluster.mounts]
        if not _FABRIC.search(json.dumps(asked)):
            yield subject.topology, "it is disaggregated, and its pods ask for no RDMA device"


def shared_devices(subject: Subject) -> Found:
    cluster = subject.cluster
    if isinstance(cluster, SlurmCluster) and subject.workers and not subject.engine.simulated:
        own = subject.recipe.slurm
        options = given({**cluster.sbatch, **(own.sbatch if own else {})})
        asks = any(re.search("gpu|gres|tres|exclusive", name) for name in options)
        if cluster.gres == "none" and not cluster.exclusive and not asks:
            yield subject.topology, "Slurm is asked neither for GPUs nor for whole nodes"


def slurm_options_unused(subject: Subject) -> Found:
    """This machine is also where a recipe is linted by default."""
    if subject.recipe.slurm and isinstance(subject.cluster, KubernetesCluster):
        message = "Slurm's options and mounts have no effect on Kubernetes"
        yield subject.file.where("slurm"), f"{message}; use the profile's `resources` and `mounts`"


def no_index(subject: Subject) -> Found:
    router, cluster = subject.recipe.router, subject.cluster
    if router and router.install and subject.recipe.image and cluster.runs_images:
        inherited = os.environ if isinstance(cluster, SlurmCluster) else ()
        known = {*inherited, *cluster.env, *cluster.secret_names(), *subject.recipe.env}
        known.update(name for worker in subject.workers for name in worker.env)
        if not router.index and not _INDEX_VARIABLES & known:
            yield (
                subject.file.where("router"),
                "pip is to install Dynamo from its usual index alone",
            )
