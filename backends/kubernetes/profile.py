"""The keys of a Kubernetes cluster's profile."""

from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, model_validator

from infersweep.backends.base import IMAGE_PYTHON, NO_CACHE, Profile
from infersweep.backends.mounts import Bind

STORAGE = PurePosixPath("/infersweep")  # where every pod mounts the profile's `storage`

ObjectName = Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")]
Quantity = Annotated[str, Field(pattern=r"^\d+(\.\d+)?(m|[kMGTP]|[KMGTP]i)?$")]
_WORD = r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?"
MetadataKey = Annotated[str, Field(pattern=rf"^([a-z0-9][a-z0-9.-]*/)?{_WORD}$")]
LabelValue = Annotated[str, Field(pattern=rf"^({_WORD})?$")]
AbsolutePath = Annotated[str, Field(pattern=r"^/")]


class Storage(BaseModel, frozen=True, defer_build=True, extra="forbid"):
    claim: ObjectName | None = None
    host_path: AbsolutePath | None = None

    @model_validator(mode="after")
    def _is_one(self) -> "Storage":
        if bool(self.claim) == bool(self.host_path):
            raise ValueError("write either {claim: NAME} or {host_path: DIR}")
        return self


class SecretKey(BaseModel, frozen=True, defer_build=True, extra="forbid"):
    name: ObjectName
    key: str


class KubernetesProfile(Profile, frozen=True):
    backend: Literal["kubernetes"] = "kubernetes"
    gpus_per_node: PositiveInt
    runner_image: str
    storage: Storage
    cache: Annotated[str, Field(pattern=r"^(/.*|[a-z0-9][-a-z0-9.]*)$")] | None = None
    python: str = IMAGE_PYTHON
    interface: str | None = "eth0"
    context: str | None = None
    namespace: ObjectName = "default"
    service_account: ObjectName | None = None
    claims: dict[ObjectName, AbsolutePath] = {}
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] = "IfNotPresent"
    pull_secrets: tuple[ObjectName, ...] = ()
    secret_refs: dict[str, SecretKey] = {}
    gpu_resource: str = "nvidia.com/gpu"
    resources: dict[str, Quantity] = {}
    runner_resources: dict[str, Quantity] = {}
    shared_memory: Quantity | None = None
    host_network: bool = False
    labels: dict[MetadataKey, LabelValue] = {}
    annotations: dict[MetadataKey, str] = {}
    node_selector: dict[str, str] = {}
    tolerations: tuple[dict[str, Any], ...] = ()
    overlay: dict[str, Any] = {}
    queue: str | None = None
    scheduler_name: str | None = None
    autoscaled: bool = False
    poll_interval: PositiveFloat = 2.0

    @property
    def runs_images(self) -> bool:
        return True

    def is_on_a_volume(self, path: str) -> bool:
        """Whether every pod sees that path through `mounts` or `claims`."""
        targets = (*(Bind.parse(mount).target for mount in self.mounts), *self.claims.values())
        return any(PurePosixPath(path).is_relative_to(target) for target in targets)

    @property
    def cache_folder(self) -> str | None:
        """Where pods see the `cache`, which is a folder or the name of a claim."""
        if not self.cache:
            return str(STORAGE / "cache")
        if self.cache.startswith("/"):
            return self.cache
        return None if self.cache == NO_CACHE else self.claims.get(self.cache, f"{STORAGE}-cache")

    def secret_names(self) -> tuple[str, ...]:
        return *self.secrets, *self.secret_refs

    def describe(self) -> str:
        parts = ("kubernetes", self.context, self.gpu_resource, *self.node_selector.values())
        return " ".join(filter(None, parts))
