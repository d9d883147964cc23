"""The top of a recipe."""

import re
from dataclasses import dataclass
from string import Template
from typing import Annotated, Any, ClassVar, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, model_validator

from infersweep.backends.base import Mount
from infersweep.backends.slurm.profile import Options
from infersweep.orchestrator.inputs.document import Table, locate
from infersweep.orchestrator.inputs.errors import Remark, Where
from infersweep.orchestrator.inputs.sections import BadKey, Section
from infersweep.orchestrator.inputs.values import (
    Discovery,
    Duration,
    LocalPath,
    Name,
    Several,
    Source,
    Variable,
    one_of,
)
from infersweep.orchestrator.model.metrics import ATTAINMENT
from infersweep.orchestrator.model.search import BEST
from infersweep.orchestrator.model.targets import parse_target
from infersweep.orchestrator.recipe.cells import Cell
from infersweep.orchestrator.recipe.sections import (
    AUTO,
    NOTHING,
    Eval,
    ProfilingSection,
    SearchSection,
    Tune,
    asks_for_tuning,
    unless_off,
)
from infersweep.orchestrator.recipe.settings import Argv, Settings
from infersweep.orchestrator.recipe.topologies import (
    DpLaunch,
    EngineName,
    Layer,
    Override,
    Placement,
    Roles,
    RouterLayer,
    Topology,
)
from infersweep.orchestrator.recipe.workloads import Workload
from infersweep.runners.engines import ENGINES
from infersweep.runners.routers import ROUTERS

VERSION = 1


class Model(Section, frozen=True):
    shorthand: ClassVar[str | None] = "id"

    id: Source = Field(description="A hub id, or a path that starts with `/`, `./`, `../` or `~`")
    precision: Name | None = Field(
        default=None, description="A label for results, such as `fp8`. It sets no flag"
    )
    tokenizer: Source | None = Field(
        default=None, description="A hub id or a path, if the tokenizer is not the model's own"
    )
    served_name: Name | None = Field(
        default=None, description="The model's name in requests, if it is not the id"
    )
    max_context: PositiveInt | None = Field(
        default=None, description="The longest context that the model supports, for the linter"
    )
    reasoning_parser: Name | None = Field(
        default=None, description="The engine's reasoning parser. Its flags follow from this"
    )
    tool_parser: Name | None = Field(
        default=None, description="The engine's tool-call parser. Its flags follow from this"
    )


class Acceptance(Section, frozen=True):
    """Measured acceptance lengths of speculative decoding, by the number of draft tokens."""

    thinking_on: dict[PositiveInt, Annotated[float, Field(ge=1)]] = Field(
        default={}, description="For each draft length, the length with thinking on: `{3: 2.78}`"
    )
    thinking_off: dict[PositiveInt, Annotated[float, Field(ge=1)]] = Field(
        default={}, description="For each draft length, the length with thinking off"
    )
    length: float | None = Field(
        default=None, ge=1, description="One length for every mode and draft length"
    )

    def of(self, thinking: bool) -> dict[int, float]:
        return self.thinking_on if thinking else self.thinking_off


class Mooncake(Section, frozen=True):
    config: Settings = Field(
        default={}, description="The store's configuration, which the workers are given"
    )
    options: Several[str] = Field(default=(), description="More arguments for `mooncake_master`")
    image: Name | None = Field(
        default=None, description="The image of `mooncake_master`, if it is not the recipe's"
    )


class Slurm(Section, frozen=True):
    sbatch: Options = Field(default={}, description="Options of `sbatch`, over the profile's")
    srun: Options = Field(default={}, description="Options of `srun`, over the profile's")
    mounts: Several[Mount] = Field(default=(), description="Mounts, beside the profile's")


class Router(RouterLayer, frozen=True):
    shorthand: ClassVar[str | None] = "type"

    type: Annotated[str, *one_of(ROUTERS)] = Field(
        description="`none`, `dynamo`, `vllm`, `sglang` or `command`"
    )
    command: Argv = Field(
        default=(), description="The command of your own router, with `type: command`"
    )
    workdir: LocalPath | None = Field(
        default=None, description="The folder that `command` runs in, if not that of its file"
    )
    version: Name | None = Field(
        default=None,
        description="The release of Dynamo in the image. Without it, flags are spelled for "
        "the latest",
    )
    discovery: Discovery | None = Field(
        default=None,
        description="How Dynamo finds workers, `etcd` or `file`, in place of the profile's choice",
    )
    nats: bool | None = Field(
        default=None,
        description="Whether to start NATS. Unset, it starts before Dynamo 1.6, or for "
        "`request-plane: nats`",
    )
    install: bool = Field(
        default=False, description="Install that release of Dynamo in the container first, with pip"
    )
    index: str | None = Field(
        default=None,
        pattern=r"^https?://\S+$",
        description="For `install`, the URL of NVIDIA's package index, or of a mirror of it",
    )
    affinity: str | None = Field(
        default=None,
        pattern=r"^[A-Za-z0-9-]+$",
        description="A header that keeps each conversation on one of the replicas",
    )

    @model_validator(mode="after")
    def _has_its_command(self) -> Self:
        if bool(self.command) != (self.type == "command"):
            raise BadKey("type", "`type: command` and `command` go together; give both or neither")
        return self


