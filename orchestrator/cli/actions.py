"""GitHub Actions' workflow commands, with every text escaped."""

import os
import re
import uuid
from pathlib import Path

MAX_SUMMARY_BYTES = 1_000_000  # GitHub drops a summary of over 1 MiB.
_CUT = "\n\nThe rest is in the report.\n"
_COMMAND = re.compile(r"^(\s*:)(?=:)")
_OURS: set[str] = set()


def in_actions() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def annotation(severity: str, title: str, message: str, file: str = "", line: int = 0) -> str:
    properties = {"title": title}
    if line:
        workspace, path = (
            Path(os.environ.get("GITHUB_WORKSPACE", ".")).resolve(),
            Path(file).resolve(),
        )
        name = path.relative_to(workspace) if path.is_relative_to(workspace) else path
        properties = {"file": str(name), "line": str(line), **properties}
    listed = ",".join(f"{key}={_escape(value, ':,')}" for key, value in properties.items())
    _OURS.add(command := f"::{severity} {listed}::{_escape(message)}")
    return command


class EscapedOutput:
    """Keeps the runner from obeying any output but our own annotations, however it is cut up.

    In JSON the changed text still means the same.
    """

    def __init__(self) -> None:
        self._line = ""

    def feed(self, text: str) -> str:
        before, safe = self._line, []
        for line in re.split(r"(?<=[\r\n])", before + text):
            ours = line.rstrip("\n") in _OURS
            safe.append(line if ours else _COMMAND.sub(r"\1 ", line).replace("##[", "##\\u005b"))
        last = safe[-1].lstrip()
        self._line = last if len(last) < 3 else f"x{last[-2:]}"
        return "".join(safe)[len(before) :]


def set_outputs(**values: object) -> None:
    mark = uuid.uuid4().hex  # which no value can hold
    _append(
        "GITHUB_OUTPUT", "".join(f"{name}<<{mark}\n{v}\n{mark}\n" for name, v in values.items())
    )


def summarise(markdown: str) -> None:
    """Adds to the step's summary as many whole lines as it has room for."""
    file = Path(os.environ.get("GITHUB_STEP_SUMMARY", ""))
    room = MAX_SUMMARY_BYTES - (file.stat().st_size if file.is_file() else 0)
    if len(data := markdown.encode()) > room:
        markdown = data[: max(0, room)].rpartition(b"\n")[0].decode() + _CUT
    _append("GITHUB_STEP_SUMMARY", markdown + "\n")


def _append(variable: str, text: str) -> None:
    if in_actions() and (path := os.environ.get(variable)):
        with Path(path).open("a", encoding="utf-8") as file:
            file.write(text)


def _escape(text: str, more: str = "") -> str:
    return text.translate({ord(char): f"%{ord(char):02X}" for char in f"%\r\n{more}"})
