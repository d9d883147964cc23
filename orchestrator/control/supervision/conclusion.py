"""What a run comes to."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from infersweep.backends.errors import swallowing
from infersweep.orchestrator.history.nights import lineage, summarised
from infersweep.orchestrator.history.regression.baseline import acceptance_of, verdict_of
from infersweep.orchestrator.history.regression.comparison import Comparison
from infersweep.orchestrator.history.samples import run_samples
from infersweep.orchestrator.reporting import report, verdict
from infersweep.orchestrator.reporting.page_data import origin_of
from infersweep.orchestrator.results.rows import Row
from infersweep.orchestrator.results.run_rows import read_rows
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import BASELINE, RunFolder
from infersweep.orchestrator.runs.gpu_time import GpuTime, gpu_time
from infersweep.orchestrator.runs.state import JobState, read_states


@dataclass(frozen=True)
class Conclusion:
    """`comparison` is with the run's baseline, if it has one."""

    rows: Sequence[Row]
    comparison: Comparison | None
    spent: GpuTime

    @property
    def ok(self) -> bool:
        regressed = self.comparison is not None and self.comparison.failed
        answered = any(row.best for row in self.rows)
        well = (row.status.is_well or (row.is_evidence and answered) for row in self.rows)
        return all(well) and not regressed


def conclusion_of(run: RunFolder, states: Sequence[JobState]) -> Conclusion:
    return Conclusion(read_rows(run, states), verdict_of(run, states), gpu_time(states))


def record(run: RunFolder) -> None:
    """Of a run that has ended."""
    run.comparison.unlink(missing_ok=True)
    if found := verdict_of(run, read_states(run)):
        storage.write(run.comparison, found)
    storage.write(run.summary, summarised(run), indent=None)


def catch_up(runs: Path) -> None:
    """Give the good nights of earlier releases a summary, so that each is read whole only once."""
    lacking = any(not RunFolder(plan.parent).summary.exists() for plan in runs.glob("*/plan.json"))
    for night in lineage(runs / BASELINE) if lacking else ():
        if (run := RunFolder(runs / night.run)).plan.exists() and not run.summary.exists():
            with swallowing(OSError, doing=f"summarising {run.path}"):
                storage.write(run.summary, night, indent=None)


def verdict_lines(run: RunFolder, states: Sequence[JobState], brief: bool = False) -> list[str]:
    found = verdict_of(run, states)
    return list(verdict.lines(found, acceptance_of(run), brief)) if found else []


def write_report(run: RunFolder) -> None:
    states, name = read_states(run), run.path.name
    samples, verdicts = run_samples(run, states), {name: verdict_lines(run, states)}
    origins = {name: origin_of(run, states)}
    report.write_html(run.report, samples, {name: gpu_time(states)}, verdicts, origins=origins)
