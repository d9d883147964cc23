"""The `eval` section of a recipe."""

from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeInt,
    PlainValidator,
    PositiveInt,
    WithJsonSchema,
    model_validator,
)

from infersweep.orchestrator.inputs.sections import BadKey, Section
from infersweep.orchestrator.inputs.values import (
    Fraction,
    Several,
)
from infersweep.orchestrator.recipe.cells import place_of
from infersweep.orchestrator.recipe.settings import Settings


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
    for_each: Several[Annotated[str, AfterValidator(_place)]] = Field(
        default=(),
        description="Keys of the matrix whose every value gets a twin, or `all`. Unset, a "
        "topology's first combination does",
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
