"""One supervisor for a run."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from infersweep.backends.locks import try_lock
from infersweep.orchestrator.control.supervisor import Supervisor
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.runs.folder import RunFolder


@contextmanager
def supervising(run: RunFolder, patience: float = 5.0) -> Iterator[Supervisor]:
    """`patience` outlasts a command that only looks."""
    deadline = time.monotonic() + patience
    while not (lock := try_lock(run.lock)):
        if time.monotonic() > deadline:
            raise refuse(Where(str(run.path)), "has a supervisor already; follow it with `status`")
        time.sleep(0.1)
    with lock, closing(Supervisor(run)) as supervisor:
        yield supervisor
