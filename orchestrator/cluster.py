"""Cluster profiles: where to run. Each backend adds its own keys to the common ones."""

from pathlib import Path
from typing import Any

from pydantic import Field, PositiveInt

from infersweep.backends.base import Backend
from infersweep.backends.local.profile import LocalProfile, nvidia_gpus
from infersweep.backends.slurm.profile import SlurmProfile
from infersweep.orchestrator.inputs import document, shipped
from infersweep.orchestrator.inputs.errors import refuse, suggest
from infersweep.orchestrator.inputs.sections import Section, validate
from infersweep.orchestrator.inputs.values import (
    Discovery,
    Duration,
    Name,
    Several,
    Source,
    Variable,
)


class CommonKeys(Section, frozen=True):
    hardware: Name | None = None
    models: dict[str, Source] = Field(default={}, description="Where each model's weights are")
    env: dict[Variable, str] = {}
    secrets: Several[Variable] = ()
    device_variable: Variable = "CUDA_VISIBLE_DEVICES"
    client_python: str | None = None
    programs: dict[str, str] = Field(default={}, description="Paths of etcd, nginx and the like")
    service_image: Name | None = None
    discovery: Discovery | None = None
    time_limit: Duration | None = None
    max_jobs: PositiveInt | None = None
    max_nodes: PositiveInt | None = None


class LocalCluster(CommonKeys, LocalProfile, frozen=True):
    def connect(self, root: Path) -> Backend[Any]:
        from infersweep.backends.local.backend import LocalBackend

        return LocalBackend(self, root)


class SlurmCluster(CommonKeys, SlurmProfile, frozen=True):
    def connect(self, root: Path) -> Backend[Any]:
        from infersweep.backends.slurm.backend import SlurmBackend

        return SlurmBackend(self, root)


Cluster = LocalCluster | SlurmCluster
CLUSTERS: dict[str, type[Cluster]] = {"local": LocalCluster, "slurm": SlurmCluster}


def load_cluster(name: str | None) -> Cluster:
    """A profile by file or shipped name; with None, this machine."""
    cluster = _read(shipped.find(name, shipped.CLUSTERS, "cluster")) if name else LocalCluster()
    if cluster.hardware is None and isinstance(cluster, LocalCluster):
        found = ", ".join(sorted({gpu.name for gpu in nvidia_gpus()}))
        return cluster.model_copy(update={"hardware": found or "cpu"})
    if cluster.hardware is None and isinstance(cluster, SlurmCluster):
        # Two partitions are two kinds of hardware, for all that we know.
        parts = ("slurm", cluster.partition, cluster.gres, cluster.sbatch.get("constraint"))
        return cluster.model_copy(update={"hardware": " ".join(filter(None, parts))})
    return cluster


def _read(path: Path) -> Cluster:
    table = document.read(path)
    backend = str(table.get("backend") or "").lower()
    if backend not in CLUSTERS:
        wrong = f"`{backend}` is not a backend" if backend else "`backend` is missing"
        raise refuse(document.locate(table, ["backend"]), f"{wrong}; {suggest(backend, CLUSTERS)}")
    table["backend"] = backend
    return validate(CLUSTERS[backend], table)
