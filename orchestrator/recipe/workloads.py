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

    type: Annotated[str, *one_of(_KEYS_OF_TYPE)] = Field(
        description="`fixed` sends prompts of a set length, and `replay` plays conversations back"
    )

    isl: PositiveInt = Field(
        default=0, description="Fixed, required: the input tokens of each request"
    )
    osl: PositiveInt = Field(
        default=0, description="Fixed, required: the output tokens of each request"
    )
    range_ratio: Fraction = Field(
        default=1,
        gt=0,
        le=1,
        description="Fixed: draw both lengths evenly from this share of them up. InferenceX "
        "uses 0.8",
    )
    requests_per_user: PositiveInt = Field(
        default=10, description="Fixed: the measured requests for each unit of concurrency"
    )
    warmup_per_user: NonNegativeInt = Field(
        default=2, description="Fixed: the requests before those, which are not measured"
    )
    max_cache_hit: Fraction = Field(
        default=0.05,
        ge=0,
        le=1,
        description="Fixed: the share of prompt tokens that may be cached, beyond the chat "
        "template",
    )

    trace: LocalPath | None = Field(
        default=None, description="Replay: a WEKA file, a folder of them, or a Mooncake `.jsonl`"
    )
    format: Annotated[str, *one_of(("weka", "mooncake"))] | None = Field(
        default=None,
        description="Replay: `weka` or `mooncake`, if the trace's suffix does not tell",
    )
    dataset: str | None = Field(
        default=None, description="Replay: one of aiperf's public data sets, in place of `trace`"
    )
    duration: Duration | None = Field(
        default=None,
        description="Replay: stop after this long. Unset, each conversation is played once",
    )
    conversations: PositiveInt | None = Field(
        default=None,
        description="Replay: stop after this many, or after as many as the concurrency if "
        "that is more",
    )
    scenario: Annotated[str, *one_of((SCENARIO, "none"))] | None = Field(
        default=None,
        description="Replay: `inferencex-agentx-mvp` or `none`. Unset, it is used where it suits",
    )
    think_time: bool = Field(
        default=True, description="Replay: keep the trace's pauses between turns"
    )
    max_osl: PositiveInt | None = Field(
        default=None, description="Replay: cap each answer at this many tokens"
    )
    max_context: PositiveInt | None = Field(
        default=None,
        description="Replay: the context to serve. Longer WEKA conversations are left out",
    )
    cache_bust: Annotated[str, *one_of(("point", "conversation", "none"))] | None = Field(
        default=None,
        description="Replay: what starts with a cold cache: each `point`, each "
        "`conversation`, or `none`",
    )

    max_error_rate: Fraction = Field(
        default=0.01, ge=0, lt=1, description="The share of requests that may fail"
    )
    body: Settings = Field(default={}, description="Fields to add to every request")
    client_args: Settings = Field(default={}, description="More flags for aiperf")
    client_env: Env = Field(default={}, description="Environment variables for aiperf")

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
        Field(
            min_length=1,
            description="lm_eval's tasks or `inferencex-gsm8k` by name, or task files by path. "
            "They must generate text",
        )
    )
    min_score: Fraction | None = Field(
        default=None, ge=0, le=1, description="A lower score fails the twin"
    )
    metric: str | None = Field(
        default=None,
        description="The score: a metric, a filter, or `metric,filter`. Unset, the task's "
        "first that can be met",
    )
    limit: PositiveInt | None = Field(
        default=None, description="Score only this many of the first questions"
    )
    num_fewshot: NonNegativeInt | None = Field(
        default=None, description="The number of examples in a prompt, in place of the task's"
    )
    max_tokens: PositiveInt = Field(
        default=12288, description="The longest answer, with its reasoning"
    )
    context: PositiveInt | None = Field(
        default=None,
        description="The context to serve the twin with. Unset, it is `max_tokens` + 4096",
    )
    max_empty_rate: Fraction = Field(
        default=0.05,
        ge=0,
        lt=1,
        description="The share of answers that may be empty, and of questions that may fail",
    )
    body: Settings = Field(default={}, description="Fields to add to every request")

    @model_validator(mode="after")
    def _has_room(self) -> Self:
        if self.context and self.context <= self.max_tokens:
            fix = f"raise it, or lower `max_tokens` ({self.max_tokens})"
            raise BadKey("context", f"`context` leaves no room for the question; {fix}")
        return self
