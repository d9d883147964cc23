"""What the files of a run folder hold. New fields need defaults, so that old runs still open."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated

from pydantic import BeforeValidator, Field

from infersweep.backends.base import JobRequest
from infersweep.orchestrator.cluster import Cluster
from infersweep.orchestrator.faults import Failure
from infersweep.orchestrator.planning.plan import Job

FORMAT_VERSION = 1
# Goes up when a release corrects how points are measured, so that no earlier one is reused.
METHOD = 1
# JSON has no NaN, so earlier releases stored it as null.
Figure = Annotated[float, BeforeValidator(lambda value: math.nan if value is None else value)]
StoredCluster = Annotated[Cluster, Field(discriminator="backend")]


class Status(StrEnum):
    OK = "ok"
    FAILED = "failed"
    SKIPPED = "skipped"
    CANCELLED = "cancelled"
    PENDING = "pending"

    @property
    def is_well(self) -> bool:
        return self in (Status.OK, Status.SKIPPED)


@dataclass(frozen=True)
class Assignment:
    """All that a monitor needs. Its job holds just the points that are still to be measured."""

    cluster: StoredCluster
    request: JobRequest
    job: Job


@dataclass(frozen=True)
class Receipt:
    handle: str
    time: float


@dataclass(frozen=True)
class Progress:
    """What a monitor is doing, and when it started, got its GPUs and had a server ready."""

    started: float
    activity: str
    point: str | None = None
    allocated: float | None = None
    ready: float | None = None
    url: str | None = None  # of a server that is being held
    directions: str | None = None  # to it, from the user's machine


@dataclass(frozen=True)
class Result:
    """One measurement. It is ok if it has no failure. A metric that is no number becomes a note."""

    point: str
    failure: Failure | None = None
    metrics: Mapping[str, Figure] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    client: str = ""
    started: float = 0.0
    finished: float = 0.0
    method: int = 0

    def __post_init__(self) -> None:
        if lacking := [name for name, value in self.metrics.items() if not math.isfinite(value)]:
            metrics = {name: x for name, x in self.metrics.items() if name not in lacking}
            note = f"the client gave no number for {', '.join(lacking)}"
            object.__setattr__(self, "metrics", metrics)
            object.__setattr__(self, "notes", (*self.notes, note))


@dataclass(frozen=True)
class Ending:
    """How an attempt ended, which settles the points that have no result."""

    time: float
    failure: Failure | None = None
    cancelled: bool = False
    retry: tuple[str, ...] = ()  # the points of the next attempt
    reopened: bool = False  # by `resume`
    freed: float | None = None  # when the backend was seen to hold nothing of it

    @property
    def summary(self) -> str:
        if self.failure:
            return f"{self.failure.fault}: {self.failure.message}"
        return "cancelled" if self.cancelled else "done"


@dataclass(frozen=True)
class Reused:
    run: str
    artifacts: str
    result: Result


@dataclass(frozen=True)
class Manifest:
    """The frozen plan."""

    version: int
    id: str
    created: float
    tools: Mapping[str, str]
    cluster: StoredCluster
    jobs: tuple[Job, ...]
    fail_fast: bool = False
    reused: Mapping[str, Reused] = field(default_factory=dict)