class Timeouts(Section, frozen=True):
    queue: Duration = Field(
        default=4 * 3600,
        description="The wait for the scheduler to start a job, while no job of the run is running",
    )
    startup: Duration = Field(
        default=1800,
        description="The wait for a server's first completion, unless it is seen to make progress. "
        "For an `endpoint` it is 30s",
    )
    stall: Duration = Field(
        default=300,
        description="Load with no completed request. A probe is then sent, and gets as long again",
    )
    silence: Duration | None = Field(
        default=None,
        description="A start-up with no new line in any log, and no other progress. Unset, it is "
        "three times `stall`",
    )
    request: Duration = Field(default=1800, description="One request")
    point: Duration = Field(default=2 * 3600, description="One point, beyond its planned duration")


def _base_url(url: str) -> str:
    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("not a URL; write it like http://HOST:8000")
    if "@" in parts.netloc or parts.query:
        raise ValueError("a URL is recorded in the run; pass credentials by `api_key_env` instead")
    path = re.sub(r"(/v1(/chat/completions)?)?/*$", "", parts.path)
    return f"{parts.scheme}://{parts.netloc}{path}"


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
        raise ValueError("not the name of a header; write it like X-Tenant")
    return name


def _header_value(value: str) -> str:
    if not (value.isascii() and Template(value).is_valid()):
        raise ValueError("a header is ASCII; write a variable like ${NAME}, and a dollar as $$")
    return value


def _target(text: str) -> str:
    parse_target(text)
    return text


def _unless_off(search: SearchSection | None) -> SearchSection | None:
    return None if search and search.goal == NOTHING else search


def _readable(version: int) -> int:
    if version != VERSION:
        raise ValueError(f"this release reads version {VERSION}; write that, or upgrade infersweep")
    return version


