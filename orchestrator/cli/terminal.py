"""stdout and stderr, which may go away under a sweep, or be read by GitHub's runner."""

import io
import os
import signal
import sys
from collections.abc import Callable
from typing import TextIO

from infersweep.orchestrator.cli import actions


class _Stream(io.TextIOWrapper):
    """An output stream. If it is `lasting`, text that can no longer be written is dropped."""

    def __init__(self, descriptor: int, like: TextIO | None) -> None:
        super().__init__(
            io.BufferedWriter(io.FileIO(descriptor, "w", closefd=False)),
            encoding=like.encoding if like else None,
            errors="backslashreplace",  # cron's locale may be ASCII
            line_buffering=True,
        )
        self.lasting = False
        self._defuser = actions.EscapedOutput() if actions.in_actions() else None

    def write(self, text: str) -> int:
        safe = self._defuser.feed(text) if self._defuser else text
        self._trying(lambda: super(_Stream, self).write(safe))
        return len(text)

    def flush(self) -> None:
        self._trying(super().flush)

    def _trying(self, writing: Callable[[], object]) -> None:
        try:
            writing()
        except OSError:
            if not self.lasting:
                raise
            _send_nowhere(self.fileno())


def take_over() -> None:
    """A closed descriptor is reopened, or the next file that we open would take its number."""
    for descriptor, stream in ((1, sys.stdout), (2, sys.stderr)):
        if stream is None:
            _send_nowhere(descriptor)
    if sys.stdout is sys.__stdout__ and sys.stderr is sys.__stderr__:
        sys.stdout, sys.stderr = _Stream(1, sys.stdout), _Stream(2, sys.stderr)


def outlive_the_terminal() -> None:
    """Lets a command finish its jobs and its report after the terminal has closed."""
    if isinstance(sys.stdout, _Stream) and isinstance(sys.stderr, _Stream):
        sys.stdout.lasting = sys.stderr.lasting = True
        signal.signal(signal.SIGHUP, signal.SIG_IGN)


def _send_nowhere(descriptor: int) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
