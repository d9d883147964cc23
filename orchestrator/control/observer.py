"""Whoever starts a run and is told how it goes: a program, or the command line."""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING

from infersweep.orchestrator.runs.folder import RunFolder

if TYPE_CHECKING:
    from infersweep.orchestrator.control.supervision.supervisor import Supervisor
    from infersweep.orchestrator.lint.linter import Finding
    from infersweep.orchestrator.planning.sweep import Sweep

_log = logging.getLogger(__name__)


class Observer:
    """A program's. It only logs, and leaves each run to a supervisor in the background.

    One that `stays` has the run supervised in its own process, by `follow`.
    """

    stays = False

    def say(self, text: str) -> None:
        _log.info("%s", text)

    def warn(self, findings: "Sequence[Finding]") -> None:
        """Told what lint and the engines' own checks have found."""

    def planned(self, sweep: "Sweep") -> None:
        """Told of the plan, before anything is checked."""

    def checking(self) -> AbstractContextManager[None]:
        """Lasts for the checks, which may submit short jobs of their own."""
        return nullcontext()

    def metering(self) -> AbstractContextManager[Callable[[str, int, int], None]]:
        """Gives what is told of each download: the model, and its bytes so far and in all."""
        return nullcontext(partial(_log.debug, "downloading %s: %d of %d bytes"))

    def created(self, run: RunFolder | None) -> None:
        """Told of the new run. That is None if no point has changed, so there is nothing to run."""

    def follow(self, supervisor: "Supervisor") -> None:
        """Returns when the run has ended."""
        from infersweep.orchestrator.control.supervision.session import follow

        follow(supervisor)


PROGRAM = Observer()
