"""Each topology with each of its workloads and paces, and its twins."""

import math
from collections.abc import Iterator, Sequence

from infersweep.orchestrator.inputs.errors import refuse
from infersweep.orchestrator.planning import tasks, workloads
from infersweep.orchestrator.planning.layers import Situation
from infersweep.orchestrator.planning.selection import Selection
from infersweep.orchestrator.planning.trace_reading import Reader
from infersweep.orchestrator.planning.workloads import Demand
from infersweep.orchestrator.recipe.schema import RecipeFile
from infersweep.orchestrator.recipe.workloads import Workload
from infersweep.runners.clients.aiperf import command as aiperf
from infersweep.runners.loads import EvalLoad, ReplayLoad, planned_requests
from infersweep.runners.pace import Pace

MAX_REQUESTS = 5_000_000
# How many questions a twin asks at once, where its topology has no concurrency.
OPEN_LOOP_TWIN_USERS = 32


def situations(
    file: RecipeFile, selection: Selection, read: Reader
) -> Iterator[tuple[int, Situation, Demand, Pace]]:
    """For each selected point: its topology's index, its situation, its load and its pace."""
    recipe = file.recipe
    demands = {name: workloads.demand(file, name, read) for name in recipe.workloads}
    evals = list(tasks.demands(file))
    for index, topology in enumerate(recipe.topologies):
        own, paces = (
            [demands[name] for name in topology.workloads or demands],
            selection.paces(topology),
        )
        points = [
            (Situation(recipe, topology, d, pace.concurrency, "benchmark", d.context), d, pace)
            for d in own
            for pace in paces_of(recipe.workloads[d.name], paces)
        ]
        longest = max(own, key=lambda demand: demand.context or math.inf)
        users = max(filter(None, (pace.concurrency for pace in paces)), default=None)
        for demand in evals:
            room = demand.context or 0
            context = longest.context and max(longest.context, room)
            twin = Situation(recipe, topology, longest, users, "eval", context, room)
            points.append((twin, demand, Pace(users or OPEN_LOOP_TWIN_USERS)))
        for situation, demand, pace in points:
            shape = str(topology.shape)
            if situation.kind in topology.kinds and selection.admits(
                shape, demand.name, situation.concurrency, situation.kind
            ):
                _check_rate(file, index, demand, pace)
                yield index, situation, demand, pace


def paces_of(workload: Workload, of_the_topology: Sequence[Pace]) -> Sequence[Pace]:
    return [Pace(speed=speed) for speed in workload.speeds] or of_the_topology


def _check_rate(file: RecipeFile, index: int, demand: Demand, pace: Pace) -> None:
    load = demand.load
    if not pace.request_rate or isinstance(load, EvalLoad):
        return
    where = file.where("topologies", index, "request_rate")
    if isinstance(load, ReplayLoad) and (not load.files or aiperf.is_agentic(load.source)):
        fix = "list the other `workloads` on this topology, or give it a `concurrency`"
        raise refuse(where, f"aiperf plays {demand.name} only at a concurrency; {fix}")
    if (planned_requests(load, pace) or 0) > MAX_REQUESTS:
        limit = f"the limit of {MAX_REQUESTS:,} requests"
        raise refuse(where, f"{demand.name} at {pace} is over {limit}; shorten it")
