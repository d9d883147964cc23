"""The plan, as a run freezes it. New fields need defaults, so that old runs still open."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated

from pydantic import AliasChoices, Field

from infersweep.backends.base import SlurmOptions
from infersweep.orchestrator.inputs import templates
from infersweep.orchestrator.inputs.errors import Problem
from infersweep.orchestrator.model import names
from infersweep.orchestrator.model.coordinates import Coordinates
from infersweep.orchestrator.model.notes import StoredNote
from infersweep.orchestrator.model.search import Size
from infersweep.orchestrator.model.targets import Target, bearing_on
from infersweep.runners import loads
from infersweep.runners.drivers.headers import variables_in
from infersweep.runners.launch import Parallelism, url_of
from infersweep.runners.loads import Load, MixLoad, class_names, planned_seconds
from infersweep.runners.pace import Pace
from infersweep.runners.profilers import TORCH, Capture


@dataclass(frozen=True)
class StepRange:
    """A range of steps, counted in forward passes of one worker."""

    start_step: int = 0
    steps: int = 50


@dataclass(frozen=True)
class Profiling:
    """`windows` are those of the roles that have their own.

    The load ends `duration` seconds after its first answer, unless the traces are there sooner.
    """

    tool: str = TORCH
    window: StepRange = StepRange()
    windows: Mapping[str, StepRange] = field(default_factory=dict)
    duration: float = 120.0
    nsys_args: tuple[str, ...] = ()

    def capture(self, role: str, folder: str) -> Capture:
        window = self.windows.get(role, self.window)
        return Capture(self.tool, window.start_step, window.steps, folder)


@dataclass(frozen=True)
class Process:
    """Processes of one `stage` start together, once those of the stage before are healthy."""

    name: str
    role: str
    worker: int | None
    node: int
    gpus: tuple[int, ...]
    argv: tuple[str, ...]
    env: Mapping[str, str]
    stage: int
    health: str | None = None
    cwd: str | None = None
    image: str | None = None
    registers: bool = False
    files: Mapping[str, str] = field(default_factory=dict)
    setup: tuple[str, ...] = ()
    mpi: bool = False
    metrics: str | None = None

    @property
    def is_with_the_engine(self) -> bool:
        """Whether it is installed with it. The other helpers are programs of the cluster."""
        return self.worker is not None or self.role in ("router", "mooncake")

    def flags(self) -> dict[str, str]:
        """Each flag's words, and under `command` those before the first flag."""
        words: list[str] = []
        found = {"command": words}
        for word in self.argv:
            if word.startswith("--"):
                words = found.setdefault(word, [])
            else:
                words.append(word)
        return {flag: " ".join(own) for flag, own in found.items()}


@dataclass(frozen=True)
class Server:
    """What a job starts, and how clients reach it. An endpoint has no processes."""

    processes: tuple[Process, ...]
    entry: str | None
    served_name: str
    tokenizer: str
    trust_remote_code: bool = False
    key_variable: str | None = None
    metrics_urls: tuple[str, ...] = ()
    rosters: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    simulated: bool = False
    session_header: str | None = None
    reset_path: str | None = None
    caches: bool | None = None  # whether it caches prefixes, where its flags show that
    headers: Mapping[str, str] = field(default_factory=dict)
    adapter_prefix: str = ""  # what stands before an adapter's name in a request
    pinned_acceptance: float | None = None  # the synthetic length that its flags ask for

    @property
    def request_headers(self) -> dict[str, str]:
        """The headers, with that of the API key. They name their secrets, and hold none."""
        key = {"Authorization": f"Bearer ${{{self.key_variable}}}"} if self.key_variable else {}
        return {**key, **self.headers}

    @property
    def secrets(self) -> tuple[str, ...]:
        """The variables that its requests need."""
        return tuple(name for text in self.request_headers.values() for name in variables_in(text))

    def mpi_group(self, process: Process) -> list[Process]:
        """The processes that are started as one with this one, by the first of them."""
        same = (p for p in self.processes if (p.role, p.worker) == (process.role, process.worker))
        return list(same) if process.mpi else []

    def serving(self) -> list[Process]:
        """The workers' processes that take requests."""
        return [p for p in self.processes if p.worker is not None and (p.registers or p.health)]

    def pages(self, serving: Process) -> list[str]:
        """The URLs of its metrics, and of those of its worker's other nodes."""
        worker = (p for p in self.processes if (p.role, p.worker) == (serving.role, serving.worker))
        others = (p for p in worker if p.metrics and not (p.registers or p.health))
        return [url_of(p.name) + (p.metrics or "/metrics") for p in (serving, *others)]

    def texts(self) -> Iterator[str]:
        """Everything that may hold a name for the allocation to fill in."""
        yield from (self.entry or "", *self.metrics_urls)
        for process in self.processes:
            yield from (*process.argv, *process.env.values(), process.health or "")
            yield from process.files.values()

    def names(self) -> list[str]:
        return sorted({name for text in self.texts() for name in templates.names_in(text)})

    def unbound(self) -> list[str]:
        """The names that no allocation could fill in."""
        processes = frozenset(process.name for process in self.processes)
        return [name for name in self.names() if not names.can_be_bound(name, processes)]

    def ports(self) -> Mapping[str, tuple[str, ...]]:
        """The ports of each process: it has those that something refers to."""
        ports: dict[str, list[str]] = {process.name: [] for process in self.processes}
        for name in self.names():
            owner, _, attribute = name.rpartition(".")
            if attribute.endswith("port"):
                ports[owner].append(attribute)
        return {name: tuple(labels) for name, labels in ports.items()}


