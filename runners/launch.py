"""A server as a recipe describes it, and the processes that it comes to.

Text in a process's argv and env may hold names that only the allocation can fill in:
`${NAME.host}`, `${NAME.port}`, `${NAME.LABEL_port}`, `${python}`, `${scratch}` (a folder that
all nodes share) and `${tmp}` (one on the first node). A process leaves out `NAME.` to mean itself,
and a worker's has `${leader}` and `${leader_port}` among others for the worker's first process.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Role = Literal["prefill", "decode", "agg"]
Args = Mapping[str, Any]


class Unsupported(Exception):
    """The engine or router cannot do what the recipe asks. The message says what to change."""


@dataclass(frozen=True)
class Parallelism:
    tp: int = 1
    pp: int = 1
    dp: int = 1
    ep: int = 1
    held: int | None = None  # GPUs, where other flags decide how many

    @property
    def gpus(self) -> int:
        """Expert parallelism spreads over the GPUs that the others give; it adds none."""
        return self.held or self.tp * self.pp * self.dp

    def __str__(self) -> str:
        sizes = {"tp": self.tp, "pp": self.pp, "dp": self.dp, "ep": self.ep}
        return " ".join(f"{name}{size}" for name, size in sizes.items() if size > 1) or "tp1"


@dataclass(frozen=True)
class Seat:
    """The part of a worker that is on one node. Rank 0 leads."""

    name: str
    rank: int
    node: int
    gpus: tuple[int, ...]


@dataclass(frozen=True)
class Worker:
    role: Role
    index: int
    parallelism: Parallelism
    seats: tuple[Seat, ...]
    args: Args
    env: Mapping[str, str]
    command: tuple[str, ...] = ()
    per_rank: bool = False  # It has a seat for each data-parallel rank, and not for each node.

    @property
    def bootstrap_port(self) -> str:
        return f"${{{self.seats[0].name}.bootstrap_port}}"

    @property
    def url(self) -> str:
        return url_of(self.seats[0].name)


@dataclass(frozen=True)
class Routing:
    type: str
    args: Args = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    command: tuple[str, ...] = ()
    cwd: str | None = None
    version: str | None = None
    discovery: str = "etcd"
    nats: bool | None = None
    replicas: int = 1
    affinity: str | None = None
    interface: str | None = None


@dataclass(frozen=True)
class Parsers:
    reasoning: str | None = None
    tools: str | None = None


@dataclass(frozen=True)
class Store:
    """A Mooncake store: the workers' `config`, and the master's `options`."""

    config: Mapping[str, Any]
    options: tuple[str, ...]
    image: str | None


@dataclass(frozen=True)
class Deployment:
    """`model` is a hub id or a path on the cluster. `release` is the engine's, if it is known."""

    model: str
    served_name: str
    context: int | None
    workers: tuple[Worker, ...]
    routing: Routing
    cwd: str | None = None
    eval_context: int = 0
    thinking: bool | None = None
    parsers: Parsers = Parsers()
    store: Store | None = None
    release: str | None = None
    in_steps: bool = False  # Its processes are Slurm's steps, in which MPI cannot spawn others.


@dataclass(frozen=True)
class Program:
    """`health` is a URL that answers 200, or a tcp:// address that accepts, once the program is up.

    One that `registers` makes itself known to the router. `files` are written to `${scratch}`,
    so a worker's have `${worker}` in their names.
    With `mpi`, all of the worker's seats are started at once, with a task for each GPU.
    `metrics` is their path, where that is unusual, or where it has them but takes no requests.
    """

    argv: tuple[str, ...]
    env: Mapping[str, str] = field(default_factory=dict)
    health: str | None = None
    cwd: str | None = None
    registers: bool = False
    files: Mapping[str, str] = field(default_factory=dict)
    mpi: bool = False
    metrics: str | None = None


@dataclass(frozen=True)
class Helper:
    """A program that needs no GPU. One that workers depend on is `early`.

    One that is not `in_image` is a program of the cluster, since engine images lack it.
    """

    name: str
    role: str
    program: Program
    early: bool = False
    node: int = 0
    in_image: bool = True
    image: str | None = None


@dataclass(frozen=True)
class Front:
    """What stands before the workers. `entry` is the URL that clients use, if there is one.

    `metrics` are the servers to scrape beside the workers, and `rosters` those that list them.
    """

    entry: str | None
    helpers: tuple[Helper, ...] = ()
    worker_env: Mapping[str, str] = field(default_factory=dict)
    metrics: tuple[str, ...] = ()
    rosters: tuple[str, ...] = ()


def url_of(process: str) -> str:
    return f"http://${{{process}.host}}:${{{process}.port}}"


OWN_HEALTH = "http://${host}:${port}/health"
