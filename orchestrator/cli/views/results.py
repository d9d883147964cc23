"""A run's results in the terminal and in GitHub Actions."""

from collections.abc import Sequence
from pathlib import Path

from infersweep.orchestrator.cli import EXIT_FAILED, EXIT_INTERRUPTED, actions
from infersweep.orchestrator.cli.views import messages, tables
from infersweep.orchestrator.cli.views.messages import say
from infersweep.orchestrator.control.snapshot import Snapshot
from infersweep.orchestrator.reporting import columns, exports, verdict
from infersweep.orchestrator.reporting.answers import run_answers, search_lines
from infersweep.orchestrator.results.rows import Row
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.gpu_time import gpu_time
from infersweep.orchestrator.runs.logs import one_line
from infersweep.orchestrator.runs.records import Status
from infersweep.orchestrator.runs.retries import RESPONSES
from infersweep.orchestrator.runs.state import read_states


def print_results(
    snapshot: Snapshot, wanted: Sequence[str] = (), order: Sequence[str] = ()
) -> None:
    """Prints the rows. If any columns are `wanted`, it prints just those."""
    rows, out = columns.ordered(snapshot.rows, order), tables.console()
    if chosen := columns.named(rows, wanted):
        out.print(tables.chosen_table(rows, chosen), "")
        tables.print_remarks(rows, out)
        return
    _print_tables(snapshot, rows)
    for line in snapshot.verdict_lines():
        print(line)


def conclude(path: Path, unattended: bool = False) -> int:
    """Prints the results of a run that has just ended, and returns the exit status.

    A terminal is read from its last line. What was printed `unattended` is read from its first.
    """
    snapshot = Snapshot(run := RunFolder.open(path))
    if (comparison := snapshot.comparison) and comparison.failed and unattended:
        print(*verdict.opening(comparison, run.path), "", sep="\n")
    _print_tables(snapshot, snapshot.rows)
    if comparison:
        commands = () if unattended else verdict.next_commands(comparison, run.path)
        print(*verdict.lines(comparison, commands=commands), sep="\n")
    if (spent := gpu_time(snapshot.states)).total:
        say(str(spent))
    say(f"report: {run.report}")
    if actions.in_actions():
        _tell_actions(snapshot)
    if run.was_interrupted:
        return EXIT_INTERRUPTED
    return 0 if snapshot.ok else EXIT_FAILED


def _print_tables(snapshot: Snapshot, rows: Sequence[Row]) -> None:
    tables.print_rows(rows, tables.console())
    tables.print_traces(rows, snapshot.run.path)
    for line in search_lines(snapshot.run, snapshot.states):
        print(one_line(line))


def _tell_actions(snapshot: Snapshot) -> None:
    run, rows, comparison = snapshot.run, snapshot.rows, snapshot.comparison
    failed = [row for row in rows if row.status is Status.FAILED]
    for row in failed:
        message = f"{row.recipe}, {row.topology}, {row.workload} at {row.pace}: {row.message}"
        level = "notice" if row.is_evidence else "error"
        print(actions.annotation(level, row.fault or "failed", one_line(message)))
    lines = [f"### infersweep: {tables.tally(rows)}", ""]
    said = (*run_answers(rows), *search_lines(run, snapshot.states))
    lines += (f"{exports.markdown_text(line)}\n" for line in said)
    compared = verdict.as_markdown(comparison) if comparison else ""
    if comparison:  # First, since the summary may be cut short.
        messages.annotate_losses(comparison)
        lines.append(compared)
    actions.summarise("\n".join([*lines, exports.as_markdown(rows)]))
    ok = sum(row.status is Status.OK for row in rows)
    regressions = len(comparison.regressions) if comparison else 0
    actions.set_outputs(report=run.report, ok=ok, failed=len(failed), regressions=regressions)
    actions.set_outputs(comparison=compared)


def conclude_serving(path: Path) -> int:
    """Says how a held server has ended, and returns the exit status."""
    (state,) = read_states(RunFolder.open(path))
    if state.ending and (failure := state.ending.failure):
        say(f"{state.ending.summary}; {RESPONSES[failure.fault].advice}")
        for line in failure.evidence:
            say(f"  | {line}")
        return EXIT_FAILED
    return 0 if state.ending and not state.ending.cancelled else EXIT_INTERRUPTED