@dataclass(frozen=True)
class Criteria:
    """What a measurement must meet to be ok. They change no number, so no id holds them."""

    max_error_rate: float = 0.0
    max_empty_rate: float = 0.0
    min_score: float | None = None
    max_cache_hit: float = 1.0
    exact_length: bool = False
    longest: tuple[int, int] | None = None  # input and output tokens
    thinking: bool | None = None
    every_filter: bool = False  # has to reach `min_score`
    most_input: int | None = None  # tokens, where the input of `longest` is only a low guess
    random_text: bool = False  # Its prompts are made up to their lengths.
    context: int | None = None  # that was made to fit it
    models: tuple[str, ...] = ()  # the adapters that its requests name
    classes: tuple["Criteria", ...] = ()  # of each class of a mix, in order

    def loosened(self, other: "Criteria") -> "Criteria":
        """The criteria that a measurement meets if it meets either."""
        floors = (self.min_score, other.min_score)
        return replace(
            self,
            max_error_rate=max(self.max_error_rate, other.max_error_rate),
            max_empty_rate=max(self.max_empty_rate, other.max_empty_rate),
            max_cache_hit=max(self.max_cache_hit, other.max_cache_hit),
            min_score=min(filter(None, floors)) if all(floors) else None,
            classes=tuple(map(Criteria.loosened, self.classes, other.classes)),
        )


@dataclass(frozen=True)
class Stop:
    """When higher paces are skipped. Jobs with one `topology` share their evidence."""

    topology: str
    targets: tuple[Target, ...]
    saturation: bool
    repeats: int

    def for_load(self, workload: str, load: Load) -> "Stop":
        if not any(target.load_class for target in self.targets):
            return self
        return replace(self, targets=bearing_on(self.targets, workload, class_names(load)))


@dataclass(frozen=True)
class Terms:
    """What one recipe asks of a point."""

    criteria: Criteria
    stop: Stop | None = None

    @property
    def targets(self) -> tuple[Target, ...]:
        return self.stop.targets if self.stop else ()


@dataclass(frozen=True)
class Point:
    """One measurement. Points with one `measure` were given the same load, and so can be compared.

    It has several `coordinates` where recipes ask for the same experiment under several names.
    If those ask different things of it, each has its `terms`, and its `criteria` are the loosest.
    An open loop has no `concurrency`. `notes` are what was known of it before it was measured.
    """

    id: str
    workload: str
    concurrency: int | None
    load: Annotated[Load, Field(discriminator="type")]
    measure: str
    # Before format 4, these were stored as `gates`.
    criteria: Annotated[Criteria, Field(validation_alias=AliasChoices("criteria", "gates"))]
    repeat: int = 0
    coordinates: tuple[Coordinates, ...] = ()
    request_rate: float | None = None
    speed: float | None = None
    notes: tuple[StoredNote, ...] = ()
    terms: tuple[Terms, ...] = ()

    @property
    def pace(self) -> Pace:
        return Pace(self.concurrency, self.request_rate, self.speed)

    @property
    def has_random_text(self) -> bool:
        return any(own.criteria.random_text for own in self.classes().values() or [self])

    def classes(self) -> dict[str, "Point"]:
        """Each class of a mix, as if it were a point of its own."""
        if not isinstance(self.load, MixLoad):
            return {}
        parts = zip(self.load.classes, self.criteria.classes, strict=True)
        return {own.name: replace(self, load=own.load, criteria=asked) for own, asked in parts}


