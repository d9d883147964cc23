"""The `topologies` of a recipe, and the layers of flags that reach their workers."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    WithJsonSchema,
    model_validator,
)

from infersweep.orchestrator.inputs.sections import BadKey, Section
from infersweep.orchestrator.inputs.values import (
    Concurrencies,
    Name,
    Rates,
    Several,
    ShapeName,
    concurrencies,
    one_of,
)
from infersweep.orchestrator.recipe.settings import Argv, Env, Settings
from infersweep.runners.engines import ENGINES
from infersweep.runners.launch import Parallelism, Role
from infersweep.runners.pace import Pace
from infersweep.runners.routers import ROUTERS

MAX_WORKER_GPUS = 4096
KINDS = ("benchmark", "eval")
Kind = Annotated[str, *one_of(KINDS, twin="eval")]
Placement = Annotated[str, *one_of(("packed", "separate", "spread"))]
EngineName = Annotated[str, *one_of(ENGINES)]
DpLaunch = Annotated[str, *one_of(("per_node", "per_rank"))]


class Layer(Section, frozen=True):
    args: Settings = Field(default={}, description="Command-line flags, without their dashes")
    env: Env = Field(default={}, description="Environment variables")


class RouterLayer(Layer, frozen=True):
    replicas: PositiveInt | None = Field(
        default=None,
        le=64,
        description="How many routers to start. Several are spread over the nodes, behind nginx",
    )


class OwnRouter(RouterLayer, frozen=True):
    """The router's settings in a topology or an override."""

    shorthand: ClassVar[str | None] = "type"

    type: Annotated[str, *one_of(ROUTERS)] | None = Field(
        default=None, description="Replaces the recipe's"
    )


class Roles(Section, frozen=True):
    prefill: Layer = Field(default_factory=Layer, description="`args` and `env` of prefill workers")
    decode: Layer = Field(default_factory=Layer, description="`args` and `env` of decode workers")
    agg: Layer = Field(default_factory=Layer, description="`args` and `env` of aggregated workers")


def _expert_size(value: Any) -> Any:
    """`ep: true` is 0, which stands for all of the worker's GPUs."""
    return {"true": 0, "yes": 0, "on": 0, "false": 1, "no": 1, "off": 1, "0": -1}.get(
        str(value).lower(), value
    )


class Workers(Layer, frozen=True):
    """The size of each worker of a role."""

    tp: PositiveInt | None = Field(
        default=None, description="The tensor-parallel size of a worker. Unset, it is 1"
    )
    pp: PositiveInt | None = Field(
        default=None, description="The pipeline-parallel size. Unset, it is 1"
    )
    dp: PositiveInt | None = Field(
        default=None, description="The data-parallel size. Unset, it is 1"
    )
    gpus: PositiveInt | None = Field(
        default=None,
        description="A worker's GPUs, where other flags make them more than `tp * pp * dp`",
    )
    ep: (
        Annotated[
            NonNegativeInt,
            BeforeValidator(_expert_size),
            WithJsonSchema({"type": ["integer", "boolean"]}),
        ]
        | None
    ) = Field(
        default=None, description="Expert parallelism over the worker's GPUs: `true`, or a size"
    )


