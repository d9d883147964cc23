"""The folders of a machine that a container sees."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from infersweep.backends.errors import swallowing


@dataclass(frozen=True)
class Bind:
    source: str
    target: str
    read_only: bool = False

    @classmethod
    def parse(cls, mount: str) -> Self:
        """From a checked `Mount` of a profile."""
        source, target, *mode = mount.split(":")
        return cls(source, target, bool(mode))

    def __str__(self) -> str:
        return f"{self.source}:{self.target}" + ":ro" * self.read_only


def binds(read: Iterable[str], written: Iterable[str], mounts: Iterable[str]) -> list[Bind]:
    """Parents come first. A profile's own `mounts` replace any others of their targets."""
    models = [bind for path in read for bind in (*_linked(path), Bind(path, path, True))]
    every = (*models, *(Bind(path, path) for path in written), *map(Bind.parse, mounts))
    by_target = {bind.target: bind for bind in every}
    return [by_target[target] for target in sorted(by_target)]


def _linked(folder: str) -> Iterator[Bind]:
    """Binds for where the links in a folder lead. A hub's snapshot has nothing but links."""
    for link in (path for path in Path(folder).rglob("*") if path.is_symlink() and path.exists()):
        outside = (link.parent / link.readlink()).parent
        inside = Path(os.path.normpath(outside))  # where the same link leads in the container
        if not (inside.is_relative_to(folder) or inside == inside.parent):
            yield Bind(str(outside.resolve()), str(inside), True)


def source_of(inside: Path, mounts: Iterable[str]) -> Path | None:
    """The machine's path for a container's. None if no mount holds it."""
    sources = {Path(bind.target): bind.source for bind in map(Bind.parse, mounts)}
    target = next((folder for folder in (inside, *inside.parents) if folder in sources), None)
    return sources[target] / inside.relative_to(target) if target else None


def make_folders(folders: Iterable[str]) -> bool:
    """Whether all of them exist now."""
    with swallowing(OSError, doing="making the folders that outlive the job"):
        for folder in folders:
            Path(folder).mkdir(parents=True, exist_ok=True)
        return True
    return False
