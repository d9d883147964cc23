"""What every backend offers: one half on the user's machine, one half inside the allocation."""

import re
import shlex
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Generic, Protocol, TypeVar

from pydantic import AfterValidator, BaseModel, Field, PositiveInt

from infersweep.backends.doctor import Check, Need

# The interpreter in a server's image.
IMAGE_PYTHON = "python3"
# The value of a profile's `cache` with which nothing is kept.
NO_CACHE = "none"
# Each of these hides GPUs from a process, and some programs refuse two that differ.
DEVICE_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


def _mount(text: str) -> str:
    match = re.fullmatch(r"(/[^:,]*)(?::(/[^:,]*))?(:ro|:rw)?", text)
    if not match:
        raise ValueError(f"`{text}` is not a mount; write it like /models:/models:ro")
    return f"{match[1]}:{match[2] or match[1]}{':ro' if match[3] == ':ro' else ''}"


Mount = Annotated[str, AfterValidator(_mount)]
Digest = Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]


class Profile(BaseModel, frozen=True, defer_build=True):
    """The keys of a cluster profile that every backend reads."""

    gpus_per_node: PositiveInt | None = None
    device_variable: str = "CUDA_VISIBLE_DEVICES"
    python: str | None = None
    interface: str | None = None
    secrets: tuple[str, ...] = ()
    digests: dict[str, Digest] = {}
    mounts: tuple[Mount, ...] = ()

    def describe(self) -> str:
        """Whatever tells this profile's hardware from another's."""
        raise NotImplementedError

    @property
    def runs_images(self) -> bool:
        return False

    def contains(self, slot: "Slot") -> bool:
        """Whether the slot's process runs in the image that it names."""
        return bool(slot.image) and self.runs_images

    def image_source(self, image: str) -> str:
        return image

    def pinned_source(self, image: str) -> str:
        """The image's source, with its digest, where that is known."""
        source = self.image_source(image)
        return f"{source}@{self.digests[source]}" if source in self.digests else source

    def secret_names(self) -> tuple[str, ...]:
        """Every variable that holds a secret inside a job."""
        return self.secrets


@dataclass(frozen=True)
class Slot:
    """Room for one process. `node` and `gpus` are indices into the allocation.

    With `mpi_nodes`, the process is an MPI job on those nodes, with a task for each GPU.
    """

    name: str
    node: int
    gpus: tuple[int, ...]
    ports: tuple[str, ...]
    image: str | None = None
    mpi_nodes: tuple[int, ...] = ()


@dataclass(frozen=True)
class SlurmOptions:
    """What one job adds to a Slurm profile's keys of these names."""

    sbatch: Mapping[str, str] = field(default_factory=dict)
    srun: Mapping[str, str] = field(default_factory=dict)
    mounts: tuple[str, ...] = ()


@dataclass(frozen=True)
class JobRequest:
    """An allocation, in which `python -m MODULE FOLDER` runs once.

    `name` is unique among all runs. `folder` is relative to the run's; the job writes only there,
    and reads only there and in `inputs`. Its processes read `paths` on their nodes,
    and get the submitter's values of the variables in `secrets`, but never of those `withheld`.
    They write in the folders in `kept` too, which are made for them and outlive the job.
    """

    name: str
    folder: str
    module: str
    slots: tuple[Slot, ...]
    time_limit: float
    inputs: tuple[str, ...] = ()
    gpus_optional: bool = False
    paths: tuple[str, ...] = ()
    run: str = ""
    queue_limit: float = 0
    exclude: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    errand: bool = False  # It is short and needs no GPU, whatever the profile asks for its jobs.
    slurm: SlurmOptions | None = None
    behind: float = 0  # how long the other jobs of its run may keep it waiting
    shun: tuple[str, ...] = ()  # nodes to keep off, if others can take it
    withheld: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()

    @property
    def nodes(self) -> int:
        return 1 + max((slot.node for slot in self.slots), default=0)

    @property
    def gpus_per_node(self) -> int:
        """The job's GPUs on the node where it uses the most."""
        return max((gpu + 1 for slot in self.slots for gpu in slot.gpus), default=0)

    @property
    def needs_mpi(self) -> bool:
        return any(slot.mpi_nodes for slot in self.slots)

    @property
    def gpus(self) -> int:
        return sum(len(slot.gpus) for slot in self.slots)


@dataclass(frozen=True)
class Submission:
    request: JobRequest
    handle: str


