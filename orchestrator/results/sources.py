"""Rows by a path: from a run's folder, from another tool's file, or as a run's stored baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from infersweep.orchestrator.model.prices import NO_PRICES, Prices
from infersweep.orchestrator.model.results import Metrics
from infersweep.orchestrator.model.targets import Target
from infersweep.orchestrator.results import aiconfigurator, inferencex
from infersweep.orchestrator.results.points import medians
from infersweep.orchestrator.results.rows import SIMULATED, Row
from infersweep.orchestrator.results.run_rows import read_rows
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.live_state import current_states
from infersweep.orchestrator.runs.records import Status


def load_rows(path: Path, prices: Prices = NO_PRICES) -> list[Row]:
    """Measurements: of a run's folder, or of a file of InferenceX's JSON."""
    if path.is_dir():
        run = RunFolder.open(path)
        return read_rows(run, current_states(run), prices)
    return list(inferencex.read(path, prices))


def load_table(path: Path) -> list[Row]:
    """The median of each load that kept up, or predictions of them, for a search to use."""
    if path.is_dir():
        rows = read_rows(RunFolder.open(path))
    elif path.suffix.lower() == ".csv":
        rows = aiconfigurator.read(path)
    else:
        rows = list(inferencex.read(path, for_a_search=True))
    loads = (row for row in rows if row.status is Status.OK and not row.is_twin)
    return [point for point in medians(loads) if not point.overloaded]


def store_baseline(run: RunFolder, rows: Sequence[Row]) -> None:
    storage.write(run.baseline, list(rows), list[Row], indent=None)


def can_take_a_baseline(run: RunFolder) -> bool:
    return run.manifest.version >= 4 and not run.baseline.exists()


def baseline_of(run: RunFolder) -> list[Row] | None:
    if run.manifest.version >= 4:
        return storage.read(run.baseline, list[Row])
    stored = storage.read(run.baseline, list[_OldPoint])
    return None if stored is None else [point.upgraded() for point in stored]


@dataclass(frozen=True, kw_only=True)
class _OldPoint:
    """What the gate needs of a baseline's point, as formats 1 to 3 stored it."""

    source: str
    model: str
    system: str
    variant: str
    topology: str
    workload: str
    concurrency: int | None
    twin: bool
    metrics: Metrics
    date: str = ""
    status: Status = Status.OK
    settings: Mapping[str, str] = field(default_factory=dict)
    origin: Mapping[str, str] = field(default_factory=dict)
    repeat: int = 0
    recipe: str = ""
    named: bool = False
    experiment: str = ""
    sizes: str = ""
    lengths: str = ""
    request_rate: float | None = None
    speed: float | None = None
    overloaded: bool = False
    targets: tuple[Target, ...] = ()
    staggered: bool = False

    def upgraded(self) -> Row:
        """Its `system` and `variant` are split up just so that the row has the same names."""
        same = vars(self).keys() & {each.name for each in fields(Row)} - {"sizes"}
        hardware, _, framework = self.system.rpartition(" ")
        isl, osl = map(int, self.lengths.split("/")) if self.lengths[:1].isdigit() else (None, None)
        renamed: dict[str, Any] = {
            "run": self.source,
            "model": self.model.removesuffix(SIMULATED),
            "simulated": self.model.endswith(SIMULATED),
            "hardware": hardware,
            "framework": framework,
            "precision": self.variant,
            "kind": "eval" if self.twin else "benchmark",
            "settings": {**self.settings, **self.origin},
            "layout": self.sizes or self.topology,
            "isl": isl,
            "osl": osl,
            "start": "staggered" if self.staggered else "together",
        }
        return Row(**{name: getattr(self, name) for name in same} | renamed)
