"""What the files of a run folder hold. New fields need defaults, so that old runs still open."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from infersweep.backends.base import JobRequest
from infersweep.orchestrator.cluster import Cluster
from infersweep.orchestrator.planning.plan import Job

FORMAT_VERSION = 1


class Status(StrEnum):
    OK = "ok"
    FAILED = "failed"
    SKIPPED = "skipped"
    CANCELLED = "cancelled"
    PENDING = "pending"


class Fault(StrEnum):
    CRASHED = "crashed"
    HUNG = "hung"
    QUEUE_TIMEOUT = "queue_timeout"
    REQUEST_ERRORS = "request_errors"
    EMPTY_ANSWERS = "empty_answers"
    ACCURACY = "accuracy"


@dataclass(frozen=True)
class Failure:
    """`evidence` is the log lines that show it."""

    fault: Fault
    message: str
    evidence: tuple[str, ...] = ()


@dataclass(frozen=True)
class Manifest:
    """The frozen plan."""

    version: int
    id: str
    created: float
    tools: Mapping[str, str]
    cluster: Cluster
    jobs: tuple[Job, ...]


@dataclass(frozen=True)
class Assignment:
    """All that a monitor needs. Its job holds just the points that are still to be measured."""

    cluster: Cluster
    request: JobRequest
    job: Job


@dataclass(frozen=True)
class Receipt:
    handle: str
    time: float


@dataclass(frozen=True)
class Progress:
    """What a monitor is doing, and since when it has run."""

    started: float
    activity: str
    point: str | None = None


@dataclass(frozen=True)
class Result:
    """One measurement. It is ok if it has no failure."""

    point: str
    failure: Failure | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    client: str = ""
    started: float = 0.0
    finished: float = 0.0


@dataclass(frozen=True)
class Ending:
    """How an attempt ended, which settles the points that have no result."""

    time: float
    failure: Failure | None = None
    cancelled: bool = False
