"""The table of `${…}` names: where each may be written, and what gives it its value."""

from dataclasses import dataclass
from enum import Enum, auto

WORKER, ROUTER = "worker", "router"
_BOTH = (WORKER, ROUTER)


class Bound(Enum):
    """What gives a name its value. Only the first kind can be used in arithmetic."""

    BY_THE_POINT = auto()
    BY_THE_PLACEMENT = auto()
    TO_THE_PROCESS = auto()  # In a plan it reads `${PROCESS.name}`, which the allocation fills in.
    TO_THE_LEADER = auto()  # Likewise, for the worker's first process.
    TO_THE_JOB = auto()


@dataclass(frozen=True)
class Name:
    """One name. With no `places` it is for engines' own launches, and not for recipes."""

    name: str
    bound: Bound
    places: tuple[str, ...]
    description: str
    attribute: str = ""  # of the leader


_POINT, _PLACED = Bound.BY_THE_POINT, Bound.BY_THE_PLACEMENT
_OWN, _LEADER, _JOB = Bound.TO_THE_PROCESS, Bound.TO_THE_LEADER, Bound.TO_THE_JOB

# fmt: off
NAMES = (
    Name("concurrency", _POINT, _BOTH, "The point's concurrency"),
    Name("isl", _POINT, _BOTH, "The workload's input length. For a trace, its longest"),
    Name("osl", _POINT, _BOTH, "The workload's output length. For a trace, its longest"),
    Name("context", _POINT, _BOTH,
         "`isl + osl + 256`. For a trace, its longest request plus 5% and 256"),
    Name("model", _POINT, _BOTH, "The model's hub id, or where its weights are on the cluster"),
    Name("served_name", _POINT, _BOTH, "The model's name in requests"),
    Name("interface", _POINT, _BOTH, "The cluster profile's network interface"),
    Name("role", _POINT, (WORKER,), "`prefill`, `decode` or `agg`"),
    Name("tp", _POINT, (WORKER,), "The worker's tensor-parallel size"),
    Name("pp", _POINT, (WORKER,), "The worker's pipeline-parallel size"),
    Name("dp", _POINT, (WORKER,), "The worker's data-parallel size"),
    Name("ep", _POINT, (WORKER,), "The worker's expert-parallel size"),
    Name("gpus", _POINT, (WORKER,), "The worker's number of GPUs"),
    Name("worker", _PLACED, (WORKER,), "The worker's index within its role"),
    Name("rank", _PLACED, (WORKER,), "This node's index within the worker"),
    Name("nodes", _PLACED, (WORKER,), "The worker's number of nodes"),
    Name("workers", _PLACED, (ROUTER,), "The URLs of all workers, with commas between"),
    Name("prefill_workers", _PLACED, (ROUTER,), "Those of the prefill workers, if there are any"),
    Name("decode_workers", _PLACED, (ROUTER,), "Those of the decode workers, if there are any"),
    Name("host", _OWN, _BOTH, "The address to bind"),
    Name("port", _OWN, _BOTH,
         "A free port. The next 62 are free too, and any `NAME_port` is one more such block"),
    Name("leader", _LEADER, (WORKER,), "The address of the worker's first node", "host"),
    Name("leader_port", _LEADER, (WORKER,), "A free port on that node", "leader_port"),
    Name("leader_rpc_port", _LEADER, (WORKER,), "That node's `rpc_port`", "rpc_port"),
    Name("leader_bootstrap_port", _LEADER, (WORKER,), "That node's `bootstrap_port`",
         "bootstrap_port"),
    Name("python", _JOB, _BOTH, "The interpreter on the node"),
    Name("scratch", _JOB, _BOTH, "A folder that the job's nodes share"),
    Name("job", _JOB, _BOTH, "A name that no other job has"),
    Name("tmp", _JOB, (), "A folder on the job's first node"),
)
# fmt: on

OF_THE_JOB = frozenset(each.name for each in NAMES if each.bound is _JOB)
OF_THE_LEADER = {each.name: each.attribute for each in NAMES if each.bound is _LEADER}


def late(place: str) -> tuple[str, ...]:
    """The names that may be written there, and have no value until the workers are placed."""
    return tuple(each.name for each in NAMES if place in each.places and each.bound is not _POINT)


def can_be_bound(name: str, processes: frozenset[str]) -> bool:
    """Whether an allocation for these processes can fill in a name that a plan has left."""
    owner, _, attribute = name.rpartition(".")
    if not owner:
        return name in OF_THE_JOB
    return owner in processes and (attribute == "host" or attribute.endswith("port"))
