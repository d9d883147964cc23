"""The `workloads` and `eval` sections of a recipe."""

from typing import Annotated, Any, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PlainValidator,
    PositiveInt,
    WithJsonSchema,
    model_validator,
)

from infersweep.orchestrator.inputs.sections import BadKey, Section
from infersweep.orchestrator.inputs.values import Duration, Fraction, LocalPath, Several, one_of
from infersweep.orchestrator.recipe.settings import Env, Settings
from infersweep.runners.clients.aiperf import SCENARIO

_KEYS_OF_TYPE = {
    "fixed": ("isl", "osl", "range_ratio", "requests_per_user", "warmup_per_user", "max_cache_hit"),
    "replay": (
        *("trace", "format", "dataset", "duration", "conversations"),
        *("scenario", "think_time", "max_osl", "max_context", "cache_bust"),
    ),
}


class Workload(Section, frozen=True):
    """Fixed-length load, or the replay of a trace."""

    type: Annotated[str, *one_of(_KEYS_OF_TYPE)]

    isl: PositiveInt = Field(default=0, description="Input tokens of each request")
    osl: PositiveInt = Field(default=0, description="Output tokens of each request")
    range_ratio: Fraction = Field(
        default=1, gt=0, le=1, description="Draw lengths from this share up"
    )
    requests_per_user: PositiveInt = 10
    warmup_per_user: NonNegativeInt = 2
    max_cache_hit: Fraction = Field(default=0.05, ge=0, le=1, description="Beyond the template")

    trace: LocalPath | None = None
    format: Annotated[str, *one_of(("weka", "mooncake"))] | None = None
    dataset: str | None = Field(default=None, description="One of aiperf's public data sets")
    duration: Duration | None = None
    conversations: PositiveInt | None = None
    scenario: Annotated[str, *one_of((SCENARIO, "none"))] | None = None
    think_time: bool = Field(default=True, description="Keep the trace's pauses between turns")
    max_osl: PositiveInt | None = None
    max_context: PositiveInt | None = None
    cache_bust: Annotated[str, *one_of(("point", "conversation", "none"))] | None = Field(
        default=None, description="What gets prefixes of its own; default: each point"
    )

    max_error_rate: Fraction = Field(default=0.01, ge=0, lt=1)
    body: Settings = Field(default={}, description="Fields added to every request")
    client_args: Settings = Field(default={}, description="More flags for aiperf")
    client_env: Env = {}

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        given = self.model_fields_set
        for other, keys in _KEYS_OF_TYPE.items():
            for key in keys:
                if other != self.type and key in given:
                    raise BadKey(key, f"`{key}` belongs to a {other} workload; remove it")
        if self.type == "fixed" and not (self.isl and self.osl):
            raise BadKey("type", "a fixed workload needs `isl` and `osl`; add them")
        if self.type == "replay" and bool(self.trace) == bool(self.dataset):
            raise BadKey("type", "a replay needs a `trace` or a `dataset`; give exactly one")
        if self.dataset and not (self.duration or self.conversations):
            raise BadKey("dataset", "a data set has no set end; add `duration` or `conversations`")
        if self.scenario == SCENARIO and not (self.duration and self.think_time):
            raise BadKey(
                "scenario", "the scenario keeps think time and needs a `duration`; mend it"
            )
        if self.scenario == SCENARIO and self.cache_bust not in (None, "conversation"):
            message = "the scenario keeps conversations apart; remove this, or set `scenario: none`"
            raise BadKey("cache_bust", message)
        return self


def _task(value: Any) -> Any:
    if not isinstance(value, str):
        raise ValueError("expected a task's name or the path of its file; write just that")
    return value


class Eval(Section, frozen=True):
    """The accuracy twin of each topology."""

    tasks: Several[Annotated[str, PlainValidator(_task), WithJsonSchema({"type": "string"})]] = (
        Field(min_length=1, description="Bundled or shipped tasks by name, or task files by path")
    )
    min_score: Fraction | None = Field(default=None, ge=0, le=1)
    metric: str | None = Field(
        default=None, description="`metric,filter`; default: the task's first that can be met"
    )
    limit: PositiveInt | None = Field(default=None, description="Score only the first questions")
    num_fewshot: NonNegativeInt | None = None
    max_tokens: PositiveInt = Field(default=12288, description="For reasoning and answer together")
    context: PositiveInt | None = Field(default=None, description="Default: max_tokens + 4096")
    max_empty_rate: Fraction = Field(default=0.05, ge=0, lt=1)
    body: Settings = Field(default={}, description="Fields added to every request")

    @model_validator(mode="after")
    def _has_room(self) -> Self:
        if self.context and self.context <= self.max_tokens:
            fix = f"raise it, or lower `max_tokens` ({self.max_tokens})"
            raise BadKey("context", f"`context` leaves no room for the question; {fix}")
        return self
