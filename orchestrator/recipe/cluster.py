"""Cluster profiles: where to run. Each backend adds its own keys to the common ones."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainValidator, PositiveFloat, PositiveInt

from infersweep.backends.base import NO_CACHE, Backend
from infersweep.backends.kubernetes.profile import KubernetesProfile
from infersweep.backends.local.profile import LocalProfile
from infersweep.backends.slurm.profile import SlurmProfile
from infersweep.orchestrator.foreign import srt_cluster
from infersweep.orchestrator.inputs import document, shipped
from infersweep.orchestrator.inputs.errors import Remark, refuse, suggest
from infersweep.orchestrator.inputs.objects import document_of
from infersweep.orchestrator.inputs.sections import BadKey, Section, validate
from infersweep.orchestrator.inputs.values import (
    Discovery,
    Duration,
    LocalPath,
    Name,
    Price,
    Several,
    Source,
    Variable,
    interpreter,
    one_of,
    path,
)
from infersweep.orchestrator.model.faults import Fault
from infersweep.orchestrator.recipe.settings import resolve
from infersweep.runners.engines import ENGINES


class LogSignature(Section, frozen=True):
    text: Name
    fault: Annotated[str, *one_of(tuple(map(str, Fault)))]
    fatal: bool = False


class GpuSheet(Section, frozen=True):
    memory_gib: PositiveFloat
    bandwidth_tbs: PositiveFloat
    tflops: PositiveFloat
    fp8: PositiveFloat | None = None
    fp4: PositiveFloat | None = None
    link_gbs: PositiveFloat | None = None
    linked: PositiveInt | None = None


def _interpreters(typed: Any) -> str | dict[str, str]:
    if not isinstance(typed, dict):
        return interpreter(typed)
    for name in (name for name in typed if name.lower() not in ENGINES):
        raise BadKey(name, f"`{name}` is no engine; {suggest(name, ENGINES)}")
    return {name.lower(): interpreter(own) for name, own in typed.items() if own is not None}


class CommonKeys(Section, frozen=True):
    hardware: Name | None = None
    # Only planning reads them, so a run does not store them.
    gpu_types: dict[Name, GpuSheet] = Field(default={}, exclude=True)
    gpu_hour_price: Price | None = Field(default=None, description="Dollars for a GPU and an hour")
    models: dict[str, Source] = Field(default={}, description="Where each model's weights are")
    env: dict[Variable, str] = {}
    secrets: Several[Variable] = ()
    device_variable: Variable = "CUDA_VISIBLE_DEVICES"
    client_python: str | None = None
    dataset_cache: LocalPath | None = Field(
        default=None, description="A folder on the nodes that keeps the prompts of traces"
    )
    engine_python: Annotated[str | dict[str, str], PlainValidator(_interpreters)] | None = Field(
        default=None,
        description="The interpreter whose environment has the engine and the router, or one for "
        "each engine",
    )
    programs: dict[str, str] = Field(default={}, description="Paths of etcd, nginx and the like")
    service_image: Name | None = None
    discovery: Discovery | None = None
    time_limit: Duration | None = None
    nodes: PositiveInt | None = None
    dcgm_port: PositiveInt | None = None
    signatures: tuple[LogSignature, ...] = ()
    notes: tuple[Remark, ...] = Field(default=(), exclude=True)
    max_jobs: PositiveInt | None = None
    max_nodes: PositiveInt | None = None

    def python_of(self, engine: str | None) -> str | None:
        """That of `engine_python` which is for this engine."""
        given = self.engine_python
        return given.get(engine or "") if isinstance(given, dict) else given

    @property
    def most_nodes(self) -> int | None:
        """Those that one job can have, if the profile limits them."""
        return min(filter(None, (self.nodes, self.max_nodes)), default=None)


def _cache_folder(value: Any) -> Any:
    return NO_CACHE if str(value).lower() == NO_CACHE else str(path(value))


CacheFolder = Annotated[str, BeforeValidator(_cache_folder)]


class LocalCluster(CommonKeys, LocalProfile, frozen=True):
    cache: CacheFolder | None = None

    def connect(self, root: Path) -> Backend[Any]:
        from infersweep.backends.local.backend import LocalBackend

        return LocalBackend(self, root)


class SlurmCluster(CommonKeys, SlurmProfile, frozen=True):
    cache: CacheFolder | None = None

    def connect(self, root: Path) -> Backend[Any]:
        from infersweep.backends.slurm.backend import SlurmBackend

        return SlurmBackend(self, root)


# Part of a manifest, where a number must not stay text.
Typed = Annotated[dict[str, Any], BeforeValidator(lambda value: resolve(value, str))]


class KubernetesCluster(CommonKeys, KubernetesProfile, frozen=True):
    tolerations: tuple[Typed, ...] = ()
    overlay: Typed = {}

    def connect(self, root: Path) -> Backend[Any]:
        from infersweep.backends.kubernetes.backend import KubernetesBackend

        return KubernetesBackend(self, root)


Cluster = LocalCluster | SlurmCluster | KubernetesCluster
CLUSTERS: dict[str, type[Cluster]] = {
    "local": LocalCluster,
    "slurm": SlurmCluster,
    "kubernetes": KubernetesCluster,
}


def load_cluster(name: str | Mapping[str, Any] | None, gpus_per_node: int | None = None) -> Cluster:
    """A profile by file, by shipped name or by its own keys; with None, this machine.

    `gpus_per_node` is for an `srtslurm.yaml` that leaves it to the recipes.
    """
    if isinstance(name, Mapping):
        cluster = _checked(document_of(name, "cluster"), gpus_per_node)
    elif name:
        table = document.read(shipped.find(name, shipped.CLUSTERS, "cluster"))
        cluster = _checked(table, gpus_per_node)
    else:
        cluster = LocalCluster()
    return cluster.model_copy(update={"hardware": cluster.hardware or cluster.describe()})


def _checked(table: document.Table, gpus_per_node: int | None) -> Cluster:
    if srt_cluster.is_profile(table):
        translation = srt_cluster.translate(table, gpus_per_node)
        cluster = validate(SlurmCluster, translation.document)
        return cluster.model_copy(update={"notes": tuple(translation.notes)})
    backend = str(table.get("backend") or "").lower()
    if backend not in CLUSTERS:
        wrong = f"`{backend}` is not a backend" if backend else "`backend` is missing"
        raise refuse(document.locate(table, ["backend"]), f"{wrong}; {suggest(backend, CLUSTERS)}")
    table["backend"] = backend
    return validate(CLUSTERS[backend], table)
