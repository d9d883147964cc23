"""`Row`: what is known of one point, wherever it comes from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from enum import StrEnum, auto
from functools import cached_property
from itertools import takewhile
from typing import Any

from infersweep.orchestrator.model.faults import OF_THE_FLAGS, Fault
from infersweep.orchestrator.model.metrics import of_class
from infersweep.orchestrator.model.notes import Note
from infersweep.orchestrator.model.results import Metrics
from infersweep.orchestrator.model.search import Size
from infersweep.orchestrator.model.targets import Target
from infersweep.orchestrator.runs.records import Status
from infersweep.runners.pace import Pace

SIMULATED = " (simulated)"
# The two starts are two series. Where both are shown, the earlier method is marked.
STAGGERED, TOGETHER = " (staggered)", ", started together"
UNUSED_IMAGE = "unused image"  # among a row's settings
_ONE_GPU = Size(1)


class Accuracy(StrEnum):
    """What the accuracy twins of a point's server have shown."""

    PASSED = auto()
    FAILED = auto()  # One scored below its floor.
    NO_SCORE = auto()  # One failed in another way.
    UNCHECKED = auto()


class Skip(StrEnum):
    """Why a point was skipped."""

    LOWER_PACE = auto()  # A lower one missed a target, overloaded the server or saturated it.
    SEARCH = auto()
    HOPELESS = auto()
    BUDGET = auto()