class State(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    ENDED = "ended"
    UNKNOWN = "unknown"


class Cause(StrEnum):
    """Why the scheduler, and not the program itself, ended a job or a process."""

    CANCELLED = "cancelled"
    TIME_LIMIT = "time_limit"
    NODE_FAILURE = "node_failure"
    PREEMPTED = "preempted"
    OUT_OF_MEMORY = "out_of_memory"
    IMAGE_MISSING = "image_missing"
    MOUNT_MISSING = "mount_missing"
    PROGRAM_MISSING = "program_missing"
    NEVER_FITS = "never_fits"
    REFUSED = "refused"


@dataclass(frozen=True)
class JobStatus:
    state: State
    detail: str = ""
    cause: Cause | None = None
    dead_nodes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Exit:
    """How a process ended. A negative code is the signal that killed it."""

    code: int
    detail: str = ""
    cause: Cause | None = None


@dataclass(frozen=True)
class Address:
    host: str
    ports: Mapping[str, int]
    python: str = sys.executable
    node: str | None = None
    node_host: str | None = None  # where that differs from `host`
    can_keep: bool = True  # whether the request's `kept` folders could be made there


@dataclass(frozen=True)
class Command:
    """A `companion` is started beside it, with the command's process id as one more argument.

    It gets the same node, container and variables. Nothing heeds its output or its failure.
    """

    argv: tuple[str, ...]
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str | None = None
    companion: tuple[str, ...] = ()

    @property
    def with_companion(self) -> tuple[str, ...]:
        """One command line that starts both."""
        if not self.companion:
            return self.argv
        script = f'({shlex.join(self.companion)} $$ </dev/null >/dev/null 2>&1 &); exec "$@"'
        return "sh", "-c", script, "companion", *self.argv


NO_SUCH_PATH = "this node has no model at"
NO_MPI = "a worker that spans nodes by MPI runs only on Slurm"


class BackendError(Exception):
    """The backend refused, and asking again would not help."""

    def __init__(self, message: str, cause: Cause | None = None) -> None:
        super().__init__(message)
        self.cause = cause


class NotNow(Exception):
    """The backend cannot take the job yet. Ask again later."""


class Handle(Protocol):
    def poll(self) -> Exit | None: ...

    def terminate(self) -> None: ...

    def kill(self) -> None: ...


class Pause(Protocol):
    """Waits, and raises if the job should wait no more. `reason` is what it is queued for."""

    def __call__(self, seconds: float, reason: str = "") -> None: ...


class Allocation(ABC):
    """A job's nodes, seen from the one process that coordinates them."""

    @abstractmethod
    def reserve(self, pause: Pause) -> Mapping[str, Address]:
        """Give every slot an address and free ports. Waiting is done by calling `pause`."""

    @abstractmethod
    def start(self, slot: Slot, command: Command, log: Path) -> Handle:
        """Start a command on the slot's node, seeing only the slot's GPUs."""

    @abstractmethod
    def close(self) -> None:
        """Give up whatever `reserve` holds."""

    def waits_for_its_run(self) -> bool:
        """While `reserve` waits: whether another job of the same run has its GPUs."""
        return False

    def directions(self, host: str, port: int) -> str | None:
        """A command that brings a server's port to the user's machine, where it takes one."""
        return None


P = TypeVar("P", bound=Profile)


class Backend(ABC, Generic[P]):
    """Runs the jobs of the run whose folder is `root`."""

    poll_interval = 0.2

    def __init__(self, profile: P, root: Path) -> None:
        self.profile = profile
        self.root = root

    @abstractmethod
    def objection(self, request: JobRequest) -> str | None:
        """Why the job could never run here, if that shows without submitting it."""

    @abstractmethod
    def render(self, request: JobRequest) -> str:
        """What `submit` would send."""

    def render_start(self, request: JobRequest, slot: Slot, command: Command) -> Sequence[str]:
        """The words that would start a process in the job, where the scheduler adds any."""
        return ()

    @abstractmethod
    def examine(self, needs: Sequence[Need]) -> Iterator[Check]:
        """Check the profile against the cluster, and `needs` from where a coordinator runs."""

    @abstractmethod
    def submit(self, request: JobRequest) -> str:
        """Return the new job's handle, or raise `NotNow` or `BackendError`."""

    @abstractmethod
    def find(self, request: JobRequest) -> str | None:
        """The handle of a job whose submission left no record. May raise `NotNow`."""

    @abstractmethod
    def poll(self, jobs: Sequence[Submission]) -> Mapping[str, JobStatus]:
        """Every job's status by name. An ended job holds nothing, and its folder is complete."""

    def look(self, jobs: Sequence[Submission]) -> Mapping[str, JobStatus]:
        """Like `poll`, but it starts, stops and clears up nothing. It may fetch the jobs' files."""
        return self.poll(jobs)

    @abstractmethod
    def cancel(self, jobs: Sequence[Submission]) -> None:
        """Ask the jobs to end, without waiting. Safe to repeat."""

    @abstractmethod
    def allocation(self, request: JobRequest) -> Allocation:
        """Called inside the job."""

    def avoid(self, jobs: Sequence[Submission], nodes: Sequence[str]) -> None:
        """Keep jobs that have yet to start off these nodes, where the scheduler allows that."""

    def close(self) -> None:
        """Let go of what served the submitter, and leave the jobs alone."""
