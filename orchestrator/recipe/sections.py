"""The `eval`, `search`, `tune` and `profiling` sections of a recipe."""

import re
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PlainValidator,
    PositiveInt,
    WithJsonSchema,
    model_validator,
)

from infersweep.orchestrator.inputs.sections import BadKey, Section
from infersweep.orchestrator.inputs.values import (
    Duration,
    Fraction,
    Several,
    one_of,
    switches,
)
from infersweep.orchestrator.model.plan import Profiling, StepRange
from infersweep.orchestrator.model.search import BEST, FRONTIER, TOLERANCE
from infersweep.orchestrator.recipe.cells import place_of
from infersweep.orchestrator.recipe.settings import Settings
from infersweep.runners.profilers import TOOLS, TORCH

NOTHING, AUTO = "none", "auto"
_SWITCHES = switches(BEST, NOTHING)
_USUAL = Profiling()


def _task(value: Any) -> Any:
    if not isinstance(value, str):
        raise ValueError("expected a task's name or the path of its file; write just that")
    return value


def _place(key: str) -> str:
    return ".".join(place_of(key.split(".")))


class Eval(Section, frozen=True):
    """The accuracy twin of each topology."""

    tasks: Several[Annotated[str, PlainValidator(_task), WithJsonSchema({"type": "string"})]] = (
        Field(
            min_length=1,
            description="lm_eval's tasks or `inferencex-gsm8k` by name, or task files by path. "
            "They must generate text",
        )
    )
    for_each: Several[Annotated[str, AfterValidator(_place)]] | None = Field(
        default=None,
        description="Keys of the matrix whose every value gets a twin, or `all`. Unset, they are "
        "those that can change answers, such as `model`, `image`, `engine` and `args.quantization`",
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


def _gpu_hours(value: Any) -> float:
    match = re.fullmatch(
        r"(\d*\.?\d+(?:e-?\d+)?) *(?:(?:gpu[- ]?)?h(?:ours?)?)?", str(value).lower()
    )
    if not match or not float(match[1]):
        raise ValueError(f"`{value}` is no number of GPU-hours; write it like 200 or 0.5")
    return float(match[1])


GpuHours = Annotated[
    float, BeforeValidator(_gpu_hours), WithJsonSchema({"type": ["number", "string"]})
]


class SearchSection(Section, frozen=True):
    """Measure only the points that can change the answer."""

    shorthand: ClassVar[str | None] = "for"

    goal: Annotated[str, *one_of((BEST, FRONTIER, NOTHING), pareto=FRONTIER, **_SWITCHES)] = Field(
        default=BEST,
        alias="for",
        description="`best` is the most throughput per GPU that meets every target, and "
        "`frontier` all of the Pareto frontier. `none` measures every point",
    )
    tolerance: Fraction = Field(
        default=TOLERANCE,
        gt=0,
        lt=1,
        description="A point that cannot add this share of throughput is not measured",
    )
    budget: GpuHours | None = Field(
        default=None, description="The most GPU-hours to spend. One point may overrun it"
    )


def asks_for_tuning(typed: Any) -> bool:
    return bool(typed) and _tune_word(typed) != NOTHING


def _tune_word(typed: Any) -> str:
    word = str(typed).lower()
    return switches(AUTO, NOTHING).get(word, word)


def _tune(typed: Any) -> Any:
    if not asks_for_tuning(typed):
        return None
    if isinstance(typed, dict):
        return typed
    if _tune_word(typed) != AUTO:
        raise ValueError("write `auto`, or a mapping like {args.max-num-seqs: [64, 256]}")
    return AUTO


Tune = Annotated[
    str | dict[str, Any] | None,
    PlainValidator(_tune),
    WithJsonSchema({"anyOf": [{"enum": [AUTO, NOTHING]}, {"type": "object"}]}),
]


class Steps(Section, frozen=True):
    """The forward passes that one role's workers record, where they are not those of all."""

    start_step: NonNegativeInt | None = Field(default=None, description="As above, for this role")
    steps: PositiveInt | None = Field(default=None, description="As above, for this role")


class ProfilingSection(Section, frozen=True):
    """Record a trace of each load point, on a server of its own, in place of measuring it."""

    shorthand: ClassVar[str | None] = "tool"

    tool: Annotated[str, *one_of((*TOOLS, NOTHING), **switches(TORCH, NOTHING))] = Field(
        default=TORCH,
        description="`torch` is the engine's own profiler, `nsys` Nsight Systems, and `none` off",
    )
    start_step: NonNegativeInt = Field(
        default=_USUAL.window.start_step,
        description="The forward passes to let go by first, if any",
    )
    steps: PositiveInt = Field(
        default=_USUAL.window.steps, description="The forward passes to record"
    )
    prefill: Steps | None = Field(default=None, description="Other steps for the prefill workers")
    decode: Steps | None = Field(default=None, description="Other steps for the decode workers")
    duration: Duration = Field(
        default=int(_USUAL.duration),
        description="The longest that the load goes on after its first answer, if a worker has "
        "not yet recorded its steps",
    )
    nsys_args: Several[str] = Field(default=(), description="More arguments for `nsys profile`")

    def as_planned(self) -> Profiling:
        def window(own: Steps | None) -> StepRange:
            given = own.model_dump(exclude_none=True) if own else {}
            return StepRange(**{"start_step": self.start_step, "steps": self.steps, **given})

        roles = {"prefill": self.prefill, "decode": self.decode}
        windows = {role: window(own) for role, own in roles.items() if own}
        return Profiling(self.tool, window(None), windows, self.duration, tuple(self.nsys_args))


def unless_off(profiling: ProfilingSection | None) -> ProfilingSection | None:
    return None if profiling and profiling.tool == NOTHING else profiling
