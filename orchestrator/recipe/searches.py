"""The `search` of a recipe."""

import re
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field, WithJsonSchema

from infersweep.orchestrator.inputs.sections import Section
from infersweep.orchestrator.inputs.values import Fraction, one_of, switches
from infersweep.orchestrator.model.search import BEST, FRONTIER, TOLERANCE

NOTHING = "none"
_SWITCHES = switches(BEST, NOTHING)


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


class Searching(Section, frozen=True):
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
