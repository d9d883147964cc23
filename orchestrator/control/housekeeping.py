"""Lists the runs in a folder, and deletes old ones."""

import math
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from infersweep.backends.locks import try_lock
from infersweep.orchestrator.control.arguments import StrPath
from infersweep.orchestrator.history.listing import runs_in, sort_out
from infersweep.orchestrator.history.nights import KEPT, night_called
from infersweep.orchestrator.inputs import values
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.provenance import timestamp

DEFAULT_AGE = "30d"
_DOOMED = ".deleting-"


def list_runs(runs: StrPath = "runs") -> list[dict[str, Any]]:
    """A dict for each run in that folder, the oldest first, as in `ls --json`."""
    return [{**asdict(run), "created": timestamp(run.created)} for run in runs_in(Path(runs))]


def clean(
    runs: StrPath = "runs",
    *,
    older_than: str | None = None,
    keep: int | None = None,
    dry_run: bool = False,
    on_run: Callable[[Path, str], object] | None = None,
) -> list[Path]:
    """Delete old runs, and return their folders. The options are those of `infersweep clean`.

    `on_run` is called with each old run and the reason to keep it, which is empty if it is deleted.
    """
    folder, before, deleted = Path(runs), math.inf, []
    if keep is not None and keep < 0:
        raise refuse(Where("--keep"), "is below zero; give the number of runs to keep")
    if older_than is not None or keep is None:
        try:
            before = time.time() - values.age(DEFAULT_AGE if older_than is None else older_than)
        except ValueError as error:
            raise refuse(Where("--older-than"), str(error)) from error
    listed = runs_in(folder)
    if not dry_run:
        finish_deletions(folder)
    nights = {name for run in listed if run.baseline for name in (run.run, run.baseline)}
    for old, reason in sort_out(listed, keep or 0, before):
        if not reason:
            if not dry_run:
                delete(RunFolder.open(folder / old.run), old.run in nights)
            deleted.append(folder / old.run)
        if on_run:
            on_run(folder / old.run, reason)
    return deleted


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
        for each in (run, *run.profiler_runs()):
            if not (lock := try_lock(each.lock)):
                raise refuse(Where(str(each.path)), "has just started; `clean` again to skip it")
            held.enter_context(lock)
        if keep_summary and (summary := night_called(run.path.parent, run.path.name)):
            (kept := run.path.parent / KEPT).mkdir(exist_ok=True)
            small = replace(summary, ids=())  # Nothing of it can be reused.
            storage.write(kept / f"{summary.run}.json", small, indent=None)
        return run.path.rename(run.path.with_name(_DOOMED + run.path.name))


def _make_room(run: RunFolder) -> None:
    """Deletes the files that neither its rows nor its summary need."""
    run.report.unlink(missing_ok=True)
    for job in (*run.plan_now().jobs, *run.manifest.reserve):
        for attempt in run.attempts(job.id):
            for folder in (attempt.logs, attempt.artifacts(""), attempt.scratch):
                shutil.rmtree(folder, ignore_errors=True)
