"""What is asked for: recipes, a cluster, changes and filters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class SweepOptions:
    """A sweep's options. A recipe or the cluster may also be a mapping, in place of a file,
    and a setting a key and a value, in place of `key=value`."""

    recipes: Sequence[str | Mapping[str, Any]]
    cluster: str | Mapping[str, Any] | None = None
    concurrency: str | None = None
    settings: Sequence[str | tuple[str, Any]] | None = None
    shapes: Sequence[str] | None = None
    workloads: Sequence[str] | None = None
    only_concurrency: str | None = None
    kind: str | None = None
    twins_only: bool = False
    no_twins: bool = False
    isolate: bool = False
    rehearse: bool = False
    changed_since: str | None = None
    matrix: Sequence[str | tuple[str, Any]] | None = None
    request_rate: str | None = None
    search: bool = False

    @property
    def changes(self) -> list[str | tuple[str, Any]]:
        """The settings, after that which `search` stands for."""
        return [*([("search", {})] if self.search else []), *(self.settings or ())]
