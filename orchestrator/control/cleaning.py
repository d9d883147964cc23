"""Deletes a run's folder."""

import shutil
from dataclasses import replace

from infersweep.backends.locks import try_lock
from infersweep.orchestrator.history.nights import KEPT, night_called
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import RunFolder


def delete(run: RunFolder, keep_summary: bool = False) -> None:
    """Renamed first, so that a deletion that is cut short leaves no run with points missing."""
    try:
        if not (lock := try_lock(run.lock)):
            raise refuse(Where(str(run.path)), "has just been resumed; `clean` again to skip it")
        with lock:
            if keep_summary and (summary := night_called(run.path.parent, run.path.name)):
                (kept := run.path.parent / KEPT).mkdir(exist_ok=True)
                small = replace(summary, ids=())  # Nothing of it can be reused.
                storage.write(kept / f"{summary.run}.json", small, indent=None)
            doomed = run.path.rename(run.path.with_name(f".deleting-{run.path.name}"))
        shutil.rmtree(doomed)
    except OSError as error:
        message = f"cannot be deleted ({error.strerror}); check who owns it"
        raise refuse(Where(str(error.filename or run.path)), message) from error
