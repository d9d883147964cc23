"""What the files of a run folder hold. New fields need defaults, so that old runs still open."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated

from pydantic import Field

from infersweep.backends.base import Cause, JobRequest
from infersweep.orchestrator.cluster import Cluster
from infersweep.orchestrator.planning.plan import Job

FORMAT_VERSION = 1
StoredCluster = Annotated[Cluster, Field(discriminator="backend")]


class Status(StrEnum):
    OK = "ok"
    FAILED = "failed"
    SKIPPED = "skipped"
    CANCELLED = "cancelled"
    PENDING = "pending"


class Fault(StrEnum):
    CRASHED = "crashed"
    HUNG = "hung"
    MODEL_MISSING = "model_missing"
    BAD_ARGUMENT = "bad_argument"
    IMAGE_MISSING = "image_missing"
    BAD_NODE = "bad_node"
    PREEMPTED = "preempted"
    HOST_OOM = "host_oom"
    TIME_LIMIT = "time_limit"
    QUEUE_TIMEOUT = "queue_timeout"
    REQUEST_ERRORS = "request_errors"
    EMPTY_ANSWERS = "empty_answers"
    ACCURACY = "accuracy"


_FAULT_OF_CAUSE = {
    Cause.TIME_LIMIT: Fault.TIME_LIMIT,
    Cause.NODE_FAILURE: Fault.BAD_NODE,
    Cause.PREEMPTED: Fault.PREEMPTED,
    Cause.OUT_OF_MEMORY: Fault.HOST_OOM,
    Cause.IMAGE_MISSING: Fault.IMAGE_MISSING,
    Cause.MOUNT_MISSING: Fault.MODEL_MISSING,
    Cause.NEVER_FITS: Fault.QUEUE_TIMEOUT,
    Cause.REFUSED: Fault.BAD_ARGUMENT,
}


def fault_of(cause: Cause | None) -> Fault:
    return _FAULT_OF_CAUSE.get(cause, Fault.CRASHED) if cause else Fault.CRASHED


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
    cluster: StoredCluster
    jobs: tuple[Job, ...]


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