@dataclass(frozen=True, kw_only=True)
class Row:
    """One measurement of a point, under one of the point's names.

    docs/results.md explains the fields before `number`, which are those of `results --format json`.
    A published row has no `recipe`, and its sizes and lengths stand for its topology and workload.
    A run keeps the rows of its baseline, so new fields need defaults.
    """

    id: str = ""
    recipe: str = ""
    kind: str = "benchmark"
    shape: str = ""
    workload: str
    concurrency: int | None
    gpus: int = 0
    status: Status = Status.OK
    fault: Fault | None = None
    message: str | None = None
    attempts: int = 0
    reused: bool = False
    metrics: Metrics = field(default_factory=dict)
    job: str = ""
    model: str
    topology: str
    measure: str = ""
    simulated: bool = False
    pareto: bool = False
    notes: tuple[Note, ...] = ()
    evidence: tuple[str, ...] = ()
    artifacts: str | None = None
    reused_from: str | None = None
    measured: bool = False
    repeat: int = 0
    spread: str | None = None
    run: str = ""
    finished: str | None = None
    hardware: str = ""
    engine: str | None = None
    precision: str | None = None
    image: str | None = None
    image_digest: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    nodes: int | None = None
    sizes: Mapping[str, int] = field(default_factory=dict)
    isl: int | None = None
    osl: int | None = None
    matrix: Mapping[str, Any] = field(default_factory=dict)
    request_rate: float | None = None
    speed: float | None = None
    overloaded: bool = False
    best: bool = False
    first_metrics: Metrics = field(default_factory=dict)
    search: str | None = None
    predicted: Metrics = field(default_factory=dict)
    traces: tuple[str, ...] = ()
    start: str | None = None
    median_metrics: Metrics = field(default_factory=dict)
    accuracy: Accuracy | None = None
    unconfirmed: bool = False
    skipped_for: Skip | None = None
    engine_version: str | None = None

    number: int = 0  # its place in its run or file
    date: str = ""
    named: bool = False  # Its topology has a name that the user gave it.
    server: str = ""  # the topology as its twin names it
    experiment: str = ""  # the id of the point's first repeat
    framework: str = ""  # as InferenceX spells it
    layout: str = ""  # its sizes in InferenceX's terms, such as `1p3d tp4 / dp8 ep8 (28 GPUs)`
    size: Size = _ONE_GPU
    decode_gpus: int = 0  # of a published row that tells them
    written: int = 0  # which of its recipe's topologies a matrix has made it from
    # What sets its load apart beside the lengths, such as a shared prefix.
    traffic: tuple[tuple[str, str], ...] = ()
    # Flags, variables and versions, which may differ between two measurements of one thing.
    settings: Mapping[str, str] = field(default_factory=dict)
    targets: tuple[Target, ...] = ()
    floor: float | None = None
    in_reserve: bool = False  # It is a twin that runs only while its server has the best point.
    is_variant: bool = False  # A tuning has made its server.
    class_names: tuple[str, ...] = ()  # of a mix. Their metrics go by names like `chat.p99_ttft`.
    marks: Metrics = field(default_factory=dict)  # a twin's score for each question
    first_marks: Metrics = field(default_factory=dict)
    repeats: tuple[Metrics, ...] = ()  # Only a row that stands for several has them.

    @cached_property
    def pace(self) -> Pace:
        return Pace(self.concurrency, self.request_rate, self.speed)

    @property
    def classes(self) -> dict[str, Metrics]:
        return {name: of_class(name, self.metrics) for name in self.class_names if self.metrics}

    @property
    def is_twin(self) -> bool:
        return self.kind == "eval"

    @property
    def is_staggered(self) -> bool:
        return self.start == "staggered"

    @property
    def is_searched(self) -> bool:
        return bool(self.search)

    @property
    def is_spared(self) -> bool:
        """Whether a search has skipped it, and so has nothing to show of it."""
        return self.is_searched and self.status is Status.SKIPPED

    @property
    def is_evidence(self) -> bool:
        """Whether it failed in a way that a search is there to find out."""
        expected = OF_THE_FLAGS if self.is_variant else (Fault.GPU_OOM, Fault.ACCURACY)
        return self.is_searched and self.fault in expected

    @property
    def outcome_in_search(self) -> str:
        if self.is_spared:
            return "stopped early" if self.skipped_for is Skip.HOPELESS else "never started"
        return {Status.OK: "measured", Status.FAILED: "failed"}.get(self.status, "not decided")

    @property
    def is_a_setback(self) -> bool:
        return self.status is Status.FAILED and not self.is_evidence

    @property
    def kept_up(self) -> bool:
        return self.status is Status.OK and not self.overloaded

    @property
    def is_sound(self) -> bool:
        """Whether it is a load that the server kept up with, and is not known to answer wrongly."""
        is_ok = self.kept_up and not self.is_twin
        # Earlier releases ran a matrix of images even where no image runs.
        is_mislabelled = bool(self.unused_image) and "image" in self.matrix
        return is_ok and self.accuracy is not Accuracy.FAILED and not is_mislabelled

    @property
    def can_win(self) -> bool:
        is_verified = self.accuracy in (None, Accuracy.PASSED) and not self.unconfirmed
        return self.is_sound and is_verified

    @property
    def unused_image(self) -> str | None:
        """The recipe's image, if what is installed on the node ran in its place."""
        return self.settings.get(UNUSED_IMAGE)

    @property
    def reason(self) -> str:
        """Why it is not ok, with its fault."""
        return f"{self.fault}: {self.message}" if self.fault else self.message or ""

    # The names by which rows are grouped and matched. Summaries store them, so none may change.

    @property
    def model_name(self) -> str:
        return (self.labels.get("model-prefix") or self.model) + SIMULATED * self.simulated

    @property
    def system(self) -> str:
        return f"{self.hardware} {self.framework}"

    @property
    def release(self) -> str:
        """Such as `vllm 0.31.0`."""
        return " ".join(filter(None, (self.engine or self.framework, self.engine_version)))

    @property
    def speculation(self) -> str:
        return self.labels.get("spec-decoding", "none")

    @property
    def variant(self) -> str:
        speculation = "" if self.speculation == "none" else self.speculation
        return " ".join(filter(None, (self.precision, speculation)))

    @property
    def lengths(self) -> str:
        """Such as `1024/256`. It is empty where the lengths are the workload's name."""
        text = f"{self.isl}/{self.osl}" if self.isl else ""
        return text if self.recipe or not self.workload.startswith(text) else ""

    @property
    def load(self) -> str:
        return f"{self.workload} ({self.lengths})" if self.lengths else self.workload

    @property
    def place(self) -> str:
        """Its place on its curve. A twin has only one, whatever its concurrency."""
        return str(None if self.is_twin else self.pace)

    @property
    def paced_by(self) -> str:
        """What sets its curve apart from that of the concurrencies."""
        return "" if self.is_twin or self.pace.kind == "concurrency" else f"by {self.pace.kind}"

    @property
    def view(self) -> str:
        """The points of one view share a chart, a frontier and a best point."""
        return f"{self.model_name}, {self.load}"

    @cached_property
    def pool(self) -> str:
        """The curves of one model and load on one system."""
        return f"{self.model_name}, {self.system}, {self.load}"

    @property
    def family(self) -> str:
        """Its pool by lengths and not by name, so that published rows can tell a run's noise."""
        return f"{self.model_name}, {self.system}, {self.lengths or self.workload}"

    @cached_property
    def curve(self) -> str:
        names = (self.pool, self.variant, self.recipe, self.topology, self.paced_by)
        return ", ".join(filter(None, names))

    @cached_property
    def series(self) -> str:
        """Its curve from night to night, whatever becomes of its model, precision or lengths."""
        start = STAGGERED * self.is_staggered
        if not self.recipe:
            return self.curve + start
        names = (self.system, self.recipe, self.topology, self.workload, self.paced_by)
        return ", ".join(filter(None, names)) + SIMULATED * self.simulated + start

    @cached_property
    def key(self) -> str:
        """What it measures. A point's repeats share it."""
        return self.curve if self.is_twin else f"{self.curve} at {self.pace}"


PUBLIC_FIELDS = tuple(takewhile("number".__ne__, (each.name for each in fields(Row))))
