"""One supervisor for a run."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from infersweep.backends.locks import try_lock
from infersweep.orchestrator.control.supervisor import Supervisor
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.runs.folder import RunFolder


@contextmanager
def writing_to(run: RunFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"cannot be written ({error.strerror}); mend that, or work on a copy"
        raise refuse(Where(str(run.path)), message) from error


@contextmanager
def supervising(run: RunFolder, patience: float = 5.0) -> Iterator[Supervisor]:
    """`patience` outlasts the moment in which a command asks whether the run is supervised."""
    deadline = time.monotonic() + patience
    with writing_to(run):
        while not (lock := try_lock(run.lock)):
            if time.monotonic() > deadline:
                message = "has a supervisor already; follow it with `status`"
                raise refuse(Where(str(run.path)), message)
            time.sleep(0.1)
    with lock, closing(Supervisor(run)) as supervisor:
        yield supervisor
