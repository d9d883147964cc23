"""What a run comes to."""

from collections.abc import Sequence
from dataclasses import dataclass

from infersweep.orchestrator.history import gate
from infersweep.orchestrator.history.samples import baseline_of, run_samples
from infersweep.orchestrator.reporting import report
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.gpu_time import GpuTime, gpu_time
from infersweep.orchestrator.runs.results import Row, read_rows
from infersweep.orchestrator.runs.state import JobState, read_states


@dataclass(frozen=True)
class Conclusion:
    """`comparison` is with the run's baseline, if it has one."""

    rows: Sequence[Row]
    comparison: gate.Comparison | None
    spent: GpuTime

    @property
    def ok(self) -> bool:
        regressed = self.comparison is not None and self.comparison.failed
        return all(row.status.is_well for row in self.rows) and not regressed


def conclusion_of(run: RunFolder, states: Sequence[JobState]) -> Conclusion:
    baseline = baseline_of(run)
    comparison = gate.compare(baseline, run_samples(run, states)) if baseline else None
    return Conclusion(read_rows(run, states), comparison, gpu_time(states))


def write_report(run: RunFolder) -> None:
    states = read_states(run)
    report.write_html(run.report, run_samples(run, states), {run.path.name: gpu_time(states)})