class Recipe(Layer, frozen=True):
    """What to serve and measure."""

    version: Annotated[int, AfterValidator(_readable)] = Field(
        description="The version of this format: 1"
    )
    name: Name = Field(description="The recipe's name in results. Runs are matched by it")
    description: str | None = Field(default=None, description="Free text")
    extends: Several[str] = Field(
        default=(),
        description="Files or shipped recipes to build on, in order. Mappings merge, lists "
        "replace, and `null` deletes",
    )
    model: Model = Field(description="A hub id, a path, or a mapping with more about the model")
    image: Name | None = Field(
        default=None, description="The container image of the workers and the router"
    )
    engine: EngineName | None = Field(
        default=None,
        description="`vllm`, `sglang`, `trtllm`, `transformers`, `mocker` or `command`. A "
        "recipe needs this or `endpoint`",
    )
    engine_version: Name | None = Field(
        default=None, description="The engine's release, if the image's name does not show it"
    )
    command: Argv = Field(default=(), description="The command of your own server")
    workdir: LocalPath | None = Field(
        default=None, description="The folder that `command` runs in, if not that of its file"
    )
    endpoint: Annotated[str, AfterValidator(_base_url)] | None = Field(
        default=None, description="The URL of a server that is already up"
    )
    api_key_env: Variable | None = Field(
        default=None,
        description="The environment variable that holds the server's API key. Without it, no key "
        "is sent",
    )
    headers: dict[
        Annotated[str, AfterValidator(_header_name)], Annotated[Name, AfterValidator(_header_value)]
    ] = Field(
        default={},
        description="Headers for every request. `${NAME}` in a value stands for that environment "
        "variable, which is kept secret",
    )
    router: Router | None = Field(
        default=None, description="What spreads requests over several workers: a type, or a mapping"
    )
    thinking: bool | None = Field(
        default=None,
        description="Turns reasoning on or off for the server, the load and the twin alike",
    )
    roles: Roles = Field(
        default_factory=Roles, description="Flags and variables for the workers of one role"
    )
    placement: Placement = Field(
        default="packed",
        description="`packed` fills nodes in order, `separate` keeps prefill and decode on "
        "different nodes, and `spread` gives each worker its own",
    )
    dp_launch: DpLaunch = Field(
        default="per_node",
        description="`per_rank` starts a process for each data-parallel rank, for vLLM behind"
        " Dynamo",
    )
    gpus_per_node: PositiveInt | None = Field(
        default=None, description="The size of a node, if the cluster profile does not give it"
    )
    labels: dict[str, str] = Field(
        default={},
        description="Facts to keep with each result, such as `{hardware: b200}`. They are "
        "part of a point's id",
    )
    acceptance: Acceptance | None = Field(
        default=None, description="Measured acceptance lengths, to pin speculative decoding to"
    )
    mooncake: Mooncake | None = Field(
        default=None, description="Starts a Mooncake store, and points the workers at it"
    )
    setup: Several[str] = Field(
        default=(),
        description="Shell commands to run in the container before each worker and router",
    )
    slurm: Slurm | None = Field(
        default=None, description="What this recipe's jobs add to a Slurm profile"
    )
    waive: dict[str, Name] = Field(
        default={}, description="Lint rules to turn off, each with the reason"
    )
    workloads: dict[Name, Workload] = Field(
        min_length=1, description="The loads to measure, by name"
    )
    topologies: tuple[Topology, ...] = Field(
        min_length=1, description="The ways to lay the model out on GPUs"
    )
    matrix: Settings = Field(
        default={},
        description="Keys as for `--set`, each with the values to try. Every combination is run",
    )
    exclude: tuple[Settings, ...] = Field(
        default=(), description="Combinations of the matrix to leave out: `[{tp: 2, image: a:1}]`"
    )
    overrides: tuple[Override, ...] = Field(
        default=(), description="Flags and variables for only some points"
    )
    eval: Eval | None = Field(default=None, description="Gives each topology an accuracy twin")
    repeats: PositiveInt = Field(
        default=1,
        le=100,
        description="How many times each load point is measured, on one server and with new "
        "prompts",
    )
    target: Several[Annotated[str, AfterValidator(_target)]] = Field(
        default=(),
        description="Limits such as `p99_ttft<2s` or `slo_attainment>99%`, or for one workload or "
        "class `chat.p99_ttft<2s`. When a point misses one, the higher paces "
        "of that topology and workload are skipped",
    )
    stop_at_saturation: bool = Field(
        default=False,
        description="Also skip the higher concurrencies once throughput has stopped growing",
    )
    search: Annotated[SearchSection | None, AfterValidator(_unless_off)] = Field(
        default=None,
        description="`best`, `frontier` or a mapping. It chooses which servers to start and which "
        "paces to measure, between the listed ones too",
    )
    tune: Tune = Field(
        default=None,
        description="`auto`, or keys as for `matrix`, each with the values to try. The search then "
        "goes on to change them, and runs only a few of their combinations",
    )
    profiling: Annotated[ProfilingSection | None, AfterValidator(unless_off)] = Field(
        default=None,
        description="`torch`, `nsys` or a mapping. Load points are then traced, not measured",
    )
    retries: NonNegativeInt = Field(
        default=3, description="How many times a failed job may be submitted again"
    )
    timeouts: Timeouts = Field(default_factory=Timeouts, description="How long each phase may take")

    @model_validator(mode="before")
    @classmethod
    def _implied_engine(cls, data: Any) -> Any:
        if isinstance(data, Table) and data.get("command") and not data.get("engine"):
            return Table(data.where, [*data.items(), ("engine", "command")])
        return data

    @model_validator(mode="before")
    @classmethod
    def _implied_search(cls, data: Any) -> Any:
        is_tuned = isinstance(data, Table) and asks_for_tuning(data.get("tune"))
        if is_tuned and data.get("search") is None:
            return Table(data.where, [*data.items(), ("search", BEST)])
        return data

    @model_validator(mode="after")
    def _can_be_tuned(self) -> Self:
        if not (self.tune and self.search):
            return self
        if self.search.goal != BEST:
            raise BadKey("tune", "a tuning looks for one best point; remove it, or use a `matrix`")
        if self.endpoint:
            raise BadKey("tune", "an `endpoint` is already up, so it cannot be tuned; remove one")
        if self.tune == AUTO and self.engine and not ENGINES[self.engine].tunables:
            known = " and ".join(name for name, engine in ENGINES.items() if engine.tunables)
            fix = "list the keys, like {args.max-batch-size: [64, 256]}"
            raise BadKey("tune", f"`auto` knows only the flags of {known}; {fix}")
        return self

    @model_validator(mode="after")
    def _can_be_judged(self) -> Self:
        asked = any(parse_target(each).base == ATTAINMENT for each in self.target)
        if asked and not any(workload.goodput for workload in self.workloads.values()):
            raise BadKey("target", f"`{ATTAINMENT}` needs limits; give the workload a `goodput`")
        return self

    @model_validator(mode="after")
    def _has_one_key(self) -> Self:
        if self.api_key_env and "authorization" in map(str.lower, self.headers):
            raise BadKey("headers", "`api_key_env` sets Authorization too; keep one of them")
        return self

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
    """A recipe, with the document that says where each of its values was typed.

    `cell` is its place in a matrix, and `sweep` names the srt-slurm sweep that it is a part of.
    """

    source: str
    recipe: Recipe
    document: Table
    foreign: bool = False
    notes: tuple[Remark, ...] = ()
    cell: Cell | None = None
    sweep: str = ""

    @property
    def family(self) -> object:
        """The same for the cells of one recipe."""
        return self.cell.family if self.cell else id(self)

    @property
    def release_key(self) -> tuple[str, str]:
        """The same for recipes that start the same engine. A matrix may change the image."""
        image = f" {self.recipe.engine} {self.recipe.image} {self.recipe.setup}" * bool(self.cell)
        return self.source, self.recipe.name + image

    def where(self, *path: str | int) -> Where:
        return locate(self.document, path)
