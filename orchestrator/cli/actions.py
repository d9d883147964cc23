"""GitHub Actions' workflow commands, with every text escaped."""

import os
import uuid
from pathlib import Path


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
    return f"::{severity} {listed}::{_escape(message)}"


def set_outputs(**values: object) -> None:
    mark = uuid.uuid4().hex  # which no value can hold
    _append(
        "GITHUB_OUTPUT", "".join(f"{name}<<{mark}\n{v}\n{mark}\n" for name, v in values.items())
    )


def summarise(markdown: str) -> None:
    _append("GITHUB_STEP_SUMMARY", markdown + "\n")


def _append(variable: str, text: str) -> None:
    if in_actions() and (path := os.environ.get(variable)):
        with Path(path).open("a", encoding="utf-8") as file:
            file.write(text)


def _escape(text: str, more: str = "") -> str:
    return text.translate({ord(char): f"%{ord(char):02X}" for char in f"%\r\n{more}"})
