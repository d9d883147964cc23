"""Topologies, workloads and paces become drafts of points, which is enough to lint."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from infersweep.orchestrator.inputs.errors import Problem, Where, collecting, refuse, suggest
from infersweep.orchestrator.model.coordinates import Coordinates
from infersweep.orchestrator.model.targets import parse_target
from infersweep.orchestrator.planning import labels
from infersweep.orchestrator.planning.fitting.sizer import Sized, Sizer
from infersweep.orchestrator.planning.layers import Situation
from infersweep.orchestrator.planning.loads import tasks, workloads
from infersweep.orchestrator.planning.loads.demands import Demand
from infersweep.orchestrator.planning.loads.traces import Reader, read_trace
from infersweep.orchestrator.planning.selection import Selection
from infersweep.orchestrator.planning.servers import Launch, Launcher
from infersweep.orchestrator.recipe.cells import Choice, spelled
from infersweep.orchestrator.recipe.cluster import Cluster
from infersweep.orchestrator.recipe.schema import RecipeFile
from infersweep.orchestrator.recipe.workloads import Workload
from infersweep.runners.clients.aiperf import command as aiperf
from infersweep.runners.engines.tunables import changes_answers
from infersweep.runners.loads import EvalLoad, ReplayLoad, class_names, planned_requests
from infersweep.runners.pace import Pace

MAX_POINTS = 100_000
_NO_PACE = Pace()
MAX_REQUESTS = 5_000_000
# How many questions a twin asks at once, where its topology has no concurrency.
OPEN_LOOP_TWIN_USERS = 32
# Keys that may bring other weights or other kernels.
_OF_THE_MODEL = ("model", "image", "engine", "endpoint")


@dataclass(frozen=True)
class Demands:
    """Those of a recipe's workloads, and of its accuracy twins."""

    loads: tuple[Demand, ...]
    twins: tuple[Demand, ...] = ()


@dataclass(frozen=True)
class Draft:
    """A point with no id and no processes yet. `index` is its topology's place in the recipe.

    A twin `in_reserve` is run only if its server turns out to have the best point.
    """

    file: RecipeFile
    index: int
    situation: Situation
    demand: Demand
    launch: Launch
    blockers: tuple[Problem, ...]
    sizer: Sizer
    label: str = ""
    pace: Pace = _NO_PACE
    in_reserve: bool = False

    @cached_property
    def sized(self) -> Sized:
        return Sized(self.sizer, self.situation, self.launch)

    @property
    def coordinates(self) -> Coordinates:
        situation, topology = self.situation, self.situation.topology
        pace = self.pace if situation.kind == "benchmark" else _NO_PACE
        choices = _choices(self.file, situation)
        return Coordinates(
            recipe=situation.recipe.name,
            topology=" ".join([self.label or topology.label, *labels.of_loads(choices)]),
            workload=self.demand.name,
            named=bool(topology.name),
            matrix=tuple((choice.key, labels.recorded(choice)) for choice in choices),
            concurrency=pace.concurrency,
            request_rate=pace.request_rate,
            speed=pace.speed,
            written=cell.topology if (cell := self.file.cell) else 0,
        )


def _choices(file: RecipeFile, situation: Situation) -> list[Choice]:
    if not file.cell or situation.kind != "benchmark":
        return file.cell.bearing_on() if file.cell else []
    name = situation.demand.name
    return file.cell.bearing_on(name, *file.recipe.workloads[name].of)


def make_drafts(
    files: Sequence[RecipeFile],
    cluster: Cluster,
    selection: Selection | None = None,
    problems: list[Problem] | None = None,
    known: Demands | None = None,
) -> list[Draft]:
    """All that is wrong with the input is refused here, or noted in `problems` if it is given.

    With `known` loads, no trace and no task is read.
    """
    selection = selection or Selection()
    _check_size(files, selection)
    drafts, named, read = [], labels.labels_of(files), cache(read_trace)
    drafted, sizer = dict[object, RecipeFile](), Sizer(cluster)

    def is_first(file: RecipeFile, question: object) -> bool:
        return not file.cell or drafted.setdefault(question, file) is file

    for file in files:
        with collecting(problems):
            launcher = Launcher(file, cluster)
            demands = known or _demands(file, read)
            for index, situation, demand, pace in _situations(file, selection, demands):
                choices = _choices(file, situation)
                if not is_first(file, _question(file, situation, choices)):
                    continue
                in_reserve = situation.kind == "eval" and not is_first(
                    file, ("twin", _question(file, situation, _twinned(file, choices)))
                )
                launch = launcher.launch(situation, index)
                blockers = _blockers(file, index, launch, selection)
                label = named[id(situation.topology)]
                asked = (file, index, situation, demand, launch, blockers, sizer)
                drafts.append(Draft(*asked, label, pace, in_reserve))
    if not problems:
        _check_filters(drafts, files, selection)
    return drafts


def _question(file: RecipeFile, situation: Situation, choices: Sequence[Choice]) -> object:
    """What a cell measures. Of the cells that share this, only the first is measured.

    So a workload is not repeated for the matrix values of another workload.
    """
    values = tuple((choice.place, spelled(choice.value)) for choice in choices)
    name = situation.demand.name if situation.kind == "benchmark" else None
    return file.family, file.cell and file.cell.topology, name, values


def _twinned(file: RecipeFile, choices: Sequence[Choice]) -> Sequence[Choice]:
    """Those for which each value has a twin planned. A search itself decides which ones run."""
    keys = file.recipe.eval.for_each if file.recipe.eval else ()
    if file.recipe.search or "all" in (keys or ()):
        return choices
    if keys is None:
        return list(filter(_can_change_answers, choices))
    return [choice for choice in choices if ".".join(choice.place) in keys]


def _can_change_answers(choice: Choice) -> bool:
    """A value may be a whole mapping of flags."""
    names = (*choice.place, *(choice.value if isinstance(choice.value, dict) else ()))
    return choice.place[0] in _OF_THE_MODEL or any(map(changes_answers, names))


def _blockers(
    file: RecipeFile, index: int, launch: Launch, selection: Selection
) -> tuple[Problem, ...]:
    topology = file.recipe.topologies[index]
    given = {"concurrency"} if selection.concurrency or selection.request_rate else set()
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
            own = (recipe.workloads[name] for name in topology.workloads or recipe.workloads)
            paces = selection.paces(topology)
            total += recipe.repeats * sum(len(paces_of(each, paces)) for each in own)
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


def _demands(file: RecipeFile, read: Reader) -> Demands:
    loads = [workloads.demand(file, name, read) for name in file.recipe.workloads]
    names = {own for each in loads for own in (each.name, *class_names(each.load))}
    for number, target in enumerate(map(parse_target, file.recipe.target)):
        if target.load_class and target.load_class not in names:
            said = f"`{target.load_class}` is no workload or class of this recipe"
            raise refuse(
                file.where("target", number), f"{said}; {suggest(target.load_class, names)}"
            )
    return Demands(tuple(loads), tuple(tasks.demands(file)))


def _situations(
    file: RecipeFile, selection: Selection, known: Demands
) -> Iterator[tuple[int, Situation, Demand, Pace]]:
    """For each selected point: its topology's index, its situation, its load and its pace."""
    recipe = file.recipe
    demands = {demand.name: demand for demand in known.loads}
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
        for demand in known.twins:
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
