"""Reading other programs' logs, which may be huge and need not be text."""

import os
import re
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
