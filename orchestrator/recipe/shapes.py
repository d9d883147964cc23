"""The shapes that a `*` stands for."""

import re

from infersweep.orchestrator.inputs.document import Table, locate
from infersweep.orchestrator.inputs.errors import refuse
from infersweep.orchestrator.inputs.sections import validate
from infersweep.orchestrator.inputs.values import MAX_WORKERS
from infersweep.orchestrator.recipe.topologies import Topology

_PATTERN = re.compile(r"\*agg|(\*|\d{1,9})p(\*|\d{1,9})d")


def is_pattern(typed: object) -> bool:
    return isinstance(typed, str) and "*" in typed


def splits(topology: Table) -> list[str]:
    """Every one that takes just `total_gpus`, with the fewest prefill workers first."""
    typed, where = topology["shape"], locate(topology, ["shape"])
    if not (counts := _PATTERN.fullmatch(re.sub(r"[\s_-]", "", typed.lower()))):
        raise refuse(where, f'`{typed}` is not a shape; write "*p*d", "2p*d" or "*agg"')
    stand_in = {"shape": "1p1d" if counts[1] else "agg"}
    sized = validate(Topology, Table(topology.where, {**topology, **stand_in}.items()))
    if not (total := sized.total_gpus):
        raise refuse(where, f"`{typed}` splits a number of GPUs; add `total_gpus`")
    first, *second = (sized.parallelism(role).gpus for role, _ in sized.shape.workers)
    replicas, left = divmod(total, first)
    found = [] if second or left else [f"{replicas}agg" if replicas > 1 else "agg"]
    for prefill in range(1, MAX_WORKERS + 1) if second else ():
        decode, left = divmod(total - prefill * first, second[0])
        fits = counts[1] in ("*", str(prefill)) and counts[2] in ("*", str(decode))
        if decode > 0 and not left and fits:
            found.append(f"{prefill}p{decode}d")
    if not found:
        sizes = " and ".join(map(str, (first, *second)))
        fix = "change the sizes or `total_gpus`, or `exclude` them"
        raise refuse(where, f"no `{typed}` of workers with {sizes} GPUs comes to {total}; {fix}")
    return found
