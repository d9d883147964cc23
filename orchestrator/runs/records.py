"""What the files of a run folder hold. New fields need defaults, so that old runs still open."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from infersweep.backends.base import JobRequest
from infersweep.orchestrator.model.basis import Basis
from infersweep.orchestrator.model.faults import Failure
from infersweep.orchestrator.model.plan import Job, Point
from infersweep.orchestrator.model.results import Result
from infersweep.orchestrator.model.search import Curve, Knowledge, Search, Unmeasured
from infersweep.orchestrator.model.tuning import Tuning, Variant
from infersweep.orchestrator.recipe.cluster import Cluster

# It goes up when an earlier release would misread a run, and so has to refuse it.
FORMAT_VERSION = 7


def _as_it_ran(stored: Any) -> Any:
    """Before format 5, this machine ran no image and its profile had no `container`."""
    is_local = isinstance(stored, dict) and stored.get("backend") == "local"
    return {"container": "none", **stored} if is_local else stored


StoredCluster = Annotated[Cluster, Field(discriminator="backend"), BeforeValidator(_as_it_ran)]


class Status(StrEnum):
    OK = "ok"
    FAILED = "failed"
    SKIPPED = "skipped"
    CANCELLED = "cancelled"
    PENDING = "pending"
    PROFILED = "profiled"

    @property
    def is_well(self) -> bool:
        return self in (Status.OK, Status.SKIPPED, Status.PROFILED)


def request_name(run_id: str, job: str, attempt: int) -> str:
    return f"isw-{run_id}-{job}-{attempt}"


@dataclass(frozen=True)
class Briefing:
    """What a search tells a monitor, which measures the `first` point and then chooses its own.

    `known` is from the attempts that had ended, and `ended` counts those for each job.
    """

    search: Search
    known: Knowledge
    ended: Mapping[str, int]
    first: Point


@dataclass(frozen=True)
class Assignment:
    """All that a monitor needs. With no `briefing`, its job holds just the points to measure."""

    cluster: StoredCluster
    request: JobRequest
    job: Job
    briefing: Briefing | None = None
    reused_bases: tuple[Basis, ...] = ()


@dataclass(frozen=True)
class Receipt:
    handle: str
    time: float


@dataclass(frozen=True)
class Progress:
    """What a monitor is doing, and when it started, got its GPUs and had a server ready."""

    started: float
    activity: str
    point: str | None = None
    allocated: float | None = None
    ready: float | None = None
    url: str | None = None  # of a server that is being held
    directions: str | None = None  # to it, from the user's machine
    nodes: tuple[str, ...] = ()


@dataclass(frozen=True)
class PointProgress:
    """How far a point has come since its client `started`, in requests.

    `measuring` is when the first one after the warm-up was sent. `throughput` is the server's since
    then, in input and output tokens a second.
    """

    point: str
    started: float
    measuring: float | None = None
    warmups: int = 0
    done: int = 0
    failed: int = 0
    planned: int | None = None
    throughput: float | None = None


@dataclass(frozen=True)
class Ending:
    """How an attempt ended, which settles the points that have no result."""

    time: float
    failure: Failure | None = None
    cancelled: bool = False
    retry: tuple[str, ...] = ()  # the points of the next attempt
    reopened: bool = False  # by `resume`
    freed: float | None = None  # when the backend was seen to hold nothing of it

    @property
    def summary(self) -> str:
        if self.failure:
            return f"{self.failure.fault}: {self.failure.message}"
        return "cancelled" if self.cancelled else "done"


@dataclass(frozen=True)
class Reused:
    run: str
    artifacts: str
    result: Result


@dataclass(frozen=True)
class AcceptedLoss:
    """Why a run that failed its gate has become the baseline all the same."""

    reason: str
    time: float


@dataclass(frozen=True)
class Answer:
    """How a search ended. `left` and `winners` go by the ids of points.

    `recipes` are files in the run's folder, and `doubts` are what the answer lacks. `grid` is the
    estimate for measuring every planned point, in GPU-seconds.
    """

    left: Mapping[str, Unmeasured]
    winners: tuple[str, ...] = ()
    recipes: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    grid: float | None = None
    tunings: tuple[Tuning, ...] = ()


@dataclass(frozen=True)
class Addition:
    """A variant that the search of a recipe has added to the plan.

    Its `jobs` are its own and then its twins', and its `text` is a recipe that lacks only a pace.
    One that has met with a `refusal` has none of these, and no curve.
    """

    recipe: str
    variant: Variant
    curve: Curve | None = None
    jobs: tuple[Job, ...] = ()
    text: str = ""
    refusal: str = ""

    def added_to(self, search: Search) -> Search:
        if search.recipe != self.recipe:
            return search
        if not self.curve:
            return replace(search, unmade=(*search.unmade, self.variant))
        twins = {**search.twins, self.curve.job: tuple(job.id for job in self.jobs[1:])}
        return replace(search, curves=(*search.curves, self.curve), twins=twins)


@dataclass(frozen=True)
class Manifest:
    """The frozen plan. `commits` has the commit of each recipe's file that is kept in git.

    The accuracy twins in `reserve` are run only if their server turns out to have the best point.
    """

    version: int
    id: str
    created: float
    tools: Mapping[str, str]
    cluster: StoredCluster
    jobs: tuple[Job, ...]
    fail_fast: bool = False
    reused: Mapping[str, Reused] = field(default_factory=dict)
    commits: Mapping[str, str] = field(default_factory=dict)
    searches: tuple[Search, ...] = ()
    reserve: tuple[Job, ...] = ()

    def with_additions(self, additions: Iterable[Addition]) -> "Manifest":
        """The variants of two workloads may have the same twin."""
        jobs, searches = {job.id: job for job in self.jobs}, self.searches
        for addition in additions:
            jobs |= {job.id: job for job in addition.jobs if job.id not in jobs}
            searches = tuple(map(addition.added_to, searches))
        return replace(self, jobs=tuple(jobs.values()), searches=searches)
