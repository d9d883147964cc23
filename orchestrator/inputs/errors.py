"""Bad input, and where it is."""

import difflib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Where:
    """A line of a file or, with line 0, a whole file or a command-line option."""

    file: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file

    @property
    def folder(self) -> Path:
        """What a path that was typed here is relative to."""
        return Path(self.file).parent if self.line else Path()

    def resolve(self, path: str) -> Path:
        return (self.folder / os.path.expanduser(path)).resolve()  # noqa: PTH111 (never raises)


@dataclass(frozen=True)
class Problem:
    where: Where
    message: str

    def __str__(self) -> str:
        return f"{self.where}: {self.message}"


@dataclass(frozen=True)
class Remark:
    """A warning about how a file was read, which the linter passes on."""

    rule: str
    where: Where
    message: str


class InputError(Exception):
    """Input that cannot be read or run.

    Each of its `problems` has a `where`, and a `message` that says what is wrong and how to fix it.
    """

    def __init__(self, *problems: Problem) -> None:
        self.problems = tuple(dict.fromkeys(problems))
        super().__init__("\n".join(map(str, self.problems)))


def refuse(where: Where, message: str) -> InputError:
    return InputError(Problem(where, message))


@contextmanager
def collecting(problems: list[Problem] | None) -> Iterator[None]:
    """Go on after bad input, if there is a list to keep it in."""
    try:
        yield
    except InputError as error:
        if problems is None:
            raise
        problems += error.problems


def suggest(typed: str, choices: Iterable[str]) -> str:
    names = sorted(choices)
    if near := difflib.get_close_matches(typed.lower(), names, n=1):
        return f"did you mean `{near[0]}`?"
    return f"use one of {', '.join(names)}" if 0 < len(names) <= 40 else "check its spelling"
