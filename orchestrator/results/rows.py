"""What is known of one point."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from infersweep.orchestrator.model.faults import Fault
from infersweep.orchestrator.runs.records import Status
from infersweep.runners.pace import Pace


@dataclass(frozen=True, kw_only=True)
class Row:
    """A point under one of its names. docs/results.md explains each field."""

    id: str
    recipe: str
    kind: str
    shape: str
    workload: str
    concurrency: int | None
    gpus: int
    status: Status
    fault: Fault | None = None
    message: str | None = None
    attempts: int = 0
    reused: bool = False
    metrics: Mapping[str, float] = field(default_factory=dict)
    job: str
    model: str
    topology: str
    measure: str
    simulated: bool = False
    pareto: bool = False
    notes: tuple[str, ...] = ()
    evidence: tuple[str, ...] = ()
    artifacts: str | None = None
    reused_from: str | None = None
    measured: bool = False
    repeat: int = 0
    spread: str | None = None
    run: str | None = None
    finished: str | None = None
    hardware: str | None = None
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
    first_metrics: Mapping[str, float] = field(default_factory=dict)
    search: str | None = None
    predicted: Mapping[str, float] = field(default_factory=dict)
    traces: tuple[str, ...] = ()
    start: str | None = None

    @property
    def pace(self) -> Pace:
        return Pace(self.concurrency, self.request_rate, self.speed)

    @property
    def is_evidence(self) -> bool:
        """Whether it failed in a way that a search is there to find out."""
        return bool(self.search) and self.fault in (Fault.GPU_OOM, Fault.ACCURACY)

    @property
    def is_a_setback(self) -> bool:
        return self.status is Status.FAILED and not self.is_evidence

    @property
    def is_spared(self) -> bool:
        """Whether a search has left it, and so has nothing to show of it."""
        return bool(self.search) and self.status is Status.SKIPPED