class Topology(Workers, frozen=True):
    shape: ShapeName = Field(
        description="The workers: `agg`, `4agg` (four replicas), or prefill and decode, as in"
        ' `1p1d` or `2p5d`. With `total_gpus`, `"*p*d"` is every split'
    )
    concurrency: Concurrencies = Field(
        default=(),
        description="`8`, `[1, 8, 64]` or `1..512`. A range doubles, and includes both ends",
    )
    request_rate: Rates = Field(
        default=(),
        description="Requests a second, in place of `concurrency`: `[1, 2.5]` or `1..16`",
    )
    max_concurrency: Concurrencies = Field(
        default=(),
        description="Caps the requests in flight at a `request_rate`, as sa-bench does. That is "
        "no open loop",
    )
    total_gpus: PositiveInt | None = Field(
        default=None, description="The GPUs that a shape with a `*` shares out"
    )
    matrix: Settings = Field(
        default={}, description="As the recipe's, for this topology: `{tp: [2, 4]}`"
    )
    exclude: tuple[Settings, ...] = Field(default=(), description="Combinations to leave out")
    name: Name | None = Field(
        default=None, description="The topology's name in results. Runs are matched by it"
    )
    engine: EngineName | None = Field(default=None, description="Replaces the recipe's `engine`")
    image: Name | None = Field(default=None, description="Replaces the recipe's `image`")
    engine_version: Name | None = Field(
        default=None, description="Replaces the recipe's `engine_version`"
    )
    command: Argv = Field(default=(), description="Replaces the recipe's `command`")
    prefill: Workers = Field(
        default_factory=Workers, description="The sizes, `args` and `env` of its prefill workers"
    )
    decode: Workers = Field(
        default_factory=Workers, description="The sizes, `args` and `env` of its decode workers"
    )
    placement: Placement | None = Field(
        default=None, description="Replaces the recipe's `placement`"
    )
    kinds: Several[Kind] = Field(
        default=KINDS,
        min_length=1,
        description="`[benchmark]` for no accuracy twin, or `[eval]` for only the twin",
    )
    missing: dict[str, str] = Field(
        default={},
        description="What an imported topology still needs, by name. It does not run until "
        "this is deleted",
    )
    dp_launch: DpLaunch | None = Field(
        default=None, description="Replaces the recipe's `dp_launch`"
    )
    router: OwnRouter = Field(
        default_factory=OwnRouter,
        description="The router's `type`, `args`, `env` and `replicas` for this topology",
    )
    workloads: Several[str] | None = Field(
        default=None,
        min_length=1,
        description="The names of the workloads to run on it, if not all",
    )

    def workers(self, role: Role) -> Workers:
        return {"prefill": self.prefill, "decode": self.decode}.get(role) or Workers()

    def parallelism(self, role: Role) -> Parallelism:
        """A role's own sizes, else the topology's, else 1."""
        own = self.workers(role)
        tp, pp, dp = own.tp or self.tp or 1, own.pp or self.pp or 1, own.dp or self.dp or 1
        ep = self.ep if own.ep is None else own.ep
        return Parallelism(tp, pp, dp, 1 if ep is None else ep or tp * dp, own.gpus or self.gpus)

    def paces(self) -> list[Pace]:
        caps = self.concurrency or self.max_concurrency or (None,)
        found = (Pace(cap, rate) for rate in self.request_rate or (None,) for cap in caps)
        return [pace for pace in found if pace.level]

    @property
    def label(self) -> str:
        sizes = " / ".join(str(self.parallelism(role)) for role, _ in self.shape.workers)
        return self.name or f"{self.shape} {sizes}"

    @model_validator(mode="after")
    def _fits_its_shape(self) -> Self:
        roles = dict(self.shape.workers)
        if self.concurrency and self.request_rate:
            fix = "give each a topology, or cap the rate with `max_concurrency`"
            raise BadKey("request_rate", f"`request_rate` is in place of `concurrency`; {fix}")
        if self.max_concurrency and not self.request_rate:
            raise BadKey(
                "max_concurrency", "this caps a `request_rate`; add one, or use `concurrency`"
            )
        for key in ("prefill", "decode"):
            if key in self.model_fields_set and key not in roles:
                raise BadKey(key, f"`{self.shape}` has no {key} workers; use a shape like 1p1d")
        for role in roles:
            if self.parallelism(role).gpus > MAX_WORKER_GPUS:
                limit = f"the limit of {MAX_WORKER_GPUS} GPUs"
                raise BadKey("tp", f"a {role} worker is over {limit}; lower tp, pp or dp")
        return self


class Bounds(Section, frozen=True):
    """A comparison, or the values themselves."""

    below: int | None = None
    above: int | None = None
    at_most: int | None = None
    at_least: int | None = None
    among: Concurrencies | None = None

    def holds(self, value: int | None) -> bool:
        return value is not None and (
            (self.below is None or value < self.below)
            and (self.above is None or value > self.above)
            and (self.at_most is None or value <= self.at_most)
            and (self.at_least is None or value >= self.at_least)
            and (self.among is None or value in self.among)
        )


def bounds(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    values = concurrencies(value)
    if isinstance(value, str) and "," not in value:  # A range covers what lies between, too.
        return {"at_least": values[0], "at_most": values[-1]}
    return {"among": values}


Comparison = Annotated[
    Bounds, BeforeValidator(bounds, json_schema_input_type=Bounds | Concurrencies)
]


class When(Section, frozen=True):
    """Every condition that is given must hold."""

    concurrency: Comparison | None = Field(
        default=None, description="Values, a range, or `{below, above, at_most, at_least}`"
    )
    tp: Comparison | None = Field(
        default=None, description="The worker's tensor-parallel size, written as `concurrency` is"
    )
    dp: Comparison | None = Field(
        default=None, description="The worker's data-parallel size, written as `concurrency` is"
    )
    shape: Several[ShapeName] | None = Field(
        default=None, description="One shape, or a list of them"
    )
    topology: Several[str] | None = Field(
        default=None,
        description="Names of topologies. One with no name goes by its sizes, as in `agg tp8`",
    )
    workload: Several[str] | None = Field(default=None, description="Names of workloads")
    kind: Kind | None = Field(default=None, description="`benchmark` or `eval`")
    engine: Several[EngineName] | None = Field(
        default=None, description="One engine, or a list of them"
    )


class Override(Layer, frozen=True):
    when: When = Field(description="The points that it applies to")
    roles: Roles = Field(
        default_factory=Roles, description="Flags and variables for the workers of one role"
    )
    router: OwnRouter = Field(
        default_factory=OwnRouter,
        description="The router's `args`, `env` and `replicas`, and for an engine its `type`",
    )
    image: Name | None = Field(default=None, description="For an engine: its image")
    engine_version: Name | None = Field(default=None, description="For an engine: its release")
    command: Argv = Field(default=(), description="For `engine: command`: the server's command")

    @model_validator(mode="after")
    def _is_for_an_engine(self) -> Self:
        own = {key: getattr(self, key) for key in ("image", "engine_version", "command")}
        for key, value in {**own, "router": self.router.type}.items():
            if value and self.when.model_fields_set != {"engine"}:
                fix = "make `engine` the only condition, or set it in the topology"
                raise BadKey(key, f"an override sets `{key}` only for a whole engine; {fix}")
        return self
