"""Our own log, and reading other programs', which may be huge and need not be text."""

import logging
import os
import re
from collections.abc import Callable
from pathlib import Path

_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
MAX_LINE = 2000


def printable(text: str) -> str:
    return _ESCAPES.sub("", text)


def one_line(text: str) -> str:
    """Safe to print. GitHub's runner would obey `##[` anywhere in a line."""
    return " ".join(printable(text).splitlines()).replace("##[", "## [")


def tail(path: Path, count: int = 15, start: int = 0) -> tuple[str, ...]:
    try:
        with path.open("rb") as file:
            file.seek(max(start, file.seek(0, os.SEEK_END) - count * MAX_LINE))
            lines = file.read().decode(errors="replace").splitlines()
    except FileNotFoundError:
        return ()
    return tuple(printable(line)[:MAX_LINE] for line in lines if line.strip())[-count:]


def log_to_stderr(level: str, mask: Callable[[str], str] = str) -> None:
    """Our own loggers alone, since those of libraries may show a request's headers."""

    class OneLine(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return one_line(mask(super().format(record)))

    handler, logger = logging.StreamHandler(), logging.getLogger("infersweep")
    handler.setFormatter(OneLine("%(asctime)s %(levelname)s %(message)s", "%H:%M:%S"))
    logger.handlers = [handler]
    logger.setLevel(level)
    logging.raiseExceptions = False  # A full disk or a closed pipe is no reason for a traceback.


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" + ("" if number == 1 else "s")
