"""What a run says and writes as it ends."""

from collections.abc import Sequence
from itertools import chain

from infersweep.orchestrator.cli import (
    EXIT_FAILED,
    EXIT_INTERRUPTED,
    actions,
    comparing,
    progress,
    tables,
)
from infersweep.orchestrator.control.supervision.conclusion import conclusion_of, write_report
from infersweep.orchestrator.history.regression.comparison import Comparison
from infersweep.orchestrator.reporting import exports, searches, verdict
from infersweep.orchestrator.results.rows import Row
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.logs import one_line
from infersweep.orchestrator.runs.ranking import targets_of
from infersweep.orchestrator.runs.records import Status
from infersweep.orchestrator.runs.state import read_states


def conclude(run: RunFolder) -> int:
    write_report(run)
    found = conclusion_of(run, states := read_states(run))
    tables.print_results(found.rows, tables.console(), targets_of(run.manifest.jobs))
    tables.print_traces(found.rows, run.path)
    searched = [one_line(line) for line in searches.lines(run, states)]
    for line in searched:
        print(line)
    if found.comparison:
        print(*verdict.lines(found.comparison), sep="\n")
    progress.say(str(found.spent))
    progress.say(f"report: {run.report}")
    if actions.in_actions():
        _tell_actions(run, found.rows, found.comparison, searched)
    if run.was_interrupted:
        return EXIT_INTERRUPTED
    return 0 if found.ok else EXIT_FAILED


def _tell_actions(
    run: RunFolder, rows: Sequence[Row], comparison: Comparison | None, searched: Sequence[str]
) -> None:
    failed = [row for row in rows if row.status is Status.FAILED]
    for row in failed:
        message = f"{row.recipe}, {row.topology}, {row.workload} at {row.pace}: {row.message}"
        level = "notice" if row.is_evidence else "error"
        print(actions.annotation(level, row.fault or "failed", one_line(message)))
    lines = [f"### infersweep: {tables.tally(rows)}", ""]
    lines += (f"{exports.markdown_text(line)}\n" for line in searched)
    compared = verdict.as_markdown(comparison) if comparison else ""
    if comparison:  # First, since the summary may be cut short.
        comparing.annotate(comparison)
        lines.append(compared)
    targets = chain(*targets_of(run.manifest.jobs).values())
    actions.summarise("\n".join([*lines, exports.as_markdown(rows, targets)]))
    ok = sum(row.status is Status.OK for row in rows)
    regressions = len(comparison.regressions) if comparison else 0
    actions.set_outputs(report=run.report, ok=ok, failed=len(failed), regressions=regressions)
    actions.set_outputs(comparison=compared)
