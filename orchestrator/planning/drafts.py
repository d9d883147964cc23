"""Topologies, workloads and concurrencies become drafts of points, which is enough to lint."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from infersweep.orchestrator.inputs.errors import Problem, Where, collecting, refuse, suggest
from infersweep.orchestrator.model.coordinates import Coordinates
from infersweep.orchestrator.planning import tasks, workloads
from infersweep.orchestrator.planning.labels import labels_of
from infersweep.orchestrator.planning.layers import Situation
from infersweep.orchestrator.planning.selection import Selection
from infersweep.orchestrator.planning.servers import Launch, Launcher
from infersweep.orchestrator.planning.workloads import Demand
from infersweep.orchestrator.recipe.cluster import Cluster
from infersweep.orchestrator.recipe.schema import RecipeFile

MAX_POINTS = 100_000


@dataclass(frozen=True)
class Draft:
    """A point with no id and no processes yet. `index` is its topology's place in the recipe."""

    file: RecipeFile
    index: int
    situation: Situation
    demand: Demand
    launch: Launch
    blockers: tuple[Problem, ...]
    label: str = ""

    @property
    def coordinates(self) -> Coordinates:
        situation, topology = self.situation, self.situation.topology
        pace = situation.concurrency if situation.kind == "benchmark" else None
        label = self.label or topology.label
        return Coordinates(
            situation.recipe.name, label, self.demand.name, pace, bool(topology.name)
        )


def make_drafts(
    files: Sequence[RecipeFile],
    cluster: Cluster,
    selection: Selection | None = None,
    problems: list[Problem] | None = None,
) -> list[Draft]:
    """All that is wrong with the input is refused here, or noted in `problems` if it is given."""
    selection = selection or Selection()
    _check_size(files, selection)
    drafts, labels = [], labels_of(files)
    for file in files:
        with collecting(problems):
            launcher = Launcher(file, cluster)
            for index, situation, demand in _situations(file, selection):
                launch = launcher.launch(situation, index)
                blockers = _blockers(file, index, launch, selection)
                label = labels[id(situation.topology)]
                drafts.append(Draft(file, index, situation, demand, launch, blockers, label))
    if not problems:
        _check_filters(drafts, files, selection)
    return drafts


def _situations(file: RecipeFile, selection: Selection) -> Iterator[tuple[int, Situation, Demand]]:
    """For each selected point: its topology's index, its situation and its load."""
    recipe = file.recipe
    demands = {name: workloads.demand(file, name) for name in recipe.workloads}
    evals = list(tasks.demands(file))
    for index, topology in enumerate(recipe.topologies):
        own = [demands[name] for name in topology.workloads or demands]
        concurrencies = selection.concurrency or topology.concurrency
        points = [
            (Situation(recipe, topology, demand, concurrency, "benchmark", demand.context), demand)
            for demand in own
            for concurrency in concurrencies
        ]
        longest = max(own, key=lambda demand: demand.context or math.inf)
        for demand in evals:
            room = demand.context or 0
            context = longest.context and max(longest.context, room)
            twin = Situation(recipe, topology, longest, concurrencies[-1], "eval", context, room)
            points.append((twin, demand))
        for situation, demand in points:
            shape = str(topology.shape)
            if situation.kind in topology.kinds and selection.admits(
                shape, demand.name, situation.concurrency, situation.kind
            ):
                yield index, situation, demand


def _blockers(
    file: RecipeFile, index: int, launch: Launch, selection: Selection
) -> tuple[Problem, ...]:
    topology = file.recipe.topologies[index]
    given = {"concurrency"} if selection.concurrency else set()
    messages = [text for key, text in topology.missing.items() if key not in given]
    if launch.front.entry is None and not topology.missing.keys() & {"flags", "router"}:
        messages.append(
            f"nothing spreads the load over the workers of {topology.shape}; add a `router`"
        )
    return tuple(Problem(file.where("topologies", index), message) for message in messages)


def _check_size(files: Sequence[RecipeFile], selection: Selection) -> None:
    total = 0
    for file in files:
        recipe = file.recipe
        for index, topology in enumerate(recipe.topologies):
            concurrencies = selection.concurrency or topology.concurrency
            total += (
                recipe.repeats * len(concurrencies) * len(topology.workloads or recipe.workloads)
            )
            total += len(recipe.eval.tasks) if recipe.eval else 0
            if total > MAX_POINTS:
                message = f"the sweep is over the limit of {MAX_POINTS:,} points; split it"
                raise refuse(file.where("topologies", index), message)


def _check_filters(
    drafts: Sequence[Draft], files: Sequence[RecipeFile], selection: Selection
) -> None:
    """A misspelt filter must not quietly shrink a sweep."""
    recipes = [file.recipe for file in files]
    shapes = {str(topology.shape) for recipe in recipes for topology in recipe.topologies}
    names = {name for recipe in recipes for name in recipe.workloads}
    if selection.workloads:
        names |= {demand.name for file in files for demand in tasks.demands(file)}
    for option, typed, known in (
        ("--shape", selection.shapes, shapes),
        ("--workload", selection.workloads, names),
    ):
        for name in typed:
            if name not in known:
                raise refuse(Where(option), f"no recipe has `{name}`; {suggest(name, known)}")
    if not drafts:
        raise refuse(Where(files[0].source), "the filters leave no point; loosen them")
