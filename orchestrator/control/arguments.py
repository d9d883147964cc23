"""The API's arguments, in the several forms in which a program may give them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.model.targets import Target, parse_target

StrPath = str | os.PathLike[str]
Paths = StrPath | Iterable[StrPath]
# A recipe or a cluster profile: a file, a shipped name, or a file's keys.
Source = StrPath | Mapping[str, Any]
Counts = int | str | Iterable[int]
Price = float | Mapping[str, float] | Sequence[str] | None


def several(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def paths(given: Paths) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else list(map(Path, given))


def source(given: Source) -> str | Mapping[str, Any]:
    return given if isinstance(given, Mapping) else os.fspath(given)


def sources(given: Source | Iterable[Source]) -> list[str | Mapping[str, Any]]:
    if isinstance(given, str | os.PathLike | Mapping):
        return [source(given)]
    return list(map(source, given))


def counts(given: float | str | Iterable[float] | None) -> str | None:
    """The counts as the command line spells them."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return ",".join(map(str, given))
    return None if given is None else str(given)


def targets(given: str | Iterable[str]) -> list[Target]:
    try:
        return list(map(parse_target, several(given)))
    except ValueError as error:
        raise refuse(Where("--target"), str(error)) from error


def output(given: StrPath, *suffixes: str) -> Path:
    if (path := Path(given)).suffix.lower() not in suffixes:
        raise refuse(
            Where("--out"), f"{path} is of no known kind; end it in {' or '.join(suffixes)}"
        )
    return path
