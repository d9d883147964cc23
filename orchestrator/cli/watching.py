"""`status`: where a run stands, once or until it ends. It changes nothing."""

import json
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from infersweep.orchestrator.cli import outlooks, progress, tables
from infersweep.orchestrator.control.supervision.conclusion import verdict_lines
from infersweep.orchestrator.history.estimate import timings_beside
from infersweep.orchestrator.history.listing import state_of
from infersweep.orchestrator.history.outlook import Outlook, outlook_of
from infersweep.orchestrator.history.regression.baseline import verdict_of
from infersweep.orchestrator.results.run_rows import read_rows
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.live_state import current_states, is_supervised
from infersweep.orchestrator.runs.logs import one_line
from infersweep.orchestrator.runs.state import JobState

FOLLOW_SECONDS = 1.0
# With no supervisor, each look is a query of the scheduler.
UNSUPERVISED_SECONDS = 5.0


def status(path: Path, follow: bool = False, as_json: bool = False) -> None:
    run = RunFolder.open(path)
    if follow and as_json:
        for states, outlook in _until_it_ends(run):
            print(json.dumps(_as_json(run, states, outlook)), flush=True)
        return
    if follow:
        (_on_a_board if sys.stdout.isatty() else _in_lines)(run)
    states, outlook = next(_until_it_ends(run))
    if as_json:
        print(json.dumps(_as_json(run, states, outlook), indent=1))
        return
    out = tables.console()
    out.print(outlooks.jobs_table(outlook.jobs))
    out.print(f"\n{outlooks.totals(outlook)}\n{tables.tally(read_rows(run, states))}")
    print_verdict(run, states)
    stranded = sum(state.wanted for state in states)
    if stranded and not run.cancelled.exists() and not is_supervised(run):
        out.print(f"No supervisor is running to submit {stranded} job(s); `resume` starts one.")


def print_verdict(run: RunFolder, states: Sequence[JobState]) -> None:
    """While it runs, what is flagged may yet be cleared."""
    if lines := verdict_lines(run, states, brief=True):
        ended = run.cancelled.exists() or all(state.settled for state in states)
        print(*lines, sep="\n", end="\n" if ended else ", so far\n")


def _until_it_ends(run: RunFolder) -> Iterator[tuple[list[JobState], Outlook]]:
    earlier = None
    while True:
        began, supervised = time.process_time(), is_supervised(run)
        states = current_states(run)
        if earlier is None:
            earlier = {} if all(s.settled for s in states) else timings_beside(run)
        yield states, outlook_of(states, time.time(), earlier, run.cancelled.exists())
        if not supervised and not any(state.live for state in states):
            return
        pause = FOLLOW_SECONDS if supervised else UNSUPERVISED_SECONDS
        time.sleep(max(pause, (time.process_time() - began) / progress.CPU_SHARE))


def _on_a_board(run: RunFolder) -> None:
    with closing(progress.Screen(sys.stdout)) as screen:
        for states, outlook in _until_it_ends(run):
            screen.show(states, outlook)


def _in_lines(run: RunFolder) -> None:
    """One when a job moves on, and the whole outlook each minute."""
    told: dict[str, str] = {}
    due = 0.0
    for _, outlook in _until_it_ends(run):
        now = {job.id: f"{job.activity} ({tables.counted(job.points)})" for job in outlook.jobs}
        lines = [f"{id} {text}" for id, text in now.items() if told.get(id, text) != text]
        if time.monotonic() >= due:
            lines += outlooks.lines(outlook)
            due = time.monotonic() + progress.LINE_SECONDS
        for line in lines:
            print(time.strftime("%H:%M:%S"), one_line(line), flush=True)
        told = now


def _as_json(run: RunFolder, states: Sequence[JobState], outlook: Outlook) -> dict[str, object]:
    verdict = verdict_of(run, states)
    return {
        "run": run.path.name,
        "state": state_of(run, states),
        "regressed": verdict.failed if verdict else None,
        **asdict(outlook),
    }
