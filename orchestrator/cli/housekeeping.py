"""`ls` and `clean`."""

import json
import math
import time
from dataclasses import asdict
from pathlib import Path

from infersweep.orchestrator.cli import progress, tables
from infersweep.orchestrator.control import housekeeping
from infersweep.orchestrator.history.listing import list_runs, sort_out
from infersweep.orchestrator.inputs import values
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.results.run_rows import timestamp
from infersweep.orchestrator.runs.folder import RunFolder

DEFAULT_AGE = "30d"


def ls(runs: Path, as_json: bool) -> None:
    entries = list_runs(runs)
    if as_json:
        listed = [{**asdict(each), "created": timestamp(each.created)} for each in entries]
        print(json.dumps(listed, indent=1))
    else:
        tables.console().print(tables.runs_table(entries))


def clean(runs: Path, older_than: str | None, keep: int | None, dry_run: bool) -> None:
    before = math.inf
    if older_than is not None or keep is None:
        try:
            before = time.time() - values.age(DEFAULT_AGE if older_than is None else older_than)
        except ValueError as error:
            raise refuse(Where("--older-than"), str(error)) from error
    deleted, entries = 0, list_runs(runs)
    if not dry_run:
        housekeeping.finish_deletions(runs)
    nights = {name for each in entries if each.baseline for name in (each.run, each.baseline)}
    for entry, reason in sort_out(entries, keep or 0, before):
        if reason:
            progress.say(f"keeping {entry.run}: {reason}")
            continue
        if not dry_run:
            housekeeping.delete(RunFolder.open(runs / entry.run), entry.run in nights)
        print(runs / entry.run)
        deleted += 1
    progress.say(f"{'would delete' if dry_run else 'deleted'} {deleted} run(s)")
