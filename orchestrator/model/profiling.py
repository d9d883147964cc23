"""What a job records in place of measuring its point."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from infersweep.runners.profilers import TORCH, Capture


@dataclass(frozen=True)
class Window:
    """In forward passes of one worker."""

    start_step: int = 0
    steps: int = 50


@dataclass(frozen=True)
class Profiling:
    """`windows` are those of the roles that have their own.

    The load ends `duration` seconds after its first answer, unless the traces are there sooner.
    """

    tool: str = TORCH
    window: Window = Window()
    windows: Mapping[str, Window] = field(default_factory=dict)
    duration: float = 120.0
    nsys_args: tuple[str, ...] = ()

    def capture(self, role: str, folder: str) -> Capture:
        window = self.windows.get(role, self.window)
        return Capture(self.tool, window.start_step, window.steps, folder)
