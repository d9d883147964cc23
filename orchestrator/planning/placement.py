"""Which nodes and GPUs each worker gets."""

import math
from collections.abc import Mapping

from infersweep.orchestrator.model.plan import Pool
from infersweep.runners.launch import Parallelism, Seat, Unsupported


def place(
    pools: Mapping[str, Pool], gpus_per_node: int | None, placement: str
) -> dict[tuple[str, int], tuple[Seat, ...]]:
    """The seats of each (role, index).

    `packed` fills nodes in order, `separate` does too but keeps roles apart, and `spread` gives
    each worker a node. A worker larger than a node spans nodes of its own, evenly.
    """
    capacity = gpus_per_node or sum(pool.gpus for pool in pools.values())
    used: list[int] = []
    shared: list[int] = []  # the nodes that another worker may join
    seats = {}
    for role, pool in pools.items():
        span = math.ceil(pool.parallelism.gpus / capacity)
        each, uneven = divmod(pool.parallelism.gpus, span)
        if uneven:
            raise Unsupported(
                f"a {role} worker's {pool.parallelism.gpus} GPUs do not divide evenly over "
                f"{span} nodes of {capacity}; change its tp, pp or dp"
            )
        if placement == "separate":
            shared.clear()
        for index in range(pool.workers):
            shares = span == 1 and placement != "spread"
            worker = []
            for rank in range(span):
                fitting = (node for node in shared if shares and used[node] + each <= capacity)
                node = next(fitting, len(used))
                if node == len(used):
                    used.append(0)
                    shared += [node] if shares else []
                name = f"{role}-{index}" + (f"-{rank}" if rank else "")
                worker.append(Seat(name, rank, node, tuple(range(used[node], used[node] + each))))
                used[node] += each
            seats[role, index] = tuple(worker)
    return seats


def by_rank(seats: tuple[Seat, ...], sizes: Parallelism) -> tuple[Seat, ...]:
    """A seat for each data-parallel rank, in place of one for each node."""
    each = sizes.gpus // sizes.dp
    if len(seats[0].gpus) % each:
        raise Unsupported("a data-parallel rank does not fit a node; use `dp_launch: per_node`")
    parts = ((s.node, s.gpus[i : i + each]) for s in seats for i in range(0, len(s.gpus), each))
    name = seats[0].name
    return tuple(Seat(f"{name}-{n}" if n else name, n, *part) for n, part in enumerate(parts))
