"""Makes a night that failed its gate the baseline."""

import time
from pathlib import Path

from infersweep.orchestrator.control.supervision.session import writing_to
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.results.run_rows import read_rows
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import BASELINE, RunFolder, check_link, point_link
from infersweep.orchestrator.runs.live_state import current_states, is_supervised
from infersweep.orchestrator.runs.records import Acceptance, Status


def accept(path: Path, reason: str) -> int:
    """Returns how many of its points are not ok, and so have nothing to be compared with."""
    run, where = RunFolder.open(path), Where(str(path))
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
        storage.write(run.accepted, Acceptance(reason.strip(), time.time()))
        point_link(run.path.parent / BASELINE, run.path)
    return sum(not row.status.is_well for row in rows)
