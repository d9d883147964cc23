"""JSON and JSON Lines as people save them, and the plain form in which clients get them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any


class BadJson(Exception):
    def __init__(self, file: Path, line: int, message: str) -> None:
        super().__init__(message)
        self.file, self.line = file, line


def values(file: Path) -> Iterator[tuple[int, Any]]:
    """The file's one value, or else that of each line, with the number of the line."""
    data = file.read_bytes()
    if file.suffix.lower() != ".jsonl" and data.strip():
        try:
            yield 1, json.loads(data)
            return
        except (ValueError, RecursionError) as error:
            if getattr(error, "msg", "") != "Extra data":
                raise _bad(file, 1, error) from error
    for number, line in enumerate(data.splitlines(), 1):
        try:
            if line.strip():
                yield number, json.loads(line)
        except (ValueError, RecursionError) as error:
            raise _bad(file, number, error) from error


def plain(file: Path) -> Iterator[bytes]:
    """A line of ASCII for each value."""
    for _, value in values(file):
        # Deeper keys keep their order, since a tool's schema reaches the prompt as it is.
        ordered = dict(sorted(value.items())) if isinstance(value, dict) else value
        yield json.dumps(ordered).encode() + b"\n"


def appended(file: Path) -> Iterator[dict[str, Any]]:
    """The records that a program has written so far. Its last line may be torn."""
    if file.exists():
        with file.open("rb") as lines:
            yield from (json.loads(line) for line in lines if line.endswith(b"\n"))


def _bad(file: Path, line: int, error: Exception) -> BadJson:
    if isinstance(error, json.JSONDecodeError) and "\0" not in error.doc:
        return BadJson(file, line + error.lineno - 1, f"not valid JSON ({error.msg}); mend it")
    return BadJson(file, line, "not JSON text; save the file as UTF-8")
