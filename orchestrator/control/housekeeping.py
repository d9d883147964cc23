"""Deletes a run's folder."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from infersweep.backends.locks import try_lock
from infersweep.orchestrator.history.nights import KEPT, night_called
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import RunFolder

_DOOMED = ".deleting-"


def delete(run: RunFolder, keep_summary: bool = False) -> None:
    """Renamed first, so that a deletion that is cut short leaves no run with points missing."""
    with _deleting(run.path):
        try:
            doomed = _set_aside(run, keep_summary)
        except OSError as error:
            if not storage.is_disk_full(error):
                raise
            _make_room(run)
            doomed = _set_aside(run, keep_summary)
        shutil.rmtree(doomed)


def finish_deletions(runs: Path) -> None:
    """Those that were cut short."""
    for doomed in runs.glob(f"{_DOOMED}[0-9]*"):
        with _deleting(doomed):
            shutil.rmtree(doomed)


@contextmanager
def _deleting(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fix = "free some room first" if storage.is_disk_full(error) else "check who owns it"
        message = f"cannot be deleted ({error.strerror}); {fix}"
        raise refuse(Where(str(error.filename or path)), message) from error


def _set_aside(run: RunFolder, keep_summary: bool) -> Path:
    with ExitStack() as held:
        for each in (run, *run.profile_runs()):
            if not (lock := try_lock(each.lock)):
                raise refuse(Where(str(each.path)), "has just started; `clean` again to skip it")
            held.enter_context(lock)
        if keep_summary and (summary := night_called(run.path.parent, run.path.name)):
            (kept := run.path.parent / KEPT).mkdir(exist_ok=True)
            small = replace(summary, ids=())  # Nothing of it can be reused.
            storage.write(kept / f"{summary.run}.json", small, indent=None)
        return run.path.rename(run.path.with_name(_DOOMED + run.path.name))


def _make_room(run: RunFolder) -> None:
    """From what neither its rows nor its summary rest on."""
    run.report.unlink(missing_ok=True)
    for job in run.manifest.jobs:
        for attempt in run.attempts(job.id):
            for folder in (attempt.logs, attempt.artifacts(""), attempt.scratch):
                shutil.rmtree(folder, ignore_errors=True)
