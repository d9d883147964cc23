"""A nightly: a fail-fast run against the good nights before it, which may become their latest."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from infersweep.backends.errors import swallowing
from infersweep.backends.locks import try_lock
from infersweep.orchestrator.control.observer import Observer
from infersweep.orchestrator.control.supervision import session
from infersweep.orchestrator.control.supervision.session import writing_to
from infersweep.orchestrator.history.nights import lineage
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.planning.sweep import Sweep
from infersweep.orchestrator.results.run_rows import read_rows
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import BASELINE, RunFolder, check_link, point_link
from infersweep.orchestrator.runs.live_state import current_states, is_supervised
from infersweep.orchestrator.runs.records import AcceptedLoss, Status

UNFINISHED = "unfinished"


@contextmanager
def one_night(runs: Path) -> Iterator[None]:
    """Raises `BlockingIOError` while another nightly is running there."""
    try:
        runs.mkdir(parents=True, exist_ok=True)
        lock = try_lock(runs / "nightly.lock")
    except OSError as error:
        raise refuse(Where(str(runs)), f"{error.strerror}; choose another --runs") from error
    if not lock:
        last = Path(os.path.realpath(runs / UNFINISHED))
        stop = f"; if it hangs, `infersweep cancel {last}` ends it" * last.exists()
        raise BlockingIOError(
            f"the last nightly in {runs} is still running, so this one is skipped{stop}"
        )
    with lock:
        yield


def prepare_night(sweep: Sweep, runs: Path, observer: Observer) -> Path | None:
    """Returns the baseline, if there is one yet."""
    if searched := next((file for file in sweep.files if file.recipe.search), None):
        fix = "give it the recipe that a search has left, or --set search=none"
        raise refuse(searched.where("search"), f"a nightly needs the same points each night; {fix}")
    if (runs / UNFINISHED).exists():  # That nightly was killed, and its jobs may live on.
        session.cancel(RunFolder.open(runs / UNFINISHED), observer.follow)
    check_link(link := runs / BASELINE)
    check_link(runs / UNFINISHED)
    if link.is_symlink() and not link.exists():
        fix = "`accept` another, or delete the link to start afresh"
        raise refuse(Where(str(link)), f"points to a run that is gone; {fix}")
    if link.is_dir():
        summarise_old_nights(runs)
    return link if link.exists() else None


def accept_run(run: RunFolder, reason: str) -> int:
    """Makes it the baseline, and returns how many of its points have no result."""
    where = Where(str(run.path))
    if not reason.strip():
        raise refuse(Where("--reason"), "is empty; say why the loss is accepted")
    states = current_states(run)
    if is_supervised(run) or any(state.live for state in states):
        raise refuse(where, "is still running; wait for its end, or `cancel` it")
    rows = read_rows(run, states)
    if not any(row.status is Status.OK for row in rows):
        raise refuse(where, "has no ok point, so it cannot be a baseline; name another run")
    check_link(run.path.parent / BASELINE)
    with writing_to(run):
        storage.write(run.accepted, AcceptedLoss(reason.strip(), time.time()))
        point_link(run.path.parent / BASELINE, run.path)
    return sum(not row.status.is_well for row in rows)


def summarise_old_nights(runs: Path) -> None:
    """Give the good nights of earlier releases a summary, so that each is read whole only once."""
    lacking = any(not RunFolder(plan.parent).summary.exists() for plan in runs.glob("*/plan.json"))
    for night in lineage(runs / BASELINE) if lacking else ():
        if (run := RunFolder(runs / night.run)).plan.exists() and not run.summary.exists():
            with swallowing(OSError, doing=f"summarising {run.path}"):
                storage.write(run.summary, night, indent=None)
