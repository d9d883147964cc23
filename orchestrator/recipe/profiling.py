"""The `profiling` of a recipe."""

from typing import Annotated, ClassVar

from pydantic import Field, NonNegativeInt, PositiveInt

from infersweep.orchestrator.inputs.sections import Section
from infersweep.orchestrator.inputs.values import Duration, Several, one_of, switches
from infersweep.orchestrator.model import profiling as planned
from infersweep.runners.profilers import TOOLS, TORCH

NOTHING = "none"
_USUAL = planned.Profiling()


class Steps(Section, frozen=True):
    """The forward passes that one role's workers record, where they are not those of all."""

    start_step: NonNegativeInt | None = Field(default=None, description="As above, for this role")
    steps: PositiveInt | None = Field(default=None, description="As above, for this role")


class Profiling(Section, frozen=True):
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

    def as_planned(self) -> planned.Profiling:
        def window(own: Steps | None) -> planned.Window:
            given = own.model_dump(exclude_none=True) if own else {}
            return planned.Window(**{"start_step": self.start_step, "steps": self.steps, **given})

        roles = {"prefill": self.prefill, "decode": self.decode}
        windows = {role: window(own) for role, own in roles.items() if own}
        return planned.Profiling(
            self.tool, window(None), windows, self.duration, tuple(self.nsys_args)
        )


def unless_off(profiling: Profiling | None) -> Profiling | None:
    return None if profiling and profiling.tool == NOTHING else profiling
