"""`status`: where a run stands, once or until it ends. It changes nothing."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import closing

from infersweep.orchestrator.cli.views import progress, tables
from infersweep.orchestrator.control.snapshot import Snapshot
from infersweep.orchestrator.history.estimate import timings_beside
from infersweep.orchestrator.history.outlook import Timings
from infersweep.orchestrator.results.run_rows import twins_due
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.live_state import is_supervised
from infersweep.orchestrator.runs.logs import one_line

FOLLOW_SECONDS = 1.0
# With no supervisor, each look is a query of the scheduler.
UNSUPERVISED_SECONDS = 5.0


def print_status(run: RunFolder, follow: bool = False, as_json: bool = False) -> None:
    if follow and as_json:
        for snapshot, earlier in _until_it_ends(run):
            print(json.dumps(snapshot.status(earlier)), flush=True)
        return
    if follow:
        (_on_a_screen if sys.stdout.isatty() else _in_lines)(run)
    snapshot = Snapshot(run)
    if as_json:
        print(json.dumps(snapshot.status(), indent=1))
        return
    out, outlook = tables.console(), snapshot.outlook()
    out.print(progress.jobs_table(outlook.jobs))
    out.print(f"\n{progress.totals(outlook)}\n{tables.tally(snapshot.rows)}")
    for line in snapshot.verdict_lines():
        print(line)
    stranded = sum(state.wanted for state in snapshot.states) + len(twins_due(run, snapshot.states))
    if stranded and not run.cancelled.exists() and not is_supervised(run):
        out.print(f"No supervisor is running to submit {stranded} job(s); `resume` starts one.")


def _until_it_ends(run: RunFolder) -> Iterator[tuple[Snapshot, Timings]]:
    """Each look at it, with the timings of earlier runs."""
    earlier = timings_beside(run)
    while True:
        began, supervised = time.process_time(), is_supervised(run)
        yield (snapshot := Snapshot(run)), earlier
        if not supervised and not any(state.live for state in snapshot.states):
            return
        pause = FOLLOW_SECONDS if supervised else UNSUPERVISED_SECONDS
        time.sleep(max(pause, (time.process_time() - began) / progress.CPU_SHARE))


def _on_a_screen(run: RunFolder) -> None:
    with closing(progress.Screen(sys.stdout)) as screen:
        for snapshot, earlier in _until_it_ends(run):
            screen.show(snapshot.states, snapshot.outlook(earlier))


def _in_lines(run: RunFolder) -> None:
    """One when a job moves on, and the whole outlook each minute."""
    told: dict[str, str] = {}
    due = 0.0
    for snapshot, earlier in _until_it_ends(run):
        outlook = snapshot.outlook(earlier)
        now = {job.id: f"{job.activity} ({tables.counted(job.points)})" for job in outlook.jobs}
        lines = [f"{id} {text}" for id, text in now.items() if told.get(id, text) != text]
        if time.monotonic() >= due:
            lines += progress.outlook_lines(outlook)
            due = time.monotonic() + progress.LINE_SECONDS
        for line in lines:
            print(time.strftime("%H:%M:%S"), one_line(line), flush=True)
        told = now
