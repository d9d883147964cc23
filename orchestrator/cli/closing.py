"""What a run says and writes as it ends."""

from collections.abc import Sequence

from infersweep.orchestrator.cli import (
    EXIT_FAILED,
    EXIT_INTERRUPTED,
    actions,
    progress,
    reporting,
    tables,
)
from infersweep.orchestrator.reporting import exports, gate, report
from infersweep.orchestrator.reporting.samples import Sample, run_samples
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.gpu_time import gpu_time
from infersweep.orchestrator.runs.logs import one_line
from infersweep.orchestrator.runs.records import Status
from infersweep.orchestrator.runs.results import Row, read_rows
from infersweep.orchestrator.runs.state import read_states

# A job summary may have 1 MiB.
MAX_SUMMARY_ROWS = 1000


def baseline_of(run: RunFolder) -> list[Sample] | None:
    return storage.read(run.baseline, list[Sample])


def conclude(run: RunFolder) -> int:
    states = read_states(run)
    rows, samples, spent = read_rows(run, states), run_samples(run, states), gpu_time(states)
    tables.print_results(rows, tables.console())
    baseline = baseline_of(run)
    comparison = gate.compare(baseline, samples) if baseline else None
    if comparison:
        print(*reporting.comparison_lines(comparison), sep="\n")
    report.write_html(run.report, samples, {run.path.name: spent})
    progress.say(str(spent))
    progress.say(f"report: {run.report}")
    if actions.in_actions():
        _tell_actions(run, rows, comparison)
    if run.cancelled.exists() and not run.cancelled.read_text():
        return EXIT_INTERRUPTED
    well = all(row.status.is_well for row in rows) and not (comparison and comparison.failed)
    return 0 if well else EXIT_FAILED


def _tell_actions(run: RunFolder, rows: Sequence[Row], comparison: gate.Comparison | None) -> None:
    failed = [row for row in rows if row.status is Status.FAILED]
    for row in failed:
        message = (
            f"{row.recipe}, {row.topology}, {row.workload} at {row.concurrency}: {row.message}"
        )
        print(actions.annotation("error", row.fault or "failed", one_line(message)))
    lines = [
        f"### infersweep: {tables.tally(rows)}",
        "",
        exports.as_markdown(rows[:MAX_SUMMARY_ROWS]),
    ]
    if comparison:
        reporting.annotate(comparison)
        lines += [
            f"{exports.markdown_text(line)}\n" for line in reporting.comparison_lines(comparison)
        ]
    actions.summarise("\n".join(lines))
    ok = sum(row.status is Status.OK for row in rows)
    regressions = len(comparison.regressions) if comparison else 0
    actions.set_outputs(report=run.report, ok=ok, failed=len(failed), regressions=regressions)