@dataclass(frozen=True)
class Pool:
    """The workers of one role."""

    workers: int
    parallelism: Parallelism

    @property
    def gpus(self) -> int:
        return self.workers * self.parallelism.gpus


@dataclass(frozen=True)
class Deadlines:
    queue: float
    startup: float
    stall: float
    request: float
    point: float
    silence: float | None = None


@dataclass(frozen=True, kw_only=True)
class Job:
    """`blockers` are reasons why a job that can be planned cannot be run.

    One with a `hold` has no points, and keeps its server up for that many seconds.
    `launch` is the part that its server has in the ids of its points. With `profiling` it has one
    point, of which it records traces and keeps no figures. It has a `hardware` of its own where
    the profile's would be wrong. It `is_variant` if a tuning has made it.
    """

    id: str
    recipe: str
    source: str
    kind: str
    shape: str
    topology: str
    model: str
    precision: str | None
    engine: str | None
    router: str
    image: str | None
    pools: Mapping[str, Pool]
    server: Server
    points: tuple[Point, ...]
    deadlines: Deadlines
    blockers: tuple[Problem, ...] = ()
    retries: int = 0
    labels: Mapping[str, str] = field(default_factory=dict)
    stop: Stop | None = None
    hold: float = 0
    slurm: SlurmOptions | None = None
    launch: str = ""
    profiling: Profiling | None = None
    hardware: str | None = None
    is_variant: bool = False

    @property
    def nodes(self) -> int:
        return 1 + max((process.node for process in self.server.processes), default=0)

    @property
    def gpus(self) -> int:
        return sum(pool.gpus for pool in self.pools.values())

    @property
    def label(self) -> str:
        """Every topology that it serves: there are several where they launch alike."""
        served = dict.fromkeys(each.topology for p in self.points for each in p.coordinates)
        return ", ".join(served or [self.topology]) + " (simulated)" * self.server.simulated

    def coordinates_of(self, point: Point) -> tuple[Coordinates, ...]:
        """The point's own, or else as far as the job shows them."""
        if point.coordinates:
            return point.coordinates
        sizes = " / ".join(str(pool.parallelism) for pool in self.pools.values())
        named = not f"{self.topology} ".startswith(f"{self.shape} {sizes} ")
        pace = None if self.kind == "eval" else point.concurrency
        return (Coordinates(self.recipe, self.topology, point.workload, pace, named),)

    def names_of(self, point: Point) -> list[tuple[Coordinates, Terms]]:
        """Each name of one of its points, with what is asked of the point under that name."""
        stop = self.stop and self.stop.for_load(point.workload, point.load)
        terms = point.terms or itertools.repeat(Terms(point.criteria, stop))
        return list(zip(self.coordinates_of(point), terms, strict=False))

    @property
    def stops(self) -> list[Stop]:
        """Its own, and those of the other recipes that share one of its points."""
        shared = (terms.stop for point in self.points for terms in point.terms)
        return list(dict.fromkeys(filter(None, (self.stop, *shared))))

    @property
    def servers(self) -> set[tuple[str, str]]:
        """Its server's names, each with its recipe. A load and its twins have the same."""
        return {(at.recipe, at.server) for point in self.points for at in point.coordinates}

    @property
    def size(self) -> Size:
        pool = self.pools.get("decode") or self.pools["agg"]
        sizes = pool.parallelism
        return Size(self.gpus, pool.workers, sizes.gpus, sizes.dp, "decode" in self.pools)

    def destination(self, url: str) -> loads.Destination:
        """The server as its clients see it, as far as that is known before it is placed."""
        server = self.server
        return loads.Destination(
            url=url,
            model=server.served_name,
            tokenizer=server.tokenizer,
            trust_remote_code=server.trust_remote_code,
            request_timeout=self.deadlines.request,
            headers=server.request_headers,
            is_up=not server.processes,
            session_header=server.session_header,
            point_timeout=self.deadlines.point,
            disaggregated="prefill" in self.pools,
            adapter_prefix=server.adapter_prefix,
        )

    def limits_of(self, point: Point) -> dict[str, dict[str, list[float]]]:
        """Those of its targets under all of its names, by class and metric."""
        limits: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for target in dict.fromkeys(x for _, terms in self.names_of(point) for x in terms.targets):
            limits[target.load_class][target.base].append(target.value)
        return dict(limits)

    def point_deadline(self, point: Point) -> float:
        return self.deadlines.point + (planned_seconds(point.load, point.pace) or 0)
