"""GitHub Actions' workflow commands, with every text escaped."""

import os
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


def _escape(text: str, more: str = "") -> str:
    return text.translate({ord(char): f"%{ord(char):02X}" for char in f"%\r\n{more}"})
