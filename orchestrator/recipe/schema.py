"""The top of a recipe."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, model_validator

from infersweep.orchestrator.inputs.document import Table, locate
from infersweep.orchestrator.inputs.errors import Note, Where
from infersweep.orchestrator.inputs.sections import BadKey, Section
from infersweep.orchestrator.inputs.values import (
    Discovery,
    Duration,
    Name,
    Several,
    Source,
    Variable,
    one_of,
)
from infersweep.orchestrator.model.targets import parse_target
from infersweep.orchestrator.recipe.settings import Argv, Settings
from infersweep.orchestrator.recipe.topologies import (
    DpLaunch,
    Layer,
    Override,
    Placement,
    Roles,
    RouterLayer,
    Topology,
)
from infersweep.orchestrator.recipe.workloads import Eval, Workload
from infersweep.runners.engines import ENGINES
from infersweep.runners.routers import ROUTERS

VERSION = 1


class Model(Section, frozen=True):
    shorthand: ClassVar[str | None] = "id"

    id: Source = Field(description="A hub id, or a path that starts with /, ./ or ../")
    precision: Name | None = None
    tokenizer: Source | None = Field(default=None, description="Default: the model's")
    served_name: Name | None = Field(
        default=None, description="The name in requests; default: the id"
    )
    max_context: PositiveInt | None = Field(default=None, description="The most that it supports")
    reasoning_parser: Name | None = None
    tool_parser: Name | None = None


class Acceptance(Section, frozen=True):
    """Measured acceptance lengths of speculative decoding, by the number of draft tokens."""

    thinking_on: dict[PositiveInt, Annotated[float, Field(ge=1)]] = {}
    thinking_off: dict[PositiveInt, Annotated[float, Field(ge=1)]] = {}
    length: float | None = Field(default=None, ge=1, description="One for any mode and draft")

    def of(self, thinking: bool) -> dict[int, float]:
        return self.thinking_on if thinking else self.thinking_off


class Mooncake(Section, frozen=True):
    config: Settings = Field(default={}, description="The store's configuration, for the workers")
    options: Several[str] = Field(default=(), description="More arguments for mooncake_master")
    image: Name | None = Field(default=None, description="Default: the recipe's")


class Router(RouterLayer, frozen=True):
    shorthand: ClassVar[str | None] = "type"

    type: Annotated[str, *one_of(ROUTERS)]
    command: Argv = ()
    version: Name | None = Field(default=None, description="The release of Dynamo in the image")
    discovery: Discovery | None = Field(default=None, description="Default: the cluster's")
    nats: bool | None = Field(default=None, description="Default: where the release needs it")
    install: bool = Field(default=False, description="pip-install that Dynamo in the container")
    affinity: str | None = Field(
        default=None, pattern=r"^[A-Za-z0-9-]+$", description="The header that names a session"
    )

    @model_validator(mode="after")
    def _has_its_command(self) -> Self:
        if bool(self.command) != (self.type == "command"):
            raise BadKey("type", "`type: command` and `command` go together; give both or neither")
        return self


class Timeouts(Section, frozen=True):
    queue: Duration = Field(default=4 * 3600, description="Until the scheduler starts the job")
    startup: Duration = Field(default=1800, description="Until the first completion")
    stall: Duration = Field(default=300, description="Under load, with no request completed")
    silence: Duration | None = Field(default=None, description="Of start-up; default 3 * stall")
    request: Duration = Field(default=1800, description="For one request")
    point: Duration = Field(
        default=2 * 3600, description="For one point, beyond a replay's duration"
    )


def _base_url(url: str) -> str:
    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("not a URL; write it like http://HOST:8000")
    if "@" in parts.netloc or parts.query:
        raise ValueError("a URL is recorded in the run; pass credentials by `api_key_env` instead")
    path = re.sub(r"(/v1(/chat/completions)?)?/*$", "", parts.path)
    return f"{parts.scheme}://{parts.netloc}{path}"


def _target(text: str) -> str:
    parse_target(text)
    return text


def _readable(version: int) -> int:
    if version != VERSION:
        raise ValueError(f"this release reads version {VERSION}; write that, or upgrade infersweep")
    return version


class Recipe(Layer, frozen=True):
    """What to serve and measure."""

    version: Annotated[int, AfterValidator(_readable)]
    name: Name
    description: str | None = None
    extends: Several[str] = Field(
        default=(), description="Mappings merge, lists replace, null deletes"
    )
    model: Model
    image: Name | None = None
    engine: Annotated[str, *one_of(ENGINES)] | None = None
    engine_version: Name | None = Field(
        default=None, description="Its release, where the image's name does not show that"
    )
    command: Argv = Field(default=(), description="With `engine: command`")
    endpoint: Annotated[str, AfterValidator(_base_url)] | None = None
    api_key_env: Variable | None = Field(
        default=None, description="The variable that holds the API key"
    )
    router: Router | None = None
    thinking: bool | None = None
    roles: Roles = Field(default_factory=Roles)
    placement: Placement = "packed"
    dp_launch: DpLaunch = "per_node"
    gpus_per_node: PositiveInt | None = Field(default=None, description="If the cluster has none")
    labels: dict[str, str] = Field(default={}, description="Facts to keep with each result")
    acceptance: Acceptance | None = None
    mooncake: Mooncake | None = None
    setup: Several[str] = Field(default=(), description="Shell commands to run in the container")
    waive: dict[str, Name] = Field(default={}, description="For each lint rule, why it is off")
    workloads: dict[Name, Workload] = Field(min_length=1)
    topologies: tuple[Topology, ...] = Field(min_length=1)
    overrides: tuple[Override, ...] = ()
    eval: Eval | None = None
    repeats: PositiveInt = Field(default=1, le=100, description="How often each load is measured")
    target: Several[Annotated[str, AfterValidator(_target)]] = Field(
        default=(), description="Skip the concurrencies above one that misses it: p99_ttft<2s"
    )
    stop_at_saturation: bool = Field(
        default=False, description="Skip the concurrencies above one that adds no throughput"
    )
    retries: NonNegativeInt = Field(default=3, description="The most for one job")
    timeouts: Timeouts = Field(default_factory=Timeouts)

    @model_validator(mode="before")
    @classmethod
    def _implied_engine(cls, data: Any) -> Any:
        if isinstance(data, Table) and data.get("command") and not data.get("engine"):
            return Table(data.where, [*data.items(), ("engine", "command")])
        return data

    @model_validator(mode="after")
    def _has_one_server(self) -> Self:
        if self.endpoint:
            for key in (
                "engine",
                "engine_version",
                "router",
                "args",
                "env",
                "roles",
                "overrides",
                "mooncake",
                "setup",
            ):
                if key in self.model_fields_set:
                    raise BadKey(key, f"an `endpoint` is already up, so `{key}` is idle; remove it")
            if len({topology.label for topology in self.topologies}) > 1:
                raise BadKey("topologies", "an `endpoint` has one topology; keep the one it runs")
        elif not self.engine:
            raise BadKey("name", "the recipe has no server; add `engine` or `endpoint`")
        elif bool(self.command) != (self.engine == "command"):
            message = "`engine: command` and `command` go together; give both or neither"
            raise BadKey("engine", message)
        return self


@dataclass(frozen=True)
class RecipeFile:
    """A recipe, with the document that says where each of its values was typed."""

    source: str
    recipe: Recipe
    document: Table
    foreign: bool = False
    notes: tuple[Note, ...] = ()

    def where(self, *path: str | int) -> Where:
        return locate(self.document, path)
